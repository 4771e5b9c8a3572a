//! In each tenant namespace: from each object to its Service, and from that Service's outside
//! address to a ConfigMap.
//!
//! A tenant's plan says which APIs have endpoints in which namespace. Their objects and the
//! Services are cached as small [`rows`], and each change queues the namespace for a new [`plan`].

mod plan;
mod rows;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kbind_api::conditions::Reason;
use kbind_api::names::tenant_in;
use kbind_client::{Item, Object};
use kbind_controller::{
    ALL_NAMESPACES, Cache, Change, Limits, Outcome, Priority, Queue, Requeue, in_own_task, lock,
};
use kube::api::ApiResource;

use self::plan::{Names, Observed, Watched};
pub use self::rows::Source;
use self::rows::{Instance, Service};
use crate::caches;
use crate::context::Context;
use crate::execute::{BACKOFF, Executor, publish};
use crate::kind::{Id, Kind};

/// How many namespaces of one tenant are reconciled at once.
const CONCURRENCY: usize = 4;

/// By the namespace's name.
type Namespaces = BTreeMap<String, Arc<WatchedNamespace>>;

pub struct Endpoints {
    context: Arc<Context>,
    /// The names of namespaces, in a group for each tenant.
    queue: Queue<Arc<str>>,
    /// By the tenant's hash.
    tenants: Mutex<BTreeMap<Arc<str>, Namespaces>>,
}

struct WatchedNamespace {
    sources: Vec<(Source, Cache<Object, Instance>)>,
    services: Cache<Object, Service>,
    /// A reconcile takes this out while it runs.
    state: Mutex<State>,
}

/// What one reconcile of a namespace leaves for the next.
#[derive(Default)]
struct State {
    executor: Executor,
    names: Names,
    /// The warnings that have been published, by the UID of their object.
    reported: BTreeSet<(String, Reason)>,
}

impl Endpoints {
    pub fn new(context: &Arc<Context>) -> Self {
        let queue = Queue::default().with_backoff(BACKOFF);
        context.caches.objects(Kind::ConfigMap).subscribe({
            let queue = queue.clone();
            move |change| match (change, change.key()) {
                (Change::Synced(namespace) | Change::Health(namespace), _) => {
                    enqueue(&queue, namespace);
                }
                (_, Some(key)) if caches::is_relevant(change) => enqueue(&queue, &key.namespace),
                _ => {}
            }
        });
        Self {
            context: context.clone(),
            queue,
            tenants: Mutex::default(),
        }
    }

    pub async fn run(self: &Arc<Self>) -> Infallible {
        let limits = Limits::per_group(CONCURRENCY);
        self.queue
            .run(limits, |namespace, _| {
                in_own_task(self.clone().reconcile(namespace))
            })
            .await
    }

    /// Watches these sources in these namespaces of a tenant from now on, and no others.
    pub fn watch_only(&self, tenant: &Arc<str>, wanted: &BTreeMap<String, Vec<Source>>) {
        let maps = self.context.caches.writer(Kind::ConfigMap);
        // The lock is held throughout, or a reconcile could miss its namespace and never come back.
        let mut tenants = lock(&self.tenants);
        let mut namespaces = tenants.remove(tenant).unwrap_or_default();
        namespaces.retain(|name, watched| {
            let Some(sources) = wanted.get(name) else {
                maps.cache.unwatch(name);
                return false;
            };
            watched.sources.iter().map(|(source, _)| source).eq(sources)
        });
        for (name, sources) in wanted {
            namespaces.entry(name.clone()).or_insert_with(|| {
                // All ConfigMaps are watched, since any of them may have a name that is needed.
                maps.cache.watch(name, maps.api.query(name));
                Arc::new(self.watch(name, sources))
            });
        }
        if !namespaces.is_empty() {
            tenants.insert(tenant.clone(), namespaces);
        }
    }

    fn watch(&self, namespace: &str, sources: &[Source]) -> WatchedNamespace {
        let sources = sources.iter().map(|source| {
            let projected = source.clone();
            let project = move |object: &Object| Some(Instance::new(object, &projected));
            let is_same =
                |old: &Instance, new: &Instance| old.uid == new.uid && old.services == new.services;
            (
                source.clone(),
                self.cache(namespace, &source.resource, project, is_same),
            )
        });
        let services = ApiResource::erase::<core::Service>(&());
        WatchedNamespace {
            sources: sources.collect(),
            services: self.cache(namespace, &services, Service::new, PartialEq::eq),
            state: Mutex::default(),
        }
    }

    /// A cache of one resource, which queues the namespace unless a changed row `is_same` as
    /// before.
    fn cache<T: Send + Sync + 'static>(
        &self,
        namespace: &str,
        resource: &ApiResource,
        project: impl Fn(&Object) -> Option<T> + Send + Sync + 'static,
        is_same: fn(&T, &T) -> bool,
    ) -> Cache<Object, T> {
        let client = &self.context.client;
        let query = caches::api(client, resource).query(namespace);
        let description = format!("{} in {namespace}", resource.plural);
        let (queue, namespace) = (self.queue.clone(), Arc::from(namespace));
        let cache = Cache::builder(client, query)
            .filter_project(move |object| project(&object))
            .on_change(move |change| match change {
                Change::Object {
                    old: Some(old),
                    new: Some(new),
                    ..
                } if is_same(old, new) => {}
                _ => enqueue(&queue, &namespace),
            })
            .start();
        caches::log_watch_errors(&cache, description);
        cache
    }

    async fn reconcile(self: Arc<Self>, namespace: Arc<str>) -> Outcome {
        let watched = tenant_in(&namespace)
            .and_then(|tenant| lock(&self.tenants).get(tenant)?.get(&*namespace).cloned());
        let Some(watched) = watched else {
            return Ok(Requeue::OnChange);
        };
        let Some(observed) = self.observe(&namespace, &watched) else {
            return Ok(Requeue::OnChange);
        };
        let mut state = std::mem::take(&mut *lock(&watched.state));
        let plan = plan::plan(&observed, &state.names, &state.executor.failures());
        state.names = plan.names;
        let earlier = std::mem::take(&mut state.reported);
        for warning in &plan.warnings {
            let about = (warning.uid.clone(), warning.reason);
            if !earlier.contains(&about) {
                publish(&self.context, warning).await;
            }
            state.reported.insert(about);
        }
        let outcome = state.executor.run(&self.context, plan.steps).await;
        *lock(&watched.state) = state;
        Ok(outcome?.min(plan.recheck.into()))
    }

    /// Gives `None` until every cache can say what is in the namespace.
    fn observe<'b>(
        &self,
        namespace: &'b str,
        watched: &'b WatchedNamespace,
    ) -> Option<Observed<'b>> {
        let maps = self.context.caches.objects(Kind::ConfigMap);
        let is_known = maps.knows(namespace)
            && watched.services.knows(ALL_NAMESPACES)
            && watched
                .sources
                .iter()
                .all(|(_, cache)| cache.knows(ALL_NAMESPACES));
        let sources = watched.sources.iter().map(|(source, cache)| Watched {
            source,
            unreadable: cache.unreadable(),
            objects: cache.all(),
        });
        let with_id = |map: Arc<Object>| {
            (
                Id {
                    kind: Kind::ConfigMap,
                    key: map.key(),
                },
                map,
            )
        };
        is_known.then(|| Observed {
            now: Timestamp::now(),
            namespace,
            sources: sources.collect(),
            services: watched.services.all(),
            maps: maps.list(namespace).into_iter().map(with_id).collect(),
        })
    }
}

fn enqueue(queue: &Queue<Arc<str>>, namespace: &Arc<str>) {
    let tenant = tenant_in(namespace).unwrap_or_default().into();
    queue.add(namespace.clone(), &tenant, Priority::Normal);
}
