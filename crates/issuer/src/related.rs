//! In each tenant namespace: from each Grant's rules to the Secrets and ConfigMaps that they select,
//! and from those to a Role that names them and a list in each claim's status.
//!
//! The metadata of Secrets and ConfigMaps, and the objects that name them, are cached as small
//! [`rows`]. [`select`] says what is opened, from those and from the live reads of [`lookup`].
//! [`record`] remembers that across a restore, and [`plan`] turns it into steps.

mod lookup;
mod plan;
mod record;
mod rows;
mod rule;
mod select;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kbind_api::core::RelatedKind;
use kbind_api::names::annotation;
use kbind_client::{Key, Object};
use kbind_controller::{ALL_NAMESPACES, Cache, Outcome, Requeue, lock};
use tokio::time::Instant;

use self::lookup::Answers;
use self::record::Record;
use self::rows::{Candidate, Namer};
pub use self::rule::Opening;
use self::rule::Rule;
use self::select::{Observed, Selection};
use crate::caches;
use crate::context::Context;
use crate::execute::Executor;
use crate::kind::Kind;
use crate::namespaced::Namespaces;

/// When a failed lookup, or a chain of owners that led elsewhere, is read again.
const RECHECK: Duration = Duration::from_secs(15);

pub struct Related {
    context: Arc<Context>,
    namespaces: Namespaces<WatchedNamespace>,
}

struct WatchedNamespace {
    /// Their claims change without a new watch, during which no right could be taken back.
    openings: Mutex<Vec<Opening>>,
    rules: Arc<[Rule]>,
    candidates: Vec<(RelatedKind, Cache<Object, Candidate>)>,
    namers: Vec<Cache<Object, Namer>>,
    /// A reconcile takes this out while it runs.
    state: Mutex<State>,
}

/// What one reconcile of a namespace leaves for the next.
#[derive(Default)]
struct State {
    executor: Executor,
    answers: Answers,
    recheck: Option<Instant>,
    /// The names that have been seen here and that the record still has.
    seen: BTreeSet<String>,
}

impl Related {
    pub fn new(context: &Arc<Context>) -> Self {
        let (namespaces, caches) = (Namespaces::new(), &context.caches);
        let queue = namespaces.queue.clone();
        caches.claims.cache.subscribe(move |change| {
            let statuses = change.objects().filter_map(|claim| claim.status.as_ref());
            for namespace in statuses.filter_map(|status| status.namespace.as_ref()) {
                queue.add(namespace);
            }
        });
        let queue = namespaces.queue.clone();
        caches.objects(Kind::Role).subscribe(move |change| {
            if let Some(key) = change.key() {
                queue.add(&key.namespace);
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

    /// Follows these Grants' rules in these namespaces of a tenant from now on, and no others.
    pub fn watch_only(&self, tenant: &Arc<str>, wanted: &BTreeMap<String, Vec<Opening>>) {
        self.namespaces.watch_only(
            tenant,
            wanted,
            |namespace, watched, wanted| {
                let mut openings = lock(&watched.openings);
                let Some(wanted) = wanted.filter(|wanted| {
                    wanted.len() == openings.len()
                        && wanted
                            .iter()
                            .zip(&*openings)
                            .all(|(new, old)| new.selects_like(old))
                }) else {
                    return false;
                };
                if *wanted != *openings {
                    openings.clone_from(wanted);
                    self.namespaces.queue.add(namespace);
                }
                true
            },
            |namespace, openings| self.watch(namespace, openings),
        );
    }

    fn watch(&self, namespace: &str, openings: &[Opening]) -> WatchedNamespace {
        let (queue, place) = (&self.namespaces.queue, (&self.context.client, namespace));
        let rules = Rule::all_of(openings);
        let kinds: BTreeSet<_> = rules.iter().map(|rule| rule.kind).collect();
        let candidates = kinds.into_iter().map(|kind| {
            let query = caches::api(place.0, &Kind::from(kind).resource()).query(namespace);
            let rules = rules.clone();
            let project = move |object: &Object| Some(Candidate::new(object, kind, &rules));
            (
                kind,
                queue.cache(place, query.metadata_only(), project, PartialEq::eq),
            )
        });
        let references = rules.iter().flat_map(|rule| &rule.references);
        let resources: BTreeMap<_, _> = references.map(|it| (&it.api, &it.resource)).collect();
        let namers = resources.into_values().map(|resource| {
            let query = caches::api(place.0, resource).query(namespace);
            let (resource, rules) = (resource.clone(), rules.clone());
            let project = move |object: &Object| Namer::new(object, &resource, &rules);
            queue.cache(place, query, project, PartialEq::eq)
        });
        WatchedNamespace {
            openings: openings.to_vec().into(),
            candidates: candidates.collect(),
            namers: namers.collect(),
            rules: rules.clone(),
            state: Mutex::default(),
        }
    }

    async fn reconcile(self: Arc<Self>, name: Arc<str>, watched: Arc<WatchedNamespace>) -> Outcome {
        let (context, caches) = (&*self.context, &self.context.caches);
        let namespace = caches
            .objects(Kind::Namespace)
            .last_read(&Key::cluster(&name));
        let Some(namespace) = namespace.filter(|namespace| namespace.deleted.is_none()) else {
            return Ok(Requeue::OnChange);
        };
        let mut state = std::mem::take(&mut *lock(&watched.state));
        let failures = state.executor.failures();
        let openings = lock(&watched.openings).clone();
        let steps = if let Some(cause) = watched.obstacle() {
            plan::obstructed(caches, &openings, cause.as_deref())
        } else {
            let selection = self.select(&namespace, &watched, &mut state).await;
            plan::steps(caches, &namespace, &openings, &selection, &failures)
        };
        let outcome = state.executor.run(context, steps).await;
        let recheck = state.recheck.map(|at| at - Instant::now());
        *lock(&watched.state) = state;
        Ok(outcome?.min(recheck.into()))
    }

    /// Selects, and makes the lookups that this asks for, until it asks for no more.
    async fn select(
        &self,
        namespace: &Object,
        watched: &WatchedNamespace,
        state: &mut State,
    ) -> Selection {
        let is_due = state.recheck.take_if(|at| *at <= Instant::now()).is_some();
        let mut observed = self.observe(namespace, watched);
        observed
            .record
            .forget_deleted(&mut state.seen, observed.candidates.keys());
        if is_due {
            let doubted = select::select(&observed, &state.answers).doubted;
            state
                .answers
                .retain(|question, _| !doubted.contains(question));
        }
        loop {
            let selection = select::select(&observed, &state.answers);
            let asked = &selection.questions;
            if !lookup::answer(&self.context, namespace, asked, &mut state.answers).await {
                state.answers.retain(|question, _| asked.contains(question));
                let next = state.recheck.unwrap_or(Instant::now() + RECHECK);
                state.recheck = (!selection.doubted.is_empty()).then_some(next);
                return selection;
            }
        }
    }

    fn observe(&self, namespace: &Object, watched: &WatchedNamespace) -> Observed {
        let claims = &self.context.caches.claims.cache;
        let candidates = watched.candidates.iter().flat_map(|(kind, cache)| {
            let rows = cache.all().into_iter();
            rows.map(|row| ((*kind, row.name.clone()), row))
        });
        Observed {
            rules: watched.rules.clone(),
            grants: lock(&watched.openings)
                .iter()
                .map(|opening| {
                    let own = opening
                        .claims
                        .iter()
                        .filter_map(|key| claims.last_read(key));
                    let requests = own.flat_map(|claim| rows::requests(&claim));
                    (opening.grant.clone(), requests.collect())
                })
                .collect(),
            candidates: candidates.collect(),
            namers: watched.namers.iter().flat_map(Cache::all).collect(),
            record: Record::parse(namespace.annotations.get(annotation::RELEASED)),
        }
    }
}

impl WatchedNamespace {
    /// `None` once every cache can say what is in the namespace. The inner value is why one cannot,
    /// unless it is still listing.
    #[expect(clippy::option_option, reason = "an obstacle need not have a cause")]
    fn obstacle(&self) -> Option<Option<String>> {
        fn of<T>(cache: &Cache<Object, T>) -> Option<Option<String>> {
            let failure = || cache.watch_error(ALL_NAMESPACES).map(|it| it.to_string());
            (!cache.knows(ALL_NAMESPACES)).then(failure)
        }
        let candidates = self.candidates.iter().map(|(_, cache)| of(cache));
        candidates.chain(self.namers.iter().map(of)).max().flatten()
    }
}
