//! Counts a syncer's objects and copies for each of its bindings.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use kbind_api::core::Recovery;
use kbind_api::names::annotation;
use kbind_client::{Failure, Item, Key, Object};
use kbind_controller::{ALL_NAMESPACES, Lookup, Problem};
use tokio::time::Instant;

use super::plan::{Outcome, Owner, assign, has_finalizer, owner};
use super::syncer::{ApiSyncer, Provider};
use crate::changes::Mark;
use crate::copy::Content;
use crate::problem;
use crate::provider::Mapped;
use crate::routing::{Assignment, Mode, Route, Routes};
use crate::store::CacheExt;

pub const LISTED_PROBLEMS: usize = 10;
/// Counting takes a pass over all objects, so it is not done for each of them.
const FRESH: Duration = Duration::from_millis(400);
/// With many objects a count lasts longer, so that counting takes a fixed share of a core.
const FRESH_PER_OBJECT: Duration = Duration::from_micros(100);
/// While this many objects wait, a count is soon wrong anyway, and lasts so many times as long.
const BACKLOG: (usize, u32) = (1000, 5);

/// One API of one binding.
#[derive(Debug, Default)]
pub struct SyncCounts {
    pub synced: i32,
    pub conflicts: i32,
    pub failed: i32,
    pub pending: i32,
    pub problems: Vec<(Key, Problem)>,
    /// The first problem of each kind that has a condition of its own.
    pub failure: Option<(Key, Problem)>,
    pub conflict: Option<(Key, Problem)>,
    pub denial: Option<(Key, Problem)>,
    /// The consumer keys of copies that have no object.
    pub stranded: Vec<Key>,
    pub recovery: Recovery,
    /// The objects that keep the binding from going, or the API from leaving its status.
    pub remaining: Vec<Key>,
    /// Why the objects here cannot be watched.
    pub unseen: Option<Problem>,
    /// Why the copies cannot be watched.
    pub unreached: Option<Problem>,
    /// Objects wait for their reconcile, or are having it.
    pub busy: bool,
    /// Every object has had a reconcile since the routes last changed.
    pub is_synced: bool,
}

/// By the binding's UID.
type Counts = BTreeMap<String, Rc<SyncCounts>>;

#[derive(Default)]
pub(super) struct CountsCache {
    /// With the time at which it was made.
    last: RefCell<Option<(Instant, Counts)>>,
    outdated: Cell<bool>,
    is_synced: RefCell<BTreeSet<String>>,
}

impl CountsCache {
    pub fn outdate(&self) {
        self.outdated.set(true);
    }

    pub fn discard(&self) {
        self.last.take();
        self.is_synced.take();
    }
}

/// Which of our copies a namespace at the provider holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Holdings {
    pub any: bool,
    /// Some are terminating, about to be, or stranded.
    pub unsettled: bool,
}

impl ApiSyncer {
    pub fn counts(&self, route: &Route) -> Option<Rc<SyncCounts>> {
        let mut last = self.all_counts.last.borrow_mut();
        if self.all_counts.outdated.get() {
            last.take_if(|(made, _)| made.elapsed() >= self.count_lasts());
        }
        let (made, all_counts) = last.get_or_insert_with(|| {
            self.all_counts.outdated.set(false);
            (Instant::now(), self.count())
        });
        if self.all_counts.outdated.get() {
            self.context.changes.at(
                Mark::Progress(route.binding.clone()),
                *made + self.count_lasts(),
            );
        }
        all_counts.get(&route.uid).cloned()
    }

    /// How long a count stands although objects change.
    fn count_lasts(&self) -> Duration {
        let waiting = self.queue.depth();
        let objects = u32::try_from(self.states.borrow().len().max(waiting)).unwrap_or(u32::MAX);
        let factor = if waiting >= BACKLOG.0 { BACKLOG.1 } else { 1 };
        FRESH.max(FRESH_PER_OBJECT * objects) * factor
    }

    fn count(&self) -> Counts {
        let routes = self.routes.borrow();
        let mut all_counts: BTreeMap<_, _> = routes
            .iter()
            .map(|route| (&route.uid, self.begin(route)))
            .collect();
        let states = self.states.borrow();
        for source in self.sources.known_in(ALL_NAMESPACES) {
            let assignment = assign(&routes, &source);
            let unbound = matches!(assignment, Assignment::Unbound | Assignment::Elsewhere(_));
            // A Binding must outlast the objects whose copies it keeps from another binding.
            let waits = |route: &&Route| {
                (unbound && route.reaches(&source.key.namespace))
                    || (route.leaving && self.is_kept_by(route, &source))
            };
            for route in routes
                .iter()
                .filter(|_| has_finalizer(&source))
                .filter(waits)
            {
                let counts = all_counts.entry(&route.uid).or_default();
                counts.remaining.push(source.key.clone());
            }
            if let Some(route) = assignment.route() {
                let state = states
                    .get(&source.key)
                    .filter(|(uid, _)| *uid == source.uid);
                let outcome = state
                    .map(|(_, state)| state.borrow().outcome.clone())
                    .unwrap_or_default();
                self.count_source(
                    all_counts.entry(&route.uid).or_default(),
                    assignment,
                    &source,
                    outcome,
                );
            }
        }
        for provider in self.providers.borrow().values() {
            for (route, key, _) in self.stranded(&routes, provider) {
                let counts = all_counts.entry(&route.uid).or_default();
                counts.recovery.missing += 1;
                counts.stranded.push(key);
            }
        }
        all_counts
            .into_iter()
            .map(|(uid, counts)| (uid.clone(), Rc::new(counts)))
            .collect()
    }

    fn begin(&self, route: &Route) -> SyncCounts {
        let api = &self.shape.api;
        let namespace = if self.shape.namespaced {
            &route.binding.namespace
        } else {
            ALL_NAMESPACES
        };
        let unseen = match self.sources.watch_error(namespace) {
            Some(failure) => Some(problem::local(format!("watch {api}"), &failure)),
            None if self.sources.knows(namespace) => None,
            None => Some(Problem::transient(format!("listing {api}"))),
        };
        let provider = self
            .provider(&route.connection)
            .filter(|_| route.mode != Mode::Release);
        let unreached = provider.and_then(|provider| provider.watch_error(route));
        let busy = !self.queue.is_idle(&route.connection);
        let mut is_synced = self.all_counts.is_synced.borrow_mut();
        if !busy
            && [&unseen, &unreached]
                .into_iter()
                .flatten()
                .all(|problem| !problem.is_transient)
        {
            is_synced.insert(route.uid.clone());
        }
        SyncCounts {
            unseen,
            unreached,
            busy,
            is_synced: is_synced.contains(&route.uid),
            ..SyncCounts::default()
        }
    }

    fn count_source(
        &self,
        counts: &mut SyncCounts,
        assignment: Assignment<'_>,
        source: &Object,
        outcome: Outcome,
    ) {
        match outcome {
            Outcome::Pending => counts.pending += 1,
            Outcome::Synced => counts.synced += 1,
            Outcome::Stuck(problem) => counts.add_problem(&source.key, &problem),
        }
        let (Assignment::Bound(route) | Assignment::Undecided(route)) = assignment else {
            return;
        };
        let to_delete = route.mode == Mode::Drain && self.shape.ours && !source.is_deleting();
        if route.leaving && (has_finalizer(source) || to_delete) {
            counts.remaining.push(source.key.clone());
        }
        if route.mode == Mode::Fenced
            && let Some(provider) = self.provider(&route.connection)
            && let Some(copy) = provider
                .look(&source.key)
                .copy()
                .filter(|copy| provider.is_ours(copy))
        {
            let content = Content::of(source, &self.context.skip);
            // Go kbind stamps no hash.
            let stamped = copy.annotations.get(annotation::CONTENT_HASH).is_some();
            if content.body_was_sent(copy) || (!stamped && content.has_same_body(copy)) {
                counts.recovery.matching += 1;
            } else {
                counts.recovery.differing += 1;
            }
        }
    }

    /// Our copies at this provider that have no object, each with its route and consumer key.
    pub(super) fn stranded<'a>(
        &self,
        routes: &'a Routes,
        provider: &Provider,
    ) -> Vec<(&'a Route, Key, Arc<Object>)> {
        let copies = provider.copies.known_in(ALL_NAMESPACES).into_iter();
        copies
            .filter(|copy| provider.is_ours(copy) && !copy.is_deleting())
            .filter_map(|copy| {
                let key = copy
                    .key
                    .in_namespace(provider.client.unmap(&copy.key.namespace)?);
                matches!(self.sources.get(&key), Lookup::Absent).then_some(())?;
                let covering = routes.covering(&key.namespace);
                let route = covering
                    .into_iter()
                    .find(|route| route.connection == provider.client.name)?;
                Some((route, key, copy))
            })
            .collect()
    }

    /// What stands at this Connection's provider for a consumer namespace; `None` if not known.
    pub fn holdings(&self, connection: &str, namespace: &str) -> Option<Holdings> {
        let routes = self.routes.borrow();
        if !self.shape.namespaced
            || !routes
                .covering(namespace)
                .iter()
                .any(|r| *r.connection == *connection)
        {
            return Some(Holdings::default());
        }
        let provider = self.provider(connection)?;
        let Mapped::To(there) = provider.client.map(namespace) else {
            return None;
        };
        provider.copies.knows(&there).then_some(())?;
        let mut holdings = Holdings::default();
        for copy in provider
            .copies
            .known_in(&there)
            .iter()
            .filter(|copy| provider.is_ours(copy))
        {
            let source = self.source(&Key::new(namespace, &copy.key.name));
            holdings.any = true;
            let lives = |source: Arc<Object>| {
                !source.is_deleting()
                    && owner(&source, copy, &provider.client.consumer_id) == Owner::Us
            };
            holdings.unsettled |= copy.is_deleting() || !source.is_some_and(lives);
        }
        Some(holdings)
    }
}

impl SyncCounts {
    pub fn add_problem(&mut self, key: &Key, problem: &Problem) {
        let entry = || (key.clone(), problem.clone());
        if problem::is_conflict(problem) {
            self.conflicts += 1;
            self.conflict.get_or_insert_with(entry);
        } else {
            self.failed += 1;
            self.failure.get_or_insert_with(entry);
        }
        if problem.reason == kbind_api::conditions::Reason::Forbidden {
            self.denial.get_or_insert_with(entry);
        }
        if self.problems.len() < LISTED_PROBLEMS {
            self.problems.push(entry());
        }
    }
}

impl Provider {
    pub fn is_ours(&self, copy: &Object) -> bool {
        copy.annotations.get(annotation::CONSUMER) == Some(&self.client.consumer_id)
    }

    /// Why this route's copies cannot all be seen.
    fn watch_error(&self, route: &Route) -> Option<Problem> {
        let what = format!("watch {}", self.resource.name());
        let mut scopes = self.client.scopes([route.binding.namespace.clone()]);
        let denied = self
            .copies
            .watch_error(ALL_NAMESPACES)
            .filter(Failure::is_denied);
        if let Some(failure) = denied.filter(|_| scopes.contains(ALL_NAMESPACES)) {
            // Where single namespaces work, the objects of the others say so themselves.
            scopes = self
                .copies
                .scopes()
                .into_iter()
                .filter(|scope| !scope.is_empty())
                .collect();
            scopes.retain(|scope| self.copies.scope_error(scope).is_none());
            if scopes.is_empty() {
                return Some(problem::remote(what, &failure));
            }
        }
        let failure = scopes
            .iter()
            .find_map(|scope| self.copies.scope_error(scope));
        let listing = scopes.iter().any(|scope| !self.copies.knows(scope));
        match failure {
            Some(failure) => Some(problem::remote(what, &failure)),
            None => listing.then(|| {
                Problem::transient(format!("listing {} at the provider", self.resource.name()))
            }),
        }
    }
}
