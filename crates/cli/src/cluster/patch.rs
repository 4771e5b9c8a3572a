//! The merge patches that commands send. Each changes one field, and `None` removes it.

use std::collections::BTreeMap;

use kbind_api::core::DeletionPolicy;
use serde::Serialize;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Patch {
    Metadata(Metadata),
    Spec(Spec),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Metadata {
    Labels(BTreeMap<String, Option<String>>),
    Annotations(BTreeMap<String, Option<String>>),
}

/// A field of a binding or a Connection.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Spec {
    Suspend(Option<bool>),
    AutoBind(bool),
    DeletionPolicy(DeletionPolicy),
    AcceptedSchemas(Vec<String>),
}

impl Patch {
    pub fn label(key: &str, value: &str) -> Self {
        Self::Metadata(Metadata::Labels([(key.into(), Some(value.into()))].into()))
    }

    pub fn annotation(key: &str, value: Option<&str>) -> Self {
        Self::Metadata(Metadata::Annotations(
            [(key.into(), value.map(Into::into))].into(),
        ))
    }
}
