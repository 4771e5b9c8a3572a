//! `spec.dataPlane` of a Template: the verbs of its instances, which the tunnel server serves.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

/// The verb of a component that declares `exec`.
pub const EXEC: &str = "exec";
/// The verb whose Service also takes `exec`.
pub const SYNC: &str = "sync";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DataPlane {
    pub runtime_namespace_path: String,
    pub token_secret_path: String,
    pub endpoints: BTreeMap<String, Endpoint>,
    pub components: BTreeMap<String, Component>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Component {
    pub endpoints: BTreeMap<String, Endpoint>,
    pub exec: Option<Exec>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Endpoint {
    pub from_status: bool,
    pub service_path: String,
    pub port: String,
    pub upstream_path: String,
    /// Empty means GET alone.
    pub methods: Vec<String>,
    pub stream: bool,
    pub upgrade: bool,
}

/// Zero stands for the agent's own limit.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Exec {
    pub max_timeout_seconds: u32,
    pub max_output_bytes: u32,
}

impl DataPlane {
    /// Each endpoint with its component, if it has one, and its verb.
    pub fn all_endpoints(&self) -> impl Iterator<Item = (Option<&str>, &str, &Endpoint)> {
        let own = std::iter::once((None, &self.endpoints));
        let components = self.components.iter();
        let components = components.map(|(name, it)| (Some(name.as_str()), &it.endpoints));
        own.chain(components).flat_map(|(component, endpoints)| {
            let endpoints = endpoints.iter();
            endpoints.map(move |(verb, endpoint)| (component, verb.as_str(), endpoint))
        })
    }

    /// Each verb as an Export and a Grant name it.
    pub fn verbs(&self) -> Vec<String> {
        let endpoints = self.all_endpoints();
        let mut verbs: Vec<_> = endpoints.map(|(of, verb, _)| term(of, verb)).collect();
        let with_exec = self.components.iter().filter(|(_, it)| it.exec.is_some());
        verbs.extend(with_exec.map(|(name, _)| term(Some(name), EXEC)));
        verbs.sort();
        verbs
    }
}

/// `verb`, or `component/verb`.
pub fn term(component: Option<&str>, verb: &str) -> String {
    component.map_or_else(|| verb.to_owned(), |name| format!("{name}/{verb}"))
}

/// What a path such as `status.controlSecretRef` leads to in a status.
pub fn at<'a>(status: &'a Value, path: &str) -> &'a Value {
    let fields = path.strip_prefix("status.").unwrap_or(path).split('.');
    fields.fold(status, |value, field| &value[field])
}
