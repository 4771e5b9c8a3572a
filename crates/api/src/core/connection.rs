//! Connection: the link to one provider.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;
use crate::conditions::Condition;
use crate::names::CONSUMER_ID_PATTERN;

/// How to reach the provider, and how its schemas come here.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "core.kbind.io",
    version = "v1alpha1",
    kind = "Connection",
    category = "kbind",
    status = "ConnectionStatus",
    derive = "PartialEq",
    doc = "The link from this cluster to one provider: its credentials, its identity and the APIs that it exports.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Secret","type":"string","jsonPath":".spec.kubeconfigSecretRef.name"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.consumerID) == has(oldSelf.consumerID) && (!has(self.consumerID) || self.consumerID == oldSelf.consumerID)",
    "message": "consumerID is immutable"
}]))]
pub struct ConnectionSpec {
    /// The Secret with the provider's kubeconfig. Immutable; the Secret's content may change.
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "self == oldSelf", "message": "kubeconfigSecretRef is immutable"}
    ]))]
    pub kubeconfig_secret_ref: SecretKeyRef,
    /// Where this cluster's key gets expiring tokens. With it, the konnector writes the kubeconfig
    /// into that Secret itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "GatewayRef")]
    pub gateway: Option<GatewayRef>,
    /// Where schemas are read, which are installed, and whether they follow the provider.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("default" = {}))]
    pub schema: SchemaPolicy,
    /// Keep a ClusterBinding, named after this Connection, that binds every exported API.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("default" = false))]
    pub auto_bind: bool,
    /// Identity: an object has the same namespace on both sides. Claimed: the provider assigns a
    /// namespace through a NamespaceClaim. Immutable.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("default" = "Identity", "x-kubernetes-validations" = [
        {"rule": "self == oldSelf", "message": "namespaceMapping is immutable"}
    ]))]
    pub namespace_mapping: NamespaceMapping,
    /// Who this cluster is to the provider, such as prod-eu; by default the cluster's UID. A
    /// rebuilt cluster with the same ID can take its objects back. Immutable, set or not.
    #[serde(
        default,
        rename = "consumerID",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(length(max = 63), regex(pattern = CONSUMER_ID_PATTERN))]
    pub consumer_id: Option<String>,
    /// The namespaces whose Bindings may use this Connection. Empty means all. It does not limit a
    /// ClusterBinding.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed_namespaces: Vec<String>,
    /// Stop all writes through this Connection but the heartbeat.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspend: bool,
}

impl ConnectionSpec {
    /// Whether a binding of this namespace may use it. A ClusterBinding has none.
    pub fn allows(&self, namespace: Option<&str>) -> bool {
        let allowed = &self.allowed_namespaces;
        allowed.is_empty() || namespace.is_none_or(|own| allowed.iter().any(|it| it == own))
    }
}

/// A provider's gateway, and the Grant that it gives tokens for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GatewayRef {
    /// The gateway's URL, exactly as the provider names it.
    #[schemars(length(max = 2048), pattern("^https?://[^/@ ]+/?$"))]
    pub url: String,
    /// The tunnel's URL, for a service whose Services are carried.
    #[serde(default, rename = "tunnelURL", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048), pattern("^https?://[^/@ ]+/?$"))]
    pub tunnel_url: Option<String>,
    /// The PEM authorities of those URLs, if they are not public ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
    /// The Grant's name.
    #[schemars(length(min = 1, max = 253))]
    pub grant: String,
    /// Enrols one cluster's key, within 24 hours of the bundle's pickup.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128))]
    pub code: Option<String>,
}

/// One key of a Secret in the konnector's namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKeyRef {
    /// The Secret's namespace, which must be the konnector's.
    #[schemars(length(min = 1))]
    pub namespace: String,
    /// The Secret's name.
    #[schemars(length(min = 1))]
    pub name: String,
    /// The key that holds the kubeconfig.
    #[serde(default = "default_key")]
    pub key: String,
}

fn default_key() -> String {
    "kubeconfig".to_owned()
}

impl Default for SecretKeyRef {
    fn default() -> Self {
        Self {
            namespace: crate::names::DEFAULT_NAMESPACE.to_owned(),
            name: String::new(),
            key: default_key(),
        }
    }
}

/// How schemas come from the provider.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SchemaPolicy {
    /// CRD: the provider's labelled CRDs. OpenAPI: its discovery and OpenAPI documents. Auto:
    /// OpenAPI on kcp or where CRDs cannot be listed, else CRD.
    #[serde(default)]
    pub source: SchemaSource,
    /// Bound: install the CRDs that bindings name. All: every exported one. None: install nothing.
    #[serde(default)]
    pub pull_policy: PullPolicy,
    /// Always: follow the provider's changes. Once: keep the first schema. Compatible: follow
    /// harmless changes, and hold breaking ones until a binding's acceptedSchemas has their hash.
    #[serde(default)]
    pub update_policy: UpdatePolicy,
}

/// Where schemas are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SchemaSource {
    #[default]
    Auto,
    #[serde(rename = "CRD")]
    Crd,
    #[serde(rename = "OpenAPI")]
    OpenApi,
}

impl SchemaSource {
    /// Its spelling on the wire.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Auto => "Auto",
            Self::Crd => "CRD",
            Self::OpenApi => "OpenAPI",
        }
    }
}

/// Which CRDs are installed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PullPolicy {
    #[default]
    Bound,
    All,
    None,
}

/// Whether installed CRDs follow the provider.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum UpdatePolicy {
    #[default]
    Always,
    Once,
    Compatible,
}

/// Which provider namespace stands for a consumer namespace.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
pub enum NamespaceMapping {
    #[default]
    Identity,
    Claimed,
}

/// What the konnector has seen of the provider.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConnectionStatus {
    /// The generation that this status is about; -1 until the konnector has seen the object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The provider's identity, pinned at the first contact. Another cluster is refused.
    #[serde(
        default,
        rename = "remoteClusterUID",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "oldSelf == '' || self == oldSelf",
        "message": "remoteClusterUID is immutable once set"
    }]))]
    pub remote_cluster_uid: Option<String>,
    /// This cluster's identity, pinned at the first contact.
    #[serde(
        default,
        rename = "localClusterUID",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "oldSelf == '' || self == oldSelf",
        "message": "localClusterUID is immutable once set"
    }]))]
    pub local_cluster_uid: Option<String>,
    /// The schema source in use: CRD or OpenAPI.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub active_schema_source: Option<String>,
    /// The APIs that the provider exports to these credentials.
    #[serde(
        default,
        rename = "exportedAPIs",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub exported_apis: Vec<ExportedApi>,
    /// While another cluster holds this consumer ID: its UID, which is the value to give the
    /// annotation core.kbind.io/take-over. A clone has this cluster's own.
    #[serde(
        default,
        rename = "consumerIDHolder",
        skip_serializing_if = "Option::is_none"
    )]
    pub consumer_id_holder: Option<String>,
    /// With a gateway: this cluster's public key, which the Grant has to list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub public_key: Option<String>,
    /// SecretValid, Connected, SchemaInSync, PermissionDenied, Ready and, with a gateway, TokenRenewed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "crate::conditions::schema")]
    pub conditions: Vec<Condition>,
}

/// An API that the provider exports.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ExportedApi {
    /// The name to bind: <plural>.<group>.
    pub name: String,
    /// The API group.
    pub group: String,
    /// The plural name of the resource.
    pub resource: String,
    /// Namespaced or Cluster.
    pub scope: String,
    /// The versions that the provider serves.
    #[schemars(extend("x-kubernetes-list-type" = "set"))]
    pub versions: Vec<String>,
}
