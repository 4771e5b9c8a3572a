//! The API server's REST interface, in JSON values.
//!
//! A resource is named as kubectl takes it, `secrets` or `widgets.example.com`, and may end in a
//! version: `widgets.example.com/v2`. An empty namespace means cluster scope, or all namespaces.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Cluster, Object, condition};
use crate::{
    machine::{lock, unique},
    wait::eventually,
};

const DEADLINE: Duration = Duration::from_secs(45);

/// The path of the group version that serves each resource seen so far.
pub(super) type Discovered = Arc<Mutex<HashMap<String, String>>>;

/// A status code with its body. A body that is not JSON is a string.
#[derive(Debug)]
pub struct Answer {
    pub code: u16,
    pub body: Value,
}

impl Answer {
    /// The body of a success, else an error with the server's message.
    pub fn ok(self) -> Result<Value> {
        // The API server's field, and the gateway's.
        let message = self.body.get("message").or(self.body.get("error"));
        let message = message.unwrap_or(&self.body);
        ensure!(
            self.code < 300,
            "{}: {}",
            self.code,
            message.as_str().unwrap_or_default()
        );
        Ok(self.body)
    }
}

/// The objects in a YAML or JSON text.
pub fn documents(text: &str) -> Result<Vec<Value>> {
    let all: Vec<Value> = serde_saphyr::from_multiple(text)?;
    Ok(all
        .into_iter()
        .filter(|document| !document.is_null())
        .collect())
}

fn items<'a>(list: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    list[key].as_array().into_iter().flatten()
}

fn version_path(api_version: &str) -> String {
    let root = if api_version.contains('/') {
        "apis"
    } else {
        "api"
    };
    format!("/{root}/{api_version}")
}

fn collection_path(base: &str, plural: &str, namespace: &str) -> String {
    match namespace {
        "" => format!("{base}/{plural}"),
        _ => format!("{base}/namespaces/{namespace}/{plural}"),
    }
}

impl Cluster {
    /// Any request. The body of a PATCH is a merge patch, or a JSON patch if it is an array.
    pub async fn request(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Answer> {
        let content_type = match (method, body) {
            ("PATCH", Some(Value::Array(_))) => "application/json-patch+json",
            ("PATCH", _) => "application/merge-patch+json",
            _ => "application/json",
        };
        self.send(method, path, content_type, body).await
    }

    async fn send(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<Answer> {
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", content_type)
            .body(
                body.map(Value::to_string)
                    .unwrap_or_default()
                    .into_bytes()
                    .into(),
            )?;
        let exchange = async {
            let (head, body) = self.client.send(request).await?.into_parts();
            let bytes = body.collect_bytes().await?;
            let text = |_| String::from_utf8_lossy(&bytes).into();
            anyhow::Ok(Answer {
                code: head.status.as_u16(),
                body: serde_json::from_slice(&bytes).unwrap_or_else(text),
            })
        };
        let answer = tokio::time::timeout(DEADLINE, exchange).await;
        let answer = answer
            .map_err(anyhow::Error::from)
            .flatten()
            .with_context(|| format!("{method} {path}"))?;
        if answer.code == 404 && answer.body["details"]["name"].is_null() {
            // The resource itself has gone, or moved to another version.
            lock(&self.resources).clear();
        }
        Ok(answer)
    }

    /// The path of a resource's collection, or `None` while the cluster does not serve it.
    pub async fn path(&self, resource: &str, namespace: &str) -> Result<Option<String>> {
        let (name, version) = resource.split_once('/').unwrap_or((resource, ""));
        let (plural, group) = name.split_once('.').unwrap_or((name, ""));
        let known = lock(&self.resources).get(name).cloned();
        let base = match (group, version, known) {
            ("", ..) => Some("/api/v1".into()),
            (_, "", None) => self.discover(plural, group).await?,
            (_, "", known) => known,
            _ => Some(format!("/apis/{group}/{version}")),
        };
        Ok(base.map(|base| collection_path(&base, plural, namespace)))
    }

    async fn discover(&self, plural: &str, group: &str) -> Result<Option<String>> {
        let versions = self.discovery(&format!("/apis/{group}")).await?;
        for version in items(&versions, "versions").filter_map(|v| v["groupVersion"].as_str()) {
            let base = version_path(version);
            if items(&self.discovery(&base).await?, "resources").any(|r| r["name"] == plural) {
                lock(&self.resources).insert(format!("{plural}.{group}"), base.clone());
                return Ok(Some(base));
            }
        }
        Ok(None)
    }

    async fn discovery(&self, path: &str) -> Result<Value> {
        let answer = self.request("GET", path, None).await?;
        if answer.code == 404 {
            Ok(Value::Null)
        } else {
            answer.ok()
        }
    }

    /// A handle on one object, which need not exist.
    pub fn object(&self, resource: &str, namespace: &str, name: &str) -> Object {
        Object::new(self.clone(), resource, namespace, name)
    }

    pub fn crd(&self, name: &str) -> Object {
        self.object("customresourcedefinitions.apiextensions.k8s.io", "", name)
    }

    /// The objects that match a label selector, which may be empty. None if the resource is not served.
    pub async fn list(&self, resource: &str, namespace: &str, labels: &str) -> Result<Vec<Value>> {
        let Some(path) = self.path(resource, namespace).await? else {
            return Ok(Vec::new());
        };
        let labels: String = url::form_urlencoded::byte_serialize(labels.as_bytes()).collect();
        let list = self
            .discovery(&format!("{path}?labelSelector={labels}"))
            .await?;
        Ok(items(&list, "items").cloned().collect())
    }

    /// Applies an object on the server, by force. Waits for its kind to be served, and for a CRD to
    /// be established.
    pub async fn apply(&self, manifest: &Value) -> Result<Object> {
        let (object, path) = self.locate(manifest).await?;
        let path = format!("{path}/{}?fieldManager=e2e&force=true", object.name());
        let answer = self
            .send(
                "PATCH",
                &path,
                "application/apply-patch+yaml",
                Some(manifest),
            )
            .await?;
        answer.ok().with_context(|| format!("applying {object}"))?;
        if manifest["kind"] == "CustomResourceDefinition" {
            object
                .eventually("established", |crd| {
                    condition(crd, "Established")["status"] == "True"
                })
                .await?;
        }
        Ok(object)
    }

    /// Creates an object, and fails if it exists.
    pub async fn create(&self, manifest: &Value) -> Result<Object> {
        let (object, path) = self.locate(manifest).await?;
        let answer = self
            .request("POST", &format!("{path}?fieldManager=e2e"), Some(manifest))
            .await?;
        answer.ok().with_context(|| format!("creating {object}"))?;
        Ok(object)
    }

    /// Applies each document of a YAML text, in order.
    pub async fn apply_yaml(&self, text: &str) -> Result<Vec<Object>> {
        let mut objects = Vec::new();
        for manifest in documents(text)? {
            objects.push(self.apply(&manifest).await?);
        }
        Ok(objects)
    }

    /// Makes sure that this namespace exists.
    pub async fn namespace(&self, name: &str) -> Result<Object> {
        self.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))
            .await
    }

    /// Creates a namespace that no other test uses, and returns its name.
    pub async fn new_namespace(&self, prefix: &str) -> Result<String> {
        let name = unique(prefix);
        self.namespace(&name).await?;
        Ok(name)
    }

    /// The Events in a namespace about the object of this name.
    pub async fn events(&self, namespace: &str, name: &str) -> Result<Vec<Value>> {
        let mut events = self.list("events", namespace, "").await?;
        events.retain(|event| event["involvedObject"]["name"] == name);
        Ok(events)
    }

    /// The manifest's object, and the path of its collection.
    async fn locate(&self, manifest: &Value) -> Result<(Object, String)> {
        let text = |pointer| {
            let value = manifest.pointer(pointer).and_then(Value::as_str);
            value.with_context(|| format!("the manifest has no {pointer}"))
        };
        let (api_version, kind) = (text("/apiVersion")?, text("/kind")?);
        let base = version_path(api_version);
        let served = eventually(&format!("{api_version} {kind} to be served"), async || {
            let list = self.discovery(&base).await?;
            let is_whole = |r: &Value| r["name"].as_str().is_some_and(|name| !name.contains('/'));
            let found = items(&list, "resources").find(|r| r["kind"] == kind && is_whole(r));
            found.cloned().context("it is not in discovery")
        })
        .await?;
        let plural = served["name"].as_str().unwrap_or_default();
        let namespace = if served["namespaced"] == true {
            text("/metadata/namespace").unwrap_or("default")
        } else {
            ""
        };
        let resource = match api_version.split_once('/') {
            Some(_) => format!("{plural}.{api_version}"),
            None => plural.into(),
        };
        let object = self.object(&resource, namespace, text("/metadata/name")?);
        Ok((object, collection_path(&base, plural, namespace)))
    }
}
