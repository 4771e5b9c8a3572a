//! What `bind` shows: the permissions before it binds, and an example afterwards.

use std::io::IsTerminal;

use kbind_api::gateway::ExportDetail;
use kbind_bundle::review::{Terms, of_export};

use crate::catalog;
use crate::failure::Result;
use crate::options::Global;
use crate::screen::{self, Page};

pub fn review(detail: &ExportDetail, terms: &Terms, before: Option<&Terms>) -> Page {
    let mut page = Page::talk();
    catalog::review(
        &mut page,
        &of_export(detail, terms),
        &before.map(|it| of_export(detail, it)).unwrap_or_default(),
    );
    page.gap();
    page
}

/// Prints an example: a whole command on a terminal, else the manifest alone.
pub fn invite(detail: &ExportDetail, namespace: Option<&str>, global: &Global) -> Result<()> {
    let Some(mut example) = catalog::example(detail) else {
        return Ok(());
    };
    if let (Some(namespace), Some(metadata)) = (namespace, example["metadata"].as_object_mut()) {
        metadata.insert("namespace".into(), namespace.into());
    }
    let yaml = kbind_bundle::yaml::to_string(&example)?;
    if !std::io::stdout().is_terminal() {
        return screen::print(&yaml);
    }
    let kubeconfig = global
        .kubeconfig
        .iter()
        .map(|path| ("kubeconfig", path.display().to_string()));
    let flags = kubeconfig.chain(global.context.clone().map(|context| ("context", context)));
    let flags: Vec<_> = flags
        .map(|(flag, value)| format!("--{flag} '{}' ", value.replace('\'', r"'\''")))
        .collect();
    Page::talk().heading("Try it").say();
    Page::data()
        .code(
            "",
            &format!("kubectl {}apply -f - <<'EOF'\n{yaml}EOF", flags.concat()),
        )
        .print()
}
