//! One bound API: its objects here, their copies at each provider, and the queue between them.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use kbind_api::core::NamespaceMapping;
use kbind_client::{Api, Key, Object};
use kbind_controller::{ALL_NAMESPACES, Cache, Change, Priority, Queue};
use kbind_jsonpath::Template;
use tokio::time::Instant;

use super::counts::CountsCache;
use super::plan::{assign, has_finalizer, origin};
use super::references::Index;
use super::state::SyncState;
use crate::changes::Mark;
use crate::context::Context;
use crate::crd::Shape;
use crate::metrics::{COPIES_DELETED, QUEUE_DEPTH};
use crate::provider::ProviderClient;
use crate::routing::{Mode, Routes};
use crate::store::{CacheExt, object_cache};
use crate::task::Task;

/// The running syncers, by API.
#[derive(Clone, Default)]
pub struct ApiSyncers {
    running: Rc<RefCell<BTreeMap<String, Running>>>,
    renamed: Renamed,
}

type Renamed = Rc<OnceCell<Box<dyn Fn(&[Key])>>>;

struct Running {
    syncer: Rc<ApiSyncer>,
    _worker: Task,
}

impl ApiSyncers {
    pub fn get(&self, api: &str) -> Option<Rc<ApiSyncer>> {
        self.running
            .borrow()
            .get(api)
            .map(|running| running.syncer.clone())
    }

    pub fn all(&self) -> Vec<Rc<ApiSyncer>> {
        self.running
            .borrow()
            .values()
            .map(|running| running.syncer.clone())
            .collect()
    }

    /// The syncer of this API, started anew if its schema has changed.
    pub fn ensure(&self, context: &Rc<Context>, shape: &Rc<Shape>) -> Rc<ApiSyncer> {
        if let Some(syncer) = self.get(&shape.api).filter(|syncer| syncer.shape == *shape) {
            return syncer;
        }
        let syncer = ApiSyncer::new(context.clone(), shape.clone(), self.renamed.clone());
        let running = Running {
            syncer: syncer.clone(),
            _worker: Task::spawn(syncer.clone().run()),
        };
        self.running.borrow_mut().insert(shape.api.clone(), running);
        syncer
    }

    pub fn remove(&self, api: &str) {
        self.running.borrow_mut().remove(api);
    }

    /// `listener` hears which Secrets and ConfigMaps objects have begun or ceased to name.
    pub fn on_renamed(&self, listener: impl Fn(&[Key]) + 'static) {
        self.renamed.get_or_init(|| Box::new(listener));
    }
}

/// By key, with the UID of the object that each is about.
type SyncStates = BTreeMap<Key, (Box<str>, Rc<RefCell<SyncState>>)>;

pub struct ApiSyncer {
    pub shape: Rc<Shape>,
    pub(super) context: Rc<Context>,
    pub(super) local: Api,
    pub(super) sources: Cache<Object>,
    pub(super) routes: RefCell<Rc<Routes>>,
    /// The CRD is being deleted.
    pub(super) uninstalling: Cell<bool>,
    /// By Connection.
    pub(super) providers: RefCell<BTreeMap<Arc<str>, Rc<Provider>>>,
    pub(super) queue: Queue<Key>,
    pub(super) states: RefCell<SyncStates>,
    pub(super) all_counts: CountsCache,
    pub(super) started: Instant,
    pub(super) references: RefCell<BTreeMap<String, Index>>,
    renamed: Renamed,
}

/// This API at one provider.
pub struct Provider {
    pub client: Rc<ProviderClient>,
    pub resource: Api,
    pub copies: Cache<Object>,
}

impl ApiSyncer {
    fn new(context: Rc<Context>, shape: Rc<Shape>, renamed: Renamed) -> Rc<Self> {
        // An alert sees an increase only from a sample before it.
        COPIES_DELETED.with_label_values(&[&shape.api]);
        Rc::new_cyclic(|syncer: &Weak<Self>| {
            let syncer = syncer.clone();
            let notify = move |change: &Change<Object>| {
                if let Some(syncer) = syncer.upgrade() {
                    syncer.source_changed(change);
                }
            };
            Self {
                local: shape.resource(&context.client),
                sources: object_cache(&context.client, notify),
                routes: RefCell::default(),
                uninstalling: Cell::new(false),
                providers: RefCell::default(),
                queue: Queue::default().with_depth_gauge(&QUEUE_DEPTH),
                states: RefCell::default(),
                all_counts: CountsCache::default(),
                started: Instant::now(),
                references: RefCell::default(),
                renamed,
                shape,
                context,
            }
        })
    }

    /// Takes the manager's latest decisions. `clients` are the providers that serve this API.
    pub fn configure(
        self: &Rc<Self>,
        routes: Rc<Routes>,
        uninstalling: bool,
        clients: &[Rc<ProviderClient>],
    ) {
        let mut changed = self.uninstalling.replace(uninstalling) != uninstalling;
        if *self.routes.borrow() != routes {
            self.routes.replace(routes);
            changed = true;
        }
        self.sources.watch_only(self.source_scopes(), |namespace| {
            self.local.query(namespace)
        });

        let mut before = self.providers.take();
        for client in clients {
            let kept = before
                .remove(&client.name)
                .filter(|kept| Rc::ptr_eq(&kept.client, client));
            changed |= kept.is_none();
            let provider = kept.unwrap_or_else(|| self.connect(client));
            provider
                .copies
                .watch_only(self.copy_scopes(&provider), |namespace| {
                    provider.resource.query(namespace)
                });
            self.providers
                .borrow_mut()
                .insert(client.name.clone(), provider);
        }
        if changed || !before.is_empty() {
            self.requeue(ALL_NAMESPACES);
        }
    }

    fn connect(self: &Rc<Self>, client: &Rc<ProviderClient>) -> Rc<Provider> {
        let (syncer, via) = (Rc::downgrade(self), client.clone());
        let notify = move |change: &Change<Object>| {
            if let Some(syncer) = syncer.upgrade() {
                syncer.copy_changed(&via, change);
            }
        };
        Rc::new(Provider {
            client: client.clone(),
            resource: self.shape.resource(&client.client),
            copies: object_cache(&client.client, notify),
        })
    }

    /// With only Bindings, only their namespaces.
    fn source_scopes(&self) -> BTreeSet<Arc<str>> {
        let routes = self.routes.borrow();
        let mut scopes: BTreeSet<_> = routes
            .iter()
            .map(|route| route.binding.namespace.clone())
            .collect();
        if scopes.is_empty() || scopes.contains(ALL_NAMESPACES) || !self.shape.namespaced {
            return [ALL_NAMESPACES.into()].into();
        }
        // A binding that was forced away has left finalizers behind.
        let mut left = self.sources.scopes();
        left.retain(|scope| {
            let unreached = |source: &Object| !scopes.contains(&source.key.namespace);
            !scopes.contains(scope)
                && self
                    .sources
                    .known_in(scope)
                    .iter()
                    .any(|s| has_finalizer(s) && unreached(s))
        });
        scopes.extend(left);
        scopes
    }

    fn copy_scopes(&self, provider: &Provider) -> BTreeSet<Arc<str>> {
        let (client, routes) = (&provider.client, self.routes.borrow());
        let routes = routes
            .iter()
            .filter(|r| r.connection == client.name && r.mode != Mode::Release);
        let mut scopes = client.scopes(routes.map(|route| route.binding.namespace.clone()));
        // Credentials that may not list everywhere may still work in some namespaces.
        if self.shape.namespaced
            && client.mapping == NamespaceMapping::Identity
            && scopes.contains(ALL_NAMESPACES)
            && provider
                .copies
                .watch_error(ALL_NAMESPACES)
                .is_some_and(|failure| failure.is_denied())
        {
            scopes.insert(client.namespace.as_str().into());
            scopes.extend(
                self.sources
                    .known_in(ALL_NAMESPACES)
                    .iter()
                    .map(|source| source.key.namespace.clone()),
            );
        }
        scopes
    }

    pub fn provider(&self, connection: &str) -> Option<Rc<Provider>> {
        self.providers.borrow().get(connection).cloned()
    }

    pub fn source(&self, key: &Key) -> Option<Arc<Object>> {
        self.sources.get(key).present()
    }

    /// See [`Cache::is_current`].
    pub fn is_current(&self, namespace: &str) -> bool {
        self.sources.is_current(namespace)
    }

    /// Whether the cache shows that the API has no object at all.
    pub fn is_empty(&self) -> bool {
        self.sources.knows(ALL_NAMESPACES) && self.sources.known_in(ALL_NAMESPACES).is_empty()
    }

    /// Looks again at every object in a namespace, or [`ALL_NAMESPACES`].
    pub fn requeue(&self, namespace: &str) {
        self.all_counts.discard();
        for source in self.sources.known_in(namespace) {
            self.push(&source, Priority::Low);
        }
        let changes = &self.context.changes;
        changes.now(Mark::Api(self.shape.api.as_str().into()));
        for route in self.routes.borrow().iter() {
            changes.now(Mark::Progress(route.binding.clone()));
        }
    }

    fn push(&self, source: &Object, priority: Priority) {
        let routes = self.routes.borrow();
        let group = assign(&routes, source)
            .route()
            .map(|route| route.connection.clone());
        self.queue
            .add(source.key.clone(), &group.unwrap_or_default(), priority);
    }

    fn source_changed(&self, change: &Change<Object>) {
        match change {
            Change::Object { key, .. } | Change::Unreadable { key, .. } => {
                let new = matches!(change, Change::Object { old: None, .. });
                self.index(key);
                match self.source(key) {
                    Some(source) => {
                        self.push(
                            &source,
                            if new {
                                Priority::Normal
                            } else {
                                Priority::High
                            },
                        );
                    }
                    None => drop(self.states.borrow_mut().remove(key)),
                }
                self.progressed();
            }
            Change::Echo { .. } | Change::Relisted(_) => {}
            Change::Synced(namespace) | Change::Health(namespace) => {
                self.reindex();
                self.requeue(namespace);
            }
        }
    }

    fn copy_changed(&self, client: &ProviderClient, change: &Change<Object>) {
        match change {
            Change::Object { key, .. } | Change::Unreadable { key, .. } => {
                let source = client
                    .unmap(&key.namespace)
                    .and_then(|here| self.source(&key.in_namespace(here)));
                if let Some(source) = source {
                    self.push(&source, Priority::Normal);
                }
                self.progressed();
            }
            Change::Echo { .. } | Change::Relisted(_) => {}
            Change::Synced(namespace) | Change::Health(namespace) => {
                // A watch that failed may be the first sign of a dead or different provider.
                client.probe_now();
                self.requeue(&client.unmap(namespace).unwrap_or_default());
            }
        }
    }

    pub(super) fn progressed(&self) {
        self.all_counts.outdate();
        let changes = &self.context.changes;
        changes.soon(Mark::Api(self.shape.api.as_str().into()));
        for route in self.routes.borrow().iter() {
            changes.soon(Mark::Progress(route.binding.clone()));
        }
    }

    /// Keeps an index for each of these templates, by its text, and no other.
    pub fn follow_references(&self, templates: BTreeMap<String, Rc<Template>>) {
        let mut indexes = self.references.borrow_mut();
        if indexes.keys().eq(templates.keys()) {
            return;
        }
        indexes.retain(|text, _| templates.contains_key(text));
        for (text, template) in templates {
            indexes.entry(text).or_insert_with(|| Index::new(template));
        }
        drop(indexes);
        self.reindex();
    }

    fn reindex(&self) {
        if self.references.borrow().is_empty() {
            return;
        }
        let mut keys: BTreeSet<_> = self
            .references
            .borrow()
            .values()
            .flat_map(Index::objects)
            .cloned()
            .collect();
        keys.extend(
            self.sources
                .known_in(ALL_NAMESPACES)
                .iter()
                .map(|source| source.key.clone()),
        );
        for key in &keys {
            self.index(key);
        }
    }

    /// Only an object that has been routed names anything.
    pub(super) fn index(&self, key: &Key) {
        for index in self.references.borrow_mut().values_mut() {
            let source = self.source(key).filter(|source| origin(source).is_some());
            let keys = &index.update(key, source.as_deref(), &self.local);
            self.renamed.get().inspect(|listener| listener(keys));
        }
    }

    /// Everything that any object names.
    pub fn referenced(&self) -> Vec<Key> {
        self.references
            .borrow()
            .values()
            .flat_map(Index::targets)
            .cloned()
            .collect()
    }

    /// The namespaces in which this Connection's copies are watched, or [`ALL_NAMESPACES`].
    pub fn watched(&self, connection: &str) -> Vec<Arc<str>> {
        self.provider(connection)
            .map(|provider| provider.copies.scopes())
            .unwrap_or_default()
    }
}
