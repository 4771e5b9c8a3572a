//! The services on offer, with their terms and schemas.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::contract::CatalogContract;
use crate::catalog::{Agent, Lifecycle};
use crate::core::{ConflictPolicy, LogRule, RelatedResource, ServiceRule};

/// The Ready Exports that the caller may bind.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Catalog {
    pub exports: Vec<CatalogExport>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub collections: Vec<CatalogCollection>,
}

/// One service on offer.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CatalogExport {
    pub name: String,
    pub title: String,
    /// Markdown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(rename = "iconURL", default, skip_serializing_if = "Option::is_none")]
    pub icon_url: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub docs: Option<String>,
    /// CRD names.
    pub apis: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub related_resources: Vec<RelatedSummary>,
    /// How long a deletion can be undone, such as `72h`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retention: Option<String>,
    /// Whether it is deprecated or closed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lifecycle: Option<Lifecycle>,
    /// Its contract, if the Export names one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contract: Option<CatalogContract>,
}

/// Secrets or ConfigMaps that cross with the bound objects.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RelatedSummary {
    /// `secrets` or `configmaps`.
    pub resource: String,
    /// `FromProvider` or `FromConsumer`.
    pub direction: String,
    /// The selector, as text for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
}

/// A titled group of Exports.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CatalogCollection {
    pub name: String,
    pub title: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    pub exports: Vec<String>,
}

/// A catalog entry with its terms, schemas and example.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExportDetail {
    #[serde(flatten)]
    pub export: CatalogExport,
    /// `Tenant` or `Shared`.
    pub isolation: String,
    /// `Automatic` or `Manual`.
    pub approval: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limits: Option<TenantLimits>,
    /// `Fail` or `Adopt`: what a bundle's binding does about a name that is taken.
    #[serde(default)]
    #[schema(value_type = String)]
    pub conflict_policy: ConflictPolicy,
    /// The `relatedResources` that a bundle's binding has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<Object>)]
    pub related_rules: Vec<RelatedResource>,
    /// The Services that are reached through the tunnel.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<ServiceRule>,
    /// The pods whose logs can be read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub logs: Vec<LogRule>,
    /// The verbs that can be called on an instance, each as `VERB` or `COMPONENT/VERB`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub verbs: Vec<String>,
    /// How a project is laid out, if instances can run a working copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub development: Option<crate::catalog::Workspace>,
    /// A whole object to try.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub example: Option<Value>,
    /// Guidance for agents that use the service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<Agent>,
    /// One for each of `apis`.
    pub schemas: Vec<ApiSchema>,
}

/// What each tenant may have.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TenantLimits {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespaces: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub objects_per_namespace: Option<u32>,
}

/// An exported API, in the version that people should write.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApiSchema {
    /// The CRD's name.
    pub name: String,
    pub group: String,
    pub version: String,
    pub kind: String,
    pub namespaced: bool,
    pub crd_hash: String,
    /// That version's `openAPIV3Schema`.
    #[schema(value_type = Object)]
    pub schema: Value,
    /// Newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub revisions: Vec<Revision>,
}

/// One step of an API's schema history.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    pub revision: i64,
    pub crd_hash: String,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<RevisionChange>,
}

/// A difference from the revision before.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RevisionChange {
    pub breaking: bool,
    /// Where and what, in one line.
    pub description: String,
}
