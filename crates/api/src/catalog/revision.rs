//! The SchemaRevision: one step in the history of an exported API.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The schema and how it differs from the one before. It cannot be edited.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "catalog.kbind.io",
    version = "v1alpha1",
    kind = "SchemaRevision",
    category = "kbind",
    derive = "PartialEq",
    doc = "A SchemaRevision records one schema that an exported API has had. The issuer writes it.",
    printcolumn(name = "API", type_ = "string", json_path = ".spec.api"),
    printcolumn(name = "Revision", type_ = "integer", json_path = ".spec.revision"),
    printcolumn(name = "Breaking", type_ = "boolean", json_path = ".spec.breaking"),
    printcolumn(name = "Hash", type_ = "string", json_path = ".spec.crdHash"),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self == oldSelf", "message": "a SchemaRevision cannot be changed"}
]))]
pub struct SchemaRevisionSpec {
    /// The API, by CRD name.
    #[schemars(length(min = 1))]
    pub api: String,
    /// Counts this API's schemas from 1.
    #[schemars(with = "i32", range(min = 1))]
    pub revision: u32,
    /// The hash by which bindings and Leases name this schema.
    pub crd_hash: String,
    /// Whether any change from the revision before can break a consumer.
    #[serde(default)]
    pub breaking: bool,
    /// The changes from the revision before, breaking ones first, at most 200. Empty in the first
    /// revision, and when only descriptions changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<SchemaChange>,
    /// The schema as JSON, without descriptions, for comparing with the next revision.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub definition: String,
}

/// One difference between two schemas.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct SchemaChange {
    /// The API version that changed; empty for a change to the whole API.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// The field that changed, such as .spec.users[].name; empty for a whole version.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub path: String,
    /// What happened to it.
    pub description: String,
    /// Whether an object or client that worked before may fail or mean something else.
    #[serde(default)]
    pub breaking: bool,
}

/// As in `v1 .spec.size: field removed`.
impl std::fmt::Display for SchemaChange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let place = format!("{} {}", self.version, self.path);
        match place.trim() {
            "" => f.write_str(&self.description),
            place => write!(f, "{place}: {}", self.description),
        }
    }
}
