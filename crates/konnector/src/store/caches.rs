//! Starts caches and watches on the konnector's one thread.

use std::sync::Arc;

use kbind_client::watch::Query;
use kbind_client::{Failure, Item, Object};
use kbind_controller::{Cache, Change};
use kube::Client;
use serde::de::DeserializeOwned;

use super::object::compact;

/// A cache of all that `query` selects. `listener` does not hear of our own writes.
pub fn cache_of<K: Item + DeserializeOwned + 'static>(
    client: &Client,
    query: Query,
    listener: impl Fn(&Change<K>) + 'static,
) -> Cache<K> {
    Cache::builder(client, query).start_local(news_only(listener))
}

/// A cache of [`compact`] objects that has no watch yet. `listener` hears of every change.
pub fn object_cache(
    client: &Client,
    listener: impl Fn(&Change<Object>) + 'static,
) -> Cache<Object> {
    let builder = Cache::per_namespace(client).project(compact);
    builder.start_local(listener)
}

fn news_only<T>(listener: impl Fn(&Change<T>)) -> impl Fn(&Change<T>) {
    move |change| {
        if !matches!(change, Change::Echo { .. } | Change::Relisted(_)) {
            listener(change);
        }
    }
}

pub trait CacheExt<T> {
    /// The objects of a namespace, or of all. Unlike `list`, this leaves out what was read before a
    /// lasting denial, which may be long out of date.
    fn known_in(&self, namespace: &str) -> Vec<Arc<T>>;

    /// Why the watch on exactly this scope keeps failing, if there is one and it does.
    fn scope_error(&self, scope: &str) -> Option<Failure>;

    /// Whether the watch that serves this namespace is unbroken. Through a break the cache answers
    /// with what it last saw, which a restore of etcd may have undone.
    fn is_current(&self, namespace: &str) -> bool;
}

impl<K, T> CacheExt<T> for Cache<K, T> {
    fn known_in(&self, namespace: &str) -> Vec<Arc<T>> {
        if self.knows(namespace) {
            return self.list(namespace);
        }
        if !namespace.is_empty() {
            return Vec::new();
        }
        let scopes = self.scopes().into_iter().filter(|scope| self.knows(scope));
        scopes.flat_map(|scope| self.list(&scope)).collect()
    }

    fn scope_error(&self, scope: &str) -> Option<Failure> {
        self.scope_status(scope)?.error
    }

    fn is_current(&self, namespace: &str) -> bool {
        self.status(namespace).is_some_and(|it| it.is_current())
    }
}
