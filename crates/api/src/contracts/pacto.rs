//! The Pacto: which contract holds for which workload.

use std::collections::BTreeMap;
use std::time::Duration;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::PactoStatus;

/// Where the contract is, and what is checked against it.
#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "pacto.trianalab.io",
    version = "v1alpha1",
    kind = "Pacto",
    plural = "pactos",
    namespaced,
    category = "kbind",
    status = "PactoStatus",
    doc = "Keeps checking that a Service and its workload are what their contract says.",
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.contractStatus"}"#,
    printcolumn = r#"{"name":"Service","type":"string","jsonPath":".spec.target.serviceName"}"#,
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".status.contractVersion"}"#,
    printcolumn = r#"{"name":"Passed","type":"integer","jsonPath":".status.summary.passed"}"#,
    printcolumn = r#"{"name":"Failed","type":"integer","jsonPath":".status.summary.failed"}"#,
    printcolumn = r#"{"name":"Last Reconciled","type":"date","jsonPath":".status.lastReconciledAt"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct PactoSpec {
    /// The contract. If it has both inline and oci, inline counts.
    pub contract_ref: ContractSource,
    /// What should keep the contract. Without it, the contract is only validated and shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<Target>,
    /// Values that take the place of the contract's own, for this Pacto alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overrides: Option<Overrides>,
    /// How often the registry is asked and the endpoints are probed. Other changes are seen at once.
    #[serde(default = "five_minutes")]
    #[schemars(range(min = 30))]
    pub check_interval_seconds: i32,
}

fn five_minutes() -> i32 {
    300
}

impl PactoSpec {
    pub fn interval(&self) -> Duration {
        Duration::from_secs(self.check_interval_seconds.max(30).unsigned_abs().into())
    }

    pub fn overrides(&self) -> &[Override] {
        self.overrides.as_ref().map_or(&[], |it| &it.configurations)
    }

    /// The name of the target Service.
    pub fn service(&self) -> Option<&str> {
        let name = &self.target.as_ref()?.service_name;
        (!name.is_empty()).then_some(name)
    }

    /// The target workload, which by default is the Deployment with the Service's name.
    pub fn workload(&self) -> Option<(WorkloadKind, &str)> {
        match &self.target.as_ref()?.workload_ref {
            Some(workload) => Some((workload.kind, &workload.name)),
            None => Some((WorkloadKind::Deployment, self.service()?)),
        }
    }
}

/// Where a contract is.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ContractSource {
    /// A bundle in a registry, with a tag, a digest or neither. With neither, the highest version
    /// among its tags is followed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub oci: String,
    /// The text of a pacto.yaml. The files, values and policies that it names are not checked.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub inline: String,
    /// A Secret of this namespace with the registry's credentials: a token, a username and a
    /// password, or a .dockerconfigjson.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub pull_secret_ref: String,
}

/// Objects in the Pacto's own namespace.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Target {
    /// The Service whose ports are compared and whose endpoints are probed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub service_name: String,
    /// The workload. By default it is the Deployment with the Service's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload_ref: Option<WorkloadRef>,
}

/// Names a workload.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct WorkloadRef {
    /// Its name.
    pub name: String,
    /// Its kind.
    #[serde(default)]
    pub kind: WorkloadKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum WorkloadKind {
    #[default]
    Deployment,
    StatefulSet,
    ReplicaSet,
    Job,
    CronJob,
}

/// Changes to a contract.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Overrides {
    /// Values for the contract's configurations.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub configurations: Vec<Override>,
}

/// Values for one configuration.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
pub struct Override {
    /// The name of one of the contract's configurations.
    #[schemars(length(min = 1))]
    pub name: String,
    /// The values by their keys. Where the schema asks for a number or a boolean, the text is read
    /// as one.
    #[schemars(extend("minProperties" = 1))]
    pub values: BTreeMap<String, String>,
}
