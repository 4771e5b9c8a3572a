//! Every write. Each names the UID or the version that it was planned for, so none can hit an
//! object that someone else has put in that place.

use std::sync::Arc;

use http::Method;
use kbind_api::names;
use kbind_api::templates::{FINALIZER, MANAGER, annotation};
use kbind_client::Failure;
use kbind_client::rest::{self, APPLY_PATCH, JSON, JSON_PATCH, MERGE_PATCH};
use kube::Client;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::row::Row;
use crate::store::Store;
use crate::{drift, metrics};

/// No object has this version. An apply that names it creates a missing object, and is refused
/// with a conflict where one exists.
const ONLY_IF_ABSENT: &str = "1";

/// Why a manifest is not in force.
#[derive(Debug)]
pub enum Refusal {
    /// The name belongs to an object that is not ours.
    Taken(Arc<Row>),
    /// Ours is being deleted, and can be made again once it is gone.
    Going,
    /// Something keeps undoing it, so the next repair waits until then.
    Contested(Instant),
    /// The object of that name cannot be read, so it is not known whose it is.
    Unreadable,
    Failed(Failure),
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// Whether an apply failed because an entry of `managedFields` is in an API version that lacks one of
/// the object's fields.
fn is_between_versions(failure: &Failure) -> bool {
    let message = failure.to_string();
    let causes = ["failed to prune fields", "failed to convert"];
    failure.code() == Some(500) && causes.iter().any(|cause| message.contains(cause))
}

/// Writes the objects of one store.
#[derive(Clone, Copy)]
pub struct Writer<'a> {
    pub client: &'a Client,
    pub store: &'a Store,
}

impl Writer<'_> {
    /// Makes the object that `manifest` names be as it says, if it is missing or `is_ours`.
    /// With `look_first`, one that the store lacks is read before it is created.
    pub async fn put(
        self,
        mut manifest: Value,
        is_ours: impl Fn(&Row) -> bool,
        look_first: bool,
    ) -> Result<Arc<Row>, Refusal> {
        let hash = names::digest(manifest.to_string(), 16);
        manifest["metadata"]["annotations"][annotation::APPLIED_HASH] = hash.as_str().into();
        let [namespace, name] = ["namespace", "name"]
            .map(|field| manifest["metadata"][field].as_str().unwrap_or_default());
        if self.store.is_unreadable(namespace, name) {
            return Err(Refusal::Unreadable);
        }
        let entry = self.store.entry(namespace, name);
        if entry
            .as_ref()
            .is_some_and(|e| e.is_doomed && is_ours(&e.object))
        {
            return Err(Refusal::Going);
        }
        let settled_fields = entry.as_ref().and_then(|entry| entry.settled_fields);
        let mut live = entry.map(|entry| entry.object);
        if live.as_ref().map_or(look_first, |live| !live.is_whole()) {
            live = self.read(namespace, name).await?;
        }
        let (mut is_fresh, mut is_migrated) = (false, false);
        loop {
            let guard = match &live {
                Some(other) if !is_ours(other) => return Err(Refusal::Taken(other.clone())),
                Some(ours) if ours.is_deleting() => return Err(Refusal::Going),
                Some(ours) if drift::is_current(&manifest, &hash, ours, settled_fields) => {
                    self.store.settle(ours, &hash, false);
                    return Ok(ours.clone());
                }
                Some(ours) => ("uid", ours.uid.as_str()),
                None => ("resourceVersion", ONLY_IF_ABSENT),
            };
            if let Some(until) = self.store.delay_repair(namespace, name, &hash) {
                return Err(Refusal::Contested(until));
            }
            let mut guarded = manifest.clone();
            guarded["metadata"][guard.0] = guard.1.into();
            let path = self.store.address.path(namespace, name);
            let path = format!("{path}?fieldManager={MANAGER}&force=true");
            match self.send(Method::PATCH, &path, APPLY_PATCH, &guarded).await {
                Ok(written) => {
                    let written = self.own_alone(self.store.wrote(written)).await?;
                    self.store.settle(&written, &hash, true);
                    return Ok(written);
                }
                Err(failure) if failure.is_conflict() && !is_fresh => {
                    live = self.read(namespace, name).await?;
                    is_fresh = true;
                }
                Err(failure) if is_between_versions(&failure) && !is_migrated => {
                    self.migrate(live.as_deref().ok_or(failure)?).await?;
                    is_migrated = true;
                }
                Err(failure) => return Err(failure.into()),
            }
        }
    }

    /// Ends the share that a backup tool has in the fields of an object that it created. An apply
    /// would otherwise never remove one of them.
    async fn own_alone(self, object: Arc<Row>) -> Result<Arc<Row>, Failure> {
        if object.co_owners.is_empty() {
            return Ok(object);
        }
        let remove =
            |index| json!({"op": "remove", "path": format!("/metadata/managedFields/{index}")});
        let steps = object.co_owners.iter().rev().map(remove);
        self.edit(&object, steps.collect()).await
    }

    /// Moves all of an object's `managedFields` to the store's API version.
    async fn migrate(self, object: &Row) -> Result<(), Failure> {
        #[derive(serde::Deserialize)]
        struct Outline {
            metadata: Managed,
        }
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Managed {
            managed_fields: Vec<IgnoredAny>,
        }
        let Outline { metadata } = rest::get(self.client, &self.path(object)).await?;
        let steps = (0..metadata.managed_fields.len()).map(|index| {
            let path = format!("/metadata/managedFields/{index}/apiVersion");
            json!({"op": "add", "path": path, "value": self.store.address.api_version})
        });
        self.edit(object, steps.collect()).await.map(drop)
    }

    /// Sends a JSON patch for `object` as it was seen.
    pub async fn edit(self, object: &Row, mut steps: Vec<Value>) -> Result<Arc<Row>, Failure> {
        let version = object.version.to_string();
        steps.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version}));
        let path = format!("{}?fieldManager={MANAGER}", self.path(object));
        let written = self
            .send(Method::PATCH, &path, JSON_PATCH, &steps.into())
            .await?;
        Ok(self.store.wrote(written))
    }

    /// Merges `metadata` into that of `object` as it was seen.
    pub async fn annotate(self, object: &Row, mut metadata: Value) -> Result<(), Failure> {
        metadata["resourceVersion"] = object.version.to_string().into();
        let path = format!("{}?fieldManager={MANAGER}", self.path(object));
        let change = json!({"metadata": metadata});
        match self
            .send::<Row>(Method::PATCH, &path, MERGE_PATCH, &change)
            .await
        {
            // The answer may show an object that has just gone, or has left the store's reach.
            Ok(written) if written.is_deleting() || written.template != object.template => {}
            Ok(written) => drop(self.store.wrote(written)),
            Err(failure) => return Err(failure),
        }
        Ok(())
    }

    /// `object` with all of its content, or `None` if it has gone.
    pub async fn whole(self, object: &Row) -> Result<Option<Arc<Row>>, Failure> {
        if object.is_whole() {
            return Ok(Some(Arc::new(object.clone())));
        }
        let live = self.read(&object.namespace, &object.name).await?;
        Ok(live.filter(|live| live.uid == object.uid))
    }

    /// The object as the API server has it now.
    pub async fn read(self, namespace: &str, name: &str) -> Result<Option<Arc<Row>>, Failure> {
        let address = &self.store.address;
        match rest::get(self.client, &address.path(namespace, name)).await {
            Ok(object) => Ok(Some(Arc::new(object))),
            Err(failure) if failure.is_absent(&address.plural, name) => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// Asks for deletion, once. The watch tells when it is done.
    pub async fn delete(self, object: &Row) -> Result<(), Failure> {
        let entry = self.store.entry(&object.namespace, &object.name);
        if object.is_deleting() || entry.is_some_and(|entry| entry.is_doomed) {
            return Ok(());
        }
        // The version, because the object may have been given away since. Left to itself, a Job
        // would orphan its pods.
        let options = json!({
            "preconditions": {"uid": object.uid, "resourceVersion": object.version.to_string()},
            "propagationPolicy": "Background",
        });
        let path = self.path(object);
        match self.send(Method::DELETE, &path, JSON, &options).await {
            Ok(IgnoredAny) => {}
            Err(failure) if self.is_gone(object, &failure) => {}
            Err(failure) => return Err(failure),
        }
        self.store.doom(object);
        Ok(())
    }

    /// Puts our finalizer on `object`, or takes it off.
    pub async fn hold(self, object: &Row, held: bool) -> Result<(), Failure> {
        self.set_finalizer(object, FINALIZER, held).await
    }

    pub async fn set_finalizer(self, object: &Row, ours: &str, held: bool) -> Result<(), Failure> {
        if object.has_finalizer(ours) == held {
            return Ok(());
        }
        let Some(whole) = self.whole(object).await? else {
            return Ok(());
        };
        let all = whole.json()["metadata"]["finalizers"].take();
        let others = all
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        let others = others.filter(|name| *name != ours);
        let finalizers: Vec<_> = others.chain(held.then_some(ours)).collect();
        match self
            .annotate(object, json!({"finalizers": finalizers}))
            .await
        {
            Err(failure) if !held && self.is_gone(object, &failure) => Ok(()),
            outcome => outcome,
        }
    }

    /// Replaces the status `old` of `object` with `new`, if they differ.
    pub async fn status(self, object: &Row, old: &Value, new: &Value) -> Result<(), Failure> {
        if old == new {
            return Ok(());
        }
        let change = json!([
            {"op": "test", "path": "/metadata/uid", "value": object.uid},
            {"op": "add", "path": "/status", "value": new},
        ]);
        let path = format!("{}/status?fieldManager={MANAGER}", self.path(object));
        match self.send(Method::PATCH, &path, JSON_PATCH, &change).await {
            Ok(written) => {
                self.store.wrote(written);
                Ok(())
            }
            Err(failure) if self.is_gone(object, &failure) => Ok(()),
            Err(failure) => Err(failure),
        }
    }

    fn is_gone(self, object: &Row, failure: &Failure) -> bool {
        failure.is_absent(&self.store.address.plural, &object.name)
    }

    fn path(self, object: &Row) -> String {
        self.store.address.path(&object.namespace, &object.name)
    }

    async fn send<T: DeserializeOwned>(
        self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<T, Failure> {
        let body = body.to_string().into_bytes();
        let outcome = rest::send(self.client, method.clone(), path, content_type, body).await;
        let result = if outcome.is_ok() { "ok" } else { "failed" };
        metrics::WRITES
            .with_label_values(&[method.as_str(), result])
            .inc();
        outcome
    }
}
