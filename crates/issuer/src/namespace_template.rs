//! The admin's additions to every tenant namespace.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use kbind_api::names::manager::ISSUER;
use kbind_client::{Api, Class};
use kbind_text::yaml;
use kube::Client;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::kind::{Id, Kind};
use crate::manifest::Manifest;

/// Why the template cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("--namespace-template: {0}")]
pub struct Error(String);

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a map with labels, annotations and objects"
)]
pub struct NamespaceTemplate {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    objects: Vec<Addition>,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Addition {
    kind: AdditionKind,
    metadata: Metadata,
    #[serde(default)]
    spec: serde_json::Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
enum AdditionKind {
    LimitRange,
    NetworkPolicy,
    ResourceQuota,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Metadata {
    name: String,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
}

impl Addition {
    fn manifest(&self, namespace: &str) -> Manifest {
        let kind = match self.kind {
            AdditionKind::LimitRange => Kind::LimitRange,
            AdditionKind::NetworkPolicy => Kind::NetworkPolicy,
            AdditionKind::ResourceQuota => Kind::ResourceQuota,
        };
        // A typed spec would drop a misspelt field, which the API server is to report.
        let mut manifest = Manifest::new(
            Id::new(kind, namespace, &self.metadata.name),
            &json!({"spec": self.spec}),
        );
        manifest.labels.clone_from(&self.metadata.labels);
        manifest.annotations.clone_from(&self.metadata.annotations);
        manifest
    }
}

impl NamespaceTemplate {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| {
                file.take(yaml::MAX_BYTES as u64 + 1)
                    .read_to_end(&mut bytes)
            })
            .map_err(|error| error.to_string())
            .and_then(|_| Self::parse(&bytes))
            .map_err(|problem| Error(format!("{}: {problem}", path.display())))
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let mut documents = yaml::documents(bytes).map_err(|error| error.to_string())?;
        if documents.len() > 1 {
            return Err("it has several documents; list the manifests under `objects`".to_owned());
        }
        let mut document = documents.pop().unwrap_or_else(|| json!({}));
        if let Some(sections) = document.as_object_mut() {
            sections.retain(|_, section| !section.is_null());
        }
        let objects = document["objects"].as_array().into_iter().flatten();
        for (at, object) in objects.enumerate() {
            Addition::deserialize(object).map_err(|error| format!("objects[{at}]: {error}"))?;
        }
        let template: Self = serde_json::from_value(document).map_err(|error| error.to_string())?;
        let mut keys = template.labels.keys().chain(template.annotations.keys());
        if let Some(key) = keys.find(|key| key.contains(".kbind.io/")) {
            return Err(format!("{key} is the issuer's own to set"));
        }
        let mut seen = BTreeSet::new();
        for Manifest { id, .. } in template.objects("") {
            if id.key.name.starts_with("kbind-") {
                return Err(format!(
                    "{id}: names that begin with kbind- are the issuer's own"
                ));
            }
            if !seen.insert(id.clone()) {
                return Err(format!("{id} is listed twice"));
            }
        }
        Ok(template)
    }

    /// The objects for one namespace.
    pub fn objects(&self, namespace: &str) -> impl Iterator<Item = Manifest> {
        self.objects
            .iter()
            .map(move |addition| addition.manifest(namespace))
    }

    /// Has the API server check the template in a dry run, and takes over its spelling (`1000m`
    /// becomes `1`), without which every object would look as if it had drifted.
    pub async fn normalize(&mut self, client: &Client) -> Result<(), Error> {
        if !self.labels.is_empty() || !self.annotations.is_empty() {
            let mut namespace = Manifest::new(
                Id::new(Kind::Namespace, "", "kbind-template-check"),
                &Namespace::default(),
            );
            namespace.labels.clone_from(&self.labels);
            namespace.annotations.clone_from(&self.annotations);
            dry_run(client, &namespace).await?;
        }
        for addition in &mut self.objects {
            let mut manifest = addition.manifest("default");
            // The dry run has another name, so that no existing object can conflict with it.
            manifest.id.key.name = format!("kbind-{}", addition.metadata.name).into();
            let stored = dry_run(client, &manifest).await?;
            addition.spec = stored["spec"].as_object().cloned().unwrap_or_default();
        }
        Ok(())
    }
}

async fn dry_run(client: &Client, manifest: &Manifest) -> Result<Value, Error> {
    let api = Api::new(client, &manifest.id.kind.resource(), ISSUER)
        .strict()
        .dry_run(true);
    loop {
        match api
            .create(&manifest.id.key.namespace, &manifest.to_value())
            .await
        {
            Ok(stored) => return Ok(stored),
            // The API server answers an unknown field with 400.
            Err(failure) if failure.class() == Class::Invalid || failure.code() == Some(400) => {
                return Err(Error(failure.to_string()));
            }
            Err(failure) => tracing::warn!("cannot check the namespace template yet: {failure}"),
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_reads_the_same_however_it_was_saved() {
        let text = "labels:\n  team: é\nannotations:\nobjects:\n- kind: LimitRange\n  metadata: {name: a}\n";
        let clean = NamespaceTemplate::parse(text.as_bytes()).unwrap();
        assert_eq!(clean.objects("n").count(), 1);
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(NamespaceTemplate::parse(windows.as_bytes()).unwrap(), clean);
        assert_eq!(NamespaceTemplate::parse(&utf16).unwrap(), clean);
        assert_eq!(
            NamespaceTemplate::parse(b"# nothing yet\n").unwrap(),
            NamespaceTemplate::default()
        );
    }

    #[test]
    fn a_bad_template_is_refused_by_name() {
        for (text, cause) in [
            ("lables: {}", "unknown field `lables`"),
            ("labels: {iam.kbind.io/retained: x}", "issuer's own to set"),
            (
                "objects: [{kind: RoleBinding, metadata: {name: a}}]",
                "objects[0]: unknown variant `RoleBinding`",
            ),
            (
                "objects: [{kind: ResourceQuota, metadata: {name: kbind-a}}]",
                "begin with kbind-",
            ),
            (
                "objects: [&a {kind: LimitRange, metadata: {name: a}}, *a]",
                "listed twice",
            ),
            ("labels: {}\n---\nlabels: {}", "several documents"),
        ] {
            let error = NamespaceTemplate::parse(text.as_bytes()).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
