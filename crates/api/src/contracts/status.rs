//! What a Pacto reports of its checks.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ConfigurationInfo, ContractInfo, DependencyInfo, InterfaceInfo, PolicyInfo, RuntimeInfo,
    Scaling,
};
use crate::conditions::Condition;

reported! {
    /// What the contract says, and whether the target keeps it.
    pub struct PactoStatus {
        /// The generation that this status is about.
        pub observed_generation: Option<i64>,
        /// The outcome of all checks.
        #[schemars(with = "Compliance")]
        pub contract_status: Option<Compliance>,
        /// How the bundle was chosen. An inline contract has none.
        #[schemars(with = "ResolutionPolicy")]
        pub resolution_policy: Option<ResolutionPolicy>,
        /// The conditions, counted.
        pub summary: Option<CheckSummary>,
        /// The same as contract.version.
        pub contract_version: String,
        /// What the contract is about.
        pub contract: Option<ContractInfo>,
        /// What is wrong with the contract itself.
        pub validation: Option<Validation>,
        /// Whether the target's objects exist.
        pub resources: Option<Resources>,
        /// The contract's ports beside the Service's.
        pub ports: Option<Ports>,
        /// What the last probes found.
        pub endpoints: Option<Endpoints>,
        /// The contract's interfaces.
        pub interfaces: Vec<InterfaceInfo>,
        /// Its configurations.
        pub configurations: Vec<ConfigurationInfo>,
        /// Its dependencies.
        pub dependencies: Vec<DependencyInfo>,
        /// Its policies.
        pub policies: Vec<PolicyInfo>,
        /// How it says that the service runs.
        pub runtime: Option<RuntimeInfo>,
        /// How the workload does run.
        pub observed_runtime: Option<ObservedRuntime>,
        /// The contract's scaling.
        pub scaling: Option<Scaling>,
        /// The contract's metadata. A value that is no string is given as JSON.
        pub metadata: BTreeMap<String, String>,
        /// One for each check that applies.
        #[schemars(schema_with = "crate::conditions::schema")]
        pub conditions: Vec<Condition>,
        /// The name of the PactoRevision that is in use.
        pub current_revision: String,
        /// The digest that each tag had when it was last seen, by its reference.
        pub tag_digests: BTreeMap<String, String>,
        /// When it was last checked. Without a change, this moves once in each interval.
        pub last_reconciled_at: Option<Time>,
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema, utoipa::ToSchema,
)]
pub enum Compliance {
    Compliant,
    Warning,
    NonCompliant,
    Reference,
    Unknown,
}

impl Compliance {
    pub const ALL: [Self; 5] = [
        Self::Compliant,
        Self::Warning,
        Self::NonCompliant,
        Self::Reference,
        Self::Unknown,
    ];
}

impl fmt::Display for Compliance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum ResolutionPolicy {
    Latest,
    PinnedTag,
    PinnedDigest,
}

reported! {
    /// A count of conditions. One that is Unknown has neither passed nor failed.
    pub struct CheckSummary {
        /// All of them.
        pub total: i32,
        /// Those that are true.
        pub passed: i32,
        /// Those that are false.
        pub failed: i32,
    }
}

reported! {
    /// The outcome of validating a contract.
    pub struct Validation {
        /// Whether it has no errors.
        pub valid: bool,
        /// What makes it invalid. At most 50 are listed.
        pub errors: Vec<Issue>,
        /// What is allowed, and is probably a mistake. At most 50 are listed.
        pub warnings: Vec<Issue>,
    }
}

reported! {
    /// One thing that is wrong with a contract.
    pub struct Issue {
        /// Its kind, such as INVALID_SEMVER.
        pub code: String,
        /// The field or the file that it is about.
        pub path: String,
        /// What is wrong, for people.
        pub message: String,
    }
}

impl Issue {
    pub fn new(code: &str, path: impl AsRef<str>, message: impl fmt::Display) -> Self {
        Self {
            code: code.to_owned(),
            path: kbind_text::shorten(path.as_ref(), 256).into_owned(),
            message: kbind_text::shorten(&message.to_string(), 512).into_owned(),
        }
    }
}

impl fmt::Display for Issue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}: {}", self.code, self.path, self.message)
    }
}

reported! {
    /// The objects of a target. One that could not be observed is left out.
    pub struct Resources {
        /// The Service.
        pub service: Option<TargetObject>,
        /// The workload.
        pub workload: Option<TargetObject>,
    }
}

reported! {
    /// One object of a target.
    pub struct TargetObject {
        /// Its name.
        pub name: String,
        /// Its kind, if it is a workload.
        pub kind: String,
        /// Whether it exists.
        pub exists: bool,
    }
}

reported! {
    /// Port numbers, in ascending order.
    pub struct Ports {
        /// Those of the contract.
        pub expected: Vec<i32>,
        /// Those of the Service.
        pub observed: Vec<i32>,
        /// Those that only the contract has.
        pub missing: Vec<i32>,
        /// Those that only the Service has, which is allowed.
        pub unexpected: Vec<i32>,
    }
}

reported! {
    /// The probes of a Service.
    pub struct Endpoints {
        /// That of runtime.health.
        pub health: Option<Probed>,
        /// That of runtime.metrics.
        pub metrics: Option<Probed>,
    }
}

reported! {
    /// The outcome of one probe.
    pub struct Probed {
        /// What was asked for.
        pub url: String,
        /// Whether an HTTP answer came.
        pub reachable: bool,
        /// Its status code.
        pub status_code: Option<i32>,
        /// How long it took, in milliseconds.
        pub latency_ms: Option<i64>,
        /// Why the probe failed, if it did.
        pub error: String,
    }
}

reported! {
    /// What a workload's spec says.
    pub struct ObservedRuntime {
        /// Its kind.
        pub workload_kind: String,
        /// The strategy of a Deployment.
        pub deployment_strategy: String,
        /// The podManagementPolicy of a StatefulSet.
        pub pod_management_policy: String,
        /// How long its pods are given to stop.
        pub termination_grace_period_seconds: Option<i64>,
        /// The images of its containers, in their order.
        pub container_images: Vec<String>,
        /// Whether it has a PersistentVolumeClaim, or a template of one.
        #[serde(rename = "hasPVC")]
        pub has_pvc: bool,
        /// Whether it has an emptyDir volume.
        pub has_empty_dir: bool,
        /// The delay of the first container's readiness probe, or else of its liveness probe.
        pub health_probe_initial_delay_seconds: Option<i32>,
    }
}
