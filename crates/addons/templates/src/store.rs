//! The objects of one resource, kept current by a watch and by the answers to our own writes.
//!
//! Because of the latter, a reconcile never sees less than the reconcile before it wrote.

mod state;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use kbind_client::Failure;
use kbind_client::rest::escape;
use kbind_client::watch::{self, Event, Query};
use kube::Client;
use tokio::sync::watch::{Receiver, channel};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

pub use self::state::Entry;
use self::state::{Key, State, key};
use crate::context::lock;
use crate::row::Row;

/// A watch that is turned down this many times in a row is refused.
const PATIENCE: u32 = 3;

/// Where a resource is served.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub api_version: String,
    pub plural: String,
}

impl Address {
    pub fn new(api_version: &str, plural: &str) -> Self {
        Self {
            api_version: api_version.to_owned(),
            plural: plural.to_owned(),
        }
    }

    pub fn root(api_version: &str) -> String {
        let prefix = if api_version.contains('/') {
            "apis"
        } else {
            "api"
        };
        format!("/{prefix}/{api_version}")
    }

    /// The objects of one namespace, or all for `""`.
    pub fn collection(&self, namespace: &str) -> String {
        let (root, plural) = (Self::root(&self.api_version), &self.plural);
        match namespace {
            "" => format!("{root}/{plural}"),
            namespace => format!("{root}/namespaces/{}/{plural}", escape(namespace)),
        }
    }

    pub fn path(&self, namespace: &str, name: &str) -> String {
        format!("{}/{}", self.collection(namespace), escape(name))
    }
}

/// Which objects of a resource a store follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reach {
    All,
    /// Those that carry our label.
    Ours,
    /// All, but only to hear of changes: none is kept.
    Changes,
}

/// What a store is to the service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Templates and what they publish. These are always whole.
    Catalog,
    /// The cluster-scoped Instances.
    Orders,
    /// A kind that only some Templates need.
    Graph,
}

/// What a store tells those who depend on it.
#[derive(Clone, Copy)]
pub enum Change<'a> {
    /// An object, before or after it changed.
    Of(&'a Row),
    /// A list has ended, so any object may have.
    Listed,
    /// The watch is refused or works again, or an object that could not be read has gone.
    Health,
}

/// Watches until it is dropped.
pub struct Store {
    pub address: Address,
    state: Arc<Mutex<State>>,
    /// Whether the watch works. Once it has, only a refusal counts against that.
    health: Receiver<Option<Result<(), Failure>>>,
    _watch: AbortOnDropHandle<std::convert::Infallible>,
}

impl Store {
    pub fn start(
        client: &Client,
        address: Address,
        reach: Reach,
        role: Role,
        changed: impl Fn(Change<'_>) + Send + 'static,
    ) -> Self {
        let mut query = Query {
            essential: role != Role::Graph,
            ..Query::new(address.collection(""))
        };
        match reach {
            Reach::All => {}
            Reach::Ours => kbind_api::templates::TEMPLATE_LABEL.clone_into(&mut query.labels),
            Reach::Changes => query.metadata_only = true,
        }
        let state = Arc::new(Mutex::new(State::new(role != Role::Catalog)));
        let (report, health) = channel(None);
        let (shared, path) = (state.clone(), query.path.clone());
        // During a list: the keys that it has not shown yet.
        let mut unseen: Option<BTreeSet<Key>> = None;
        let (mut failures, mut has_worked) = (0_u32, false);
        let sink = move |event: Event<Row>| {
            let mut state = lock(&shared);
            let unreadable = state.unreadable.len();
            let mut news = None;
            let touched = match event {
                Event::Applied(object) | Event::Deleted(object) if reach == Reach::Changes => {
                    vec![Arc::new(object)]
                }
                Event::Listing => {
                    unseen = Some(state.keys());
                    Vec::new()
                }
                Event::Applied(object) => match &mut unseen {
                    Some(unseen) => {
                        unseen.remove(&key(&object));
                        state.replace(&object)
                    }
                    None => state.applied(object),
                },
                Event::Deleted(object) => state.deleted(&object),
                Event::Unreadable(object) => {
                    let key = (object.namespace.to_string(), object.name.to_string());
                    unseen.as_mut().map(|unseen| unseen.remove(&key));
                    state.unreadable.insert(key);
                    Vec::new()
                }
                Event::UnreadableDeleted(object) => Vec::from_iter(
                    state.remove(&(object.namespace.to_string(), object.name.to_string())),
                ),
                Event::Listed(version) => {
                    state.position = version.parse().unwrap_or_default();
                    news = Some(Change::Listed);
                    let gone = unseen.take().into_iter().flatten();
                    gone.filter_map(|key| state.remove(&key)).collect()
                }
                Event::Watching => {
                    let was_refused = matches!(report.send_replace(Some(Ok(()))), Some(Err(_)));
                    news = (has_worked && was_refused).then_some(Change::Health);
                    (failures, has_worked) = (0, true);
                    Vec::new()
                }
                Event::Failed(failure) => {
                    failures = failures.saturating_add(1);
                    if failures == PATIENCE {
                        tracing::warn!(path, "cannot watch: {failure}");
                    }
                    let is_refused =
                        failures >= PATIENCE && matches!(failure.code(), Some(403 | 404));
                    if is_refused || !has_worked {
                        let before = report.send_replace(Some(Err(failure)));
                        news = (before == Some(Ok(()))).then_some(Change::Health);
                    }
                    Vec::new()
                }
            };
            let health = (state.unreadable.len() != unreadable).then_some(Change::Health);
            drop(state);
            let objects = touched.iter().map(|object| Change::Of(object));
            objects.chain(news).chain(health).for_each(&changed);
        };
        let watch = tokio::spawn(watch::run(client.clone(), query, sink));
        Self {
            address,
            state,
            health,
            _watch: AbortOnDropHandle::new(watch),
        }
    }

    /// Waits for the first attempt to watch. While this fails, what the store lacks may exist.
    pub async fn listed(&self) -> Result<(), Failure> {
        let mut health = self.health.clone();
        let outcome = health.wait_for(Option::is_some).await.ok();
        let outcome = outcome.and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| Err(Failure::unanswered("the watch has ended")))
    }

    /// Why a store that was once [listed](Self::listed) is no longer kept current.
    pub fn refusal(&self) -> Option<String> {
        let failure = self.health.borrow().clone()?.err()?;
        Some(format!("cannot watch {}: {failure}", self.address.plural))
    }

    pub fn entry(&self, namespace: &str, name: &str) -> Option<Entry> {
        lock(&self.state).entry(&at(namespace, name)).cloned()
    }

    /// The object as it was last read.
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<Row>> {
        self.entry(namespace, name).map(|entry| entry.object)
    }

    pub fn all(&self) -> Vec<Arc<Row>> {
        lock(&self.state).objects().cloned().collect()
    }

    /// Whether the object exists in a state that cannot be read.
    pub fn is_unreadable(&self, namespace: &str, name: &str) -> bool {
        lock(&self.state).unreadable.contains(&at(namespace, name))
    }

    /// The name of an object in `namespace` that cannot be read.
    pub fn unreadable_in(&self, namespace: &str) -> Option<String> {
        let state = lock(&self.state);
        let (found, name) = state.unreadable.range(at(namespace, "")..).next()?;
        (found == namespace).then(|| name.clone())
    }

    /// The objects in `namespace` with that [`crate::origin::claimant`].
    pub fn claimed_by(&self, claimant: &str, namespace: &str) -> Vec<Arc<Row>> {
        lock(&self.state).claimed_by(claimant, namespace)
    }

    /// Takes the answer to a write, unless the watch has already come that far.
    pub fn wrote(&self, object: Row) -> Arc<Row> {
        let mut state = lock(&self.state);
        if object.version > state.position && !state.has_reached(&object) {
            state.replace(&object);
        }
        Arc::new(object)
    }

    /// Notes that `object` is as the manifest with that hash wants it. With `was_written`, we have
    /// just made it so.
    pub fn settle(&self, object: &Row, hash: &str, was_written: bool) {
        lock(&self.state).settle(object, hash, was_written);
    }

    /// Notes that the object needs the manifest with that hash. If that is one repair too many,
    /// gives the time to wait for.
    pub fn delay_repair(&self, namespace: &str, name: &str, hash: &str) -> Option<Instant> {
        lock(&self.state).delay_repair(&at(namespace, name), hash)
    }

    /// Until when the object counts as contested: a repair had to wait, and the next would.
    pub fn contested(&self, namespace: &str, name: &str) -> Option<Instant> {
        lock(&self.state).contested(&at(namespace, name))
    }

    pub fn doom(&self, object: &Row) {
        lock(&self.state).doom(object);
    }
}

fn at(namespace: &str, name: &str) -> Key {
    (namespace.to_owned(), name.to_owned())
}
