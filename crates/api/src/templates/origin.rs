//! Whose a child is. Its owner reference says so until a backup tool drops that, and its [`Origin`]
//! from then on.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::annotation;

/// The value of [`annotation::ORIGIN`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Origin {
    /// The parent, as `Kind/name`.
    pub instance: String,
    pub uid: String,
    /// The child, in the same form. It shows when the annotation has been copied to another object.
    pub object: String,
    /// The id of the revision that it was last applied under.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub revision: String,
    /// If it may hold data: the rule of presence that it was last wanted under.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub rule: String,
    /// With `rule`: an edit of the instance that wanted it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub edit: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub disposable: bool,
    /// Whether it has left the graph, and stays for its data.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub kept: bool,
    /// Whether it was made for an instance in development mode, and so may be deleted when that ends.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub development: bool,
    /// For a Job: a hash of its manifest without our marks.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub manifest: String,
}

impl Origin {
    /// As a part of `metadata`.
    pub fn patch(&self) -> Value {
        json!({"annotations": {annotation::ORIGIN: json!(self).to_string()}})
    }

    /// How an origin names an object.
    pub fn reference(kind: &str, name: &str) -> String {
        format!("{kind}/{name}")
    }
}
