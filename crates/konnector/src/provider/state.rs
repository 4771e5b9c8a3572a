//! All that is known of one Connection at one moment.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use kbind_api::conditions::Reason;
use kbind_api::core::{Connection, ExportedApi, Place, PullPolicy, SchemaSource};
use kbind_api::names::annotation;
use kbind_client::{Item, Key};
use kbind_controller::Problem;
use tokio::time::Instant;

use super::claims::Claims;
use super::client::ProviderClient;
use super::exports::{Exports, Offers};
use super::heartbeat::Heartbeat;
use super::probe::Probe;
use super::secret;
use super::token::Renewal;
use crate::context::Context;

#[derive(Clone)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts about one Connection"
)]
pub struct ConnectionState {
    pub name: Arc<str>,
    pub object: Arc<Connection>,
    pub in_shard: bool,
    /// It follows from the pins and the Secret alone, so it is known while the provider is down.
    pub place: Option<Place>,
    pub secret_problem: Option<Problem>,
    /// Why its gateway gives no token.
    pub renewal_problem: Option<Problem>,
    /// Why nothing can cross, be it the Secret, the provider or the fence.
    pub problem: Option<Problem>,
    /// The other cluster that has the consumer ID.
    pub fenced_by: Option<String>,
    /// The consumer ID has been taken over, and the copies are being taken back.
    pub just_taken_over: bool,
    pub offers: Result<Rc<Offers>, Problem>,
    /// It is being deleted.
    pub leaving: bool,
    /// `object` is a stand-in, which is suspended.
    pub unreadable: bool,
    pub(super) renewal: Option<Rc<Renewal>>,
    pub(super) probe: Option<Rc<Probe>>,
    pub(super) pinned: Option<Rc<Pinned>>,
}

/// What runs as long as the cluster that answers is the one that the Connection has pinned.
pub(super) struct Pinned {
    /// That cluster's identity.
    pub uid: String,
    pub provider: Rc<ProviderClient>,
    pub heartbeat: Rc<Heartbeat>,
    pub exports: Exports,
    pub just_taken_over_since: Cell<Option<Instant>>,
}

impl ConnectionState {
    /// The state of a Connection whose provider has not been reached.
    pub(super) fn new(context: &Context, object: Arc<Connection>) -> Self {
        let unreached = Problem::new(Reason::Pending, "the provider has not been reached");
        Self {
            name: object.key().name,
            in_shard: context.caches.in_shard(&object),
            place: None,
            secret_problem: None,
            renewal_problem: None,
            renewal: None,
            problem: None,
            fenced_by: None,
            just_taken_over: false,
            offers: Err(unreached),
            leaving: object.is_deleting(),
            unreadable: context.caches.connections.is_unreadable(&object.key()),
            probe: None,
            pinned: None,
            object,
        }
    }

    /// Whether the two call for the same work. They may differ in single offers, in the wording of
    /// their problem, and in the parts of the object's status that nothing is decided on.
    pub fn is_alike(&self, other: &Self) -> bool {
        fn facts(state: &ConnectionState) -> impl PartialEq {
            let (object, problem) = (&state.object, state.problem.as_ref());
            let shown = object.status.as_ref().filter(|_| state.offers.is_err());
            (
                (object.uid(), object.metadata.generation, state.take_over()),
                (
                    state.in_shard,
                    state.leaving,
                    state.unreadable,
                    state.just_taken_over,
                ),
                (&state.place, &state.fenced_by, state.offers.as_ref().err()),
                shown.map(|status| &status.exported_apis),
                problem.map(|problem| (problem.reason, problem.is_transient)),
                state.pinned.as_ref().map(Rc::as_ptr),
            )
        }
        facts(self) == facts(other)
    }

    /// The APIs whose offer has appeared, changed or gone, if both states know the offers.
    pub fn offers_changed_since<'a>(&'a self, old: &'a Self) -> Vec<&'a str> {
        match (&old.offers, &self.offers) {
            (Ok(old), Ok(new)) if !Rc::ptr_eq(old, new) => {
                let gone = old.keys().filter(|api| !new.contains_key(*api));
                let changed = new.keys().filter(|api| old.get(*api) != new.get(*api));
                gone.chain(changed).map(String::as_str).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Where its kubeconfig is.
    pub fn secret(&self) -> Key {
        secret::key(&self.object)
    }

    pub fn provider(&self) -> Option<&Rc<ProviderClient>> {
        Some(&self.pinned.as_ref()?.provider)
    }

    /// The identity of the provider, if that is the pinned one or none has been pinned yet.
    pub fn provider_uid(&self) -> Option<&str> {
        Some(&self.pinned.as_ref()?.uid)
    }

    pub fn heartbeat(&self) -> Option<&Rc<Heartbeat>> {
        Some(&self.pinned.as_ref()?.heartbeat)
    }

    pub fn claims(&self) -> Option<&Claims> {
        self.provider()?.claims.as_ref()
    }

    pub fn schema_source(&self) -> Option<SchemaSource> {
        self.pinned.as_ref()?.exports.active()
    }

    pub fn just_taken_over_since(&self) -> Option<Instant> {
        self.pinned.as_ref()?.just_taken_over_since.get()
    }

    pub fn last_contact(&self) -> Option<Instant> {
        Some(self.probe.as_ref()?.last_contact())
    }

    /// It is `None` without a gateway.
    pub fn token_overdue(&self) -> Option<Duration> {
        Some(self.renewal.as_ref()?.overdue())
    }

    pub fn is_ready(&self) -> bool {
        self.problem.is_none() && self.offers.is_ok() && !self.unreadable
    }

    /// Whether it wants the CRD of every export. One that cannot be read may do so.
    pub fn pulls_all(&self) -> bool {
        (self.object.spec.schema.pull_policy == PullPolicy::All || self.unreadable) && !self.leaving
    }

    /// All that the provider exports, or did when it was last seen.
    pub fn exported_apis(&self) -> Vec<ExportedApi> {
        match (&self.offers, &self.object.status) {
            (Ok(offers), _) => offers.values().map(|offer| offer.api.clone()).collect(),
            (Err(_), Some(status)) => status.exported_apis.clone(),
            (Err(_), None) => Vec::new(),
        }
    }

    /// What the provider exports, or did when it was last seen.
    pub fn exported(&self, api: &str) -> Option<&ExportedApi> {
        match &self.offers {
            Ok(offers) => offers.get(api).map(|offer| &offer.api),
            Err(_) => self
                .object
                .status
                .as_ref()?
                .exported_apis
                .iter()
                .find(|exported| exported.name == api),
        }
    }

    /// Whether the provider has ever said what it exports. A restored Connection has no status.
    pub fn has_known_exports(&self) -> bool {
        let mut shown = self.object.status.iter();
        self.offers.is_ok() || shown.any(|status| !status.exported_apis.is_empty())
    }

    pub fn serves(&self, api: &str, version: &str) -> bool {
        self.exported(api)
            .is_some_and(|exported| exported.versions.iter().any(|served| served == version))
    }

    /// The cluster that the user wants to take the consumer ID from.
    pub fn take_over(&self) -> Option<&str> {
        self.object
            .metadata
            .annotations
            .as_ref()?
            .get(annotation::TAKE_OVER)
            .map(|from| from.trim())
    }

    pub(super) fn fence(&self, provider: &ProviderClient) -> Option<Problem> {
        let (holder, id) = (self.fenced_by.as_ref()?, &provider.consumer_id);
        let misnamed = match self.take_over() {
            Some(named) if named != holder => format!("; the annotation names {named:?} instead"),
            _ => String::new(),
        };
        let rival = if *holder == provider.cluster {
            "another cluster with this one's identity (one is a clone of the other's etcd)"
                .to_owned()
        } else {
            format!("the cluster {holder}")
        };
        let message = format!(
            "{rival} holds the consumer ID {id}, so nothing syncs; if this cluster replaces it, run `kbind recover`, or annotate this Connection with {}={holder}{misnamed}",
            annotation::TAKE_OVER,
        );
        Some(Problem::new(Reason::ConsumerIDInUse, message))
    }

    /// Whether its Lease is removed, cannot be, or is another shard's to remove.
    pub fn is_done_with_provider(&self) -> bool {
        let heartbeat = self.heartbeat();
        let is_out_of_reach = self.problem.as_ref().is_some_and(|it| !it.is_transient)
            && heartbeat.is_none_or(|it| !it.may_appear());
        heartbeat.is_some_and(|it| it.is_removed()) || is_out_of_reach || !self.in_shard
    }
}
