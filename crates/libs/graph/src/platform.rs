//! What the provider supplies rather than the tenant: `${faros.*}` settings, and computed values.

use std::collections::{BTreeMap, BTreeSet};

use kbind_api::names;
use kbind_api::templates::development::{MODE, NETWORK_PHASE};
use serde_json::{Value, json};

use crate::Blueprint;

/// The setting under which `expose.fqdn` is filled in.
pub const BASE_DOMAIN: &str = "baseDomain";

/// The image of `kbind-dev-agent`.
pub const DEV_AGENT_IMAGE: &str = "devAgentImage";
/// The user that the tunnel server is to the API server. Without it, no verb is offered.
pub const TUNNEL_USER: &str = "tunnelUser";
const DEV_WORKSPACE_SIZE: &str = "devWorkspaceSize";

/// The values of `${faros.<name>}`, by name.
#[derive(Clone, Debug)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    pub fn new(given: impl IntoIterator<Item = (String, String)>) -> Self {
        // The port is a suffix such as `:8443`, which most providers do not need.
        let defaults = [("appPublicPort", ""), (DEV_WORKSPACE_SIZE, "5Gi")];
        let defaults = defaults.map(|(name, value)| (name.to_owned(), value.to_owned()));
        Self(defaults.into_iter().chain(given).collect())
    }

    /// Reads the `NAME=VALUE` of a flag.
    pub fn parse(flag: &str) -> Result<(String, String), String> {
        match flag.trim_start_matches("faros.").split_once('=') {
            Some((name, value)) if is_name(name) => Ok((name.to_owned(), value.to_owned())),
            _ => Err("write NAME=VALUE, such as baseDomain=apps.example.com".to_owned()),
        }
    }

    /// Those that may decide which resources an instance has. The rest change with an upgrade.
    pub(crate) fn decisive(&self) -> BTreeMap<&String, &String> {
        let ours = [DEV_AGENT_IMAGE, TUNNEL_USER, DEV_WORKSPACE_SIZE];
        let all = self.0.iter();
        all.filter(|(name, _)| !ours.contains(&name.as_str()))
            .collect()
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// `text` with each setting in its place, and the names of those that have no value. This
    /// is a plain replacement before any scan, because a setting may stand inside an expression.
    pub(crate) fn substitute(&self, text: &str) -> (String, BTreeSet<String>) {
        const TOKEN: &str = "${faros.";
        let mut pieces = text.split(TOKEN);
        let mut settled = pieces.next().unwrap_or_default().to_owned();
        let mut unset = BTreeSet::new();
        for piece in pieces {
            match piece.split_once('}').filter(|(name, _)| is_name(name)) {
                Some((name, rest)) => {
                    if self.get(name).is_none() {
                        unset.insert(name.to_owned());
                    }
                    // The stand-in parses both inside and outside a CEL string.
                    settled.extend([self.get(name).unwrap_or("0"), rest]);
                }
                None => settled.extend([TOKEN, piece]),
            }
        }
        (settled, unset)
    }
}

fn is_name(name: &str) -> bool {
    !name.is_empty()
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

/// Whether faros keeps a top-level field of this name for itself. A graph may read it undeclared.
pub fn is_reserved(field: &str) -> bool {
    field
        .strip_prefix("faros")
        .is_some_and(|rest| rest.starts_with(char::is_uppercase))
}

pub fn declares_fqdn(schema: &Value) -> bool {
    schema["properties"]["expose"]["properties"]["fqdn"].is_object()
}

/// Puts the computed values into `spec`, over whatever the tenant wrote in that of `instance`.
pub fn stamp(spec: &mut Value, instance: &Value, blueprint: &Blueprint) {
    let (metadata, schema, settings) = (
        &instance["metadata"],
        &blueprint.schema,
        &blueprint.settings,
    );
    let is_development = blueprint.development_of(instance).is_some();
    let object = metadata["name"].as_str().unwrap_or_default();
    // By namespace, so that one tenant's `dev/web` and `prod/web` get different hosts.
    let tenant = names::digest(metadata["namespace"].as_str().unwrap_or_default(), 10);
    for field in &blueprint.reserved {
        spec[field] = match field.as_str() {
            MODE if is_development => "development".into(),
            MODE => "production".into(),
            NETWORK_PHASE if is_development && instance["status"][NETWORK_PHASE] != "runtime" => {
                "setup".into()
            }
            NETWORK_PHASE => "runtime".into(),
            "farosCluster" => tenant.as_str().into(),
            "farosConnectionsSecretName" => format!("{object}-connections").into(),
            _ if spec[field].is_null() => "".into(),
            _ => continue,
        };
    }
    let credentials = "credentialsSecretName";
    if schema["properties"][credentials].is_object() && spec[credentials].is_null() {
        spec[credentials] = "cloud-credentials".into();
    }
    if declares_fqdn(schema) {
        let prefix = [&spec["expose"]["hostnamePrefix"], &spec["name"]]
            .into_iter()
            .find_map(|name| name.as_str().filter(|name| !name.is_empty()))
            .unwrap_or(object);
        // One DNS label, so that no name can reach under another tenant's host.
        let prefix = prefix
            .to_ascii_lowercase()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let label = names::fit(&prefix, names::MAX_LABEL - tenant.len() - 1);
        let mut expose = spec["expose"].as_object().cloned().unwrap_or_default();
        expose.remove("fqdn");
        if let Some(domain) = settings.get(BASE_DOMAIN) {
            expose.insert(
                "fqdn".to_owned(),
                json!(format!("{label}-{tenant}.{domain}")),
            );
        }
        spec["expose"] = expose.into();
    }
}
