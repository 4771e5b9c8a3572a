//! All that the konnector derives from its caches, kept up to date piece by piece.
//!
//! ```text
//! marks → bindings, Connection states → CRD states → routes → syncers → related rules → queues
//! ```
//!
//! [`refresh`] takes the marks and recomputes, in that order, only what they touch. It never
//! awaits, so the syncers and the related resources never see half of a change. The only way to
//! read a [`Snapshot`] is through [`SharedSnapshot::read`], which refreshes it first. A reconcile
//! therefore never plans on routes or counts that are older than the caches.

mod bindings;
mod bound;
mod eligibility;
mod index;
mod refresh;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use kbind_api::core::Binding;
use kbind_client::Key;
use kbind_controller::Problem;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use self::bindings::Bindings;
pub use self::bindings::SettleAttempt;
pub use self::bound::{Bound, BoundApi};
use self::index::Index;
use crate::changes::Mark;
use crate::context::Context;
use crate::crd::{CrdState, Findings};
use crate::events::EventMirror;
use crate::metrics::ObjectGauges;
use crate::objects::ApiSyncers;
use crate::provider::{ConnectionState, Session};
use crate::queues::Queues;
use crate::related::Related;
use crate::routing::Routes;

/// Marks that come close together share a refresh, unless a reconcile asks for one sooner.
const PAUSE: Duration = Duration::from_millis(10);
/// How long a take-over waits for objects that stay pending.
const TAKE_BACK: Duration = Duration::from_mins(1);

pub struct Snapshot {
    pub context: Rc<Context>,
    pub syncers: ApiSyncers,
    pub related: Rc<Related>,
    pub bindings: Bindings,
    connections: BTreeMap<Arc<str>, ConnectionEntry>,
    /// The Connections that care about every export, whether or not a binding lists it.
    wide_connections: BTreeSet<Arc<str>>,
    /// The Connections that read each Secret.
    secret_users: Index<Key, Arc<str>>,
    /// The APIs that this shard looks after.
    apis: BTreeMap<Arc<str>, ApiEntry>,
    /// The APIs whose CRD follows each Connection.
    followers: Index<Arc<str>, Arc<str>>,
    /// The routes of each API that any binding has.
    routes: BTreeMap<Arc<str>, Rc<Routes>>,
    gauges: ObjectGauges,
}

pub struct ConnectionEntry {
    pub state: ConnectionState,
    /// Since when its status has been transient.
    pub transient_since: Cell<Option<Instant>>,
    session: Session,
    events: Option<EventMirror>,
}

#[derive(Default)]
pub struct ApiEntry {
    pub crd: CrdState,
    pub findings: Rc<RefCell<Findings>>,
}

impl Snapshot {
    pub fn connection_entry(&self, name: &str) -> Option<&ConnectionEntry> {
        self.connections.get(name)
    }

    pub fn connection(&self, name: &str) -> Option<&ConnectionState> {
        self.connection_entry(name).map(|entry| &entry.state)
    }

    pub fn connection_of(&self, binding: &Binding) -> Option<&ConnectionState> {
        self.connection(&binding.spec.connection_ref.name)
    }

    pub fn connections(&self) -> impl Iterator<Item = &ConnectionState> {
        self.connections.values().map(|entry| &entry.state)
    }

    pub fn users_of(&self, secret: &Key) -> impl Iterator<Item = &ConnectionState> {
        let names = self.secret_users.get(secret);
        names.filter_map(|name| self.connection(name))
    }

    pub fn api(&self, name: &str) -> Option<&ApiEntry> {
        self.apis.get(name)
    }

    pub fn crd(&self, api: &str) -> Option<&CrdState> {
        self.api(api).map(|entry| &entry.crd)
    }

    /// Why a CRD that follows this Connection is not as the provider has it.
    pub fn crd_problem(&self, connection: &str) -> Option<Problem> {
        let problems = self.followers.get(connection).filter_map(|api| {
            let crd = self.crd(api)?;
            crd.problem.clone().or_else(|| crd.held_problem(api))
        });
        problems.min_by_key(|problem| !problem.is_transient)
    }

    /// The bindings that use a Connection, oldest first.
    pub fn bound_to(&self, connection: &str) -> impl Iterator<Item = Bound<'_>> {
        let keys = self.bindings.of_connection(connection);
        keys.filter_map(|key| self.bound(key))
    }

    /// Whether a Connection is being deleted, and needs its provider no more.
    pub fn is_finished(&self, state: &ConnectionState) -> bool {
        state.leaving && !self.bindings.any_uses(&state.name) && state.is_done_with_provider()
    }

    /// Whether a Connection is being deleted, and nothing is left to do but remove its finalizer.
    pub fn may_remove_finalizer(&self, state: &ConnectionState) -> bool {
        let caches = &self.context.caches;
        self.is_finished(state)
            || (state.leaving && caches.is_uninstalling(&caches.connections.writer.api))
    }

    /// Whether a take-over has brought back all the copies that it can.
    pub fn has_taken_back(&self, state: &ConnectionState) -> bool {
        state.just_taken_over_since().is_some_and(|since| {
            let (mut bindings, is_overdue) =
                (self.bound_to(&state.name), since.elapsed() > TAKE_BACK);
            state.is_ready() && bindings.all(|bound| bound.has_caught_up(is_overdue))
        })
    }
}

/// The snapshot as the reconcilers share it.
pub struct SharedSnapshot {
    pub context: Rc<Context>,
    pub queues: Queues,
    snapshot: RefCell<Snapshot>,
    refreshed: Notify,
}

impl SharedSnapshot {
    pub fn new(context: &Rc<Context>, syncers: ApiSyncers, related: Rc<Related>) -> Self {
        let snapshot = Snapshot {
            context: context.clone(),
            syncers,
            related,
            bindings: Bindings::default(),
            connections: BTreeMap::new(),
            wide_connections: BTreeSet::new(),
            secret_users: Index::default(),
            apis: BTreeMap::new(),
            followers: Index::default(),
            routes: BTreeMap::new(),
            gauges: ObjectGauges::default(),
        };
        Self {
            context: context.clone(),
            queues: Queues::new(&context.caches),
            snapshot: RefCell::new(snapshot),
            refreshed: Notify::new(),
        }
    }

    /// Waits until this cluster's caches can answer, and calls `read` on a snapshot that reflects
    /// them. Whatever it concludes may be out of date after the next await.
    pub async fn read<R>(&self, read: impl FnOnce(&Snapshot) -> R) -> R {
        self.read_as(None, read).await
    }

    /// [`Self::read`], for the reconcile of the Connection or binding that `own` names. That object
    /// is loaded anew, since a cache does not tell of our own writes until the watch shows them.
    pub async fn read_own<R>(&self, own: &Mark, read: impl FnOnce(&Snapshot) -> R) -> R {
        self.read_as(Some(own), read).await
    }

    async fn read_as<R>(&self, own: Option<&Mark>, read: impl FnOnce(&Snapshot) -> R) -> R {
        while self.refresh(own).is_err() {
            self.refreshed.notified().await;
        }
        read(&self.snapshot.borrow())
    }

    /// Fails while a cache of this cluster cannot answer. The marks then stay for later.
    fn refresh(&self, own: Option<&Mark>) -> Result<(), Problem> {
        if let Some(problem) = self.context.caches.unknown() {
            return Err(problem);
        }
        refresh::run(&mut self.snapshot.borrow_mut(), &self.queues, own);
        self.refreshed.notify_waiters();
        Ok(())
    }

    /// Refreshes the snapshot whenever something is marked, and tells `report` how that went.
    pub async fn follow_changes(&self, mut report: impl FnMut(Result<(), Problem>)) -> Infallible {
        loop {
            report(self.refresh(None));
            sleep(PAUSE).await;
            self.context.changes.marked().await;
        }
    }
}
