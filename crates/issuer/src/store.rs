//! The objects of one kind, kept current by watches.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kbind_client::watch::{self, Event, Query};
use kube::Client;
use kube::api::ObjectMeta;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

const MAX_MARK: usize = 1024;

/// Namespace and name.
type Key = (String, String);

pub trait Stored: DeserializeOwned + Clone + PartialEq {
    fn metadata(&self) -> &ObjectMeta;
    fn metadata_mut(&mut self) -> &mut ObjectMeta;
}

macro_rules! stored {
    ($($kind:ty),+) => {$(
        impl Stored for $kind {
            fn metadata(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    )+};
}

stored!(
    crate::object::Object,
    crate::exported::ExportedApi,
    kbind_api::catalog::Export,
    kbind_api::catalog::SchemaRevision,
    kbind_api::iam::Grant,
    kbind_api::iam::NamespaceClaim
);

pub struct Store<T> {
    state: Mutex<State<T>>,
    /// Drops from each object what is not needed, or must not be kept.
    trim: Box<dyn Fn(&mut T) + Send + Sync>,
}

struct State<T> {
    objects: BTreeMap<Key, Arc<T>>,
    /// Whose an object is, where its name does not say.
    owner: fn(&T) -> Option<String>,
    by_owner: BTreeSet<(String, Key)>,
    /// The namespaces whose watch has listed; `""` stands for a watch of all.
    listed: BTreeSet<String>,
    /// What exists and cannot be read. `objects` has the last state that could, if any.
    unreadable: BTreeSet<Key>,
    last_failure: Option<Instant>,
}

impl<T> State<T> {
    fn insert(&mut self, key: Key, object: Arc<T>) -> Option<Arc<T>> {
        let old = self.remove(&key);
        self.by_owner
            .extend((self.owner)(&object).map(|owner| (owner, key.clone())));
        self.objects.insert(key, object);
        old
    }

    fn remove(&mut self, key: &Key) -> Option<Arc<T>> {
        let old = self.objects.remove(key)?;
        if let Some(owner) = (self.owner)(&old) {
            self.by_owner.remove(&(owner, key.clone()));
        }
        Some(old)
    }
}

impl<T: 'static> Default for Store<T> {
    fn default() -> Self {
        Self::trimmed(|_| {})
    }
}

impl<T: 'static> Store<T> {
    pub fn trimmed(trim: impl Fn(&mut T) + Send + Sync + 'static) -> Self {
        let state = State {
            objects: BTreeMap::new(),
            owner: |_| None,
            by_owner: BTreeSet::new(),
            listed: BTreeSet::new(),
            unreadable: BTreeSet::new(),
            last_failure: None,
        };
        Self {
            state: Mutex::new(state),
            trim: Box::new(trim),
        }
    }

    /// A store that answers [`Self::owned_by`].
    pub fn indexed(owner: fn(&T) -> Option<String>) -> Self {
        let store = Self::default();
        store.lock().owner = owner;
        store
    }
}

impl<T> Store<T> {
    pub fn owned_by(&self, owner: &str) -> Vec<Arc<T>> {
        let state = self.lock();
        state
            .by_owner
            .range((owner.to_owned(), Key::default())..)
            .take_while(|(found, _)| found == owner)
            .filter_map(|(_, key)| state.objects.get(key).cloned())
            .collect()
    }

    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Until this holds, an object that the store lacks may well exist.
    pub fn has_listed(&self, namespace: &str) -> bool {
        self.lock().listed.contains(namespace)
    }

    /// The namespace and name of each object that exists, and cannot be read as it is now.
    pub fn unreadable(&self) -> BTreeSet<Key> {
        self.lock().unreadable.clone()
    }

    /// The objects but those whose last state could not be read.
    pub fn readable(&self, mut objects: Vec<Arc<T>>) -> Vec<Arc<T>>
    where
        T: Stored,
    {
        let unreadable = self.unreadable();
        if !unreadable.is_empty() {
            objects.retain(|object| !unreadable.contains(&key(object.as_ref())));
        }
        objects
    }

    pub fn last_failure(&self) -> Option<Instant> {
        self.lock().last_failure
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.lock()
            .objects
            .get(&(namespace.to_owned(), name.to_owned()))
            .cloned()
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.lock().objects.values().cloned().collect()
    }

    /// The objects whose namespace, or name if they have none, begins with `prefix`.
    pub fn under(&self, prefix: &str) -> Vec<Arc<T>> {
        let objects = &self.lock().objects;
        let named = objects
            .range((String::new(), prefix.to_owned())..)
            .take_while(|((namespace, name), _)| namespace.is_empty() && name.starts_with(prefix));
        let within = objects
            .range((prefix.to_owned(), String::new())..)
            .take_while(|((namespace, _), _)| namespace.starts_with(prefix));
        named
            .chain(within)
            .map(|(_, object)| object.clone())
            .collect()
    }
}

impl<T: Stored> Store<T> {
    pub fn version(&self, namespace: &str, name: &str) -> Option<String> {
        self.get(namespace, name)?
            .metadata()
            .resource_version
            .clone()
    }

    /// Follows `query`, which covers `namespace` (or all, for `""`), until it is dropped; then the
    /// store forgets those objects. `changed` gets each object before and after a change that
    /// outlasts trimming, and `None` at the end of a list or of an object that was never read.
    pub async fn follow(
        &self,
        client: &Client,
        query: Query,
        namespace: &str,
        changed: impl Fn(Option<&T>),
    ) {
        let _forget = Forget(self, namespace);
        let path = query.path.clone();
        let mut unseen = BTreeSet::new();
        let mut failures = 0_u32;
        watch::run(client.clone(), query, |event: Event<T>| match event {
            Event::Listing => {
                let state = self.lock();
                unseen = state
                    .objects
                    .keys()
                    .chain(&state.unreadable)
                    .filter(|key| covers(namespace, key))
                    .cloned()
                    .collect();
            }
            Event::Applied(mut object) => {
                let key = key(&object);
                unseen.remove(&key);
                object.metadata_mut().managed_fields = None;
                (self.trim)(&mut object);
                let new = Arc::new(object);
                let (was_unreadable, old) = {
                    let mut state = self.lock();
                    (
                        state.unreadable.remove(&key),
                        state.insert(key, new.clone()),
                    )
                };
                if was_unreadable || old.as_ref().is_none_or(|old| differ(old.as_ref(), &new)) {
                    old.iter()
                        .chain([&new])
                        .for_each(|object| changed(Some(object)));
                }
            }
            Event::Deleted(object) => self.remove(&key(&object), &changed),
            Event::Unreadable(object) => {
                let key = (object.namespace.to_string(), object.name.to_string());
                unseen.remove(&key);
                self.lock().unreadable.insert(key);
            }
            Event::UnreadableDeleted(object) => {
                self.remove(
                    &(object.namespace.to_string(), object.name.to_string()),
                    &changed,
                );
            }
            Event::Listed(_) => {
                for key in std::mem::take(&mut unseen) {
                    self.remove(&key, &changed);
                }
                self.lock().listed.insert(namespace.to_owned());
                changed(None);
            }
            Event::Watching => failures = 0,
            Event::Failed(failure) => {
                self.lock().last_failure = Some(Instant::now());
                failures += 1;
                // A role that was bound a moment ago may not have reached the authorizer.
                if failures > 1 {
                    tracing::warn!(path, "cannot watch: {failure}");
                }
            }
        })
        .await;
    }

    fn remove(&self, key: &Key, changed: &impl Fn(Option<&T>)) {
        let (was_unreadable, old) = {
            let mut state = self.lock();
            (state.unreadable.remove(key), state.remove(key))
        };
        if was_unreadable || old.is_some() {
            changed(old.as_deref());
        }
    }
}

/// Drops all that an object's writer can make large, but these labels and annotations.
pub fn slim(metadata: &mut ObjectMeta, marks: &[&str]) {
    (metadata.finalizers, metadata.owner_references) = (None, None);
    for map in [&mut metadata.labels, &mut metadata.annotations]
        .into_iter()
        .flatten()
    {
        map.retain(|key, value| marks.contains(&key.as_str()) && value.len() <= MAX_MARK);
    }
}

fn key<T: Stored>(object: &T) -> Key {
    let ObjectMeta {
        namespace, name, ..
    } = object.metadata();
    (
        namespace.clone().unwrap_or_default(),
        name.clone().unwrap_or_default(),
    )
}

fn covers(namespace: &str, key: &Key) -> bool {
    namespace.is_empty() || key.0 == namespace
}

fn differ<T: Stored>(old: &T, new: &T) -> bool {
    let mut old = old.clone();
    old.metadata_mut()
        .resource_version
        .clone_from(&new.metadata().resource_version);
    old != *new
}

struct Forget<'a, T>(&'a Store<T>, &'a str);

impl<T> Drop for Forget<'_, T> {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.listed.remove(self.1);
        state.objects.retain(|key, _| !covers(self.1, key));
        state.unreadable.retain(|key| !covers(self.1, key));
        state.by_owner.retain(|(_, key)| !covers(self.1, key));
    }
}
