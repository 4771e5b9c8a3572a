//! Writes whose answers go into a cache, so that the next plan sees them.

use kbind_client::{Api, Failure, Item, Key, Precondition, Target};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::cache::{ALL_NAMESPACES, Cache};

/// One resource: the calls on it, and the cache of it. See [`Api`] for each call.
pub struct Writer<K, T = K> {
    pub api: Api,
    pub cache: Cache<K, T>,
}

impl<K, T> Clone for Writer<K, T> {
    fn clone(&self) -> Self {
        Self {
            api: self.api.clone(),
            cache: self.cache.clone(),
        }
    }
}

impl<K: Item + DeserializeOwned + Send + Sync + 'static> Writer<K> {
    /// Starts a cache of all the resource's objects, which the service cannot work without.
    pub fn watch_all(api: Api) -> Self {
        let query = api.query(ALL_NAMESPACES).essential();
        let cache = Cache::builder(api.client(), query).start();
        Self { api, cache }
    }
}

impl<K: Item + Clone + DeserializeOwned, T> Writer<K, T> {
    pub fn new(api: Api, cache: Cache<K, T>) -> Self {
        Self { api, cache }
    }

    pub async fn create(&self, namespace: &str, object: &impl Serialize) -> Result<K, Failure> {
        Ok(self.observed(self.api.create(namespace, object).await?))
    }

    pub async fn apply(
        &self,
        key: &Key,
        expected: Precondition,
        manifest: &impl Serialize,
    ) -> Result<K, Failure> {
        Ok(self.observed(self.api.apply(key, expected, manifest).await?))
    }

    pub async fn patch(&self, seen: impl Into<Target>, patch: Value) -> Result<K, Failure> {
        Ok(self.observed(self.api.patch(seen, patch).await?))
    }

    pub async fn json_patch(
        &self,
        seen: impl Into<Target>,
        operations: Vec<Value>,
    ) -> Result<K, Failure> {
        Ok(self.observed(self.api.json_patch(seen, "", operations).await?))
    }

    /// Replaces the status `shown` with `status`. It gives `None` if the two are the same, or the
    /// object has gone.
    pub async fn set_status<S: PartialEq + Serialize>(
        &self,
        seen: impl Into<Target>,
        shown: Option<&S>,
        status: &S,
    ) -> Result<Option<K>, Failure> {
        if shown == Some(status) {
            return Ok(None);
        }
        let seen = seen.into();
        let written = self.api.set_status(seen.clone(), status).await;
        Ok(self
            .api
            .or_absent(&seen.key, written)?
            .map(|written| self.observed(written)))
    }

    /// Gives `None` if the object has the finalizer already.
    pub async fn add_finalizer(&self, seen: &impl Item, name: &str) -> Result<Option<K>, Failure> {
        if seen.has_finalizer(name) {
            return Ok(None);
        }
        Ok(Some(
            self.observed(self.api.add_finalizer(seen, name).await?),
        ))
    }

    /// Gives `None` if the object lacks the finalizer, or had gone already.
    pub async fn remove_finalizer(
        &self,
        seen: &impl Item,
        name: &str,
    ) -> Result<Option<K>, Failure> {
        if !seen.has_finalizer(name) {
            return Ok(None);
        }
        let written = self.api.remove_finalizer(seen, name).await;
        Ok(self
            .api
            .or_absent(&seen.key(), written)?
            .map(|written| self.observed(written)))
    }

    /// Gives what is left of the object while finalizers hold it.
    pub async fn delete(&self, seen: impl Into<Target>) -> Result<Option<K>, Failure> {
        let seen = seen.into();
        let left: Option<K> = self.api.delete(seen.clone()).await?;
        self.cache.observe_delete(&seen, left.clone());
        Ok(left)
    }

    /// Shows the cache the answer to another call of [`Self::api`].
    pub fn observed(&self, object: K) -> K {
        self.cache.observe(object.clone());
        object
    }
}
