//! Binding and ClusterBinding: which APIs of a Connection are synced, and where.

use std::ops::{Deref, DerefMut};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{BoundService, RelatedResource, ServiceRule, is_default};
use crate::conditions::Condition;

/// Which APIs to sync, through which Connection.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "core.kbind.io",
    version = "v1alpha1",
    kind = "Binding",
    namespaced,
    category = "kbind",
    status = "BindingStatus",
    derive = "PartialEq",
    doc = "Syncs the objects of some of a provider's APIs, in the Binding's own namespace.",
    printcolumn = r#"{"name":"Connection","type":"string","jsonPath":".spec.connectionRef.name"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct BindingSpec {
    /// The Connection to the provider.
    pub connection_ref: ConnectionRef,
    /// The APIs to sync. Removing one stops its sync and deletes nothing.
    #[schemars(length(min = 1))]
    pub apis: Vec<ApiRef>,
    /// When the provider already has an object of the same name. Fail: leave it and report a
    /// conflict. Adopt: take it over, unless it is another consumer's.
    #[serde(default)]
    pub conflict_policy: ConflictPolicy,
    /// Secrets and ConfigMaps to sync beside the objects. Rules add up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub related_resources: Vec<RelatedResource>,
    /// The provider's Services that appear beside the objects. This needs the tunnel agent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub services: Vec<ServiceRule>,
    /// More namespaces whose pods may connect to those Services, besides each Service's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(length(max = 63), pattern("^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")))]
    pub client_namespaces: Vec<String>,
    /// What deleting this binding does. Delete: its objects are deleted on both sides. Orphan:
    /// the sync stops and everything stays.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("default" = "Delete"))]
    pub deletion_policy: DeletionPolicy,
    /// The crdHash of each schema whose breaking changes are accepted, under updatePolicy
    /// Compatible.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub accepted_schemas: Vec<String>,
    /// Stop all writes for this binding, on both sides.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspend: bool,
}

/// Which APIs to sync, through which Connection.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "core.kbind.io",
    version = "v1alpha1",
    kind = "ClusterBinding",
    category = "kbind",
    status = "BindingStatus",
    derive = "PartialEq",
    doc = "Syncs the objects of some of a provider's APIs, in every namespace.",
    printcolumn = r#"{"name":"Connection","type":"string","jsonPath":".spec.connectionRef.name"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct ClusterBindingSpec(pub BindingSpec);

impl Deref for ClusterBindingSpec {
    type Target = BindingSpec;

    fn deref(&self) -> &BindingSpec {
        &self.0
    }
}

impl DerefMut for ClusterBindingSpec {
    fn deref_mut(&mut self) -> &mut BindingSpec {
        &mut self.0
    }
}

/// Names a Connection.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ConnectionRef {
    /// The Connection's name.
    #[schemars(length(min = 1))]
    pub name: String,
}

/// Names an API.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct ApiRef {
    /// The name of its CRD: <plural>.<group>.
    #[schemars(length(min = 1))]
    pub name: String,
}

/// What to do about an object that is already there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConflictPolicy {
    #[default]
    Fail,
    Adopt,
}

/// What unbinding does to the objects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Delete,
    Orphan,
}

/// How the sync is going.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BindingStatus {
    /// The generation that this status is about; -1 until the konnector has seen the object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The state of each API.
    #[serde(default, rename = "boundAPIs", skip_serializing_if = "Vec::is_empty")]
    pub bound_apis: Vec<BoundApi>,
    /// The first fifty Services, beginning with those that cannot be reached.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<BoundService>,
    /// Connected, Synced, Conflicts, PermissionDenied and Ready. Deprecated and OutOfDate are present
    /// while they are true, and ServicesReachable if there is a rule for Services.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "crate::conditions::schema")]
    pub conditions: Vec<Condition>,
}

/// The state of one API of a binding.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BoundApi {
    /// The API: <plural>.<group>.
    pub name: String,
    /// The hash of the schema installed here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crd_hash: Option<String>,
    /// Objects whose copy at the provider is current.
    #[serde(default)]
    #[schemars(transform = no_default)]
    pub synced_count: i32,
    /// Objects that are not synced because the provider's object is someone else's.
    #[serde(default)]
    #[schemars(transform = no_default)]
    pub conflict_count: i32,
    /// Objects that the provider refused.
    #[serde(default)]
    #[schemars(transform = no_default)]
    pub failed_count: i32,
    /// Copies at the provider whose object here is gone. They are kept until the annotation
    /// core.kbind.io/stranded settles them.
    #[serde(default)]
    #[schemars(transform = no_default)]
    pub stranded_count: i32,
    /// The first fifty stranded copies, each as the <namespace>/<name> that its object had here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stranded: Vec<String>,
    /// Deleted objects whose copy the provider keeps for a while.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deleted_count: i32,
    /// The first fifty of those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deleted: Vec<DeletedObject>,
    /// AsExpected, or why this API or some of its objects are not synced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The cause and the next step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The first ten objects that are in conflict or refused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<ObjectProblem>,
    /// The provider's schema, while updatePolicy Compatible holds it back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_schema: Option<HeldSchema>,
    /// While another cluster holds the consumer ID: how its copies compare with the objects here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recovery: Option<Recovery>,
}

/// A count may be absent, but the API server must not fill it in.
fn no_default(schema: &mut schemars::Schema) {
    schema.remove("default");
}

/// An object whose deletion can still be undone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DeletedObject {
    /// The <namespace>/<name> that it had here.
    pub name: String,
    /// When its copy goes, by this cluster's clock and the service's present retention. It is absent
    /// if the service no longer has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
}

/// Why one object is not synced.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ObjectProblem {
    /// The object's namespace, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The object's name.
    pub name: String,
    /// The cause in one word.
    pub reason: String,
    /// The cause and the next step.
    pub message: String,
}

/// A schema change that waits for the consumer's consent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HeldSchema {
    /// The value to add to acceptedSchemas.
    pub hash: String,
    /// The first fifty breaking changes.
    pub changes: Vec<String>,
}

/// What taking over a consumer ID would meet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Recovery {
    /// Copies with the same content as the object here.
    pub matching: i32,
    /// Copies that the object here would overwrite with other content.
    pub differing: i32,
    /// Copies with no object here.
    pub missing: i32,
}
