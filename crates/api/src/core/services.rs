//! Rules for what the tunnel reaches beside a bound object, and how its Services stand.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most names that one rule may give for one object.
pub const MAX_SERVICES: usize = 16;

/// Names the Services of each object of an API, which the tunnel carries to the consumer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceRule {
    /// One of the listed APIs, by CRD name.
    #[schemars(length(min = 1))]
    pub api: String,
    /// A kubectl JSONPath template that gives the Service's name for an object, such as
    /// {.metadata.name}-rw.
    #[schemars(length(min = 1, max = 1024))]
    pub name: String,
    /// Puts the Service's bare name in place of its full names, in delivered Secrets and ConfigMaps.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rewrite_hosts: bool,
}

/// Selects the pods of each object of an API, whose logs its tenant may read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, utoipa::ToSchema)]
pub struct LogRule {
    /// One of the listed APIs, by CRD name.
    #[schemars(length(min = 1))]
    pub api: String,
    /// A kubectl JSONPath template that gives a label selector for an object, such as
    /// app={.metadata.name}.
    #[schemars(length(min = 1, max = 1024))]
    pub selector: String,
}

/// Whether one Service can be reached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BoundService {
    /// The Service's namespace here.
    pub namespace: String,
    /// The Service's name.
    pub name: String,
    /// Its TCP ports.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<i32>")]
    pub ports: Vec<u16>,
    /// AsExpected, or why it cannot be reached.
    pub reason: String,
    /// The cause and the next step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}
