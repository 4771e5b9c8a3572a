//! Setting up a cache, and the task that runs its watches.

use std::sync::{Arc, Mutex, OnceLock, Weak};

use futures::channel::mpsc::unbounded;
use futures::future::Abortable;
use futures::{FutureExt, StreamExt};
use kbind_client::watch::{self, Event, Query};
use kbind_client::{Item, Key};
use kube::Client;
use serde::de::DeserializeOwned;
use tokio_util::task::AbortOnDropHandle;

use super::scope::{Indexer, Projected};
use super::{ALL_NAMESPACES, Cache, Change, Listener, Shared};
use crate::lock;

#[must_use]
pub struct Builder<K, T> {
    client: Client,
    query: Option<Query>,
    project: Box<dyn Fn(K) -> Option<T> + Send + Sync>,
    indexers: Vec<(&'static str, Indexer<T>)>,
    listeners: Vec<Listener<T>>,
}

impl<K: 'static> Cache<K> {
    /// A cache of all that `query` selects. Its scope is [`ALL_NAMESPACES`], whatever the path.
    pub fn builder(client: &Client, query: Query) -> Builder<K, K> {
        Builder {
            query: Some(query),
            ..Self::per_namespace(client)
        }
    }

    /// A cache that has no watch until [`Cache::watch`] adds one.
    pub fn per_namespace(client: &Client) -> Builder<K, K> {
        Builder {
            client: client.clone(),
            query: None,
            project: Box::new(Some),
            indexers: Vec::new(),
            listeners: Vec::new(),
        }
    }
}

#[expect(
    clippy::mismatching_type_param_order,
    reason = "without a projection, what is read is kept"
)]
impl<K> Builder<K, K> {
    /// Keeps what `project` makes of each object. Call it before the other methods.
    pub fn project<T>(self, project: impl Fn(K) -> T + Send + Sync + 'static) -> Builder<K, T> {
        self.filter_project(move |object| Some(project(object)))
    }

    /// [`Self::project`], where an object that gives `None` counts as absent.
    pub fn filter_project<T>(
        self,
        project: impl Fn(K) -> Option<T> + Send + Sync + 'static,
    ) -> Builder<K, T> {
        debug_assert!(self.indexers.is_empty() && self.listeners.is_empty());
        Builder {
            client: self.client,
            query: self.query,
            project: Box::new(project),
            indexers: Vec::new(),
            listeners: Vec::new(),
        }
    }
}

impl<K: Item + DeserializeOwned + 'static, T: 'static> Builder<K, T> {
    /// Lets [`Cache::by_index`] find each object by any of the values that `values` gives for it.
    pub fn index<V: IntoIterator<Item = String>>(
        mut self,
        name: &'static str,
        values: impl Fn(&Key, &T) -> V + Send + Sync + 'static,
    ) -> Self {
        let values = move |key: &Key, item: &T| values(key, item).into_iter().collect();
        self.indexers.push((name, Box::new(values)));
        self
    }

    /// [`Cache::subscribe`], from the start.
    pub fn on_change(mut self, listener: impl Fn(&Change<T>) + Send + Sync + 'static) -> Self {
        self.listeners.push(Arc::new(listener));
        self
    }

    pub fn start(self) -> Cache<K, T>
    where
        K: Send,
        T: Send + Sync,
    {
        let (cache, work) = self.build(|_| {});
        cache
            .0
            .task
            .get_or_init(|| AbortOnDropHandle::new(tokio::spawn(work)));
        cache
    }

    /// [`Self::start`], for a service on one thread, with a listener that stays on that thread.
    pub fn start_local(self, listener: impl Fn(&Change<T>) + 'static) -> Cache<K, T> {
        let (cache, work) = self.build(listener);
        cache
            .0
            .task
            .get_or_init(|| AbortOnDropHandle::new(tokio::task::spawn_local(work)));
        cache
    }

    pub(super) fn build<L: Fn(&Change<T>)>(
        self,
        listener: L,
    ) -> (Cache<K, T>, impl Future<Output = ()> + use<K, T, L>) {
        let (watches, requests) = unbounded();
        let cache = Cache(Arc::new(Shared {
            scopes: Mutex::default(),
            project: self.project,
            indexers: self.indexers.into(),
            listeners: Mutex::new(self.listeners.into()),
            events: tokio::sync::watch::Sender::new(()),
            watches,
            task: OnceLock::new(),
        }));
        if let Some(query) = self.query {
            cache.watch(ALL_NAMESPACES, query);
        }
        let (client, shared, listener) =
            (self.client, Arc::downgrade(&cache.0), Arc::new(listener));
        let work = requests.for_each_concurrent(None, move |(name, query, registration)| {
            let (shared, listener, abort) =
                (shared.clone(), listener.clone(), registration.handle());
            let sink = move |event| {
                deliver(&shared, &name, || abort.is_aborted(), event, &*listener);
            };
            let watch = Abortable::new(watch::run(client.clone(), query, sink), registration);
            watch.map(|_| ())
        });
        (cache, work)
    }
}

/// Applies one event of the watch on the scope `name`, and tells the listeners.
pub(super) fn deliver<K: Item, T>(
    shared: &Weak<Shared<K, T>>,
    name: &str,
    is_ended: impl Fn() -> bool,
    event: Event<K>,
    listener: &impl Fn(&Change<T>),
) {
    let Some(shared) = shared.upgrade() else {
        return;
    };
    let event = event.map(|object| Projected {
        key: object.key(),
        version: watch::number(object.version()),
        item: (shared.project)(object).map(Arc::new),
    });
    let changes = {
        let mut scopes = lock(&shared.scopes);
        // A watch that was ended in the middle of a page must not fill the scope that replaced it.
        let scope = scopes.get_mut(name).filter(|_| !is_ended());
        scope.map(|scope| scope.apply(event)).unwrap_or_default()
    };
    let listeners = lock(&shared.listeners).clone();
    for change in &changes {
        listener(change);
        listeners.iter().for_each(|listener| listener(change));
    }
    shared.events.send_replace(());
}
