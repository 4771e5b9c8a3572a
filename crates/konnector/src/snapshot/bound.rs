//! One binding at one moment: its routes, and how far the syncers have come with them.

use std::rc::Rc;
use std::sync::Arc;

use kbind_api::conditions::Reason;
use kbind_api::core::Binding;
use kbind_client::Key;
use kbind_controller::Problem;

use super::Snapshot;
use super::bindings::BindingEntry;
use super::eligibility::connection_eligibility;
use crate::metrics::ObjectCounts;
use crate::objects::{ApiSyncer, SyncCounts};
use crate::provider::ConnectionState;
use crate::related::{BindingFacts, Related};
use crate::routing::{self, Eligibility, Mode, Route};

pub struct Bound<'a> {
    pub entry: &'a BindingEntry,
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

impl Snapshot {
    pub fn bound(&self, key: &Key) -> Option<Bound<'_>> {
        let (entry, caches) = (self.bindings.get(key)?, &self.context.caches);
        let binding = &entry.object;
        let apis = routing::apis(binding).into_iter().filter_map(|name| {
            let routes = self.routes.get(name)?;
            let (route, syncer) = (routes.of(key)?, self.syncers.get(name));
            let best = routes.covering(&key.namespace).first().copied();
            Some(BoundApi {
                name,
                listed: routing::lists(binding, name),
                eligibility: self.eligibility(binding, name),
                route,
                outranked_by: best.filter(|best| best.binding != *key),
                has_crd: caches.crd(name).is_some() || caches.is_crd_unreadable(name),
                counts: syncer.as_ref().and_then(|syncer| syncer.counts(route)),
                syncer,
            })
        });
        let connection = self.connection_of(binding);
        let eligibility = connection_eligibility(binding, connection);
        Some(Bound {
            entry,
            binding,
            connection,
            mode: routing::mode(binding, &self.standing(binding, eligibility.clone())),
            eligibility,
            apis: apis.collect(),
        })
    }
}

impl Bound<'_> {
    /// A binding whose Connection does not exist is every shard's.
    pub fn is_in_shard(&self) -> bool {
        self.connection.is_none_or(|state| state.in_shard)
    }

    /// What the related resources need to know, unless the binding covers none.
    pub(super) fn related_facts(&self) -> Option<BindingFacts> {
        let state = self.connection.filter(|_| self.mode != Mode::Release)?;
        let exported = self.apis.iter().filter(|api| {
            let problem = api.eligibility.problem();
            api.route.mode != Mode::Release
                && problem.is_none_or(|problem| problem.reason != Reason::APINotExported)
        });
        let mut counts = self.apis.iter().filter_map(|api| api.counts.as_ref());
        Some(BindingFacts {
            binding: self.binding.clone(),
            connection: state.name.clone(),
            place: state.place.clone()?,
            provider: state.provider().cloned(),
            in_shard: state.in_shard,
            active: self.is_active() && !self.may_be_drained(),
            just_taken_over: state.just_taken_over,
            drained: self.mode == Mode::Drain && self.is_drained(),
            apis: exported.map(|api| api.name.to_owned()).collect(),
            objects_synced: counts.all(|counts| counts.is_settled),
        })
    }

    /// Its share of the metric `kbind_objects`.
    pub(super) fn object_counts(&self, related: &Related) -> Vec<ObjectCounts> {
        let rows = self.apis.iter().filter_map(|api| {
            let counts = api.counts.as_ref()?;
            let related = related.failures(&api.route.uid, api.name);
            let row = [
                counts.synced,
                counts.conflicts + related.conflicts,
                counts.failed + related.failed,
                counts.recovery.missing,
                counts.pending,
            ];
            Some((api.name.to_owned(), row))
        });
        rows.collect()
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
            && self.apis.iter().all(BoundApi::is_released)
    }

    /// Whether it is draining, and it is not yet known if any object is left, as after a restart.
    fn may_be_drained(&self) -> bool {
        let mut all_counts = self.apis.iter().filter_map(|api| api.counts.as_ref());
        self.mode == Mode::Drain
            && !self.is_drained()
            && all_counts.all(|counts| counts.remaining.is_empty())
    }

    /// Whether each object that can be synced has had its reconcile, and none is pending. Once the
    /// wait `is_overdue`, pending objects no longer count.
    pub fn has_caught_up(&self, is_overdue: bool) -> bool {
        self.apis.iter().all(
            |api| match (api.route.mode, &api.counts, &api.eligibility) {
                (Mode::Sync, Some(counts), _) => {
                    counts.is_settled && !counts.busy && (is_overdue || counts.pending == 0)
                }
                (Mode::Paused, _, Eligibility::Closed(problem)) => {
                    problem.reason != Reason::Pending || is_overdue
                }
                (mode, ..) => mode == Mode::Release,
            },
        )
    }
}

impl BoundApi<'_> {
    /// Whether no object holds a finalizer on this route's account, or is still to be deleted.
    pub fn is_released(&self) -> bool {
        match &self.counts {
            // A CRD that was never ours to sync may not even be readable.
            _ if matches!(self.eligibility, Eligibility::Refused(_))
                && self.unseen().is_some_and(|problem| !problem.is_transient) =>
            {
                true
            }
            // A binding that never got its roles must not need them to go.
            Some(counts)
                if self.route.mode == Mode::Release
                    && self.route.leaving
                    && self.is_forbidden() =>
            {
                counts.remaining.is_empty()
            }
            Some(counts) => {
                counts.unseen.is_none() && counts.remaining.is_empty() && counts.is_settled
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

    /// Whether the konnector may not watch its objects here.
    pub fn is_forbidden(&self) -> bool {
        self.unseen()
            .is_some_and(|it| it.reason == Reason::Forbidden)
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
