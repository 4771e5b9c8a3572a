//! `spec.development` of a Template: how an instance runs a developer's working copy.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::catalog::{Build, Scaffold, Source, Workspace};

/// The field of an instance's spec that chooses its mode.
pub const MODE: &str = "farosMode";
/// The field of a development instance's status that says `setup` until it has been Ready once.
pub const NETWORK_PHASE: &str = "farosNetworkPhase";
/// The field of its status that names the Secret with its control token.
pub const CONTROL_SECRET: &str = "controlSecretRef";
/// The key of the token in that Secret.
pub const TOKEN_KEY: &str = "token";

/// Whether an instance's spec asks for development mode.
pub fn is_asked_for(spec: &Value) -> bool {
    spec[MODE] == "development"
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Development {
    pub components: BTreeMap<String, Component>,
    /// Zero means no limit.
    pub idle_timeout_seconds: u32,
    /// Zero means no limit.
    pub max_lifetime_seconds: u32,
    pub scaffold: Option<Scaffold>,
    pub build: Option<Build>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Component {
    pub dev_image: String,
    pub start_command: String,
    pub workspace_path: Option<String>,
    pub working_dir: Option<String>,
    pub image_input: Option<String>,
    pub port: Option<String>,
    #[serde(default)]
    pub reload: Reload,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Reload {
    pub strategy: kbind_dev::Strategy,
    pub rules: Vec<kbind_dev::Rule>,
}

impl Component {
    pub fn working_dir(&self) -> &str {
        let given = self.working_dir.as_deref().filter(|it| !it.is_empty());
        given.map_or("/workspace", |it| it.trim_end_matches('/'))
    }

    /// The folder of the project whose files are this component's, or `.` for all of it.
    pub fn folder<'a>(&'a self, name: &'a str) -> &'a str {
        let given = self.workspace_path.as_deref().filter(|it| !it.is_empty());
        given.map_or(name, |it| it.trim_end_matches('/').trim_start_matches("./"))
    }
}

impl Development {
    /// What its Export tells developers.
    pub fn workspace(&self) -> Workspace {
        let source = |(name, it): (&String, &Component)| Source {
            name: name.clone(),
            workspace_path: it.folder(name).to_owned(),
            image_input: it.image_input.clone(),
            port: it.port.clone(),
        };
        let limit = |seconds: u32| (seconds > 0).then_some(seconds);
        Workspace {
            components: self.components.iter().map(source).collect(),
            idle_timeout_seconds: limit(self.idle_timeout_seconds),
            max_lifetime_seconds: limit(self.max_lifetime_seconds),
            scaffold: self.scaffold.clone(),
            build: self.build.clone(),
        }
    }
}
