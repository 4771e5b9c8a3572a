//! The little that is kept of each Service and workload of the cluster.

use std::collections::BTreeSet;
use std::net::IpAddr;

use kbind_api::contracts::{ObservedRuntime, WorkloadKind};
use kube::core::Object;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

pub type RawService = Object<ServiceSpec, Value>;
pub type RawWorkload = Object<WorkloadSpec, WorkloadStatus>;

#[derive(Debug, PartialEq)]
pub struct Service {
    pub ports: BTreeSet<i32>,
    pub address: Address,
    /// Any edit may lead it to other pods, so each one brings a new probe.
    pub version: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Address {
    ClusterIp(IpAddr),
    Headless,
    ExternalName,
}

#[derive(Debug, PartialEq)]
pub struct Workload {
    pub kind: WorkloadKind,
    pub runtime: ObservedRuntime,
    /// A change of this brings a new probe too.
    pub ready_replicas: i32,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct ServiceSpec {
    r#type: String,
    #[serde(rename = "clusterIP")]
    cluster_ip: String,
    ports: Vec<Port>,
}

#[derive(Clone, Deserialize)]
struct Port {
    port: i32,
}

/// The fields of all five kinds, and of the Job inside a CronJob.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadSpec {
    strategy: Strategy,
    pod_management_policy: String,
    volume_claim_templates: Vec<IgnoredAny>,
    template: Template<PodSpec>,
    job_template: Option<Box<Template<WorkloadSpec>>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadStatus {
    ready_replicas: i32,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Strategy {
    r#type: String,
}

#[derive(Clone, Default, Deserialize)]
struct Template<T> {
    #[serde(default)]
    spec: T,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    termination_grace_period_seconds: Option<i64>,
    containers: Vec<Container>,
    volumes: Vec<Volume>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    image: String,
    readiness_probe: Option<Probe>,
    liveness_probe: Option<Probe>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Probe {
    initial_delay_seconds: i32,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    persistent_volume_claim: Option<IgnoredAny>,
    empty_dir: Option<IgnoredAny>,
}

impl Service {
    pub fn of(RawService { metadata, spec, .. }: RawService) -> Self {
        let address = match spec.cluster_ip.parse() {
            _ if spec.r#type == "ExternalName" => Address::ExternalName,
            Ok(ip) => Address::ClusterIp(ip),
            Err(_) => Address::Headless,
        };
        Self {
            ports: spec.ports.iter().map(|it| it.port).collect(),
            address,
            version: metadata.resource_version.unwrap_or_default(),
        }
    }
}

impl Workload {
    pub fn of(kind: WorkloadKind, RawWorkload { spec, status, .. }: RawWorkload) -> Self {
        let spec = match spec.job_template {
            Some(job) => job.spec,
            None => spec,
        };
        let pod = spec.template.spec;
        let probe = pod
            .containers
            .first()
            .and_then(|it| it.readiness_probe.or(it.liveness_probe));
        let runtime = ObservedRuntime {
            workload_kind: format!("{kind:?}"),
            deployment_strategy: spec.strategy.r#type,
            pod_management_policy: spec.pod_management_policy,
            termination_grace_period_seconds: pod.termination_grace_period_seconds,
            has_pvc: !spec.volume_claim_templates.is_empty()
                || pod
                    .volumes
                    .iter()
                    .any(|it| it.persistent_volume_claim.is_some()),
            has_empty_dir: pod.volumes.iter().any(|it| it.empty_dir.is_some()),
            health_probe_initial_delay_seconds: probe.map(|it| it.initial_delay_seconds),
            container_images: pod.containers.into_iter().map(|it| it.image).collect(),
        };
        Self {
            kind,
            runtime,
            ready_replicas: status.unwrap_or_default().ready_replicas,
        }
    }
}
