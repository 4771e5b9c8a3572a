//! The PactoRevision: the record of one version of a contract.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conditions::Condition;

/// Which version this is, and where it was first found.
#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "pacto.trianalab.io",
    version = "v1alpha1",
    kind = "PactoRevision",
    namespaced,
    category = "kbind",
    status = "PactoRevisionStatus",
    doc = "Records one version of a Pacto's contract. It is made by kbind-contracts, and goes with its Pacto.",
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".spec.version"}"#,
    printcolumn = r#"{"name":"Pacto","type":"string","jsonPath":".spec.pactoRef"}"#,
    printcolumn = r#"{"name":"Resolved","type":"boolean","jsonPath":".status.resolved"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct PactoRevisionSpec {
    /// The contract's service.version.
    #[schemars(length(min = 1))]
    pub version: String,
    /// Where the contract was first found.
    pub source: RevisionSource,
    /// The name of its Pacto.
    #[schemars(length(min = 1))]
    pub pacto_ref: String,
    /// The contract's service.name.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub service_name: String,
}

reported! {
    /// Where a contract was found.
    pub struct RevisionSource {
        /// The bundle, with its tag or digest.
        pub oci: String,
        /// The digest that the bundle had then.
        pub digest: String,
        /// True if the contract stood in the Pacto itself.
        pub inline: Option<bool>,
    }
}

reported! {
    /// What was read.
    pub struct PactoRevisionStatus {
        /// The generation that this status is about.
        pub observed_generation: Option<i64>,
        /// Whether the contract could be fetched and parsed.
        pub resolved: bool,
        /// The SHA-256 of its pacto.yaml, in hex.
        pub contract_hash: String,
        /// When it was first read.
        pub created_at: Option<Time>,
        /// Resolved is true once the contract has been read.
        #[schemars(schema_with = "crate::conditions::schema")]
        pub conditions: Vec<Condition>,
    }
}
