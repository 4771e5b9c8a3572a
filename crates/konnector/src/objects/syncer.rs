//! One bound API: its objects here, their copies at each provider, and the queue between them.
//!
//! [`configure`] takes the routes and decides what is watched. The watches fill the caches, whose
//! [`listeners`] queue the objects that need a reconcile.

mod configure;
mod listeners;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use kbind_client::backoff::Backoff;
use kbind_client::{Api, Key, Object};
use kbind_controller::{ALL_NAMESPACES, Cache, Queue};
use tokio::time::Instant;

pub use self::configure::ProviderRoutes;
use super::counts::CountsCache;
use super::provider::ProviderCopies;
use super::references::Index;
use super::state::SyncState;
use super::syncers::ReferenceListener;
use crate::context::Context;
use crate::crd::Shape;
use crate::metrics::{COPIES_DELETED, QUEUE_DEPTH};
use crate::routing::Routes;
use crate::store::{CacheExt, object_cache};

const RETRY: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(15));

/// Each state is kept with the UID of the object that it is about.
type SyncStates = BTreeMap<Key, (Box<str>, Rc<RefCell<SyncState>>)>;

pub struct ApiSyncer {
    pub shape: Rc<Shape>,
    pub(super) context: Rc<Context>,
    /// The API in this cluster.
    pub(super) local: Api,
    /// Its objects in this cluster.
    pub(super) sources: Cache<Object>,
    pub(super) routes: RefCell<Rc<Routes>>,
    /// The CRD is being deleted.
    pub(super) uninstalling: Cell<bool>,
    /// The copies, by the name of their Connection.
    providers: RefCell<BTreeMap<Arc<str>, Rc<ProviderCopies>>>,
    /// Its groups are the Connections, so a dead provider uses up only its own places.
    pub(super) queue: Queue<Key>,
    pub(super) states: RefCell<SyncStates>,
    pub(super) counts: CountsCache,
    pub(super) started: Instant,
    /// There is one index for each JSONPath template of a rule, by its text.
    pub(super) references: RefCell<BTreeMap<String, Index>>,
    pub(super) reference_listener: ReferenceListener,
}

impl ApiSyncer {
    pub(super) fn new(
        context: Rc<Context>,
        shape: Rc<Shape>,
        reference_listener: ReferenceListener,
    ) -> Rc<Self> {
        // An alert sees an increase only from a sample before it.
        COPIES_DELETED.with_label_values(&[&shape.api]);
        Rc::new_cyclic(|syncer: &Weak<Self>| {
            let syncer = syncer.clone();
            Self {
                local: shape.resource(&context.client),
                sources: object_cache(&context.client, move |change| {
                    if let Some(syncer) = syncer.upgrade() {
                        syncer.source_changed(change);
                    }
                }),
                routes: RefCell::default(),
                uninstalling: Cell::new(false),
                providers: RefCell::default(),
                queue: Queue::default()
                    .with_backoff(RETRY)
                    .with_depth_gauge(&QUEUE_DEPTH),
                states: RefCell::default(),
                counts: CountsCache::default(),
                started: Instant::now(),
                references: RefCell::default(),
                reference_listener,
                shape,
                context,
            }
        })
    }

    pub(super) fn provider(&self, connection: &str) -> Option<Rc<ProviderCopies>> {
        self.providers.borrow().get(connection).cloned()
    }

    pub fn source(&self, key: &Key) -> Option<Arc<Object>> {
        self.sources.get(key).present()
    }

    /// Whether the watch on the objects of this namespace is unbroken.
    pub fn is_current(&self, namespace: &str) -> bool {
        self.sources.is_current(namespace)
    }

    /// Whether the cache shows that the API has no object at all.
    pub fn is_empty(&self) -> bool {
        self.sources.knows(ALL_NAMESPACES) && self.sources.first(ALL_NAMESPACES, 1).is_empty()
    }

    /// The provider namespaces in which this Connection's copies are watched, or [`ALL_NAMESPACES`].
    pub fn watched(&self, connection: &str) -> Vec<Arc<str>> {
        self.provider(connection)
            .map(|provider| provider.copies.scopes())
            .unwrap_or_default()
    }
}
