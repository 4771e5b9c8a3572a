//! What one watch has seen, cut down to what the gateway shows.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc};

use kbind_client::watch::{Event, Query, run};
use kube::{Client, Resource, api::ObjectMeta};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::error::{Error, Result};

/// By namespace (empty at cluster scope) and name.
type Items<T> = BTreeMap<(String, String), Arc<T>>;

pub trait Watched {
    fn metadata(&self) -> &ObjectMeta;
}

impl<K: Resource> Watched for K {
    fn metadata(&self) -> &ObjectMeta {
        self.meta()
    }
}

/// Through an outage it keeps its last state. Dropping it ends the watch.
pub struct Store<T> {
    what: String,
    /// `None` until the first list.
    items: watch::Receiver<Option<Items<T>>>,
    _task: AbortOnDropHandle<Infallible>,
}

impl<T: Send + Sync + 'static> Store<T> {
    /// Watches a collection, and keeps what `keep` makes of each object.
    pub fn watch<K: Watched + DeserializeOwned + 'static>(
        what: &str,
        client: &Client,
        query: Query,
        keep: impl Fn(K) -> Option<T> + Send + 'static,
    ) -> Self {
        let (sender, items) = watch::channel(None);
        let task = tokio::spawn(run(
            client.clone(),
            query,
            sink(what.to_owned(), keep, sender),
        ));
        Self {
            what: what.to_owned(),
            items,
            _task: AbortOnDropHandle::new(task),
        }
    }

    fn read<R>(&self, read: impl FnOnce(&Items<T>) -> R) -> Result<R> {
        self.items.borrow().as_ref().map(read).ok_or_else(|| {
            Error::unavailable(format!(
                "the gateway has not yet been able to list {} from the provider's API server; try again shortly",
                self.what
            ))
        })
    }

    /// Sorted by namespace and name.
    pub fn all(&self) -> Result<Vec<Arc<T>>> {
        self.read(|items| items.values().cloned().collect())
    }

    /// A cluster-scoped object.
    pub fn get(&self, name: &str) -> Result<Option<Arc<T>>> {
        self.read(|items| items.get(&(String::new(), name.to_owned())).cloned())
    }

    /// Those in `namespace`, and in the namespaces whose names go on from it with a dash.
    pub fn under(&self, namespace: &str) -> Result<Vec<Arc<T>>> {
        // A dot follows the dash in ASCII.
        let range = (namespace.to_owned(), String::new())..(format!("{namespace}."), String::new());
        self.read(|items| {
            items
                .range(range)
                .map(|(_, item)| Arc::clone(item))
                .collect()
        })
    }

    pub async fn listed(&self) {
        // The sender lives as long as `self`.
        let _ = self.items.clone().wait_for(Option::is_some).await;
    }

    /// Waits until `check` has an answer about a cluster-scoped object, or about its absence.
    pub async fn until<R>(&self, name: &str, check: impl Fn(Option<&Arc<T>>) -> Option<R>) -> R {
        let mut changes = self.changes();
        loop {
            if let Some(answer) = self.get(name).ok().and_then(|item| check(item.as_ref())) {
                return answer;
            }
            changes.next().await;
        }
    }

    pub fn changes(&self) -> Changes<T> {
        let mut items = self.items.clone();
        items.mark_unchanged();
        Changes(items)
    }
}

pub struct Changes<T>(watch::Receiver<Option<Items<T>>>);

impl<T> Changes<T> {
    pub async fn next(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}

fn sink<K: Watched, T>(
    what: String,
    keep: impl Fn(K) -> Option<T>,
    sender: watch::Sender<Option<Items<T>>>,
) -> impl FnMut(Event<K>) {
    let (mut listing, mut failures) = (None, 0);
    move |event| {
        let key = |object: &K| {
            let ObjectMeta {
                namespace, name, ..
            } = object.metadata();
            (
                namespace.clone().unwrap_or_default(),
                name.clone().unwrap_or_default(),
            )
        };
        let (key, item) = match event {
            Event::Applied(object) => (key(&object), keep(object).map(Arc::new)),
            Event::Deleted(object) => (key(&object), None),
            // It stays as it was last seen.
            Event::Unreadable(object) => {
                let key = (object.namespace.to_string(), object.name.to_string());
                let last = sender
                    .borrow()
                    .as_ref()
                    .and_then(|items| items.get(&key).cloned());
                (key, last)
            }
            Event::UnreadableDeleted(object) => (
                (object.namespace.to_string(), object.name.to_string()),
                None,
            ),
            Event::Listing => return listing = Some(Items::new()),
            Event::Listed(_) => return drop(sender.send_replace(listing.take())),
            Event::Watching => return failures = 0,
            Event::Failed(error) => {
                failures += 1;
                // A new API is refused until the issuer has opened it, a moment later.
                if failures > 2 {
                    tracing::warn!(%error, "cannot watch {what}");
                }
                return;
            }
        };
        let update = |items: &mut Items<T>| match item {
            Some(item) => items.insert(key, item),
            None => items.remove(&key),
        };
        match &mut listing {
            Some(items) => drop(update(items)),
            None => sender.send_modify(|items| drop(items.as_mut().map(update))),
        }
    }
}
