//! Reconciles the objects of one kind on kube-runtime's `Controller`.
//!
//! kube-runtime decides when each object is reconciled, and how many at once. This wrapper feeds it
//! from a [`Cache`], and adds back-off for each key and the status write. Its store holds only
//! names: the object itself comes from the cache, which knows of our own writes and of objects that
//! cannot be read.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::channel::{mpsc, oneshot};
use futures::{Stream, StreamExt, stream};
use kbind_client::backoff::Backoff;
use kbind_client::{Api, Item, Key};
use kube::api::{ApiResource, DynamicObject};
use kube::core::object::HasStatus;
use kube::runtime::controller::{Action, Config};
use kube::runtime::reflector::store;
use kube::runtime::{WatchStreamExt, reflector, watcher};
use prometheus::IntGauge;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::cache::{ALL_NAMESPACES, Cache, Change, Lookup};
use crate::lock;
use crate::outcome::{Outcome, Requeue, Retries};
use crate::rate_limit::RateLimit;
use crate::writer::Writer;

const CONCURRENCY: u16 = 8;

/// Clones share one controller, so the listener of another cache can [enqueue](Self::enqueue).
#[derive(Clone)]
pub struct Controller {
    resource: ApiResource,
    concurrency: u16,
    ignores_echoes: bool,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    enqueued: Mutex<BTreeSet<Key>>,
    woken: Notify,
    /// The keys that are enqueued and whose reconcile has not begun, if a gauge counts them.
    waiting: Mutex<Option<(BTreeSet<Key>, IntGauge)>>,
    retries: Mutex<Retries<Key>>,
    rate: Mutex<Option<RateLimit<Key>>>,
}

impl Controller {
    pub fn new(api: &Api) -> Self {
        Self {
            resource: api.resource().clone(),
            concurrency: CONCURRENCY,
            ignores_echoes: false,
            shared: Arc::default(),
        }
    }

    /// Sets how many objects are reconciled at once. The default is 8.
    #[must_use]
    pub fn with_concurrency(self, concurrency: u16) -> Self {
        Self {
            concurrency,
            ..self
        }
    }

    /// Sets the delays for an object that keeps failing. By default they go from 250 ms to 30 s.
    #[must_use]
    pub fn with_backoff(self, backoff: Backoff) -> Self {
        lock(&self.shared.retries).backoff = backoff;
        self
    }

    /// Adds the number of objects whose last reconcile failed to `gauge`.
    #[must_use]
    pub fn with_retry_gauge(self, gauge: &IntGauge) -> Self {
        lock(&self.shared.retries).gauge = Some(gauge.clone());
        self
    }

    /// Adds the number of objects that wait for a reconcile to `gauge`.
    #[must_use]
    pub fn with_depth_gauge(self, gauge: &IntGauge) -> Self {
        *lock(&self.shared.waiting) = Some((BTreeSet::new(), gauge.clone()));
        self
    }

    /// Gives each object at most so many reconciles in each `window`, for objects that can keep
    /// waking each other.
    #[must_use]
    pub fn with_rate_limit(self, most: u32, window: Duration) -> Self {
        *lock(&self.shared.rate) = Some(RateLimit::new(most, window));
        self
    }

    /// Keeps our own write to an object from causing another reconcile of it.
    #[must_use]
    pub fn ignoring_echoes(self) -> Self {
        Self {
            ignores_echoes: true,
            ..self
        }
    }

    /// Asks for a reconcile of an object, because something that it depends on has changed.
    pub fn enqueue(&self, key: Key) {
        self.set_waiting(&key, true);
        lock(&self.shared.enqueued).insert(key);
        self.shared.woken.notify_one();
    }

    /// Reconciles each object of `cache` at the start and after each change, all in the caller's
    /// task. One that has gone or cannot be read is not reconciled: the cache's listeners hear of it.
    pub async fn run<K, T, F>(
        &self,
        cache: &Cache<K, T>,
        reconcile: impl Fn(Arc<T>) -> F,
    ) -> Infallible
    where
        K: 'static,
        T: Send + Sync + 'static,
        F: Future<Output = Outcome>,
    {
        let (reconcile, resource) = (&reconcile, self.resource.clone());
        let names = store::Writer::new(resource.clone());
        let store = names.as_reader();
        let events = reflector(names, self.events(cache).map(Ok)).applied_objects();
        // kube-runtime spawns each reconcile, which a service on one thread cannot have. So what it
        // spawns only hands the key to this task, and waits for the answer.
        let (sender, requests) = mpsc::unbounded();
        let hand_over = move |name: Arc<DynamicObject>, _| {
            let (answer, answered) = oneshot::channel();
            // The receiver goes only with the whole controller.
            let _ = sender.unbounded_send((name.key(), answer));
            answered
        };
        let scheduler = kube::runtime::Controller::for_stream_with(events, store, resource)
            .with_config(Config::default().concurrency(self.concurrency))
            .run(hand_over, |_, _, _| Action::await_change(), Arc::new(()))
            .for_each(|_| std::future::ready(()));
        let workers = requests.for_each_concurrent(None, |(key, answer)| async move {
            self.set_waiting(&key, false);
            let delay = match (self.rate_limited(&key), cache.get(&key)) {
                (Some(delay), _) => Some(delay),
                (None, Lookup::Present(object)) => {
                    let outcome = reconcile(object).await;
                    // kube-runtime does not come back to an object that went meanwhile.
                    match cache.get(&key) {
                        Lookup::Present(_) => lock(&self.shared.retries).note(&key, outcome),
                        _ => self.forget(&key),
                    }
                }
                (None, _) => self.forget(&key),
            };
            let _ = answer.send(delay.map_or_else(Action::await_change, Action::requeue));
        });
        futures::future::join(scheduler, workers).await;
        unreachable!("the events of a cache never end")
    }

    /// [`Self::run`], where `reconcile` is handed the object's status and gives back the new one.
    /// That is written once, however the reconcile ends, unless it is the same.
    pub async fn run_with_status<K, F>(
        &self,
        writer: &Writer<K>,
        reconcile: impl Fn(Arc<K>, K::Status) -> F,
    ) -> Infallible
    where
        K: Item + HasStatus + Clone + DeserializeOwned + Send + Sync + 'static,
        K::Status: Clone + Default + PartialEq + Serialize,
        F: Future<Output = (K::Status, Outcome)>,
    {
        let reconcile = &reconcile;
        let with_status = |object: Arc<K>| async move {
            let shown = object.status().cloned().unwrap_or_default();
            let (status, outcome) = reconcile(object.clone(), shown).await;
            // The reconcile may have written the object, as for a finalizer.
            let latest = writer.cache.get(&object.key()).present();
            if let Some(latest) = latest.filter(|latest| latest.uid() == object.uid()) {
                writer
                    .set_status(&*latest, latest.status(), &status)
                    .await?;
            }
            outcome
        };
        self.run(&writer.cache, with_status).await
    }

    /// The enqueued keys, as the events of a kube-runtime watcher.
    fn events<K: 'static, T: Send + Sync + 'static>(
        &self,
        cache: &Cache<K, T>,
    ) -> impl Stream<Item = watcher::Event<DynamicObject>> + use<K, T> {
        let (this, weak) = (self.clone(), cache.downgrade());
        cache.subscribe(move |change| match change {
            Change::Echo { .. } if this.ignores_echoes => {}
            Change::Object { key, .. } | Change::Echo { key, .. } => this.enqueue(key.clone()),
            Change::Synced(scope) | Change::Health(scope) => weak
                .upgrade()
                .iter()
                .flat_map(|cache| cache.keys(scope))
                .for_each(|key| this.enqueue(key)),
            Change::Unreadable { .. } | Change::Relisted(_) => {}
        });
        cache
            .keys(ALL_NAMESPACES)
            .into_iter()
            .for_each(|key| self.enqueue(key));
        let batches = stream::unfold((self.clone(), cache.clone()), |(this, cache)| async move {
            this.shared.woken.notified().await;
            let keys = std::mem::take(&mut *lock(&this.shared.enqueued));
            let events: Vec<_> = keys
                .iter()
                .map(|key| this.event(key, &cache.get(key)))
                .collect();
            Some((stream::iter(events), (this, cache)))
        });
        stream::iter([watcher::Event::Init, watcher::Event::InitDone]).chain(batches.flatten())
    }

    fn event<T>(&self, key: &Key, found: &Lookup<T>) -> watcher::Event<DynamicObject> {
        let mut name = DynamicObject::new(&key.name, &self.resource);
        name.metadata.namespace = (!key.namespace.is_empty()).then(|| key.namespace.to_string());
        if let Lookup::Present(_) = found {
            return watcher::Event::Apply(name);
        }
        self.set_waiting(key, false);
        self.forget(key);
        watcher::Event::Delete(name)
    }

    fn set_waiting(&self, key: &Key, is_waiting: bool) {
        if let Some((keys, gauge)) = &mut *lock(&self.shared.waiting) {
            if is_waiting {
                gauge.add(keys.insert(key.clone()).into());
            } else {
                gauge.sub(keys.remove(key).into());
            }
        }
    }

    fn forget(&self, key: &Key) -> Option<Duration> {
        lock(&self.shared.retries).note(key, Ok(Requeue::OnChange))
    }

    fn rate_limited(&self, key: &Key) -> Option<Duration> {
        let until = lock(&self.shared.rate).as_mut()?.delay(key)?;
        Some(until - Instant::now())
    }
}
