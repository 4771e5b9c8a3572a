//! The Lease at the provider: a sign of life, and a fence around the consumer ID.
//!
//! A watch shows who holds the Lease, which goes into the Connection's state. Each beat reads it
//! live, asks the lineage whether this process may renew it, and does so. [`handover`] takes it from
//! another cluster, and removes it at the end.

mod handover;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kbind_api::conditions::Reason;
use kbind_api::names::{annotation, label};
use kbind_client::untrusted::Untrusted;
use kbind_client::watch::{self, Query};
use kbind_client::{Api, Failure, Item, Key};
use kbind_controller::{ALL_NAMESPACES, Cache, Change, Problem};
use kube::ResourceExt;
use tokio::time::{Instant, sleep};

use super::client::ProviderClient;
use super::lineage::{Verdict, holder};
use crate::changes::{Mark, Marker};
use crate::context::Context;
use crate::problem;
use crate::store::{CacheExt, Unconfirmed, resources};

const DURATION: Duration = Duration::from_mins(1);
const RENEWAL: Duration = Duration::from_secs(30);
/// How long a konnector that still runs is given to answer a renewal from its clone.
const ANSWER: Duration = Duration::from_secs(2);

/// What a renewal writes.
pub struct Beat {
    /// The hash of each bound API's schema, as JSON.
    schemas: String,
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
    /// When it was last written, and with which schemas.
    renewed: RefCell<Option<(Instant, String)>>,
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

fn unwritten(failure: &Failure) -> Problem {
    problem::remote("write the heartbeat Lease", failure)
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
    pub fn doubt(&self) -> Option<Problem> {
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
    pub fn next_beat(&self, schemas: String, taken_back: bool) -> Option<Beat> {
        self.is_removed.set(false);
        self.removals.set(0);
        let (now, lineage) = (Instant::now(), &self.provider.lineage);
        let renewed = self.renewed.borrow();
        let unchanged = renewed.as_ref().filter(|(_, sent)| *sent == schemas);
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
            schemas,
            taken_back,
            is_due,
        })
    }

    /// Reads the Lease, and renews it if that is due or a clone needs an answer.
    pub async fn beat(&self, beat: Beat) -> Result<(), Problem> {
        let outcome = self.judge_and_renew(beat).await;
        let earlier = self.refusal.replace(outcome.clone().err());
        if let Some(problem) = self.refusal().filter(|it| earlier.as_ref() != Some(it)) {
            let connection = &*self.provider.name;
            tracing::warn!(connection, reason = %problem.reason, "{problem}");
        }
        outcome
    }

    /// The Leases of other Connections that have this cluster's identity and our consumer ID.
    async fn siblings(&self) -> Result<Vec<Lease>, Problem> {
        let (provider, mut found) = (&self.provider, Vec::new());
        let each = |item: Untrusted<Lease>| {
            found.extend(item.object.filter(|lease| {
                lease.key() != provider.lease
                    && holder(lease) == Some(&provider.cluster)
                    && lease.annotations().get(annotation::CONSUMER) == Some(&provider.consumer_id)
            }));
        };
        match watch::list(
            &provider.client,
            &self.resource.query(&provider.namespace),
            each,
        )
        .await
        {
            Err(failure) if !failure.is_denied() => Err(problem::remote("list Leases", &failure)),
            _ => Ok(found),
        }
    }

    /// Reads the Lease, and says what this process may do with it.
    async fn judge(&self) -> Result<(Lease, Verdict), Problem> {
        let (key, lineage) = (&self.provider.lease, &self.provider.lineage);
        let lease = match self.resource.get::<Lease>(key).await {
            Ok(lease) => lease,
            Err(failure) => {
                // Credentials without Leases have no fence, and sync all the same.
                if !self.provider.has_fence && matches!(failure.code(), Some(403 | 404)) {
                    lineage.judge(key, None).await?;
                }
                return Err(unwritten(&failure));
            }
        };
        let verdict = match &lease {
            Some(lease) if self.rival(lease).is_some() => Verdict::Abstain,
            // A clone must not get past the fence with a Connection of a new name.
            None if !lineage.is_trusted() => {
                let stranger = lineage.stranger(self.siblings().await?).await?;
                lineage.judge(key, stranger.as_ref()).await?
            }
            _ => lineage.judge(key, lease.as_ref()).await?,
        };
        self.judged.replace(lease.as_ref().and_then(mark));
        if let Some(lease) = &lease {
            self.leases.observe(lease.clone());
        }
        Ok((lease.unwrap_or_default(), verdict))
    }

    async fn judge_and_renew(&self, beat: Beat) -> Result<(), Problem> {
        let began = Instant::now();
        let (lease, verdict) = self.judge().await?;
        // What it has shown may open or close the fence, which must not wait for the renewal.
        self.state_marker.now();
        if verdict == Verdict::Abstain || (verdict == Verdict::Renew && !beat.is_due) {
            return Ok(());
        }
        let renewed = self.renew(lease, &beat.schemas, beat.taken_back).await;
        // Without an explicit consumer ID, the sync does not depend on a Lease that can be written.
        if verdict == Verdict::Knock
            && renewed.as_ref().is_err_and(|problem| {
                !problem.is_transient
                    && matches!(problem.reason, Reason::Forbidden | Reason::Refused)
            })
            && !self.provider.has_fence
        {
            self.provider.lineage.trust();
        }
        renewed?;
        self.renewed.replace(Some((began, beat.schemas)));
        if verdict == Verdict::Knock {
            sleep(ANSWER).await;
            self.judge().await?;
        }
        Ok(())
    }

    async fn renew(
        &self,
        mut lease: Lease,
        schemas: &str,
        taken_back: bool,
    ) -> Result<(), Problem> {
        lease.metadata.namespace = Some(self.provider.lease.namespace.to_string());
        lease.metadata.name = Some(self.provider.lease.name.to_string());
        lease
            .labels_mut()
            .insert(label::MANAGED.to_owned(), "true".to_owned());
        let marks = [
            (annotation::CONNECTION, &*self.provider.name),
            (annotation::CONSUMER, &self.provider.consumer_id),
            (annotation::SCHEMAS, schemas),
        ];
        lease
            .annotations_mut()
            .extend(marks.map(|(name, value)| (name.to_owned(), value.to_owned())));
        if taken_back {
            lease.annotations_mut().remove(annotation::TAKEN_FROM);
        }
        self.provider.lineage.announce(&mut lease, false).await?;
        let written = async {
            match self.write(lease.clone()).await {
                Err(failure) if failure.is_missing_namespace() => {
                    resources::create_namespace(&self.provider.client, &self.provider.namespace)
                        .await?;
                    self.write(lease).await
                }
                other => other,
            }
        };
        written.await.map_err(|failure| unwritten(&failure))
    }

    /// Writes an announced Lease as ours, unless it has changed since it was read.
    async fn write(&self, mut lease: Lease) -> Result<(), Failure> {
        let was_ours = holder(&lease) == Some(&self.provider.cluster);
        let spec = lease.spec.get_or_insert_default();
        spec.holder_identity = Some(self.provider.cluster.clone());
        spec.lease_duration_seconds = DURATION.as_secs().try_into().ok();
        if !was_ours {
            spec.acquire_time = spec.renew_time.clone();
        }
        let written: Lease = if lease.metadata.resource_version.is_some() {
            self.resource.replace(&lease.key(), &lease).await?
        } else {
            let created = self.resource.create(&self.provider.namespace, &lease);
            created
                .await
                .inspect_err(|failure| self.unconfirmed.note(failure))?
        };
        if written.key() == self.provider.lease {
            self.provider.lineage.confirm(&written);
            self.judged.replace(mark(&written));
        }
        self.leases.observe(written);
        Ok(())
    }
}
