//! The Collection: a section of the catalog.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The heading and the Exports under it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "catalog.kbind.io",
    version = "v1alpha1",
    kind = "Collection",
    category = "kbind",
    derive = "PartialEq",
    doc = "A Collection is a section of the catalog. It gives no access to anything.",
    printcolumn(name = "Title", type_ = "string", json_path = ".spec.title"),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
pub struct CollectionSpec {
    /// The section's heading.
    #[schemars(length(min = 1))]
    pub title: String,
    /// A line of text under the heading.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The Exports in this section, in the order shown.
    #[schemars(length(min = 1))]
    pub exports: Vec<ExportRef>,
}

/// Names an Export.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct ExportRef {
    /// The Export's name.
    #[schemars(length(min = 1))]
    pub name: String,
}
