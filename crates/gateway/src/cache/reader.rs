//! How a request reads a [`Cache`]: it gets the last state that was read, also through an outage,
//! or a 503 if the cache has never synced.

use std::sync::Arc;

use kbind_client::Key;
use kbind_controller::{ALL_NAMESPACES, Cache};

use crate::error::{Error, Result};

pub struct Reader<K, T = K> {
    /// What the 503 calls the objects.
    what: String,
    pub(super) cache: Cache<K, T>,
}

impl<K, T> Reader<K, T> {
    pub(super) fn new(what: &str, cache: Cache<K, T>) -> Self {
        Self {
            what: what.to_owned(),
            cache,
        }
    }

    /// The cache, unless an empty answer from it would pass for the absence of objects.
    pub(super) fn if_synced(&self) -> Result<&Cache<K, T>> {
        match self.cache.status(ALL_NAMESPACES) {
            Some(status) if status.is_synced => Ok(&self.cache),
            _ => Err(Error::unavailable(format!(
                "the gateway has not yet been able to list {} from the provider's API server; try again shortly",
                self.what
            ))),
        }
    }

    /// Whether a list is under way. Until it ends, some objects are newer than others.
    pub fn is_listing(&self) -> bool {
        self.cache
            .status(ALL_NAMESPACES)
            .is_none_or(|status| status.is_listing)
    }

    /// All objects, sorted by namespace and name.
    pub fn all(&self) -> Result<Vec<Arc<T>>> {
        Ok(self.if_synced()?.all())
    }

    /// The objects of one namespace, sorted by name.
    pub fn list(&self, namespace: &str) -> Result<Vec<Arc<T>>> {
        Ok(self.if_synced()?.list(namespace))
    }

    /// A cluster-scoped object.
    pub fn get(&self, name: &str) -> Result<Option<Arc<T>>> {
        Ok(self.if_synced()?.last_read(&Key::cluster(name)))
    }

    pub async fn synced(&self) {
        self.cache.synced().await;
    }

    /// Waits until changes arrive too. The first watch on a new CRD is often put off for a second.
    pub async fn watching(&self) {
        let is_open = || self.cache.status(ALL_NAMESPACES).filter(|it| it.has_opened);
        self.cache.wait_for(is_open).await;
    }

    /// Waits until `check` has an answer about a cluster-scoped object, or about its absence.
    pub async fn until<R>(&self, name: &str, check: impl Fn(Option<&Arc<T>>) -> Option<R>) -> R {
        self.cache
            .wait_for(|| check(self.get(name).ok()?.as_ref()))
            .await
    }
}
