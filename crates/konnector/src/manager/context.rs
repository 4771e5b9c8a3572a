//! What every part of the konnector shares, and the writes to our own kinds.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use kbind_api::conditions::{self, Condition, READY, Reason};
use kbind_api::names::finalizer;
use kbind_client::kubeconfig::Allow;
use kbind_client::{Api, Failure, Item, Key, Object};
use kbind_controller::{Cache, Change};
use kbind_service::Service;
use kbind_service::leader::Predecessor;
use kube::Client;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::caches::Caches;
use crate::copy::Skip;
use crate::objects::ApiSyncers;
use crate::options::Options;
use crate::problem;
use crate::related::Related;
use crate::routing::has_cleanup_finalizer;
use crate::work::{Jobs, Wake};

/// How long status keeps its word while things settle, as after a restart.
const PATIENCE: Duration = Duration::from_secs(15);
/// The same after an edit, when someone waits for an answer.
const PATIENCE_AFTER_EDIT: Duration = Duration::from_secs(2);

pub struct Context {
    pub client: Client,
    /// The konnector's namespace.
    pub namespace: String,
    /// This cluster's identity.
    pub cluster: String,
    /// This process's, which is random.
    pub process: String,
    pub predecessor: Option<Predecessor>,
    pub allow: Allow,
    pub skip: Skip,
    pub max_in_flight: usize,
    pub max_event_watches: usize,
    pub wake: Wake,
    pub jobs: Jobs,
    pub caches: Caches,
    pub syncers: ApiSyncers,
    pub related: OnceCell<Weak<Related>>,
    /// By UID: since when it has been transient, and whether this reconcile has found it so.
    transient: RefCell<HashMap<String, (Instant, bool)>>,
}

impl Context {
    pub fn new(service: &Service, options: &Options, cluster: String) -> Rc<Self> {
        Rc::new_cyclic(|context: &Weak<Self>| {
            let (wake, context) = (Wake::default(), context.clone());
            let changed = move |change: &Change<Object>| {
                if let Some(context) = context.upgrade() {
                    context.namespace_changed(change);
                }
            };
            let shard = options
                .watch_label_selector
                .as_deref()
                .filter(|labels| !labels.is_empty());
            Self {
                client: service.client.clone(),
                namespace: service.namespace.clone(),
                cluster,
                process: format!("{:016x}", RandomState::new().hash_one(())),
                predecessor: service.predecessor,
                allow: options.allow,
                skip: Skip(options.skip_metadata_keys.clone()),
                max_in_flight: options.max_in_flight.into(),
                max_event_watches: options.max_event_watches.into(),
                jobs: Jobs::new(wake.clone()),
                caches: Caches::watch(&service.client, &service.namespace, shard, &wake, changed),
                wake,
                syncers: ApiSyncers::default(),
                related: OnceCell::new(),
                transient: RefCell::default(),
            }
        })
    }

    fn with_related(&self, tell: impl FnOnce(&Related)) {
        if let Some(related) = self.related.get().and_then(Weak::upgrade) {
            tell(&related);
        }
    }

    fn namespace_changed(&self, change: &Change<Object>) {
        match change.key() {
            Some(key) => {
                self.with_related(|related| related.requeue(&key.name));
                self.wake.soon();
            }
            None => self.wake.now(),
        }
    }

    /// Objects have begun or ceased to name these Secrets or ConfigMaps.
    pub fn renamed(&self, keys: &[Key]) {
        self.with_related(|related| related.renamed(keys));
    }

    /// Whether the status of an object that is still transient should stay as it is for now.
    pub fn keeps_status<K: kube::Resource + Item>(
        &self,
        object: &K,
        shown: &[Condition],
        suspended: bool,
    ) -> bool {
        let ready = conditions::find(shown, READY);
        // Users take Suspended to mean that nothing is written, so it goes as soon as that ends.
        if !suspended && ready.is_some_and(|ready| ready.reason == Reason::Suspended.as_str()) {
            return false;
        }
        let is_current =
            ready.is_some_and(|ready| ready.observed_generation == object.meta().generation);
        let mut transient = self.transient.borrow_mut();
        let (since, seen) = transient
            .entry(object.uid().to_owned())
            .or_insert((Instant::now(), true));
        *seen = true;
        let until = *since
            + if is_current {
                PATIENCE
            } else {
                PATIENCE_AFTER_EDIT
            };
        let keeps = until > Instant::now();
        if keeps {
            self.wake.at(until);
        }
        keeps
    }

    pub(super) fn end_reconcile(&self) {
        self.transient
            .borrow_mut()
            .retain(|_, (_, seen)| std::mem::take(seen));
        self.jobs.sweep();
    }

    /// Adds or removes our finalizer. True if the object is that way already.
    pub fn set_finalizer<K: kube::Resource + Item + DeserializeOwned + 'static>(
        &self,
        cache: &Cache<K>,
        resource: Api,
        object: &Arc<K>,
        held: bool,
    ) -> bool {
        if has_cleanup_finalizer(&**object) == held {
            return true;
        }
        let others = object
            .meta()
            .finalizers
            .iter()
            .flatten()
            .map(String::as_str);
        let names: Vec<_> = others
            .filter(|name| *name != finalizer::CLEANUP)
            .chain(held.then_some(finalizer::CLEANUP))
            .collect();
        self.patch(
            cache,
            resource,
            object,
            json!({"metadata": {"finalizers": names}}),
        );
        false
    }

    pub fn patch<K: Item + DeserializeOwned + 'static>(
        &self,
        cache: &Cache<K>,
        resource: Api,
        object: &Arc<K>,
        patch: Value,
    ) {
        self.write(cache, resource, object, async move |resource, object| {
            resource.patch(object, patch).await
        });
    }

    pub fn write_status<K: Item + DeserializeOwned + 'static>(
        &self,
        cache: &Cache<K>,
        resource: Api,
        object: &Arc<K>,
        status: &impl Serialize,
    ) {
        let step = json!({"op": "add", "path": "/status", "value": status});
        self.write(cache, resource, object, async move |resource, object| {
            resource.json_patch(object, "/status", vec![step]).await
        });
    }

    /// One job for each object, so that its writes never race each other.
    fn write<K: Item + DeserializeOwned + 'static>(
        &self,
        cache: &Cache<K>,
        resource: Api,
        object: &Arc<K>,
        write: impl AsyncFnOnce(&Api, &K) -> Result<K, Failure> + 'static,
    ) {
        let name = format!("update {} {}", resource.resource().kind, object.key());
        let (cache, seen, what) = (cache.clone(), object.clone(), name.clone());
        self.jobs.ask(name, object.version(), async move {
            match write(&resource, &seen).await {
                Ok(written) => cache.observe(written),
                Err(failure) if failure.code() == Some(404) => {}
                Err(failure) => return Err(problem::local(what, &failure)),
            }
            Ok(())
        });
    }
}
