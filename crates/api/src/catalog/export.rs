//! The Export: a service on offer.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Lifecycle, Retention};
use crate::conditions::{self, Condition};
use crate::core::{ApiRef, ConflictPolicy, LogRule, RelatedResource, ServiceRule};

/// The service on offer and the terms on which it is bound.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "catalog.kbind.io",
    version = "v1alpha1",
    kind = "Export",
    category = "kbind",
    status = "ExportStatus",
    derive = "PartialEq",
    doc = "An Export offers one or more of this cluster's APIs as a service in the catalog.",
    printcolumn(name = "Title", type_ = "string", json_path = ".spec.title"),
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
    printcolumn(name = "Isolation", type_ = "string", json_path = ".status.isolation"),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
#[serde(rename_all = "camelCase")]
pub struct ExportSpec {
    /// The name that people see in the catalog.
    #[schemars(length(min = 1))]
    pub title: String,
    /// What the service does, in Markdown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// A picture for the catalog card.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub icon: Option<Icon>,
    /// The URL of the service's own documentation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub docs: Option<String>,
    /// The APIs that a consumer gets. Each CRD needs the label core.kbind.io/exported=true.
    #[schemars(length(min = 1))]
    pub apis: Vec<ApiRef>,
    /// Settings for the binding in each bundle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub defaults: Option<BindingDefaults>,
    /// Tenant gives each tenant namespaces of its own. Shared keeps names the same on both sides
    /// and does not keep tenants apart. Unset means the issuer's --default-isolation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Isolation")]
    pub isolation: Option<Isolation>,
    /// Static gives each new Grant a token that does not expire, for consumers that cannot reach the
    /// gateway. Unset means ClusterKey wherever that can work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Credentials")]
    pub credentials: Option<Credentials>,
    /// Who may see and bind the service. Unset means anyone who is logged in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub access: Option<Access>,
    /// Under Manual, an admin approves each new Grant and each widening of one.
    #[serde(default)]
    pub approval: Approval,
    /// How much each tenant may create. Needs Tenant isolation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limits: Option<Limits>,
    /// The Services whose outside address consumers are told. Needs Tenant isolation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub endpoints: Vec<Endpoint>,
    /// The Services that tenants reach through the tunnel. Needs Tenant isolation and ClusterKey
    /// credentials.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub services: Vec<ServiceRule>,
    /// The pods whose logs tenants may read through the tunnel. Needs the same.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub logs: Vec<LogRule>,
    /// The verbs of a Template's dataPlane that tenants may call through the tunnel, each as VERB or
    /// COMPONENT/VERB. Only a Grant with Tenant isolation and ClusterKey credentials can use them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub verbs: Vec<String>,
    /// What kbind dev and the portal need to know of a Template's development mode.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub development: Option<super::Workspace>,
    /// How long the copy of a deleted object keeps running, such as 72h. Until then the tenant can
    /// undo the deletion. Needs Tenant isolation. Unset means that a copy goes with its object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Retention")]
    pub retention: Option<Retention>,
    /// Deprecates or closes the service. It holds for every Grant at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lifecycle: Option<Lifecycle>,
    /// The Pacto whose owner, interfaces, dependencies and compliance the catalog shows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contract_ref: Option<ContractRef>,
    /// A whole object of one of the APIs, shown as the first thing to try.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub example: Option<serde_json::Value>,
    /// How the portal shows instances: `columns` of the list, each with a `header`, and `detail`
    /// groups, each with a `title` and `fields` that have a `label`. A column or field has a dotted
    /// `path` under spec, status or meta, or a `value` with ${path} in it, and a `type`: text, link,
    /// badge or code.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub view: Option<serde_json::Value>,
    /// Guidance for agents that use the service through kbind mcp.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<Agent>,
}

pub(crate) fn any_object(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// Names a Pacto.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct ContractRef {
    /// Its namespace.
    #[schemars(length(max = 63), pattern("^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: String,
    /// Its name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

/// Where an image is found.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct Icon {
    /// The image's URL.
    #[schemars(length(min = 1))]
    pub url: String,
}

/// The part of a binding that the provider chooses.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BindingDefaults {
    /// What the binding does about a provider object that already has the name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "ConflictPolicy")]
    pub conflict_policy: Option<ConflictPolicy>,
    /// The Secrets and ConfigMaps that travel with the objects.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub related_resources: Vec<RelatedResource>,
}

/// How tenants are kept apart on the provider.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Isolation {
    /// Each consumer namespace maps to a provider namespace that only its tenant can use.
    Tenant,
    /// Namespaces have the same names on both sides.
    Shared,
}

impl std::fmt::Display for Isolation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Tenant => "Tenant",
            Self::Shared => "Shared",
        })
    }
}

/// How a consumer proves who it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Credentials {
    /// By a token in its bundle, which does not expire.
    Static,
    /// By its own key, for which the gateway gives expiring tokens.
    ClusterKey,
}

/// An allowlist. With both lists empty it lets nobody in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct Access {
    /// Group names, as the identity provider or the cluster reports them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    /// Whole subjects, as `kbind whoami` prints them, or a team's subject.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subjects: Vec<String>,
}

/// Whether an admin must agree before credentials are issued.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Approval {
    /// Whoever has access gets credentials at once.
    #[default]
    Automatic,
    /// A Grant waits for an admin.
    Manual,
}

/// Upper bounds for one tenant. An unset bound is no bound.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Limits {
    /// In how many namespaces the tenant may use the service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 0))]
    pub namespaces: Option<u32>,
    /// How many objects of each API the tenant may have in one namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 0))]
    pub objects_per_namespace: Option<u32>,
}

/// Names the Service behind each object of an API.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct Endpoint {
    /// One of the listed APIs, by CRD name.
    #[schemars(length(min = 1))]
    pub api: String,
    /// A kubectl JSONPath template that gives the Service's name for an object, such as
    /// {.metadata.name}-rw.
    #[schemars(length(min = 1))]
    pub service: String,
}

/// What an agent should know about a service.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema, utoipa::ToSchema,
)]
pub struct Agent {
    /// When to choose the service and how to use it, in Markdown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 8192))]
    pub usage: Option<String>,
    /// What must be in place before an instance is ordered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prerequisites: Vec<String>,
    /// Where an instance's results are found.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<String>,
}

/// What the issuer found out about the Export.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExportStatus {
    /// The metadata.generation that this status is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The isolation that new Grants get.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Isolation")]
    pub isolation: Option<Isolation>,
    /// Ready is true when every API is exported and the isolation can be honoured.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "crate::conditions::schema")]
    pub conditions: Vec<Condition>,
}

impl Export {
    /// Whether the issuer has found the current spec fit to bind.
    pub fn is_ready(&self) -> bool {
        self.status
            .as_ref()
            .is_some_and(|status| conditions::is_ready_now(&self.metadata, &status.conditions))
    }

    pub fn lifecycle(&self) -> Lifecycle {
        self.spec.lifecycle.clone().unwrap_or_default()
    }

    /// The isolation of new Grants; unknown until the issuer has applied its default.
    pub fn isolation(&self) -> Option<Isolation> {
        let resolved = || self.status.as_ref()?.isolation;
        self.spec.isolation.or_else(resolved)
    }
}
