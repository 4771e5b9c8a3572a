//! What a reconciler needs that works in single tenant namespaces: its watches in each, which a
//! tenant's plan starts and stops, and a queue of those namespaces.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use kbind_api::names::tenant_in;
use kbind_client::Object;
use kbind_client::watch::Query;
use kbind_controller::{
    Cache, Change, Limits, Outcome, Priority, Queue, Requeue, in_own_task, lock,
};
use kube::Client;

use crate::caches;
use crate::execute::BACKOFF;

/// How many namespaces of one tenant are reconciled at once.
const CONCURRENCY: usize = 4;

/// By the namespace's name.
type OfTenant<W> = BTreeMap<String, Arc<W>>;

/// `W` is what is kept for one namespace.
pub struct Namespaces<W> {
    pub queue: NamespaceQueue,
    /// By the tenant's hash.
    tenants: Mutex<BTreeMap<Arc<str>, OfTenant<W>>>,
}

/// The names of namespaces, in a group for each tenant.
#[derive(Clone)]
pub struct NamespaceQueue(Queue<Arc<str>>);

impl NamespaceQueue {
    pub fn add(&self, namespace: &str) {
        let tenant = tenant_in(namespace).unwrap_or_default().into();
        self.0.add(namespace.into(), &tenant, Priority::Normal);
    }

    /// A cache that queues its namespace, unless a changed row `is_same` as before.
    pub fn cache<T: Send + Sync + 'static>(
        &self,
        (client, namespace): (&Client, &str),
        query: Query,
        project: impl Fn(&Object) -> Option<T> + Send + Sync + 'static,
        is_same: fn(&T, &T) -> bool,
    ) -> Cache<Object, T> {
        let description = format!("{} in {namespace}", query.resource());
        let (queue, namespace) = (self.clone(), namespace.to_owned());
        let cache = Cache::builder(client, query)
            .filter_project(move |object| project(&object))
            .on_change(move |change| match change {
                Change::Object {
                    old: Some(old),
                    new: Some(new),
                    ..
                } if is_same(old, new) => {}
                _ => queue.add(&namespace),
            })
            .start();
        caches::log_watch_errors(&cache, description);
        cache
    }
}

impl<W> Namespaces<W> {
    pub fn new() -> Self {
        Self {
            queue: NamespaceQueue(Queue::default().with_backoff(BACKOFF)),
            tenants: Mutex::default(),
        }
    }

    /// Watches these namespaces of a tenant from now on, and no others. `keeps` says whether what
    /// runs in one fits what is wanted there, if anything is.
    pub fn watch_only<S>(
        &self,
        tenant: &Arc<str>,
        wanted: &BTreeMap<String, S>,
        keeps: impl Fn(&str, &W, Option<&S>) -> bool,
        start: impl Fn(&str, &S) -> W,
    ) {
        // The lock is held throughout, or a reconcile could miss its namespace and never come back.
        let mut tenants = lock(&self.tenants);
        let mut namespaces = tenants.remove(tenant).unwrap_or_default();
        namespaces.retain(|name, watched| keeps(name, watched, wanted.get(name)));
        for (name, spec) in wanted {
            let entry = namespaces.entry(name.clone());
            entry.or_insert_with(|| Arc::new(start(name, spec)));
        }
        if !namespaces.is_empty() {
            tenants.insert(tenant.clone(), namespaces);
        }
    }

    /// Reconciles each queued namespace that is still watched.
    pub async fn run<F>(&self, reconcile: impl Fn(Arc<str>, Arc<W>) -> F) -> Infallible
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        let work = |namespace: Arc<str>, _| {
            let watched = tenant_in(&namespace)
                .and_then(|tenant| lock(&self.tenants).get(tenant)?.get(&*namespace).cloned());
            let work = watched.map(|watched| reconcile(namespace, watched));
            async move {
                match work {
                    Some(work) => in_own_task(work).await,
                    None => Ok(Requeue::OnChange),
                }
            }
        };
        self.queue.0.run(Limits::per_group(CONCURRENCY), work).await
    }
}
