//! What an instance remembers of its resources. It is in the status, which no tenant can write.

use std::collections::{BTreeMap, BTreeSet};

use kbind_api::names;
use kbind_api::templates::{HISTORY, Kind, Record};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct History {
    /// How each Job has ended, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub jobs: BTreeMap<String, Ended>,
    /// The [`entry`] of each resource that has existed and may hold data.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub data: BTreeSet<String>,
    #[serde(skip_serializing_if = "Record::is_empty")]
    pub revision: Record,
    /// Whether it began in development mode.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub development: bool,
}

/// How a Job has ended.
#[derive(Deserialize, Serialize)]
pub struct Ended {
    /// As in the Job's [`kbind_api::templates::Origin`].
    pub manifest: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub completed: Option<String>,
    /// The reason and the message, if it failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed: Option<(String, String)>,
}

impl History {
    pub fn of(instance: &Value) -> Self {
        Self::deserialize(&instance["status"][HISTORY]).unwrap_or_default()
    }

    pub fn write(&self, status: &mut Map<String, Value>) {
        status.remove(HISTORY);
        if !self.jobs.is_empty()
            || !self.data.is_empty()
            || !self.revision.is_empty()
            || self.development
        {
            status.insert(HISTORY.to_owned(), json!(self));
        }
    }
}

pub fn entry(kind: &Kind, name: &str) -> String {
    names::digest(format!("{}/{}/{name}", kind.group(), kind.kind), 10)
}
