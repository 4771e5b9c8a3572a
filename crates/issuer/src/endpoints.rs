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
use kbind_client::{Item, Object};
use kbind_controller::{ALL_NAMESPACES, Cache, Change, Outcome, Requeue, lock};
use kube::api::ApiResource;

use self::plan::{Names, Observed, Watched};
pub use self::rows::Source;
use self::rows::{Instance, Service};
use crate::caches;
use crate::context::Context;
use crate::execute::{Executor, publish};
use crate::kind::{Id, Kind};
use crate::namespaced::Namespaces;

pub struct Endpoints {
    context: Arc<Context>,
    namespaces: Namespaces<WatchedNamespace>,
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
        let namespaces = Namespaces::new();
        context.caches.objects(Kind::ConfigMap).subscribe({
            let queue = namespaces.queue.clone();
            move |change| match (change, change.key()) {
                (Change::Synced(namespace) | Change::Health(namespace), _) => queue.add(namespace),
                (_, Some(key)) if caches::is_relevant(change) => queue.add(&key.namespace),
                _ => {}
            }
        });
        Self {
            context: context.clone(),
            namespaces,
        }
    }

    pub async fn run(self: &Arc<Self>) -> Infallible {
        let reconcile = |namespace, watched| self.clone().reconcile(namespace, watched);
        self.namespaces.run(reconcile).await
    }

    /// Watches these sources in these namespaces of a tenant from now on, and no others.
    pub fn watch_only(&self, tenant: &Arc<str>, wanted: &BTreeMap<String, Vec<Source>>) {
        let maps = self.context.caches.writer(Kind::ConfigMap);
        let keeps = |name: &str, watched: &WatchedNamespace, sources: Option<&Vec<Source>>| {
            let Some(sources) = sources else {
                maps.cache.unwatch(name);
                return false;
            };
            watched.sources.iter().map(|(source, _)| source).eq(sources)
        };
        self.namespaces
            .watch_only(tenant, wanted, keeps, |name, sources| {
                // All ConfigMaps are watched, since any of them may have a name that is needed.
                maps.cache.watch(name, maps.api.query(name));
                self.watch(name, sources)
            });
    }

    fn watch(&self, namespace: &str, sources: &[Source]) -> WatchedNamespace {
        let (queue, place) = (&self.namespaces.queue, (&self.context.client, namespace));
        let query = |resource: &ApiResource| caches::api(place.0, resource).query(namespace);
        let sources = sources.iter().map(|source| {
            let projected = source.clone();
            let project = move |object: &Object| Some(Instance::new(object, &projected));
            let is_same =
                |old: &Instance, new: &Instance| old.uid == new.uid && old.services == new.services;
            let cache = queue.cache(place, query(&source.resource), project, is_same);
            (source.clone(), cache)
        });
        let services = query(&ApiResource::erase::<core::Service>(&()));
        WatchedNamespace {
            sources: sources.collect(),
            services: queue.cache(place, services, Service::new, PartialEq::eq),
            state: Mutex::default(),
        }
    }

    async fn reconcile(
        self: Arc<Self>,
        namespace: Arc<str>,
        watched: Arc<WatchedNamespace>,
    ) -> Outcome {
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
