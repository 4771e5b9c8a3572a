//! What watches have shown of one resource.
//!
//! A cache has one watch on all namespaces, or one for each of some namespaces, or both. Each watch
//! fills a [`scope`]. The answers to our own writes go in too, so that no plan is made on the state
//! before them. A cache never says that an object is absent unless it knows so.

mod builder;
mod scope;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use futures::channel::mpsc::UnboundedSender;
use futures::future::{AbortHandle, AbortRegistration};
use kbind_client::watch::{Query, number};
use kbind_client::{Failure, Item, Key, Target};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

pub use self::builder::Builder;
use self::scope::{Indexers, Scope};
use crate::lock;
use crate::watch::WatchStatus;

/// The scope of a watch on all namespaces, or on a cluster-scoped resource.
pub const ALL_NAMESPACES: &str = "";

pub enum Lookup<T> {
    /// The watch has not listed yet, or has lost its right.
    Unknown,
    /// The object exists, in a state that cannot be read.
    Unreadable,
    Absent,
    Present(Arc<T>),
}

impl<T> Lookup<T> {
    pub fn present(self) -> Option<Arc<T>> {
        match self {
            Self::Present(item) => Some(item),
            _ => None,
        }
    }
}

/// What a cache tells its listeners. It tells them nothing about single objects before `Synced`.
pub enum Change<T> {
    /// An object appeared, changed or went. Both are `None` if one that was never readable went.
    Object {
        key: Key,
        old: Option<Arc<T>>,
        new: Option<Arc<T>>,
    },
    /// The watch shows a state that the cache already had from a write of our own.
    Echo { key: Key, object: Arc<T> },
    /// An object can no longer be read. `last` is the last state that could be.
    Unreadable { key: Key, last: Option<Arc<T>> },
    /// This scope has listed for the first time.
    Synced(Arc<str>),
    /// This scope has listed again. Each difference has been told.
    Relisted(Arc<str>),
    /// The [`WatchStatus::error`] of this scope has changed.
    Health(Arc<str>),
}

impl<T> Change<T> {
    /// The object that it is about, unless it is about a whole scope.
    pub fn key(&self) -> Option<&Key> {
        match self {
            Self::Object { key, .. } | Self::Echo { key, .. } | Self::Unreadable { key, .. } => {
                Some(key)
            }
            _ => None,
        }
    }

    /// Each state of that object that it shows, which is how to find whom it concerns.
    pub fn objects(&self) -> impl Iterator<Item = &Arc<T>> {
        let states = match self {
            Self::Object { old, new, .. } => [old.as_ref(), new.as_ref()],
            Self::Echo { object, .. } => [Some(object), None],
            Self::Unreadable { last, .. } => [last.as_ref(), None],
            _ => [None, None],
        };
        states.into_iter().flatten()
    }
}

/// The objects of one resource, read as `K` and kept as `T`. Clones share one cache, and its
/// watches end with the last of them.
pub struct Cache<K, T = K>(Arc<Shared<K, T>>);

type Listener<T> = Arc<dyn Fn(&Change<T>) + Send + Sync>;
type Scopes<T> = BTreeMap<Arc<str>, Scope<T>>;

struct Shared<K, T> {
    /// By namespace.
    scopes: Mutex<Scopes<T>>,
    project: Box<dyn Fn(K) -> Option<T> + Send + Sync>,
    indexers: Indexers<T>,
    listeners: Mutex<Arc<[Listener<T>]>>,
    events: watch::Sender<()>,
    /// Asks the task to run another watch.
    watches: UnboundedSender<(Arc<str>, Query, AbortRegistration)>,
    task: OnceLock<AbortOnDropHandle<()>>,
}

impl<K, T> Clone for Cache<K, T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// How a listener reaches the cache that holds it, without keeping that alive.
pub struct WeakCache<K, T = K>(Weak<Shared<K, T>>);

impl<K, T> WeakCache<K, T> {
    pub fn upgrade(&self) -> Option<Cache<K, T>> {
        self.0.upgrade().map(Cache)
    }
}

/// Choosing what is watched, and who hears of it.
impl<K, T> Cache<K, T> {
    pub fn downgrade(&self) -> WeakCache<K, T> {
        WeakCache(Arc::downgrade(&self.0))
    }

    /// Makes `query` the watch of this scope, unless it is already.
    pub fn watch(&self, namespace: &str, query: Query) {
        let mut scopes = lock(&self.0.scopes);
        if scopes
            .get(namespace)
            .is_some_and(|scope| scope.health.query == query)
        {
            return;
        }
        let (name, (abort, registration)) = (Arc::<str>::from(namespace), AbortHandle::new_pair());
        let scope = Scope::new(name.clone(), query.clone(), self.0.indexers.clone(), abort);
        scopes.insert(name.clone(), scope);
        // The receiver goes only at shutdown.
        let _ = self.0.watches.unbounded_send((name, query, registration));
    }

    /// Ends the watch of this scope, and forgets its objects without telling anyone.
    pub fn unwatch(&self, namespace: &str) {
        lock(&self.0.scopes).remove(namespace);
    }

    /// Watches these scopes from now on, and no others. `query` is asked only about new ones.
    pub fn watch_only(
        &self,
        namespaces: impl IntoIterator<Item = Arc<str>>,
        query: impl Fn(&str) -> Query,
    ) {
        let mut new: BTreeSet<_> = namespaces.into_iter().collect();
        lock(&self.0.scopes).retain(|name, _| new.remove(name));
        for name in new {
            self.watch(&name, query(&name));
        }
    }

    pub fn scopes(&self) -> Vec<Arc<str>> {
        lock(&self.0.scopes).keys().cloned().collect()
    }

    /// From now on, `listener` hears of each change, at once and before the next one is made.
    pub fn subscribe(&self, listener: impl Fn(&Change<T>) + Send + Sync + 'static) {
        let (mut listeners, new) = (lock(&self.0.listeners), Arc::new(listener) as Listener<T>);
        *listeners = listeners.iter().cloned().chain([new]).collect();
    }
}

/// The state of the watches. A namespace is served by the watch on all namespaces while that can
/// answer, and else by its own.
impl<K, T> Cache<K, T> {
    /// Whether it can say what is in this namespace, or in [`ALL_NAMESPACES`].
    pub fn knows(&self, namespace: &str) -> bool {
        serving(&lock(&self.0.scopes), namespace).is_some_and(Scope::can_answer)
    }

    /// The status of the watch that serves this namespace, if any does.
    pub fn status(&self, namespace: &str) -> Option<WatchStatus> {
        serving(&lock(&self.0.scopes), namespace).map(|scope| scope.health.status.clone())
    }

    /// The status of the watch on exactly this scope, if there is one.
    pub fn scope_status(&self, scope: &str) -> Option<WatchStatus> {
        Some(lock(&self.0.scopes).get(scope)?.health.status.clone())
    }

    /// Why the watch that serves this namespace keeps failing, if it does.
    pub fn watch_error(&self, namespace: &str) -> Option<Failure> {
        self.status(namespace)?.error
    }

    /// Waits until every watch has listed.
    pub async fn synced(&self) {
        let all_synced = || {
            lock(&self.0.scopes)
                .values()
                .all(|scope| scope.health.status.is_synced)
        };
        self.wait_for(|| all_synced().then_some(())).await;
    }

    /// Waits until `check` has an answer. It is asked now, and after each event of a watch.
    pub async fn wait_for<R>(&self, check: impl Fn() -> Option<R>) -> R {
        let mut events = self.events();
        loop {
            if let Some(answer) = check() {
                return answer;
            }
            // The sender lives as long as `self`.
            let _ = events.changed().await;
        }
    }

    /// A signal that is marked as changed by each event of a watch.
    pub fn events(&self) -> watch::Receiver<()> {
        self.0.events.subscribe()
    }
}

/// Reading. Only [`Self::get`] tells the absent from the unknown. The others give what was last
/// read, also through an outage or a denial, so ask [`Self::knows`] and [`Self::unreadable`] before
/// you conclude anything from what they lack.
impl<K, T> Cache<K, T> {
    pub fn get(&self, key: &Key) -> Lookup<T> {
        let scopes = lock(&self.0.scopes);
        let scope = serving(&scopes, &key.namespace).filter(|scope| scope.can_answer());
        scope.map_or(Lookup::Unknown, |scope| scope.get(key))
    }

    pub fn last_read(&self, key: &Key) -> Option<Arc<T>> {
        serving(&lock(&self.0.scopes), &key.namespace)?.last_read(key)
    }

    /// The objects of a namespace, or of [`ALL_NAMESPACES`], sorted by key.
    pub fn list(&self, namespace: &str) -> Vec<Arc<T>> {
        self.collect(namespace, |scope, all| {
            all.extend(scope.list(namespace).map(|(_, item)| item.clone()));
        })
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.list(ALL_NAMESPACES)
    }

    /// The first objects of [`Self::list`], at a cost that does not depend on how many there are.
    pub fn first(&self, namespace: &str, limit: usize) -> Vec<Arc<T>> {
        self.collect(namespace, |scope, all| {
            let items = scope.list(namespace).take(limit - all.len());
            all.extend(items.map(|(_, item)| item.clone()));
        })
    }

    /// The keys of [`Self::list`].
    pub fn keys(&self, namespace: &str) -> Vec<Key> {
        self.collect(namespace, |scope, all| {
            all.extend(scope.list(namespace).map(|(key, _)| key.clone()));
        })
    }

    /// The objects that have `value` in the [index](Builder::index) of that name, sorted by key.
    pub fn by_index(&self, index: &'static str, value: &str) -> Vec<Arc<T>> {
        self.collect(ALL_NAMESPACES, |scope, all| {
            all.extend(scope.by_index(index, value));
        })
    }

    /// The objects that exist and cannot be read. The lists have at most their earlier states.
    pub fn unreadable(&self) -> Vec<Key> {
        self.collect(ALL_NAMESPACES, |scope, all| {
            all.extend(scope.unreadable().cloned());
        })
    }

    fn collect<R>(&self, namespace: &str, add: impl Fn(&Scope<T>, &mut Vec<R>)) -> Vec<R> {
        let (scopes, mut all) = (lock(&self.0.scopes), Vec::new());
        let scope = serving(&scopes, namespace);
        let has_parts = || scopes.keys().any(|name| !name.is_empty());
        let sources: Vec<_> =
            if namespace.is_empty() && !scope.is_some_and(Scope::can_answer) && has_parts() {
                scopes
                    .values()
                    .filter(|scope| !scope.name.is_empty())
                    .collect()
            } else {
                scope.into_iter().collect()
            };
        for scope in sources
            .into_iter()
            .filter(|scope| scope.health.status.is_synced)
        {
            add(scope, &mut all);
        }
        all
    }
}

/// Taking in our own writes. [`crate::Writer`] calls these.
impl<K: Item, T> Cache<K, T> {
    /// Takes in the answer to a call, unless the watch has come that far already. The listeners
    /// hear of it when the watch does, as an [echo](Change::Echo).
    pub fn observe(&self, object: K) {
        let (key, version) = (object.key(), number(object.version()));
        let item = (self.0.project)(object).map(Arc::new);
        self.write(&key, |scope| scope.observe(&key, version, item.clone()));
    }

    /// Takes in the answer to a delete of `seen`, which is what is `left` of it.
    pub fn observe_delete(&self, seen: &Target, left: Option<K>) {
        match left {
            Some(left) => self.observe(left),
            None => self.write(&seen.key, |scope| scope.observe_gone(seen)),
        }
    }

    fn write(&self, key: &Key, write: impl Fn(&mut Scope<T>)) {
        let mut scopes = lock(&self.0.scopes);
        for name in [ALL_NAMESPACES, &key.namespace] {
            let scope = scopes
                .get_mut(name)
                .filter(|scope| scope.health.status.is_synced);
            scope.into_iter().for_each(&write);
        }
    }
}

fn serving<'a, T>(scopes: &'a Scopes<T>, namespace: &str) -> Option<&'a Scope<T>> {
    let all = scopes.get(ALL_NAMESPACES);
    let answering = all.filter(|scope| scope.can_answer());
    answering.or_else(|| scopes.get(namespace)).or(all)
}
