//! The revisions of a Template, and what an instance records of the one that it runs.

use std::collections::BTreeSet;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{HISTORY, TEMPLATE_LABEL, TemplateSpec};
use crate::names;

/// One accepted state of a Template. It cannot be edited.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "infrastructure.faros.sh",
    version = "v1alpha1",
    kind = "TemplateRevision",
    category = "kbind",
    derive = "PartialEq",
    doc = "A TemplateRevision records one accepted change of a Template. kbind-templates writes it.",
    printcolumn(name = "Template", type_ = "string", json_path = ".spec.template"),
    printcolumn(name = "Revision", type_ = "integer", json_path = ".spec.revision"),
    printcolumn(name = "Version", type_ = "string", json_path = ".spec.version"),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self == oldSelf", "message": "a TemplateRevision cannot be changed"}
]))]
pub struct TemplateRevisionSpec {
    /// The Template's name.
    pub template: String,
    /// Counts the Template's revisions from 1.
    #[schemars(with = "i32", range(min = 1))]
    pub revision: u32,
    /// The Template's spec.version.
    pub version: String,
    /// The part of the Template's spec that bears on instances, as JSON.
    pub definition: String,
}

impl TemplateRevisionSpec {
    /// What instances know it by. Unlike its number, that is the same after any restore.
    pub fn id(&self) -> String {
        names::digest(&self.definition, 10)
    }

    pub fn parse(&self) -> Option<TemplateSpec> {
        serde_json::from_str(&self.definition).ok()
    }

    /// The id is in the name, so that a restored revision never finds its name taken by another.
    pub fn manifest(&self) -> TemplateRevision {
        let name = format!("{}-{}-{}", self.template, self.revision, self.id());
        let mut manifest = TemplateRevision::new(&name, self.clone());
        manifest.metadata.labels = Some([(TEMPLATE_LABEL.into(), self.template.clone())].into());
        manifest
    }
}

impl TemplateSpec {
    /// The part that bears on instances, as JSON.
    pub fn definition(&self) -> String {
        let mere_presence = |field: &Option<Value>| field.as_ref().map(|_| json!({}));
        json!(Self {
            version: self.version.clone(),
            backend: self.backend.clone(),
            backend_config: self.backend_config.clone(),
            exposure: self.exposure,
            instance_crd: self.instance_crd.clone(),
            schema: self.schema.clone(),
            development: self.development.clone(),
            data_plane: self.data_plane.clone(),
            connections: mere_presence(&self.connections),
            lifecycle: mere_presence(&self.lifecycle),
            ..Self::default()
        })
        .to_string()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Rollout {
    #[default]
    Automatic,
    Manual,
}

impl Rollout {
    pub fn is_automatic(&self) -> bool {
        *self == Self::Automatic
    }
}

/// `status.kbind.revision` of an instance. No tenant can write a status.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Record {
    /// The id of the revision that it runs.
    pub id: String,
    /// The id of the revision that was the latest when an admin moved it to another.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub skips: String,
    /// The ids of stored values that this revision lacks, and that nobody misses.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unused: BTreeSet<String>,
    /// The ids of defaults that the API server stored for fields which its revision did not have yet.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub defaulted: BTreeSet<String>,
    /// The id of the latest revision, while only the instance's values keep it from that.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub awaits: String,
    /// While it is held: the JSON pointers, within its spec, of up to 100 values that the latest revision lacks.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub holding: BTreeSet<String>,
    /// The UIDs of resources that may hold data, and that an admin has agreed to delete.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub condemned: BTreeSet<String>,
    /// Written by `kbind admin rollout`, and removed once it has been granted or refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Request>,
}

/// An admin's wish that one instance move.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Request {
    /// The id of a revision.
    pub to: String,
    /// The ids of the losses that the admin has seen and agreed to.
    pub allow: BTreeSet<String>,
}

impl Record {
    /// The record in an instance's status.
    pub fn of(status: &Value) -> Self {
        Self::deserialize(&status[HISTORY]["revision"]).unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
