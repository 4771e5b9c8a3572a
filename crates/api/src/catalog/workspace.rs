//! What an Export says of its development mode.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// How a project is laid out for the instances that run a working copy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Workspace {
    /// The parts of an instance that run the project's files.
    pub components: Vec<Source>,
    /// An instance ends when no verb has been called for this long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1))]
    pub idle_timeout_seconds: Option<u32>,
    /// An instance ends this long after it was ordered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1))]
    pub max_lifetime_seconds: Option<u32>,
    /// Starter code for a new project.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scaffold: Option<Scaffold>,
    /// What builds the project's production images. It is only shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<Build>,
}

/// One component, and where its files are.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    /// The component's name.
    pub name: String,
    /// Its folder in the project, or . for all of it.
    pub workspace_path: String,
    /// The field of the spec that takes its image in production.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_input: Option<String>,
    /// The name of the port that it serves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<String>,
}

/// A Git repository with starter code.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema, ToSchema)]
pub struct Scaffold {
    /// Its URL.
    pub repository: String,
    /// A branch or a tag. Unset means the default branch.
    #[serde(default, rename = "ref", skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
}

/// A workflow in the project's repository.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Build {
    /// Its file.
    pub workflow_path: String,
}
