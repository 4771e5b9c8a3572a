//! The consumer clusters, and their objects on the provider.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The consumer clusters that the caller may see.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Clusters {
    pub clusters: Vec<Cluster>,
    /// Grants that no cluster has used yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pending: Vec<PendingGrant>,
}

/// A consumer cluster, known by its heartbeats.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    /// The UID of its `kube-system` namespace.
    pub uid: String,
    #[schema(value_type = String, format = DateTime)]
    pub last_heartbeat: Timestamp,
    /// Whether a heartbeat came within two lease durations.
    pub live: bool,
    pub bindings: Vec<ClusterBindingInfo>,
}

/// One Grant in use on one cluster.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterBindingInfo {
    pub grant: String,
    pub export: String,
    /// The tenant's display name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    #[serde(
        rename = "consumerID",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub consumer_id: Option<String>,
    /// The tenant's home namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boundary_namespace: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub last_heartbeat: Timestamp,
    pub live: bool,
    /// The reason of a binding there that is not Ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_syncing: Option<String>,
    pub apis: Vec<SyncedApi>,
}

/// How many objects of an API the provider holds for a cluster.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SyncedApi {
    pub name: String,
    pub synced_count: usize,
    /// Whether the cluster reports a schema other than the provider's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub schema_outdated: bool,
}

/// A Grant with no heartbeat.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PendingGrant {
    pub grant: String,
    pub export: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}

/// The objects of an Export that the caller may see.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Instances {
    pub export: String,
    pub instances: Vec<Instance>,
}

/// The objects that revoked Grants have left behind, as far as the caller may see them.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct RetainedInstances {
    pub instances: Vec<Instance>,
}

/// An object on the provider.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    /// The CRD's name, or `secrets` or `configmaps` for a related object.
    pub api: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub related: bool,
    /// Whether no Grant of its tenant covers it any more.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retained: bool,
    /// Which way a related object crosses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub direction: Option<String>,
    /// Its namespace on the provider.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
    #[serde(
        rename = "clusterUID",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub cluster_uid: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<String>,
    #[serde(
        rename = "consumerID",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub consumer_id: Option<String>,
    /// Its namespace on the consumer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub consumer_namespace: Option<String>,
    /// Its Ready condition, where it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready: Option<bool>,
    /// A word for its state: `Ready`, `Deleting`, its phase, or why it is not ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    /// Set if its object was deleted, and it is kept for a while.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deletion: Option<Deletion>,
    /// The message of its Ready condition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// A deletion that can still be undone.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Deletion {
    pub id: String,
    /// When the copy goes. It is absent until the issuer has seen the deletion.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
}
