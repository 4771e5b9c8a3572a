//! Service contracts in Pacto's format 1.0, for `kbind-contracts` and `kbind contract`.
//!
//! A [`Bundle`] is a pacto.yaml with the files that it names, from a folder or a [`remote`]
//! registry. [`validate`] takes it through stages, each of which runs only if the one before found
//! no error: its form, the rules between its fields, and its policies. [`diff`] compares two.

mod bundle;
mod content;
pub mod diff;
mod json_schema;
mod model;
mod parse;
pub mod remote;
mod rules;
pub mod versions;

pub use bundle::{Bundle, CONTRACT_FILE, MAX_BYTES};
pub use content::check_policy;
pub use kbind_api::contracts::Issue;
use kbind_api::contracts::{Override, Validation};
pub use model::*;
pub use parse::parse;
use serde::{Deserialize, Serialize};

const MAX_ISSUES: usize = 50;
const MAX_OVERRIDES: usize = 64;
const MAX_OVERRIDDEN_BYTES: usize = 64 << 10;

/// What was found out about a bundle.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Verdict {
    /// The SHA-256 of its pacto.yaml as it was saved, in hex.
    pub hash: String,
    /// The contract with its overrides, if it has the right form.
    pub contract: Option<Contract>,
    pub validation: Validation,
}

impl Verdict {
    /// For a bundle that could not be read at all.
    pub fn refused(issue: Issue) -> Self {
        let validation = Validation {
            errors: vec![issue],
            ..Validation::default()
        };
        Self {
            validation,
            ..Self::default()
        }
    }
}

/// Validates a bundle. The policies of other bundles are the caller's to fetch and check.
///
/// A bundle's schemas are its author's, and can be made to take any time and memory.
pub fn validate(bundle: &Bundle, overrides: &[Override]) -> Verdict {
    let values = overrides.iter().flat_map(|it| &it.values);
    if overrides.len() > MAX_OVERRIDES
        || values
            .map(|(key, value)| key.len() + value.len())
            .sum::<usize>()
            > MAX_OVERRIDDEN_BYTES
    {
        let message = format!(
            "they are more than {MAX_OVERRIDES}, or take more than {} KiB",
            MAX_OVERRIDDEN_BYTES >> 10
        );
        return Verdict::refused(Issue::new(
            "OVERRIDES_TOO_LARGE",
            "spec.overrides.configurations",
            message,
        ));
    }
    let (contract, mut errors, mut warnings) = match parse(bundle.contract()) {
        Err(errors) => (None, errors, Vec::new()),
        Ok((mut contract, mut document)) => {
            let mut errors = content::apply(bundle, overrides, &mut contract, &mut document);
            errors.extend(rules::errors(&contract));
            if bundle.has_files() {
                errors.extend(content::errors(bundle, &contract));
                if errors.is_empty() {
                    errors = content::violations(bundle, &contract, &document);
                }
            }
            let warnings = if errors.is_empty() {
                rules::warnings(&contract)
            } else {
                Vec::new()
            };
            (Some(contract), errors, warnings)
        }
    };
    errors.truncate(MAX_ISSUES);
    warnings.truncate(MAX_ISSUES);
    Verdict {
        hash: kbind_api::names::digest(bundle.contract(), 64),
        contract,
        validation: Validation {
            valid: errors.is_empty(),
            errors,
            warnings,
        },
    }
}
