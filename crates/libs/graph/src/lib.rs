//! Checks Templates and evaluates their resource graphs. No client and no I/O.
//!
//! A Template's spec is compiled once into a [`Blueprint`]. For each instance, a [`Run`] then gives
//! the manifests of one resource after another, and is told in turn what became of them.

mod blueprint;
mod document;
pub mod expression;
mod graph;
mod groups;
mod placement;
mod platform;
mod presence;
pub mod publish;
mod run;
pub mod structural;
pub mod values;

pub use blueprint::Blueprint;
pub use expression::Fault;
pub use graph::{Resource, Source};
pub use placement::as_stored;
pub use platform::Settings;
pub use presence::Presence;
pub use run::{Run, Step};

/// What is wrong, and where in a Template or in an instance's values.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path}: {problem}")]
pub struct FieldError {
    pub path: String,
    pub problem: String,
}

impl FieldError {
    pub fn new(path: impl Into<String>, problem: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            problem: problem.into(),
        }
    }
}

/// `; did you mean …?`, if one of `names` is close to `wrong`.
fn suggestion<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    names
        .into_iter()
        .map(|name| (strsim::jaro_winkler(wrong, name), name))
        .filter(|(score, _)| *score > 0.85)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| format!("; did you mean {name}?"))
        .unwrap_or_default()
}
