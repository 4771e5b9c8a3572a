//! Reads a provider's Events through a limited number of watches.
//!
//! Each watch takes a stream, and a watch in etcd too, since the API server caches no Events. So
//! the watches go to the namespaces where copies change, and the others are listed in turn.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::ops::Bound::{Excluded, Unbounded};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kbind_client::Api;
use kbind_client::watch::{self, Query};
use kbind_controller::Watch;
use kube::Client;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep};

use super::cursor::{Cursor, News};
use crate::store::resources;

/// A namespace keeps its watch until its copies have rested for this long.
const TENURE: Duration = Duration::from_secs(30);
/// How often each namespace without a watch is listed, as far as [`PAUSES`] allows.
const ROUND: Duration = Duration::from_mins(1);
/// The shortest and the longest pause between two of those lists.
const PAUSES: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(5));
/// Many credentials may not read Events, and are not asked for them all the time.
const AFTER_DENIAL: Duration = Duration::from_mins(10);

/// A namespace, which is empty for all of them, and a field selector.
pub type Collection = (Arc<str>, String);

pub struct EventWatchPool {
    events: Api,
    /// How many watches on single namespaces there may be.
    limit: usize,
    sender: mpsc::Sender<News>,
    started: Timestamp,
    scopes: RefCell<BTreeMap<Collection, Scope>>,
    /// The watches on single namespaces.
    narrow: RefCell<BTreeMap<Collection, Watch>>,
    /// The watches on all namespaces. They have no limit, since to list a whole cluster's Events
    /// would cost more.
    wide: RefCell<BTreeMap<Collection, Watch>>,
    failed: Rc<Notify>,
}

struct Scope {
    /// When one of its copies last changed.
    active: Option<Instant>,
    denied: Option<Instant>,
    cursor: Rc<Cursor>,
}

impl Scope {
    fn is_busy(&self) -> bool {
        self.active.is_some_and(|time| time.elapsed() < TENURE)
    }

    fn is_denied(&self) -> bool {
        self.denied
            .is_some_and(|time| time.elapsed() < AFTER_DENIAL)
    }
}

impl EventWatchPool {
    pub fn new(client: &Client, limit: usize, sender: mpsc::Sender<News>) -> Self {
        Self {
            events: resources::of::<Event>(client),
            limit,
            sender,
            started: Timestamp::now(),
            scopes: RefCell::default(),
            narrow: RefCell::default(),
            wide: RefCell::default(),
            failed: Rc::default(),
        }
    }

    /// Reads these collections from now on.
    pub fn assign(&self, collections: BTreeSet<Collection>) {
        for watches in [&self.narrow, &self.wide] {
            watches
                .borrow_mut()
                .retain(|it, _| collections.contains(it));
        }
        let mut before = self.scopes.take();
        let scopes = collections.into_iter().map(|collection| {
            let scope = before.remove(&collection).unwrap_or_else(|| Scope {
                active: None,
                denied: None,
                cursor: Rc::new(Cursor::new(self.sender.clone(), self.started)),
            });
            (collection, scope)
        });
        self.scopes.replace(scopes.collect());
        self.fill();
    }

    /// Ends the watches that are denied, and hands out all that are free.
    pub fn fill(&self) {
        for watches in [&self.narrow, &self.wide] {
            let (mut watches, mut scopes) = (watches.borrow_mut(), self.scopes.borrow_mut());
            for (collection, _) in watches.extract_if(.., |_, watch| watch.status().is_denied()) {
                if let Some(scope) = scopes.get_mut(&collection) {
                    scope.denied = Some(Instant::now());
                }
            }
        }
        for collection in self.scopes.borrow().keys() {
            self.offer_watch(collection);
        }
    }

    /// Waits until a watch begins or ceases to fail.
    pub async fn watch_failed(&self) {
        self.failed.notified().await;
    }

    /// A copy has changed in this namespace, so it should have a watch.
    pub fn mark_active(&self, namespace: &Arc<str>) {
        let mut marked = Vec::new();
        let mut scopes = self.scopes.borrow_mut();
        let from_there = scopes.range_mut((namespace.clone(), String::new())..);
        for (collection, scope) in from_there.take_while(|((it, _), _)| it == namespace) {
            scope.active = Some(Instant::now());
            marked.push(collection.clone());
        }
        drop(scopes);
        for collection in &marked {
            self.offer_watch(collection);
        }
    }

    fn watches(&self, (namespace, _): &Collection) -> &RefCell<BTreeMap<Collection, Watch>> {
        if namespace.is_empty() {
            &self.wide
        } else {
            &self.narrow
        }
    }

    fn is_watched(&self, collection: &Collection) -> bool {
        self.watches(collection).borrow().contains_key(collection)
    }

    /// Watches a collection if there is room. A busy one may take the watch of one that rests.
    fn offer_watch(&self, collection: &Collection) {
        let scopes = self.scopes.borrow();
        let scope = scopes.get(collection);
        let Some(scope) = scope.filter(|it| !it.is_denied() && !self.is_watched(collection)) else {
            return;
        };
        let mut watches = self.watches(collection).borrow_mut();
        if !collection.0.is_empty() && watches.len() >= self.limit {
            let rests = |other: &Collection| scopes.get(other).is_none_or(|it| !it.is_busy());
            if !scope.is_busy() || watches.extract_if(.., |it, _| rests(it)).next().is_none() {
                return;
            }
        }
        watches.insert(
            collection.clone(),
            self.watch(collection, scope.cursor.clone()),
        );
    }

    fn query(&self, (namespace, fields): &Collection) -> Query {
        Query {
            fields: fields.clone(),
            ..self.events.query(namespace)
        }
    }

    fn watch(&self, collection: &Collection, cursor: Rc<Cursor>) -> Watch {
        let (failed, mut is_listing) = (self.failed.clone(), false);
        let sink = move |event, health_changed| match event {
            watch::Event::Listing => is_listing = true,
            watch::Event::Applied(event) if is_listing => cursor.listed(event),
            watch::Event::Applied(event) => cursor.watched(event),
            watch::Event::Listed(version) => {
                is_listing = false;
                cursor.reach(&version);
            }
            _ if health_changed => failed.notify_one(),
            _ => {}
        };
        Watch::start_local(self.events.client(), self.query(collection), sink)
    }

    /// Lists the namespaces that have no watch, one after the other, for ever.
    pub async fn visit_unwatched(&self) -> Infallible {
        let mut last = Collection::default();
        loop {
            if let Some((collection, cursor)) = self.unwatched_after(&last) {
                // Its denial may have run out, or a watch may have come to rest.
                self.offer_watch(&collection);
                if !self.is_watched(&collection) {
                    self.visit(&collection, &cursor).await;
                }
                last = collection;
            }
            let watched = self.narrow.borrow().len() + self.wide.borrow().len();
            let unwatched = self.scopes.borrow().len() - watched;
            let unwatched = u32::try_from(unwatched).unwrap_or(u32::MAX);
            sleep((ROUND / unwatched.max(1)).clamp(PAUSES.0, PAUSES.1)).await;
        }
    }

    async fn visit(&self, collection: &Collection, cursor: &Cursor) {
        // A watch that begins meanwhile reads the same Events.
        let each = |event| {
            if !self.is_watched(collection) {
                cursor.listed(event);
            }
        };
        match watch::list(self.events.client(), &self.query(collection), each).await {
            Ok(version) if !self.is_watched(collection) => cursor.reach(&version),
            Ok(_) => {}
            // New rights take a moment, so only a watch, which tries several times, finds a denial.
            Err(failure) => sleep(failure.retry_after().unwrap_or_default()).await,
        }
    }

    /// The collection whose turn comes after `last`.
    fn unwatched_after(&self, last: &Collection) -> Option<(Collection, Rc<Cursor>)> {
        let scopes = self.scopes.borrow();
        let later = scopes.range::<Collection, _>((Excluded(last), Unbounded));
        let mut in_turn = later.chain(scopes.range::<Collection, _>(..=last));
        let (collection, scope) =
            in_turn.find(|(it, scope)| !scope.is_denied() && !self.is_watched(it))?;
        Some((collection.clone(), scope.cursor.clone()))
    }
}
