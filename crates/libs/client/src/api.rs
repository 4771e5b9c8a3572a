//! The calls on one resource of one cluster. This file has the reads, and [`write`] the writes.

mod write;

use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, PropagationPolicy};
use kube::{Client, Resource};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

pub use self::write::{Precondition, Write};
use crate::failure::Failure;
use crate::key::Key;
use crate::object::Object;
use crate::rest::{self, escape};
use crate::watch::{self, Query};

/// Admission webhooks may take nearly all of the client's deadline of 30 s.
const WRITE_TIMEOUT: Duration = Duration::from_secs(28);

/// One resource of one cluster. Each call reads its answer into the type that the caller asks for.
#[derive(Clone)]
pub struct Api {
    client: Client,
    resource: ApiResource,
    manager: &'static str,
    timeout: Duration,
    on_write: fn(Write<'_>),
    is_strict: bool,
    is_dry_run: bool,
    propagation: Option<PropagationPolicy>,
}

impl Api {
    /// `manager` is the field manager that its writes are recorded under.
    pub fn new(client: &Client, resource: &ApiResource, manager: &'static str) -> Self {
        Self {
            client: client.clone(),
            resource: resource.clone(),
            manager,
            timeout: WRITE_TIMEOUT,
            on_write: |_| {},
            is_strict: false,
            is_dry_run: false,
            propagation: None,
        }
    }

    /// The resource of a typed kind.
    pub fn of<K: Resource<DynamicType = ()>>(client: &Client, manager: &'static str) -> Self {
        Self::new(client, &ApiResource::erase::<K>(&()), manager)
    }

    /// The resource with these names, as a CRD or discovery gives them.
    pub fn resource_named(api_version: &str, kind: &str, plural: &str) -> ApiResource {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural)
    }

    /// Limits how long the API server may work on a write. After that time, a write that got no
    /// answer can no longer take effect.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Has `on_write` hear of each write, for a metric.
    #[must_use]
    pub fn on_write(self, on_write: fn(Write<'_>)) -> Self {
        Self { on_write, ..self }
    }

    /// Has a write refused if it has a field that the schema lacks, which would be dropped unseen.
    /// This is for objects that a person wrote.
    #[must_use]
    pub fn strict(self) -> Self {
        Self {
            is_strict: true,
            ..self
        }
    }

    /// With `true`, each write is checked and answered as usual, but changes nothing.
    #[must_use]
    pub fn dry_run(self, is_dry_run: bool) -> Self {
        Self { is_dry_run, ..self }
    }

    /// Says what a deletion does about the object's dependents.
    #[must_use]
    pub fn with_propagation(self, policy: PropagationPolicy) -> Self {
        Self {
            propagation: Some(policy),
            ..self
        }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn resource(&self) -> &ApiResource {
        &self.resource
    }

    pub fn manager(&self) -> &'static str {
        self.manager
    }

    /// The plural and the group, which is also the name of its CRD.
    pub fn name(&self) -> String {
        match self.resource.group.as_str() {
            "" => self.resource.plural.clone(),
            group => format!("{}.{group}", self.resource.plural),
        }
    }

    /// All of its objects in a namespace, or in the whole cluster for `""`.
    pub fn query(&self, namespace: &str) -> Query {
        // The names may come from a provider or a tenant, and kube escapes only the namespace.
        let ApiResource {
            group,
            version,
            kind,
            plural,
            ..
        } = &self.resource;
        let [group, version, plural] =
            [group, version, plural].map(|name| escape(name).to_string());
        let kind = GroupVersionKind::gvk(&group, &version, kind);
        let escaped = ApiResource::from_gvk_with_plural(&kind, &plural);
        let namespace = Some(namespace).filter(|namespace| !namespace.is_empty());
        Query::new(DynamicObject::url_path(&escaped, namespace))
    }

    pub fn path(&self, key: &Key) -> String {
        format!("{}/{}", self.query(&key.namespace).path, escape(&key.name))
    }

    /// How an Event names one of its objects. `uid` may be empty.
    pub fn reference(&self, key: &Key, uid: &str) -> ObjectReference {
        let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        ObjectReference {
            api_version: given(&self.resource.api_version),
            kind: given(&self.resource.kind),
            namespace: given(&key.namespace),
            name: given(&key.name),
            uid: given(uid),
            ..ObjectReference::default()
        }
    }

    /// A live read. It gives `None` only if the API server says that this very object does not
    /// exist.
    pub async fn get<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<T>, Failure> {
        self.or_absent(key, rest::get(&self.client, &self.path(key)).await)
    }

    /// [`Self::get`], without body and status.
    pub async fn get_metadata(&self, key: &Key) -> Result<Option<Object>, Failure> {
        let object = rest::get_as(&self.client, &self.path(key), rest::METADATA).await;
        self.or_absent(key, object)
    }

    /// A live list. It fails on an object that cannot be read, which would otherwise look absent.
    pub async fn list<T: DeserializeOwned>(&self, query: &Query) -> Result<Vec<T>, Failure> {
        let mut items = Vec::new();
        watch::list(&self.client, query, |item| items.push(item)).await?;
        Ok(items)
    }

    /// One page of a live list, for a caller that may stop early. It also gives the token to pass
    /// as `from` for the next page, which is empty before the first page and after the last.
    pub async fn list_page<T: DeserializeOwned>(
        &self,
        query: &Query,
        limit: usize,
        from: &str,
    ) -> Result<(Vec<T>, String), Failure> {
        #[derive(Deserialize)]
        struct Page<T> {
            metadata: kube::api::ListMeta,
            items: Vec<T>,
        }
        let url = query.url(&format!("limit={limit}&continue={}", escape(from)));
        let Page { metadata, items } = rest::get(&self.client, &url).await?;
        Ok((items, metadata.continue_.unwrap_or_default()))
    }

    /// Whether a live list shows any object in a namespace, or in the whole cluster for `""`.
    pub async fn has_objects(&self, namespace: &str) -> Result<bool, Failure> {
        #[derive(Deserialize)]
        struct Page {
            items: Option<Vec<IgnoredAny>>,
        }
        let path = format!("{}?limit=1", self.query(namespace).path);
        let page: Page = rest::get(&self.client, &path).await?;
        Ok(page.items.is_none_or(|items| !items.is_empty()))
    }

    /// Turns the failure of a call on the object at `key` into `None`, if it says that there is no
    /// such object.
    pub fn or_absent<T>(
        &self,
        key: &Key,
        outcome: Result<T, Failure>,
    ) -> Result<Option<T>, Failure> {
        match outcome {
            Err(failure) if failure.is_absent(&self.resource.plural, &key.name) => Ok(None),
            other => other.map(Some),
        }
    }
}
