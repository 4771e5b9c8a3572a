//! `infrastructure.faros.sh`: services that are described by a file and need no operator.

pub mod data_plane;
pub mod development;
mod origin;
mod revision;

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::origin::Origin;
pub use self::revision::{Record, Request, Rollout, TemplateRevision, TemplateRevisionSpec};
pub use crate::catalog::Agent;
use crate::catalog::{
    Access, Approval, BindingDefaults, ContractRef, Endpoint, Isolation, Lifecycle, Limits,
    Retention, any_object,
};
use crate::conditions::Condition;
use crate::core::{LogRule, ServiceRule};

/// The group of our own kinds. A Template may always publish its API in it too.
pub const GROUP: &str = "infrastructure.faros.sh";
/// The field manager of all that the service writes.
pub const MANAGER: &str = "kbind-templates";
/// On a Template, an Instance, and each object of a published API.
pub const FINALIZER: &str = "templates.kbind.io/cleanup";
/// On a Job, until its instance has recorded how it ended.
pub const JOB_FINALIZER: &str = "templates.kbind.io/outcome";
/// The field of an instance's status in which the service keeps what it must remember.
pub const HISTORY: &str = "kbind";
/// The label on all that the service keeps. Its value is the Template's name; empty on a Collection.
pub const TEMPLATE_LABEL: &str = "templates.kbind.io/template";

/// Annotations.
pub mod annotation {
    /// On a child: the id of its resource in the graph.
    pub const RESOURCE: &str = "templates.kbind.io/resource";
    /// On a child: whose it is and why, as JSON. Unlike an owner reference, it outlives a restore.
    pub const ORIGIN: &str = "templates.kbind.io/origin";
    /// On all that the service keeps: a hash of the content last applied.
    pub const APPLIED_HASH: &str = "templates.kbind.io/applied-hash";
    /// On a development instance's control Secret: when a verb was last called.
    pub const ACTIVITY: &str = "templates.kbind.io/last-activity";
    /// On a development instance that has ended: why. Unlike its status, it outlives a restore.
    pub const ENDED: &str = "templates.kbind.io/ended";
    /// On a published CRD: the `spec.version` that it was made from.
    pub const VERSION: &str = "templates.kbind.io/version";
    /// On a published CRD: a hash of the schema that it was made from.
    pub const SCHEMA_HASH: &str = "templates.kbind.io/schema-hash";
    /// On a published CRD: the Template's `status.childKinds`, which a restore would lose.
    pub const CHILD_KINDS: &str = "templates.kbind.io/child-kinds";
    /// On an Export: its Template's category.
    pub const CATEGORY: &str = "templates.kbind.io/category";
}

/// Condition types, beside `Ready`.
pub mod condition {
    pub const SCHEMA_VALID: &str = "SchemaValid";
    pub const BACKEND_READY: &str = "BackendReady";
    /// False on a Template of which a part is not acted on. It does not bear on `Ready`.
    pub const FULLY_SUPPORTED: &str = "FullySupported";
    pub const VALID: &str = "Valid";
    pub const RESOURCES_READY: &str = "ResourcesReady";
    /// Present, and false, while a resource that has left the graph still exists.
    pub const PRUNED: &str = "Pruned";
    /// Present, and false, on an instance that does not run the latest revision, and on its Template.
    pub const UP_TO_DATE: &str = "UpToDate";
    /// Present, and true, while nothing but an edit can help. kstatus reads it as failed.
    pub const STALLED: &str = "Stalled";
}

/// The API that consumers get, and the resources that each of its objects becomes.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "infrastructure.faros.sh",
    version = "v1alpha1",
    kind = "Template",
    shortname = "tmpl",
    category = "kbind",
    category = "faros",
    status = "TemplateStatus",
    derive = "PartialEq",
    doc = "A Template offers a service in the catalog without an operator.",
    printcolumn(name = "Display", type_ = "string", json_path = ".spec.displayName"),
    printcolumn(name = "Backend", type_ = "string", json_path = ".spec.backend"),
    printcolumn(name = "Kind", type_ = "string", json_path = ".spec.instanceCRD.kind"),
    printcolumn(name = "Revision", type_ = "integer", json_path = ".status.revision"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].status"#
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].reason"#
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
#[serde(rename_all = "camelCase")]
pub struct TemplateSpec {
    /// The title in the catalog. Unset means the Template's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128))]
    pub display_name: Option<String>,
    /// What the service does, in Markdown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048))]
    pub description: Option<String>,
    /// The section of the catalog. Templates of one category share a Collection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub category: Option<String>,
    /// A picture for the catalog card.
    #[serde(default, rename = "iconURL", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048))]
    pub icon_url: Option<String>,
    /// The version of this Template, such as 1.2.0. A breaking change to the schema needs a new one.
    #[schemars(
        length(max = 64),
        regex(pattern = r"^\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?$")
    )]
    pub version: String,
    /// Automatic moves each instance to a new revision if that loses nothing. Under Manual, existing
    /// instances wait for kbind admin rollout.
    #[serde(default, skip_serializing_if = "Rollout::is_automatic")]
    pub rollout: Rollout,
    /// kro creates the resources of backendConfig. stub creates nothing and reports Ready.
    #[schemars(length(max = 64), regex(pattern = "^[a-z][a-z0-9-]*$"))]
    pub backend: String,
    /// For kro: resources, the graph; and status, the fields that each instance reports.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub backend_config: Option<Value>,
    /// Whether instances can be reached from outside. internal forbids an HTTPRoute in the graph,
    /// and optional needs includeWhen on it.
    #[serde(default)]
    pub exposure: Exposure,
    /// The names of the API to publish.
    #[serde(rename = "instanceCRD")]
    pub instance_crd: InstanceCrd,
    /// The OpenAPI schema of an instance's spec, as in a CRD.
    #[schemars(schema_with = "any_object")]
    pub schema: Value,
    /// A spec that works, shown as the first thing to try.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub sample_values: Option<Value>,
    /// How the portal shows instances, as in an Export. Its columns are also those of kubectl get.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub view: Option<Value>,
    /// Guidance for agents that use the service through kbind mcp.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<Agent>,
    /// The fields of the Export that do not follow from the rest of the Template.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub export: Option<ExportTerms>,
    /// The components that run a developer's working copy in an instance with farosMode: development,\n    /// and when such an instance ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub development: Option<Value>,
    /// The verbs that can be called on an instance through the tunnel, and the Service behind each.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub data_plane: Option<Value>,
    /// Stored, and not acted on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub connections: Option<Value>,
    /// Stored, and not acted on: deleting an instance always deletes its resources.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub lifecycle: Option<Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Exposure {
    #[default]
    Internal,
    Optional,
    Public,
}

/// The names of a published API.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct InstanceCrd {
    /// infrastructure.faros.sh, or one of the chart's templates.apiGroups. It cannot change once it
    /// is published.
    #[schemars(
        length(max = 180),
        regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)+$")
    )]
    pub group: String,
    /// The API version, such as v1alpha1. A new one is served beside the earlier ones.
    #[schemars(regex(pattern = "^v[0-9]+((alpha|beta)[0-9]+)?$"))]
    pub version: String,
    /// The plural, in lower case. It cannot change once it is published.
    #[schemars(length(max = 64), regex(pattern = "^[a-z][a-z0-9]*$"))]
    pub resource: String,
    /// The kind. It cannot change once it is published.
    #[schemars(length(max = 64), regex(pattern = "^[A-Z][A-Za-z0-9]*$"))]
    pub kind: String,
}

impl InstanceCrd {
    /// The CRD's name.
    pub fn name(&self) -> String {
        format!("{}.{}", self.resource, self.group)
    }

    pub fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.version)
    }

    pub fn as_kind(&self) -> Kind {
        Kind::new(&self.api_version(), &self.kind)
    }
}

/// Each field means what it means in an Export.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct ExportTerms {
    /// The URL of the service's own documentation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub docs: Option<String>,
    /// Settings for the binding in each bundle, such as the Secrets that reach the consumer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub defaults: Option<BindingDefaults>,
    /// How tenants are kept apart. Unset means the issuer's --default-isolation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Isolation")]
    pub isolation: Option<Isolation>,
    /// Who may see and bind the service. Unset means anyone who is logged in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub access: Option<Access>,
    /// Under Manual, an admin approves each new Grant and each widening of one.
    #[serde(default)]
    pub approval: Approval,
    /// How much each tenant may create.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limits: Option<Limits>,
    /// The Services whose outside address consumers are told.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub endpoints: Vec<Endpoint>,
    /// The Services that tenants reach through the tunnel.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub services: Vec<ServiceRule>,
    /// The pods whose logs tenants may read through the tunnel.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub logs: Vec<LogRule>,
    /// The verbs of dataPlane that tenants may call. Unset means all of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub verbs: Option<Vec<String>>,
    /// How long the copy of a deleted object keeps running, such as 72h.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Retention")]
    pub retention: Option<Retention>,
    /// Deprecates or closes the service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lifecycle: Option<Lifecycle>,
    /// The Pacto that the catalog shows for the service as a whole.
    #[serde(
        default,
        rename = "contractRef",
        skip_serializing_if = "Option::is_none"
    )]
    pub contract_ref: Option<ContractRef>,
}

/// What became of the Template.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TemplateStatus {
    /// The generation that this status is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The BackendReady condition, in short.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend: Option<BackendStatus>,
    /// SchemaValid, BackendReady, FullySupported and Ready. UpToDate is present while it is false.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "crate::conditions::schema")]
    pub conditions: Vec<Condition>,
    /// The last definition that was valid, as JSON. Instances follow it while the spec is not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted: Option<String>,
    /// The number of that definition's TemplateRevision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub revision: Option<u32>,
    /// The provider's settings, as NAME=VALUE, with which kbind template plan evaluates a file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub settings: Vec<String>,
    /// Every kind that the graph has ever had, so that what leaves it is found and pruned.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub child_kinds: Vec<Kind>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct BackendStatus {
    /// The value of spec.backend.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// Whether the backend can run instances.
    pub ready: bool,
    /// Why it cannot.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}

/// A kind of object.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub struct Kind {
    /// Its group and version.
    pub api_version: String,
    /// Its name.
    pub kind: String,
}

impl Kind {
    pub fn new(api_version: &str, kind: &str) -> Self {
        Self {
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
        }
    }

    /// Whether the two are one kind, in whichever version.
    pub fn is_same(&self, other: &Self) -> bool {
        self.kind == other.kind && self.group() == other.group()
    }

    /// Whether deleting an object of this kind may lose what cannot be made again.
    pub fn may_hold_data(&self) -> bool {
        let name = self.kind.as_str();
        let is_stateless = match self.group() {
            "" => matches!(name, "ConfigMap" | "Service" | "ServiceAccount"),
            "apps" => matches!(name, "Deployment" | "DaemonSet"),
            "networking.k8s.io" => matches!(name, "Ingress" | "NetworkPolicy"),
            "gateway.networking.k8s.io" => name.ends_with("Route") || name.ends_with("Policy"),
            "batch"
            | "policy"
            | "autoscaling"
            | "autoscaling.k8s.io"
            | "route.openshift.io"
            | "rbac.authorization.k8s.io" => true,
            _ => false,
        };
        !is_stateless
    }

    pub fn group(&self) -> &str {
        self.api_version
            .split_once('/')
            .map_or("", |(group, _)| group)
    }
}

/// Which Template to use, and with which values.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "infrastructure.faros.sh",
    version = "v1alpha1",
    kind = "Instance",
    shortname = "inst",
    category = "kbind",
    category = "faros",
    status = "InstanceStatus",
    derive = "PartialEq",
    doc = "An Instance orders a Template's service on the provider itself, with no binding.",
    printcolumn(name = "Template", type_ = "string", json_path = ".spec.template"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].status"#
    ),
    printcolumn(
        name = "URL",
        type_ = "string",
        json_path = ".status.url",
        priority = 1
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
pub struct InstanceSpec {
    /// The Template's name.
    #[schemars(
        length(min = 1, max = 253),
        regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"),
        extend("x-kubernetes-validations" = [
            {"rule": "self == oldSelf", "message": "spec.template cannot be changed"}
        ])
    )]
    pub template: String,
    /// What the Template's schema describes. Values that do not fit show in the Valid condition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub values: Option<Value>,
}

/// The status of an Instance, and of each object of a published API.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InstanceStatus {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The fields of [`status_schema`], and those that the Template adds.
    #[serde(flatten)]
    pub fields: BTreeMap<String, Value>,
}

impl JsonSchema for InstanceStatus {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "InstanceStatus".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        status_schema()
    }
}

/// The schema of [`InstanceStatus`]. It is part of every published CRD, so an edit reaches consumers.
pub fn status_schema() -> Schema {
    let text = |description: &str| json_schema!({"type": "string", "description": description});
    let mut conditions = crate::conditions::schema(&mut SchemaGenerator::default());
    conditions.insert(
        "description".to_owned(),
        "Valid, ResourcesReady and Ready.".into(),
    );
    json_schema!({
        "type": "object",
        "description": "How far the instance has come, and the fields that its Template adds.",
        "x-kubernetes-preserve-unknown-fields": true,
        "default": {"observedGeneration": -1},
        "properties": {
            "phase": text("Pending, Ready or Failed, unless the Template reports a phase of its own."),
            "message": text("What the instance waits for, or what is wrong."),
            "template": text("The name of the Template."),
            "templateVersion": text("The version of the Template that the instance follows."),
            "observedGeneration": {
                "description": "The generation that this status is about.",
                "type": "integer",
                "format": "int64",
                "default": -1
            },
            "conditions": conditions
        }
    })
}
