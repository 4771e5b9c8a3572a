//! One task for each tenant keeps all that the tenant has.
//!
//! A tenant's Grants and claims share its namespaces and limits, so they are planned together
//! ([`plan`]): first the [`home`] namespace, then each Grant's [`account`], then the [`namespaces`]
//! that claims ask for. Tenants take turns, a short pass each, so none can hold up another.

mod account;
mod endpoints;
mod home;
mod namespaces;
mod plan;
mod revocation;
#[cfg(test)]
mod tests;
mod token;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kbind_api::names::{self, label};
use kbind_client::watch::Query;
use kube::ResourceExt;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

pub use self::endpoints::trim_config_map;
pub use self::home::{CLAIMS, LEASES, Tenant};
use self::plan::{Observed, Plan, Unreadable};
pub use self::plan::{concerns_grant, revocation};
pub use self::revocation::revoke;
pub use self::token::Serial;
use crate::execute::{Executor, IN_FLIGHT, rest_until};
use crate::object::Kind;
use crate::{Context, catalog, exported, metrics};

const CONCURRENCY: usize = 8;
/// How often a tenant at its limit is checked for namespaces that have emptied; no watch says so.
const RECOUNT: Duration = Duration::from_secs(15);

/// Starts and wakes the tenants' tasks, for ever.
pub async fn run(context: &Arc<Context>) {
    let turns = Arc::new(Semaphore::new(CONCURRENCY));
    let mut wakers: HashMap<String, mpsc::Sender<()>> = HashMap::new();
    let mut tasks = JoinSet::new();
    loop {
        tokio::select! {
            changed = context.cache.changed_tenants() => for hash in changed {
                let waker = wakers.entry(hash.clone()).or_insert_with(|| {
                    let (waker, woken) = mpsc::channel(1);
                    tasks.spawn(TenantReconciler::new(context.clone(), hash).run(turns.clone(), woken));
                    waker
                });
                // Full: it is woken already. Closed: its end is about to be seen below.
                let _ = waker.try_send(());
            },
            Some(ended) = tasks.join_next() => match ended {
                Ok(reconciler) => {
                    wakers.remove(&reconciler.hash);
                    if !reconciler.observe().is_empty() {
                        context.cache.wake(&reconciler.hash);
                    }
                }
                // A tenant without a task could never be revoked, so the process must not go on.
                Err(error) => std::panic::resume_unwind(error.into_panic()),
            },
        }
    }
}

struct TenantReconciler {
    context: Arc<Context>,
    hash: String,
    executor: Executor,
    tokens: Option<AbortOnDropHandle<()>>,
    endpoints: BTreeMap<String, (Vec<endpoints::Source>, AbortOnDropHandle<()>)>,
}

impl TenantReconciler {
    fn new(context: Arc<Context>, hash: String) -> Self {
        Self {
            context,
            hash,
            executor: Executor::default(),
            tokens: None,
            endpoints: BTreeMap::new(),
        }
    }

    /// Ends when nothing of the tenant is left.
    async fn run(mut self, turns: Arc<Semaphore>, mut woken: mpsc::Receiver<()>) -> Self {
        loop {
            metrics::QUEUE_DEPTH.inc();
            let turn = turns.acquire().await;
            metrics::QUEUE_DEPTH.dec();
            let _ = woken.try_recv();
            let observed = self.observe();
            if observed.is_empty() {
                return self;
            }
            // Boxed, or every tenant at rest would hold room for a pass.
            let delay = Box::pin(self.reconcile(observed)).await;
            drop(turn);
            rest_until(woken.recv(), delay).await;
        }
    }

    fn observe(&self) -> Observed {
        let Context {
            cache, settings, ..
        } = self.context.as_ref();
        let home = names::home_namespace(&self.hash);
        let everyones = cache.grants.all();
        // Taken before and after, so that one that changes meanwhile is in neither case absent.
        let mut unreadable_grants = cache.grants.unreadable();
        let mut unreadable_claims = cache.claims.unreadable();
        let mut grants = cache.grants.readable(cache.grants.owned_by(&self.hash));
        grants.sort_by_key(|grant| grant.creation_timestamp());
        let mut claims = cache.claims.readable(cache.claims.under(&home));
        claims.retain(|claim| claim.metadata.namespace.as_ref() == Some(&home));
        claims.sort_by_key(|claim| claim.creation_timestamp());
        unreadable_grants.append(&mut cache.grants.unreadable());
        unreadable_claims.append(&mut cache.claims.unreadable());
        let exports = grants
            .iter()
            .filter_map(|grant| cache.exports.get("", &grant.spec.export_name));
        let offer = |export: Arc<_>| {
            (
                catalog::isolation(&export, &everyones, &settings.policy),
                export,
            )
        };
        let names: Vec<_> = grants.iter().map(|grant| grant.name_any()).collect();
        let objects = cache.of_tenant(&home, &names);
        let is_ours = |name: &String| {
            let mark = names::fit(name, names::MAX_LABEL);
            let mut objects = objects.values();
            !names.contains(name)
                && (name.ends_with(&self.hash)
                    || objects.any(|object| object.label(label::GRANT) == Some(&mark)))
        };
        let unreadable = Unreadable {
            grants: unreadable_grants
                .into_iter()
                .map(|(_, name)| name)
                .filter(is_ours)
                .collect(),
            claims: unreadable_claims
                .iter()
                .any(|(namespace, _)| *namespace == home),
            exports: cache
                .exports
                .unreadable()
                .into_iter()
                .map(|(_, name)| name)
                .collect(),
        };
        Observed {
            now: Timestamp::now(),
            hash: self.hash.clone(),
            tokens_listed: cache.objects(Kind::Secret).has_listed(&home),
            objects,
            unreadable,
            exports: exports
                .map(|export| (export.name_any(), offer(export)))
                .collect(),
            apis: cache.exported(),
            holds_objects: BTreeMap::new(),
            home,
            grants,
            claims,
        }
    }

    async fn reconcile(&mut self, mut observed: Observed) -> Option<Duration> {
        let _timer = metrics::RECONCILE_SECONDS
            .with_label_values(&["tenant"])
            .start_timer();
        let context = self.context.clone();
        let mut plan = plan::plan(&observed, &self.executor.failures(), &context.settings);
        let questions = std::mem::take(&mut plan.questions);
        let recount = (!questions.is_empty()).then_some(RECOUNT);
        if recount.is_some() {
            let answers = stream::iter(questions).map(|(namespace, api)| {
                let Context { client, cache, .. } = context.as_ref();
                async move {
                    let count = exported::count(client, cache, &api, &namespace).await;
                    count.ok().map(|count| ((namespace, api), count > 0))
                }
            });
            observed.holds_objects = answers
                .buffer_unordered(IN_FLIGHT)
                .filter_map(std::future::ready)
                .collect()
                .await;
            plan = plan::plan(&observed, &self.executor.failures(), &context.settings);
        }
        self.update_watches(&plan, &observed.home);
        let expiry = plan
            .next_expiry
            .map(|at| Duration::try_from(at.duration_since(observed.now)).unwrap_or_default());
        let retry = self.executor.run(&context, plan.steps).await;
        [retry, recount, expiry].into_iter().flatten().min()
    }

    /// Runs the watches that need rights in the tenant's own namespaces.
    fn update_watches(&mut self, plan: &Plan, home: &str) {
        if !plan.watches_tokens {
            self.tokens = None;
        } else if self.tokens.is_none() {
            let (context, hash, home) = (self.context.clone(), self.hash.clone(), home.to_owned());
            self.tokens = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                let Context { client, cache, .. } = context.as_ref();
                let query = Query {
                    labels: label::GRANT.to_owned(),
                    ..Query::new(Kind::Secret.collection(&home))
                };
                cache
                    .objects(Kind::Secret)
                    .follow(client, query, &home, |_| cache.wake(&hash))
                    .await;
            })));
        }
        self.endpoints
            .retain(|namespace, (sources, _)| plan.endpoints.get(namespace) == Some(sources));
        for (namespace, sources) in &plan.endpoints {
            self.endpoints.entry(namespace.clone()).or_insert_with(|| {
                let task = endpoints::run(self.context.clone(), namespace.clone(), sources.clone());
                (sources.clone(), AbortOnDropHandle::new(tokio::spawn(task)))
            });
        }
    }
}
