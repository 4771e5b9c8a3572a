//! One binding in one reconcile: its routes, and how far the syncers have come with them.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use kbind_api::conditions::Reason;
use kbind_api::core::Binding;
use kbind_client::Item;
use kbind_controller::Problem;

use super::eligibility::connection_eligibility;
use crate::manager::Snapshot;
use crate::objects::{ApiSyncer, SyncCounts};
use crate::provider::ConnectionState;
use crate::routing::{self, Eligibility, Mode, Route, Routes};

pub struct Bound<'a> {
    pub binding: &'a Arc<Binding>,
    pub connection: Option<&'a ConnectionState>,
    /// What the Connection alone allows.
    pub eligibility: Eligibility,
    /// What follows from that eligibility.
    pub mode: Mode,
    pub apis: Vec<BoundApi<'a>>,
}

pub struct BoundApi<'a> {
    pub name: &'a str,
    /// False if only the status still has it.
    pub listed: bool,
    pub eligibility: Eligibility,
    pub route: &'a Route,
    /// The route that new objects in the binding's namespace take instead.
    pub outranked_by: Option<&'a Route>,
    /// This cluster has a CRD of that name.
    pub has_crd: bool,
    pub syncer: Option<Rc<ApiSyncer>>,
    pub counts: Option<Rc<SyncCounts>>,
}

impl<'a> Bound<'a> {
    pub fn new(
        snapshot: &'a Snapshot<'a>,
        binding: &'a Arc<Binding>,
        table: &'a BTreeMap<String, Routes>,
    ) -> Self {
        let apis = routing::apis(binding).into_iter().filter_map(|name| {
            let routes = table.get(name)?;
            let route = routes.0.iter().find(|route| route.uid == binding.uid())?;
            let syncer = snapshot.context.syncers.get(name);
            Some(BoundApi {
                name,
                listed: routing::lists(binding, name),
                eligibility: super::eligibility(snapshot, binding, name),
                route,
                outranked_by: routes
                    .covering(&route.binding.namespace)
                    .first()
                    .copied()
                    .filter(|best| *best != route),
                has_crd: snapshot.context.caches.crd(name).is_some()
                    || snapshot.context.caches.is_crd_unreadable(name),
                counts: syncer.as_ref().and_then(|syncer| syncer.counts(&route.uid)),
                syncer,
            })
        });
        let connection = snapshot.connection_of(binding);
        let eligibility = connection_eligibility(binding, connection);
        let mode = routing::mode(binding, &snapshot.standing(binding, eligibility.clone()));
        Self {
            binding,
            connection,
            eligibility,
            mode,
            apis: apis.collect(),
        }
    }

    pub fn connection_name(&self) -> &str {
        &self.binding.spec.connection_ref.name
    }

    /// Whether anything crosses for it.
    pub fn is_active(&self) -> bool {
        self.mode == Mode::Drain || self.apis.iter().any(|api| api.route.is_active())
    }

    /// Whether it is leaving, and no object is left to wait for.
    pub fn is_drained(&self) -> bool {
        self.binding.metadata.deletion_timestamp.is_some()
            && self.apis.iter().all(BoundApi::is_let_go)
    }

    /// Whether it is draining, and it is not yet known if any object is left, as after a restart.
    pub fn may_be_drained(&self) -> bool {
        let mut all_counts = self.apis.iter().filter_map(|api| api.counts.as_ref());
        self.mode == Mode::Drain
            && !self.is_drained()
            && all_counts.all(|counts| counts.remaining.is_empty())
    }

    /// Whether each object that can be synced has had its reconcile. Unless `impatient`, none is pending.
    pub fn has_caught_up(&self, impatient: bool) -> bool {
        self.apis.iter().all(
            |api| match (api.route.mode, &api.counts, &api.eligibility) {
                (Mode::Sync, Some(counts), _) => {
                    counts.is_synced && !counts.busy && (impatient || counts.pending == 0)
                }
                (Mode::Paused, _, Eligibility::Closed(problem)) => {
                    problem.reason != Reason::Pending || impatient
                }
                (mode, ..) => mode == Mode::Release,
            },
        )
    }
}

impl BoundApi<'_> {
    /// Whether no object holds a finalizer on this route's account, or is still to be deleted.
    pub fn is_let_go(&self) -> bool {
        match &self.counts {
            // A CRD that was never ours to sync may not even be readable.
            _ if matches!(self.eligibility, Eligibility::Refused(_))
                && self.unseen().is_some_and(|problem| !problem.is_transient) =>
            {
                true
            }
            Some(counts) => {
                counts.unseen.is_none() && counts.remaining.is_empty() && counts.is_synced
            }
            None => {
                !self.has_crd
                    || matches!(self.eligibility, Eligibility::Refused(_))
                    || self
                        .eligibility
                        .problem()
                        .is_some_and(|p| p.reason == Reason::SchemaRefused)
            }
        }
    }

    pub fn unseen(&self) -> Option<&Problem> {
        self.counts.as_ref()?.unseen.as_ref()
    }

    /// Why it is not being synced.
    pub fn problem(&self) -> Option<&Problem> {
        self.eligibility
            .problem()
            .or(self.unseen())
            .or_else(|| self.counts.as_ref()?.unreached.as_ref())
    }
}
