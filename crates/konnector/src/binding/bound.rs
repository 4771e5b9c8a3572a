//! One binding in one pass: its routes, and how far the lanes have come with them.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use kbind_api::conditions::Reason;
use kbind_api::core::Binding;
use kbind_client::Item;
use kbind_controller::Problem;

use super::gate::connection_gate;
use super::route::{self, Gate, Mode, Route, Routes};
use crate::connection::State;
use crate::hub::Pass;
use crate::objects::{Lane, Tally};

pub struct Bound<'a> {
    pub binding: &'a Arc<Binding>,
    pub connection: Option<&'a State>,
    /// What the Connection alone allows.
    pub gate: Gate,
    /// What follows from that gate.
    pub mode: Mode,
    pub apis: Vec<BoundApi<'a>>,
}

pub struct BoundApi<'a> {
    pub name: &'a str,
    /// False if only the status still has it.
    pub listed: bool,
    pub gate: Gate,
    pub route: &'a Route,
    /// The route that new objects in the binding's namespace take instead.
    pub outranked_by: Option<&'a Route>,
    /// This cluster has a CRD of that name.
    pub has_crd: bool,
    pub lane: Option<Rc<Lane>>,
    pub tally: Option<Rc<Tally>>,
}

impl<'a> Bound<'a> {
    pub fn new(
        pass: &'a Pass<'a>,
        binding: &'a Arc<Binding>,
        table: &'a BTreeMap<String, Routes>,
    ) -> Self {
        let apis = route::apis(binding).into_iter().filter_map(|name| {
            let routes = table.get(name)?;
            let route = routes.0.iter().find(|route| route.uid == binding.uid())?;
            let lane = pass.context.lanes.get(name);
            Some(BoundApi {
                name,
                listed: route::lists(binding, name),
                gate: super::gate(pass, binding, name),
                route,
                outranked_by: routes
                    .covering(&route.binding.namespace)
                    .first()
                    .copied()
                    .filter(|best| *best != route),
                has_crd: pass.context.world.crd(name).is_some()
                    || pass.context.world.is_crd_unreadable(name),
                tally: lane.as_ref().and_then(|lane| lane.tally(&route.uid)),
                lane,
            })
        });
        let connection = pass.connection_of(binding);
        let gate = connection_gate(binding, connection);
        let mode = route::mode(binding, &pass.standing(binding, gate.clone()));
        Self {
            binding,
            connection,
            gate,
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
        let mut tallies = self.apis.iter().filter_map(|api| api.tally.as_ref());
        self.mode == Mode::Drain
            && !self.is_drained()
            && tallies.all(|tally| tally.remaining.is_empty())
    }

    /// Whether each object that can be synced has had its turn. Unless `impatient`, none is pending.
    pub fn has_caught_up(&self, impatient: bool) -> bool {
        self.apis
            .iter()
            .all(|api| match (api.route.mode, &api.tally, &api.gate) {
                (Mode::Sync, Some(tally), _) => {
                    tally.warm && !tally.busy && (impatient || tally.pending == 0)
                }
                (Mode::Paused, _, Gate::Closed(problem)) => {
                    problem.reason != Reason::Pending || impatient
                }
                (mode, ..) => mode == Mode::Release,
            })
    }
}

impl BoundApi<'_> {
    /// Whether no object holds a finalizer on this route's account, or is still to be deleted.
    pub fn is_let_go(&self) -> bool {
        match &self.tally {
            // A CRD that was never ours to sync may not even be readable.
            _ if matches!(self.gate, Gate::Refused(_))
                && self.unseen().is_some_and(|problem| !problem.is_transient) =>
            {
                true
            }
            Some(tally) => tally.unseen.is_none() && tally.remaining.is_empty() && tally.warm,
            None => {
                !self.has_crd
                    || matches!(self.gate, Gate::Refused(_))
                    || self
                        .gate
                        .problem()
                        .is_some_and(|p| p.reason == Reason::SchemaRefused)
            }
        }
    }

    pub fn unseen(&self) -> Option<&Problem> {
        self.tally.as_ref()?.unseen.as_ref()
    }

    /// Why it is not being synced.
    pub fn problem(&self) -> Option<&Problem> {
        self.gate
            .problem()
            .or(self.unseen())
            .or_else(|| self.tally.as_ref()?.unreached.as_ref())
    }
}
