//! The Lease at the provider: a sign of life, and a fence around the consumer ID.
//!
//! A watch shows who holds the Lease, which goes into the Connection's state. Each [`beat`] reads it
//! live, asks the lineage whether this process may renew it, and does so. [`handover`] takes it from
//! another cluster, and removes it at the end.

mod beat;
mod handover;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kbind_api::names::annotation;
use kbind_client::watch::Query;
use kbind_client::{Api, Item, Key};
use kbind_controller::{ALL_NAMESPACES, Cache, Change, Problem};
use kube::ResourceExt;
use tokio::time::Instant;

use super::client::ProviderClient;
use super::lineage::holder;
use crate::changes::{Mark, Marker};
use crate::context::Context;
use crate::problem;
use crate::store::{CacheExt, Unconfirmed, resources};

const DURATION: Duration = Duration::from_mins(1);
const RENEWAL: Duration = Duration::from_secs(30);

/// What the Lease tells the provider of this cluster.
#[derive(PartialEq)]
pub struct Report {
    /// The hash of each bound API's schema, as JSON.
    pub schemas: String,
    /// Why a binding is not Ready.
    pub not_syncing: Option<String>,
}

/// What a renewal writes.
pub struct Beat {
    report: Report,
    taken_back: bool,
    /// If not, the Lease is read only because someone else has renewed it.
    is_due: bool,
}

pub struct Heartbeat {
    provider: Rc<ProviderClient>,
    resource: Api,
    leases: Cache<Lease>,
    state_marker: Marker,
    lease_marker: Marker,
    /// The mark of the last renewal that was judged, or made.
    judged: RefCell<Option<String>>,
    /// When it was last written, and with what.
    renewed: RefCell<Option<(Instant, Report)>>,
    /// Why the last renewal failed.
    refusal: RefCell<Option<Problem>>,
    unconfirmed: Unconfirmed,
    /// The Connection is leaving, and all that can be done about its Lease has been.
    is_removed: Cell<bool>,
    /// How often its removal has been tried.
    removals: Cell<u32>,
}

/// Whether it is the Lease at `own`, or another under the same consumer ID.
fn has_our_id(lease: &Lease, own: &Key, consumer_id: &str) -> bool {
    let named = lease.annotations().get(annotation::CONSUMER);
    lease.key() == *own || named.is_some_and(|id| id == consumer_id)
}

fn mark(lease: &Lease) -> Option<String> {
    lease.annotations().get(annotation::RENEWAL).cloned()
}

impl Heartbeat {
    pub(super) fn start(context: &Context, provider: &Rc<ProviderClient>) -> Self {
        let resource = resources::of::<Lease>(&provider.client);
        // Another Connection may use the same explicit ID, under a Lease of another name.
        let fields = if provider.has_fence {
            String::new()
        } else {
            format!("metadata.name={}", provider.lease.name)
        };
        let query = Query {
            fields,
            ..resource.query(&provider.namespace)
        };
        let (own, consumer_id) = (provider.lease.clone(), provider.consumer_id.clone());
        let matters = move |lease: Lease| has_our_id(&lease, &own, &consumer_id).then_some(lease);
        let changes = &context.changes;
        let state_marker = changes.marker(Mark::Connection(provider.name.clone()));
        let lease_marker = changes.marker(Mark::Lease(provider.name.clone()));
        let markers = [state_marker.clone(), lease_marker.clone()];
        let leases = Cache::builder(&provider.client, query)
            .filter_project(matters)
            .start_local(move |change| {
                if !matches!(change, Change::Echo { .. }) {
                    markers.iter().for_each(Marker::now);
                }
            });
        Self {
            provider: provider.clone(),
            resource,
            leases,
            state_marker,
            lease_marker,
            judged: RefCell::default(),
            renewed: RefCell::default(),
            refusal: RefCell::default(),
            unconfirmed: Unconfirmed::default(),
            is_removed: Cell::new(false),
            removals: Cell::new(0),
        }
    }

    /// The other cluster that holds this Lease under our consumer ID, if one does.
    fn rival<'a>(&self, lease: &'a Lease) -> Option<&'a str> {
        let provider = &self.provider;
        let is_ours = has_our_id(lease, &provider.lease, &provider.consumer_id);
        holder(lease).filter(|holder| is_ours && *holder != provider.cluster)
    }

    /// Another cluster that holds our consumer ID, however long ago it was last seen. A clone has
    /// the identity of this one.
    pub fn fenced_by(&self) -> Option<String> {
        self.leases
            .known_in(ALL_NAMESPACES)
            .iter()
            .find_map(|lease| self.rival(lease).map(str::to_owned))
            .or_else(|| {
                self.provider
                    .lineage
                    .is_fenced()
                    .then(|| self.provider.cluster.clone())
            })
    }

    fn own(&self) -> Option<Arc<Lease>> {
        self.leases.get(&self.provider.lease).present()
    }

    /// Why we cannot be sure that no other cluster has the consumer ID.
    pub fn uncertainty(&self) -> Option<Problem> {
        if !self.leases.knows(ALL_NAMESPACES) {
            match self.leases.watch_error(ALL_NAMESPACES) {
                None => return Some(Problem::transient("listing Leases")),
                Some(failure) if self.provider.has_fence => {
                    return Some(problem::remote("watch Leases", &failure));
                }
                Some(_) => {}
            }
        }
        if !self.provider.lineage.is_trusted() {
            let cause = self.refusal().or_else(|| self.provider.lineage.wait());
            return Some(cause.unwrap_or_else(|| Problem::transient("taking the Lease")));
        }
        if !self.provider.has_fence || self.is_removed.get() {
            return None;
        }
        let expiry = self
            .renewed
            .borrow()
            .as_ref()
            .map(|(time, _)| *time + DURATION);
        match expiry.filter(|expiry| *expiry > Instant::now() && self.own().is_some()) {
            Some(expiry) => {
                self.state_marker.at(expiry);
                None
            }
            None => Some(
                self.refusal()
                    .unwrap_or_else(|| Problem::transient("taking the Lease")),
            ),
        }
    }

    pub fn refusal(&self) -> Option<Problem> {
        self.refusal
            .borrow()
            .clone()
            .filter(|problem| !problem.is_transient)
    }

    /// Whether the first attempt to write the Lease is still to end.
    pub fn is_untried(&self) -> bool {
        self.renewed.borrow().is_none() && self.refusal().is_none() && !self.is_removed.get()
    }

    /// Whether the Lease says that its copies are still to be taken back.
    pub fn was_taken(&self) -> bool {
        self.own().is_some_and(|lease| {
            holder(&lease) == Some(&self.provider.cluster)
                && lease.annotations().contains_key(annotation::TAKEN_FROM)
        })
    }

    /// The beat that is due now, if one is. It leaves a mark for the time of the next one.
    /// `taken_back` ends a take-over.
    pub fn next_beat(&self, report: Report, taken_back: bool) -> Option<Beat> {
        self.is_removed.set(false);
        self.removals.set(0);
        let (now, lineage) = (Instant::now(), &self.provider.lineage);
        let renewed = self.renewed.borrow();
        let unchanged = renewed.as_ref().filter(|(_, sent)| *sent == report);
        let is_known = self.leases.knows(ALL_NAMESPACES);
        let is_outdated = (is_known && self.own().is_none()) || (taken_back && self.was_taken());
        let next = unchanged.map(|(time, _)| *time + RENEWAL);
        let next = next.filter(|next| *next > now && !is_outdated);
        let wait = lineage.waits_until().filter(|until| *until > now);
        for time in next.into_iter().chain(wait) {
            self.lease_marker.at(time);
        }
        let seen = self.own().as_deref().and_then(mark);
        let is_news = seen.is_some() && seen != *self.judged.borrow();
        let is_due = next.is_none() || !lineage.is_trusted();
        ((is_due || is_news) && (is_known || !self.provider.has_fence)).then_some(Beat {
            report,
            taken_back,
            is_due,
        })
    }
}
