//! What reissuing an Export does to each of its Grants.

use serde_json::{Value, json};

use super::{Grant, Terms};
use crate::catalog::Export;

/// Each field that differs, with what it has and what it gets.
pub type Changes = Vec<(&'static str, String)>;

/// How a Grant stands to the present terms of its Export.
#[derive(Debug, PartialEq)]
pub enum Standing {
    Current,
    Behind(Changes),
    /// The Export no longer admits its owner, who must not gain by a reissue.
    Withdrawn,
    /// Only a new Grant can change that.
    OtherIsolation,
}

impl Grant {
    pub fn standing(&self, export: &Export) -> Standing {
        match self.spec.terms().changes(&export.terms()) {
            _ if !export.admits(self.spec.holder()) => Standing::Withdrawn,
            _ if !self.can_follow(export) => Standing::OtherIsolation,
            changes if changes.is_empty() => Standing::Current,
            changes => Standing::Behind(changes),
        }
    }

    /// Whether the issuer gives it these terms by itself. Whoever is no longer admitted must not gain.
    pub fn follows(&self, export: &Export) -> bool {
        let is_barred = !export.admits(self.spec.holder())
            && !self.spec.apis.is_empty()
            && export.terms().is_wider_than(&self.spec.terms());
        self.spec.follow && self.can_follow(export) && !is_barred
    }

    /// Takes the Export's terms, which answers any request for wider ones.
    pub fn reissue(&mut self, export: &Export) {
        self.spec.set_terms(export.terms());
        self.spec.requested = None;
    }
}

impl Terms {
    pub fn changes(&self, new: &Self) -> Changes {
        let (before, after) = (json!(self), json!(new));
        let shown = |value: &Value| match value {
            Value::Null => "none".to_owned(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let change = |field| {
            let [old, new] = [&before, &after].map(|terms| shown(&terms[field]));
            (field, format!("{old} → {new}"))
        };
        self.differences(new).into_iter().map(change).collect()
    }
}
