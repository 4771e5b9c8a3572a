//! Reads a provider's Events through a limited number of watches.
//!
//! Each watch takes a stream, and a watch in etcd too, since the API server caches no Events. So
//! the watches go to the namespaces where copies change, and the others are listed in turn.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kbind_client::watch::{self, Query};
use kbind_controller::{ALL_NAMESPACES, Watch};
use kube::Client;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use crate::store::start_watch;
use crate::work::Wake;

/// A namespace keeps its watch until its copies have rested for this long.
const TENURE: Duration = Duration::from_secs(30);
/// How often each namespace without a watch is listed, as far as [`PAUSES`] allows.
const ROUND: Duration = Duration::from_mins(1);
/// The shortest and the longest pause between two of those lists.
const PAUSES: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(5));
/// Many credentials may not read Events, and are not asked for them all the time.
const AFTER_DENIAL: Duration = Duration::from_mins(10);

/// An Event that has not been passed on before, and when it arrived.
pub type News = (Instant, Box<Event>);

pub struct EventWatchPool {
    client: Client,
    /// How many watches on single namespaces there may be.
    limit: usize,
    sender: mpsc::Sender<News>,
    started: Timestamp,
    scopes: RefCell<BTreeMap<Query, Scope>>,
}

struct Scope {
    namespace: Arc<str>,
    /// When one of its copies last changed.
    active: Option<Instant>,
    watch: Option<Watch>,
    cursor: Rc<Cursor>,
}

/// How far one collection has been read, by watches and lists alike.
struct Cursor {
    sender: mpsc::Sender<News>,
    version: Cell<Option<u64>>,
    /// Stands in for the version before the first list, and where versions are not numbers.
    time: Cell<Timestamp>,
    denied: Cell<Option<Instant>>,
}

impl EventWatchPool {
    pub fn new(client: &Client, limit: usize, sender: mpsc::Sender<News>) -> Self {
        Self {
            client: client.clone(),
            limit,
            sender,
            started: Timestamp::now(),
            scopes: RefCell::default(),
        }
    }

    /// Reads these queries from now on, each given with its namespace. `active` are the namespaces
    /// in which a copy has changed since the last call.
    pub fn assign(
        &self,
        queries: BTreeMap<Query, Arc<str>>,
        active: &BTreeSet<Arc<str>>,
        wake: &Wake,
    ) {
        let mut scopes = self.scopes.borrow_mut();
        scopes.retain(|query, _| queries.contains_key(query));
        for (query, namespace) in queries {
            let scope = scopes.entry(query).or_insert_with(|| self.scope(namespace));
            if active.contains(&scope.namespace) {
                scope.active = Some(Instant::now());
            }
            if scope
                .watch
                .take_if(|watch| watch.status().is_denied())
                .is_some()
            {
                scope.cursor.denied.set(Some(Instant::now()));
            }
        }
        let allowed = scopes
            .iter_mut()
            .filter(|(_, scope)| !scope.cursor.is_denied());
        // A list of a whole cluster's Events would cost more than their watch.
        let (wide, mut narrow): (Vec<_>, Vec<_>) =
            allowed.partition(|(_, scope)| *scope.namespace == *ALL_NAMESPACES);
        narrow.sort_by_cached_key(|(_, scope)| {
            let busy = scope.active.is_some_and(|time| time.elapsed() < TENURE);
            Reverse((busy, scope.watch.is_some()))
        });
        for (_, scope) in narrow.drain(self.limit.min(narrow.len())..) {
            scope.watch = None;
        }
        for (query, scope) in wide.into_iter().chain(narrow) {
            scope
                .watch
                .get_or_insert_with(|| self.watch(query, scope.cursor.clone(), wake));
        }
    }

    fn scope(&self, namespace: Arc<str>) -> Scope {
        Scope {
            namespace,
            active: None,
            watch: None,
            cursor: Rc::new(Cursor {
                sender: self.sender.clone(),
                version: Cell::default(),
                time: self.started.into(),
                denied: Cell::default(),
            }),
        }
    }

    fn watch(&self, query: &Query, cursor: Rc<Cursor>, wake: &Wake) -> Watch {
        let mut listing = false;
        start_watch(
            &self.client,
            query.clone(),
            wake,
            move |event| match event {
                watch::Event::Listing => listing = true,
                watch::Event::Applied(event) if listing => cursor.listed(event),
                watch::Event::Applied(event) => cursor.watched(event),
                watch::Event::Listed(version) => {
                    listing = false;
                    cursor.reach(&version);
                }
                _ => {}
            },
        )
    }

    /// Lists the namespaces that have no watch, one after the other, for ever.
    pub async fn visit_unwatched(self: Rc<Self>) -> Infallible {
        let mut last = Query::default();
        loop {
            let (next, count) = self.unwatched_after(&last);
            if let Some((query, cursor)) = next {
                self.visit(&query, &cursor).await;
                last = query;
            }
            let count = u32::try_from(count).unwrap_or(u32::MAX);
            sleep((ROUND / count.max(1)).clamp(PAUSES.0, PAUSES.1)).await;
        }
    }

    async fn visit(&self, query: &Query, cursor: &Cursor) {
        // A watch that begins meanwhile reads the same Events.
        let is_unwatched = || {
            self.scopes
                .borrow()
                .get(query)
                .is_some_and(|scope| scope.watch.is_none())
        };
        let each = |event| {
            if is_unwatched() {
                cursor.listed(event);
            }
        };
        match watch::list(&self.client, query, each).await {
            Ok(version) if is_unwatched() => cursor.reach(&version),
            Ok(_) => {}
            // New rights take a moment, so only a watch, which tries several times, finds a denial.
            Err(failure) => sleep(failure.retry_after().unwrap_or_default()).await,
        }
    }

    /// Whose turn comes after `last`, and how many take turns.
    fn unwatched_after(&self, last: &Query) -> (Option<(Query, Rc<Cursor>)>, usize) {
        let scopes = self.scopes.borrow();
        let mut waiting: Vec<_> = scopes.iter().collect();
        waiting.retain(|(_, scope)| scope.watch.is_none() && !scope.cursor.is_denied());
        let next = waiting
            .iter()
            .find(|(query, _)| *query > last)
            .or(waiting.first());
        (
            next.map(|(query, scope)| (Query::clone(query), scope.cursor.clone())),
            waiting.len(),
        )
    }
}

impl Cursor {
    fn is_denied(&self) -> bool {
        self.denied
            .get()
            .is_some_and(|time| time.elapsed() < AFTER_DENIAL)
    }

    fn reach(&self, version: &str) {
        self.version.set(version.parse().ok());
        self.time.set(Timestamp::now());
    }

    fn listed(&self, event: Event) {
        let is_new = match self.version.get().zip(version(&event).parse::<u64>().ok()) {
            Some((reached, version)) => version > reached,
            None => last_seen(&event).is_some_and(|time| time > self.time.get()),
        };
        if is_new {
            self.pass_on(event);
        }
    }

    fn watched(&self, event: Event) {
        self.reach(version(&event));
        self.pass_on(event);
    }

    fn pass_on(&self, event: Event) {
        let _ = self.sender.try_send((Instant::now(), Box::new(event)));
    }
}

fn version(event: &Event) -> &str {
    event
        .metadata
        .resource_version
        .as_deref()
        .unwrap_or_default()
}

fn last_seen(event: &Event) -> Option<Timestamp> {
    let series = event
        .series
        .as_ref()
        .and_then(|series| series.last_observed_time.as_ref());
    let precise = series.or(event.event_time.as_ref()).map(|time| time.0);
    precise.or(event
        .last_timestamp
        .as_ref()
        .or(event.metadata.creation_timestamp.as_ref())
        .map(|time| time.0))
}
