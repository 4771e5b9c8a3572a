//! `contract validate`, which also enforces the policies that other bundles hold.

use std::collections::BTreeSet;

use clap::Args;
use kbind_api::contracts::Validation;
use kbind_contract::diff::USUAL_POLICY;
use kbind_contract::{Bundle, Issue, Schema, Verdict, check_policy};
use serde_json::{Value, json};

use super::Common;
use super::source::{Loaded, MAX_DEPTH, MAX_FOLLOWED, Sources};
use crate::failure::{Failure, Result};
use crate::screen::{self, Format, Page, Tone, text};

#[derive(Args)]
pub struct Validate {
    /// A folder with a pacto.yaml, such a file, or an oci:// reference
    #[arg(default_value = ".")]
    contract: String,
    #[command(flatten)]
    pub(super) common: Common,
}

impl Validate {
    pub async fn run(&self, sources: &Sources) -> Result<()> {
        let (name, verdict) = match sources.load(&self.contract).await {
            Ok(Loaded { bundle, name, .. }) => (name, judge(sources, &bundle).await),
            Err(issue) if self.common.output.format.is_none() => return Err(issue.into()),
            Err(issue) => (issue.path.clone(), Verdict::refused(issue)),
        };
        report(&name, &verdict.validation, self.common.output.format)
    }
}

/// Prints the outcome, and fails if the contract is not valid.
pub fn report(
    name: &str,
    Validation {
        valid,
        errors,
        warnings,
    }: &Validation,
    format: Option<Format>,
) -> Result<()> {
    if let Some(format) = format {
        screen::data(
            format,
            &json!({"path": name, "valid": valid, "errors": errors, "warnings": warnings}),
        )?;
    } else {
        let mut page = Page::data();
        for (tone, issue) in errors
            .iter()
            .map(|it| (Tone::Bad, it))
            .chain(warnings.iter().map(|it| (Tone::Warn, it)))
        {
            page.item("", tone, &issue.to_string());
        }
        if *valid {
            page.item("", Tone::Good, &format!("{name} is valid"));
        }
        page.print()?;
    }
    if *valid {
        return Ok(());
    }
    Err(Failure::new(format!(
        "{name} is not valid: it has {}",
        text::count(errors.len(), "error")
    )))
}

pub async fn judge(sources: &Sources, bundle: &Bundle) -> Verdict {
    let mut verdict = kbind_contract::validate(bundle, &[]);
    if let (true, Ok((contract, document))) = (
        verdict.validation.valid,
        kbind_contract::parse(bundle.contract()),
    ) {
        for (at, policy) in contract.policies.iter().enumerate() {
            let found = enforce(
                sources,
                bundle,
                (policy, &format!("policies[{at}].ref")),
                &document,
            )
            .await;
            verdict.validation.errors.extend(found);
        }
        verdict.validation.valid = verdict.validation.errors.is_empty();
    }
    verdict
}

/// What the policies behind one `ref` find. The bundle there may name further ones.
async fn enforce(
    sources: &Sources,
    bundle: &Bundle,
    (policy, path): (&Schema, &str),
    document: &Value,
) -> Vec<Issue> {
    let unresolved = |why: &str| Issue::new("POLICY_REF_UNRESOLVED", path, why);
    let mut waiting = Vec::from_iter(policy.r#ref.clone().map(|text| (bundle.clone(), text, 1)));
    let (mut issues, mut seen) = (Vec::new(), BTreeSet::new());
    while let Some((parent, text, depth)) = waiting.pop() {
        if depth > MAX_DEPTH || seen.len() >= MAX_FOLLOWED {
            return vec![unresolved(&format!(
                "its references go deeper than {MAX_DEPTH} levels, or are more than {MAX_FOLLOWED}"
            ))];
        }
        let Loaded {
            bundle,
            name,
            digest,
        } = match sources.follow(&parent, &text, None).await {
            Ok(loaded) => loaded,
            Err(issue) => return vec![unresolved(&issue.message)],
        };
        if !seen.insert((digest, bundle.folder().map(ToOwned::to_owned))) {
            return vec![unresolved(&format!("its references lead to {name} twice"))];
        }
        let Ok((holder, _)) = kbind_contract::parse(bundle.contract()) else {
            return vec![unresolved(&format!("the contract of {name} is not valid"))];
        };
        let files = holder.policies.iter().filter_map(|it| it.schema.as_deref());
        for file in files.chain(holder.policies.is_empty().then_some(USUAL_POLICY)) {
            match bundle.file(file) {
                Ok(_) => issues.extend(check_policy(&bundle, file, (&policy.name, path), document)),
                Err(why) => issues.push(unresolved(&format!("{name}: {why}"))),
            }
        }
        waiting.extend(
            holder
                .policies
                .into_iter()
                .filter_map(|it| Some((bundle.clone(), it.r#ref?, depth + 1))),
        );
    }
    issues
}
