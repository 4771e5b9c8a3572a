//! Every write. One that changes an object names the [`Target`] that it was planned for, so it
//! cannot hit an object that someone else has put in that place.

use http::Method;
use kube::api::ApiResource;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Api;
use crate::failure::Failure;
use crate::item::{Item, Target};
use crate::key::Key;
use crate::rest::{self, APPLY_PATCH, JSON, JSON_PATCH, MERGE_PATCH};
use crate::untrusted;

/// No object has this version. An apply that names it creates a missing object, and is refused
/// with a conflict where one exists.
const ONLY_IF_ABSENT: &str = "1";

/// What a server-side apply expects to find.
#[derive(Clone, Debug)]
pub enum Precondition {
    /// Anything or nothing. This is for a name that nobody else uses.
    None,
    Absent,
    Present(Target),
}

/// A write that has ended.
#[derive(Clone, Copy)]
pub struct Write<'a> {
    pub resource: &'a ApiResource,
    pub method: &'a Method,
    pub failure: Option<&'a Failure>,
}

/// The little that is read of an answer whose content may nest too deep to be parsed.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Outline {
    metadata: OutlineMetadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OutlineMetadata {
    resource_version: String,
    deletion_timestamp: Option<IgnoredAny>,
    managed_fields: Vec<Box<RawValue>>,
}

impl Api {
    /// Creates an object, and fills in its `apiVersion` and `kind`.
    pub async fn create<T: DeserializeOwned>(
        &self,
        namespace: &str,
        object: &impl Serialize,
    ) -> Result<T, Failure> {
        self.create_json(namespace, self.typed(object)?.to_string())
            .await
    }

    /// [`Self::create`], for the JSON text of a whole object.
    pub async fn create_json<T: DeserializeOwned>(
        &self,
        namespace: &str,
        json: String,
    ) -> Result<T, Failure> {
        let url = self.url(&self.query(namespace).path);
        self.send(Method::POST, &url, JSON, json).await
    }

    /// Asks whether [`Self::create`] would succeed. The API server checks the name last.
    pub async fn create_dry_run(
        &self,
        namespace: &str,
        object: &impl Serialize,
    ) -> Result<(), Failure> {
        let url = self.url(&self.query(namespace).path) + "&dryRun=All";
        let body = self.typed(object)?.to_string();
        self.send(Method::POST, &url, JSON, body)
            .await
            .map(|IgnoredAny| ())
    }

    /// Replaces an object with an edited copy, which carries the `resourceVersion` that was read.
    pub async fn replace<T: DeserializeOwned>(
        &self,
        key: &Key,
        object: &impl Serialize,
    ) -> Result<T, Failure> {
        let body = self.typed(object)?.to_string();
        self.send(Method::PUT, &self.url(&self.path(key)), JSON, body)
            .await
    }

    /// A server-side apply, which takes the manifest's fields from any other owner.
    pub async fn apply<T: DeserializeOwned>(
        &self,
        key: &Key,
        expected: Precondition,
        manifest: &impl Serialize,
    ) -> Result<T, Failure> {
        let mut manifest = self.typed(manifest)?;
        let metadata = &mut manifest["metadata"];
        metadata["name"] = (*key.name).into();
        match expected {
            Precondition::None => {}
            Precondition::Absent => metadata["resourceVersion"] = ONLY_IF_ABSENT.into(),
            // With a version alone, the apply would bring back an object that has been deleted.
            Precondition::Present(seen) => {
                metadata["uid"] = seen.uid.into();
                if let Some(version) = seen.version {
                    metadata["resourceVersion"] = version.into();
                }
            }
        }
        self.apply_json(key, manifest.to_string()).await
    }

    /// [`Self::apply`], for the JSON text of a whole manifest with its preconditions in it.
    pub async fn apply_json<T: DeserializeOwned>(
        &self,
        key: &Key,
        json: String,
    ) -> Result<T, Failure> {
        let url = self.url(&self.path(key)) + "&force=true";
        self.send(Method::PATCH, &url, APPLY_PATCH, json).await
    }

    /// A merge patch. Unlike an apply, it cannot bring an object back.
    pub async fn patch<T: DeserializeOwned>(
        &self,
        seen: impl Into<Target>,
        patch: Value,
    ) -> Result<T, Failure> {
        let (seen, mut patch) = (seen.into(), patch);
        match seen.version {
            Some(version) => patch["metadata"]["resourceVersion"] = version.into(),
            None if seen.uid.is_empty() => {}
            None => patch["metadata"]["uid"] = seen.uid.into(),
        }
        let url = self.url(&self.path(&seen.key));
        self.send(Method::PATCH, &url, MERGE_PATCH, patch.to_string())
            .await
    }

    /// A JSON patch of the object, or of a `subresource` such as `/status`.
    pub async fn json_patch<T: DeserializeOwned>(
        &self,
        seen: impl Into<Target>,
        subresource: &str,
        operations: Vec<Value>,
    ) -> Result<T, Failure> {
        let (seen, mut operations) = (seen.into(), operations);
        // `/status` ignores a wrong UID in the result, so that has to be tested.
        operations.push(match seen.version {
            Some(version) => {
                json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version})
            }
            None => json!({"op": "test", "path": "/metadata/uid", "value": seen.uid}),
        });
        let url = self.url(&(self.path(&seen.key) + subresource));
        let body = Value::from(operations).to_string();
        self.send(Method::PATCH, &url, JSON_PATCH, body).await
    }

    /// Replaces the whole status.
    pub async fn set_status<T: DeserializeOwned>(
        &self,
        seen: impl Into<Target>,
        status: &impl Serialize,
    ) -> Result<T, Failure> {
        let status = serde_json::to_value(status)?;
        let operation = json!({"op": "add", "path": "/status", "value": status});
        self.json_patch(seen, "/status", vec![operation]).await
    }

    pub async fn add_finalizer<T: DeserializeOwned>(
        &self,
        seen: &impl Item,
        name: &str,
    ) -> Result<T, Failure> {
        self.patch(seen, finalizers(seen, name, true)).await
    }

    pub async fn remove_finalizer<T: DeserializeOwned>(
        &self,
        seen: &impl Item,
        name: &str,
    ) -> Result<T, Failure> {
        self.patch(seen, finalizers(seen, name, false)).await
    }

    /// Asks for deletion, and gives what is left of the object while finalizers hold it. An object
    /// that has gone already is no failure. A target with no UID is whichever object has the name.
    pub async fn delete<T: DeserializeOwned>(
        &self,
        seen: impl Into<Target>,
    ) -> Result<Option<T>, Failure> {
        let seen = seen.into();
        let outcome = self.delete_existing(seen.clone()).await;
        Ok(self.or_absent(&seen.key, outcome)?.flatten())
    }

    /// [`Self::delete`], which fails if the object has gone already.
    pub async fn delete_existing<T: DeserializeOwned>(
        &self,
        seen: impl Into<Target>,
    ) -> Result<Option<T>, Failure> {
        let seen = seen.into();
        let mut options =
            json!({"preconditions": {"uid": seen.uid, "resourceVersion": seen.version}});
        if seen.uid.is_empty() {
            options["preconditions"]["uid"] = Value::Null;
        }
        if self.is_dry_run {
            options["dryRun"] = json!(["All"]);
        }
        if let Some(policy) = &self.propagation {
            options["propagationPolicy"] = json!(policy);
        } else if matches!(
            self.name().as_str(),
            "jobs.batch" | "replicationcontrollers"
        ) {
            // Left to themselves, these two kinds would orphan their pods.
            options["propagationPolicy"] = "Background".into();
        }
        let url = format!(
            "{}?timeout={}s",
            self.path(&seen.key),
            self.timeout.as_secs()
        );
        let answer = self.send::<Box<RawValue>>(Method::DELETE, &url, JSON, options.to_string());
        let answer = answer.await?;
        // The answer is the object, or a Status.
        let Outline { metadata } = serde_json::from_str(answer.get())?;
        let left = metadata
            .deletion_timestamp
            .map(|_| untrusted::parse(answer.get().as_bytes()));
        Ok(left.transpose()?)
    }

    /// The entries of an object's `managedFields`, read live. There are none if the object is no
    /// longer as it was seen, which the write that follows will be told.
    pub async fn managed_fields(&self, seen: &impl Item) -> Result<Vec<Box<RawValue>>, Failure> {
        let live = self.get::<Outline>(&seen.key()).await?.unwrap_or_default();
        let metadata = Some(live.metadata).filter(|live| live.resource_version == seen.version());
        Ok(metadata.unwrap_or_default().managed_fields)
    }

    /// Moves all of an object's `managedFields` to this version of its API. The API server reads
    /// the object in the version of each entry, and fails an apply if that version lacks a field.
    pub async fn migrate_managed_fields<T: DeserializeOwned>(
        &self,
        seen: &impl Item,
    ) -> Result<T, Failure> {
        let operations = (0..self.managed_fields(seen).await?.len()).map(|index| {
            let path = format!("/metadata/managedFields/{index}/apiVersion");
            json!({"op": "add", "path": path, "value": self.resource.api_version})
        });
        self.json_patch(seen, "", operations.collect()).await
    }

    fn typed(&self, object: &impl Serialize) -> Result<Value, Failure> {
        let mut object = serde_json::to_value(object)?;
        object["apiVersion"] = self.resource.api_version.as_str().into();
        object["kind"] = self.resource.kind.as_str().into();
        Ok(object)
    }

    fn url(&self, path: &str) -> String {
        let (seconds, manager) = (self.timeout.as_secs(), self.manager);
        // By default the server parses each body again, for warnings that nobody here would read.
        let validation = if self.is_strict { "Strict" } else { "Ignore" };
        let dry_run = if self.is_dry_run { "&dryRun=All" } else { "" };
        format!(
            "{path}?timeout={seconds}s&fieldValidation={validation}&fieldManager={manager}{dry_run}"
        )
    }

    async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        url: &str,
        content_type: &str,
        body: String,
    ) -> Result<T, Failure> {
        let outcome =
            rest::send(&self.client, method.clone(), url, content_type, body.into()).await;
        (self.on_write)(Write {
            resource: &self.resource,
            method: &method,
            failure: outcome.as_ref().err(),
        });
        outcome
    }
}

/// The merge patch that leaves the object with or without one finalizer.
fn finalizers(seen: &impl Item, name: &str, is_wanted: bool) -> Value {
    let others = seen.finalizer_names().filter(|other| *other != name);
    let names: Vec<_> = others.chain(is_wanted.then_some(name)).collect();
    json!({"metadata": {"finalizers": names}})
}
