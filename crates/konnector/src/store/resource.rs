//! The calls on one resource of one cluster. Every write names the version that it was planned on.

use std::fmt::Write;
use std::time::Duration;

use http::Method;
use kbind_api::core::RelatedKind;
use kbind_api::names::manager;
use kbind_client::Failure;
use kbind_client::rest::{self, escape};
use kbind_client::watch::{self, Query};
use kube::Client;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Item, Key, Object, Parsed};

/// How long the API server may work on a write. After that, one that got no answer cannot land.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long after it was given up a create may still land.
pub const IN_FLIGHT: Duration = WRITE_TIMEOUT.saturating_add(Duration::from_secs(2));

/// A busy API server needs that long to compile the rules of a large CRD.
const CRD_TIMEOUT: Duration = Duration::from_secs(28);

const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

#[derive(Clone)]
pub struct Resource {
    pub client: Client,
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub manager: &'static str,
    timeout: Duration,
}

/// The little that is read of an answer whose content may nest too deep to be parsed.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Outline {
    metadata: OutlineMetadata,
}

#[derive(Deserialize)]
struct Page {
    items: Option<Vec<IgnoredAny>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OutlineMetadata {
    resource_version: String,
    finalizers: Vec<IgnoredAny>,
    managed_fields: Vec<Box<RawValue>>,
}

impl Resource {
    pub fn new(client: &Client, api_version: &str, kind: &str, plural: &str) -> Self {
        Self {
            client: client.clone(),
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
            plural: plural.to_owned(),
            manager: manager::KONNECTOR,
            timeout: WRITE_TIMEOUT,
        }
    }

    pub fn of<K: kube::Resource<DynamicType = ()>>(client: &Client) -> Self {
        Self::new(client, &K::api_version(&()), &K::kind(&()), &K::plural(&()))
    }

    pub fn related(client: &Client, kind: RelatedKind) -> Self {
        Self {
            manager: manager::RELATED,
            ..Self::new(client, "v1", kind.kind(), kind.plural())
        }
    }

    pub fn crds(client: &Client) -> Self {
        let (version, kind) = ("apiextensions.k8s.io/v1", "CustomResourceDefinition");
        Self {
            timeout: CRD_TIMEOUT,
            ..Self::new(client, version, kind, "customresourcedefinitions")
        }
    }

    pub fn namespaces(client: &Client) -> Self {
        Self::new(client, "v1", "Namespace", "namespaces")
    }

    /// The name of its CRD.
    pub fn api(&self) -> String {
        match self.api_version.split_once('/') {
            Some((group, _)) => format!("{}.{group}", self.plural),
            None => self.plural.clone(),
        }
    }

    /// All of its objects in a namespace, or everywhere for an empty one.
    pub fn query(&self, namespace: &str) -> Query {
        let root = if self.api_version.contains('/') {
            "apis"
        } else {
            "api"
        };
        let mut path = format!("/{root}/{}", self.api_version);
        if !namespace.is_empty() {
            let _ = write!(path, "/namespaces/{}", escape(namespace));
        }
        Query::new(format!("{path}/{}", escape(&self.plural)))
    }

    pub fn metadata_query(&self, namespace: &str) -> Query {
        Query {
            metadata_only: true,
            ..self.query(namespace)
        }
    }

    fn path(&self, key: &Key) -> String {
        format!("{}/{}", self.query(&key.namespace).path, escape(&key.name))
    }

    /// A live read. `None` only if the API server says that this very object does not exist.
    pub async fn get<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<T>, Failure> {
        self.or_absent(key, rest::get(&self.client, &self.path(key)).await)
    }

    /// [`Self::get`] of something that a cache could hold.
    pub async fn get_item<T: Item>(&self, key: &Key) -> Result<Option<T>, Failure> {
        Ok(self.get(key).await?.map(|Parsed(item)| item))
    }

    /// [`Self::get`], without body and status.
    pub async fn get_metadata(&self, key: &Key) -> Result<Option<Object>, Failure> {
        self.or_absent(
            key,
            rest::get_as(&self.client, &self.path(key), METADATA).await,
        )
    }

    /// A live list.
    pub async fn list<T: Item>(&self, query: &Query) -> Result<Vec<T>, Failure> {
        let mut items = Vec::new();
        watch::list(&self.client, query, |Parsed(item)| items.push(item)).await?;
        Ok(items)
    }

    /// Whether a live list shows any object, in any namespace.
    pub async fn has_objects(&self) -> Result<bool, Failure> {
        let path = format!("{}?limit=1", self.query("").path);
        let page: Page = rest::get(&self.client, &path).await?;
        Ok(page.items.is_none_or(|items| !items.is_empty()))
    }

    /// The entries of an object's `managedFields`. None if it is no longer as it was seen, which
    /// the write that follows will be told.
    pub async fn managed_fields(&self, seen: &Object) -> Result<Vec<Box<RawValue>>, Failure> {
        let live = self.get::<Outline>(&seen.key).await?.unwrap_or_default();
        let metadata = Some(live.metadata).filter(|live| live.resource_version == *seen.version);
        Ok(metadata.unwrap_or_default().managed_fields)
    }

    /// Moves all of an object's `managedFields` to this version of its API. The API server reads
    /// the object in the version of each entry, and fails an apply if that version lacks a field.
    pub async fn migrate(&self, seen: &Object) -> Result<Object, Failure> {
        let steps = (0..self.managed_fields(seen).await?.len()).map(|index| {
            let path = format!("/metadata/managedFields/{index}/apiVersion");
            json!({"op": "add", "path": path, "value": self.api_version})
        });
        self.edit(seen, "", steps.collect()).await
    }

    fn or_absent<T>(&self, key: &Key, outcome: Result<T, Failure>) -> Result<Option<T>, Failure> {
        match outcome {
            Err(failure) if failure.is_absent(&self.plural, &key.name) => Ok(None),
            other => other.map(Some),
        }
    }

    async fn write<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Vec<u8>,
    ) -> Result<T, Failure> {
        let force = if content_type == rest::APPLY_PATCH {
            "&force=true"
        } else {
            ""
        };
        let seconds = self.timeout.as_secs();
        // By default the server parses each body again, for warnings that nobody here would read.
        let url = format!(
            "{path}?timeout={seconds}s&fieldValidation=Ignore&fieldManager={}{force}",
            self.manager
        );
        rest::send(&self.client, method, &url, content_type, body).await
    }

    /// Posts an object, and fills in its type.
    pub async fn create<T: DeserializeOwned>(
        &self,
        namespace: &str,
        object: Value,
    ) -> Result<T, Failure> {
        self.post(namespace, self.typed(object)).await
    }

    /// Posts the JSON text of an object.
    pub async fn post<T: DeserializeOwned>(
        &self,
        namespace: &str,
        json: Vec<u8>,
    ) -> Result<T, Failure> {
        let path = self.query(namespace).path;
        self.write(Method::POST, &path, rest::JSON, json).await
    }

    /// Puts an object, which carries its `resourceVersion`.
    pub async fn replace<T: DeserializeOwned>(
        &self,
        key: &Key,
        object: Value,
    ) -> Result<T, Failure> {
        self.write(Method::PUT, &self.path(key), rest::JSON, self.typed(object))
            .await
    }

    fn typed(&self, mut object: Value) -> Vec<u8> {
        object["apiVersion"] = self.api_version.as_str().into();
        object["kind"] = self.kind.as_str().into();
        object.to_string().into_bytes()
    }

    /// A forced server-side apply of a JSON text.
    pub async fn apply<T: DeserializeOwned>(&self, key: &Key, json: String) -> Result<T, Failure> {
        self.write(
            Method::PATCH,
            &self.path(key),
            rest::APPLY_PATCH,
            json.into_bytes(),
        )
        .await
    }

    /// A merge patch of the object as it was seen. Unlike an apply, it cannot bring one back.
    pub async fn patch<T: Item>(&self, seen: &T, mut patch: Value) -> Result<T, Failure> {
        patch["metadata"]["resourceVersion"] = seen.version().into();
        let body = patch.to_string().into_bytes();
        let url = self.path(&seen.key());
        let Parsed(written) = self
            .write(Method::PATCH, &url, rest::MERGE_PATCH, body)
            .await?;
        Ok(written)
    }

    /// A JSON patch of the object as it was seen, or of its `/status`.
    pub async fn edit<T: Item>(
        &self,
        seen: &T,
        subresource: &str,
        mut steps: Vec<Value>,
    ) -> Result<T, Failure> {
        // `/status` ignores a wrong UID, but not a wrong version.
        steps.push(
            json!({"op": "replace", "path": "/metadata/resourceVersion", "value": seen.version()}),
        );
        let path = self.path(&seen.key()) + subresource;
        let body = Value::from(steps).to_string().into_bytes();
        let Parsed(written) = self
            .write(Method::PATCH, &path, rest::JSON_PATCH, body)
            .await?;
        Ok(written)
    }

    /// Deletes the object as it was seen. Gives what is left of it while finalizers hold it.
    pub async fn delete<T: Item>(&self, seen: &T) -> Result<Option<T>, Failure> {
        let key = seen.key();
        let options =
            json!({"preconditions": {"uid": seen.uid(), "resourceVersion": seen.version()}});
        let url = format!("{}?timeout={}s", self.path(&key), WRITE_TIMEOUT.as_secs());
        let body = options.to_string().into_bytes();
        let answer =
            rest::send::<Box<RawValue>>(&self.client, Method::DELETE, &url, rest::JSON, body);
        let Some(answer) = self.or_absent(&key, answer.await)? else {
            return Ok(None);
        };
        // The answer is the object, or a Status.
        let Outline { metadata } = serde_json::from_str(answer.get())?;
        if metadata.finalizers.is_empty() {
            return Ok(None);
        }
        Ok(Some(serde_json::from_str(answer.get())?))
    }

    /// Creates a namespace, unless it exists.
    pub async fn create_namespace(client: &Client, name: &str) -> Result<(), Failure> {
        let labels = json!({kbind_api::names::label::MANAGED: "true"});
        let namespace = json!({"metadata": {"name": name, "labels": labels}});
        match Self::namespaces(client)
            .create::<Object>("", namespace)
            .await
        {
            Err(failure) if !failure.is_conflict() => Err(failure),
            _ => Ok(()),
        }
    }
}

/// Until when a create that has just failed in this way may still land.
pub fn may_land_until(failure: &Failure) -> Option<Instant> {
    failure
        .outcome_unknown()
        .then(|| Instant::now() + IN_FLIGHT)
}
