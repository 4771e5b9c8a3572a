//! The command lines of ytt, helm and cue.
//!
//! What a user has written is always the value of one flag, so it cannot become another flag.

use bytes::Bytes;
use kbind_api::packages::{Cue, HelmTemplate, Ytt};
use kbind_text::yaml;

use super::{PREVIOUS, Step, or_root};
use crate::inputs::or;
use crate::program::Program;
use crate::{Files, Result, fail};

impl Step<'_> {
    /// A folder with the fetched files at `paths`, in `src`.
    fn folder(&self, paths: &[String]) -> Result<Files> {
        let mut folder = Files::default();
        for (path, content) in paths.iter().flat_map(|path| self.files.under(path)) {
            folder.insert(&format!("src/{path}"), as_utf8(content))?;
        }
        Ok(folder)
    }

    async fn program(&self, name: &'static str, folder: Files) -> Result<Program> {
        Program::new(name, folder, self.renderer.limits).await
    }

    pub(super) async fn ytt(&self, ytt: &Ytt) -> Result<Bytes> {
        let (paths, mut args) = (self.paths(&ytt.paths)?, Vec::new());
        let mut folder = self.folder(&paths)?;
        for path in &paths {
            if path == PREVIOUS {
                folder.insert("stdin.yml", self.previous()?)?;
                args.push("--file=stdin.yml".to_owned());
            } else if path.contains('=') {
                // ytt would take what follows it for a path or a URL of its own.
                return fail(format!("the path {path:?} may not have = in it"));
            } else {
                args.push(format!("--file=src/{path}"));
            }
        }
        let inline = self
            .inputs
            .inline(&ytt.inline.clone().unwrap_or_default())?;
        for (path, content) in inline.under("") {
            folder.insert(&format!("inline/{path}"), as_utf8(content))?;
        }
        args.extend(inline.under("").next().map(|_| "--file=inline".to_owned()));
        let values = self.values(&ytt.values_from, &mut folder)?;
        args.extend(
            values
                .iter()
                .map(|path| format!("--data-values-file={path}")),
        );
        args.extend(
            ytt.file_marks
                .iter()
                .map(|mark| format!("--file-mark={mark}")),
        );
        args.extend(
            ytt.ignore_unknown_comments
                .then(|| "--ignore-unknown-comments".into()),
        );
        args.extend(ytt.strict.then(|| "--strict".into()));
        self.program("ytt", folder).await?.run("", &args).await
    }

    pub(super) async fn helm(&self, helm: &HelmTemplate) -> Result<Bytes> {
        let own = |field: &str| self.inputs.metadata[field].as_str().unwrap_or_default();
        let chart = self.files.existing(&helm.path)?;
        let mut folder = self.folder(std::slice::from_ref(&chart))?;
        let mut args = vec!["template".to_owned(), "--include-crds".into()];
        args.push(format!(
            "--namespace={}",
            or(&helm.namespace, own("namespace"))
        ));
        let values = self.values(&helm.values_from, &mut folder)?;
        args.extend(values.iter().map(|path| format!("--values={path}")));
        let version = helm
            .kubernetes_version
            .iter()
            .map(|given| self.inputs.version(given));
        args.extend(version.map(|version| format!("--kube-version={version}")));
        let apis = helm
            .kubernetes_apis
            .iter()
            .flat_map(|given| self.inputs.apis(given));
        args.extend(apis.map(|api| format!("--api-versions={api}")));
        args.extend([
            "--".into(),
            or(&helm.name, own("name")).into(),
            format!("./src/{chart}"),
        ]);
        self.program("helm", folder).await?.run("", &args).await
    }

    pub(super) async fn cue(&self, cue: &Cue) -> Result<Bytes> {
        let mut folder = self.folder(&[self.files.existing("")?])?;
        let mut args = vec!["export".to_owned(), "--out=yaml".into()];
        for (flag, expression) in [
            ("path", &cue.input_expression),
            ("expression", &cue.output_expression),
        ] {
            args.extend((!expression.is_empty()).then(|| format!("--{flag}={expression}")));
        }
        for path in &or_root(&cue.paths) {
            args.push(format!("./{}", Files::clean(path)?));
        }
        let values = self.values(&cue.values_from, &mut folder)?;
        args.extend(values.iter().map(|path| format!("../{path}")));
        self.program("cue", folder)
            .await?
            .env("CUE_REGISTRY", "none")
            .run("src", &args)
            .await
    }
}

/// A text as UTF-8 without a byte order mark, which the programs do not all take. Anything else stays.
fn as_utf8(content: &Bytes) -> Bytes {
    yaml::text(content).map_or_else(|_| content.clone(), Bytes::from)
}
