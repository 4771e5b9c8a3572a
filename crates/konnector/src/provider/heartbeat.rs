//! The Lease at the provider: a sign of life, and a fence around the consumer ID.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kbind_api::conditions::Reason;
use kbind_api::core::ExportedApi;
use kbind_api::names::{annotation, label};
use kbind_client::untrusted::Untrusted;
use kbind_client::watch::{self, Query};
use kbind_client::{Api, Failure, Item, Object};
use kbind_controller::{ALL_NAMESPACES, Cache, Problem};
use kube::ResourceExt;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::ProviderClient;
use super::lineage::Verdict;
use crate::manager::Context;
use crate::problem;
use crate::store::{CacheExt, Unconfirmed, cache_of, resources};
use crate::work::Wake;

const DURATION: Duration = Duration::from_mins(1);
const RENEWAL: Duration = Duration::from_secs(30);
/// How long a konnector that still runs is given to answer a renewal from its clone.
const ANSWER: Duration = Duration::from_secs(2);
/// A Lease that is not removed in so many attempts of this length is left to expire.
const FAREWELLS: u32 = 3;
const FAREWELL: Duration = Duration::from_secs(15);

pub struct Heartbeat {
    provider: Rc<ProviderClient>,
    resource: Api,
    leases: Cache<Lease>,
    wake: Wake,
    /// The mark of the last renewal that was judged, or made.
    judged: RefCell<Option<String>>,
    /// When it was last written, and with which schemas.
    renewed: RefCell<Option<(Instant, String)>>,
    /// Why the last renewal failed.
    refusal: RefCell<Option<Problem>>,
    unconfirmed: Unconfirmed,
    parted: Cell<bool>,
    farewells: Cell<u32>,
}

pub(super) fn holder(lease: &Lease) -> Option<&str> {
    lease
        .spec
        .as_ref()?
        .holder_identity
        .as_deref()
        .filter(|holder| !holder.is_empty())
}

fn mark(lease: &Lease) -> Option<String> {
    lease.annotations().get(annotation::RENEWAL).cloned()
}

fn unwritten(failure: &Failure) -> Problem {
    problem::remote("write the heartbeat Lease", failure)
}

impl Heartbeat {
    pub fn start(context: &Context, provider: &Rc<ProviderClient>) -> Rc<Self> {
        let (resource, wake) = (
            resources::of::<Lease>(&provider.client),
            context.wake.clone(),
        );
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
        Rc::new(Self {
            provider: provider.clone(),
            resource,
            leases: cache_of(&provider.client, query, move |_| wake.now()),
            wake: context.wake.clone(),
            judged: RefCell::default(),
            renewed: RefCell::default(),
            refusal: RefCell::default(),
            unconfirmed: Unconfirmed::default(),
            parted: Cell::new(false),
            farewells: Cell::new(0),
        })
    }

    /// The other cluster that holds this Lease under our consumer ID, if one does.
    fn rival<'a>(&self, lease: &'a Lease) -> Option<&'a str> {
        let same_id = lease.key() == self.provider.lease
            || lease.annotations().get(annotation::CONSUMER) == Some(&self.provider.consumer_id);
        holder(lease).filter(|holder| same_id && *holder != self.provider.cluster)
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
        let fresh = self
            .renewed
            .borrow()
            .as_ref()
            .is_some_and(|(time, _)| time.elapsed() < DURATION);
        (self.provider.has_fence && !self.parted.get() && !(fresh && self.own().is_some())).then(
            || {
                self.refusal()
                    .unwrap_or_else(|| Problem::transient("taking the Lease"))
            },
        )
    }

    pub fn refusal(&self) -> Option<Problem> {
        self.refusal
            .borrow()
            .clone()
            .filter(|problem| !problem.is_transient)
    }

    /// Whether the first attempt to write the Lease is still to end.
    pub fn is_untried(&self) -> bool {
        self.renewed.borrow().is_none() && self.refusal().is_none() && !self.parted.get()
    }

    /// Whether the Lease says that its copies are still to be taken back.
    pub fn was_taken(&self) -> bool {
        self.own().is_some_and(|lease| {
            holder(&lease) == Some(&self.provider.cluster)
                && lease.annotations().contains_key(annotation::TAKEN_FROM)
        })
    }

    fn job(&self) -> String {
        format!("Lease of Connection {}", self.provider.name)
    }

    /// Renews the Lease when that is due. `taken_back` ends a take-over.
    pub fn beat(
        self: &Rc<Self>,
        context: &Context,
        schemas: &BTreeMap<&str, String>,
        taken_back: bool,
    ) {
        self.parted.set(false);
        self.farewells.set(0);
        let schemas = json!(schemas).to_string();
        let due = self
            .renewed
            .borrow()
            .as_ref()
            .filter(|(_, sent)| *sent == schemas)
            .map(|(time, _)| *time + RENEWAL);
        let expiry = self
            .renewed
            .borrow()
            .as_ref()
            .map(|(time, _)| *time + DURATION);
        if let Some(expiry) = expiry.filter(|expiry| *expiry > Instant::now()) {
            context.wake.at(expiry);
        }
        let known = self.leases.knows(ALL_NAMESPACES);
        let outdated = (known && self.own().is_none()) || (taken_back && self.was_taken());
        let next = due.filter(|due| *due > Instant::now() && !outdated);
        let wait = self.provider.lineage.waits_until();
        let wait = wait.filter(|until| *until > Instant::now());
        next.into_iter()
            .chain(wait)
            .for_each(|time| context.wake.at(time));
        let news = self.own().as_deref().and_then(mark);
        let news = news.filter(|mark| Some(mark) != self.judged.borrow().as_ref());
        let is_due = next.is_none() || !self.provider.lineage.is_trusted();
        if (is_due || news.is_some()) && (known || !self.provider.has_fence) {
            let stamp = format!("{schemas}{taken_back}{news:?}{wait:?}");
            let heartbeat = self.clone();
            context.jobs.ask(self.job(), &stamp, async move {
                let outcome = heartbeat.reconcile(schemas, taken_back, is_due).await;
                heartbeat.refusal.replace(outcome.clone().err());
                outcome
            });
        }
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

    async fn reconcile(
        &self,
        schemas: String,
        taken_back: bool,
        is_due: bool,
    ) -> Result<(), Problem> {
        let (began, was_trusted) = (Instant::now(), self.provider.lineage.is_trusted());
        let (lease, verdict) = self.judge().await?;
        if self.provider.lineage.is_trusted() != was_trusted {
            self.wake.now();
        }
        if verdict == Verdict::Abstain || (verdict == Verdict::Renew && !is_due) {
            return Ok(());
        }
        let renewed = self.renew(lease, &schemas, taken_back).await;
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
        self.renewed.replace(Some((began, schemas)));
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

    /// Takes every Lease that `from` holds under our consumer ID. The mark on each has its
    /// Connection take back its copies, even after a restart.
    pub fn take_over(self: &Rc<Self>, context: &Context, from: &str) {
        let (heartbeat, rival) = (self.clone(), from.to_owned());
        context.jobs.ask(self.job(), from, async move {
            let failed = |failure| problem::remote("take the Lease", &failure);
            let mut leases = heartbeat.leases.known_in(ALL_NAMESPACES);
            leases.retain(|lease| heartbeat.rival(lease) == Some(&rival));
            let mut leases: Vec<_> = leases.into_iter().map(Arc::unwrap_or_clone).collect();
            let (key, lineage) = (&heartbeat.provider.lease, &heartbeat.provider.lineage);
            // A clone's Lease has this cluster's identity, and may be gone.
            if rival == heartbeat.provider.cluster {
                let own = heartbeat.resource.get::<Lease>(key).await.map_err(failed)?;
                let mut own = own.unwrap_or_default();
                own.metadata.namespace = Some(key.namespace.to_string());
                own.metadata.name = Some(key.name.to_string());
                leases.extend(heartbeat.siblings().await?);
                leases.extend(heartbeat.rival(&own).is_none().then_some(own));
            }
            for mut lease in leases {
                lease
                    .annotations_mut()
                    .insert(annotation::TAKEN_FROM.to_owned(), rival.clone());
                let is_own = lease.key() == *key;
                lineage.announce(&mut lease, true).await?;
                heartbeat.write(lease).await.map_err(failed)?;
                if is_own {
                    lineage.trust();
                }
            }
            tracing::info!(
                connection = &*heartbeat.provider.name,
                from = rival,
                "took over the consumer ID"
            );
            Ok(())
        });
    }

    /// Whether a create that got no answer may still land.
    pub fn may_appear(&self) -> bool {
        self.unconfirmed.until().is_some()
    }

    pub fn has_parted(&self) -> bool {
        self.parted.get()
    }

    /// Removes the Lease, unless it still fences copies. Only a lost call is tried again.
    pub fn part(self: &Rc<Self>, context: &Context, apis: Vec<ExportedApi>) {
        let heartbeat = self.clone();
        context.jobs.ask(self.job(), "part", async move {
            if let Some(until) = heartbeat.unconfirmed.until() {
                sleep_until(until).await;
            }
            let outcome = timeout(FAREWELL, heartbeat.remove(&apis)).await;
            let outcome = outcome.unwrap_or_else(|_| Err(Failure::timed_out()));
            let attempts = heartbeat.farewells.get() + 1;
            let lost = outcome
                .as_ref()
                .is_err_and(|failure| failure.outcome_unknown() || failure.is_conflict());
            heartbeat.farewells.set(attempts);
            heartbeat.parted.set(!lost || attempts >= FAREWELLS);
            heartbeat.renewed.take();
            outcome.map_err(|failure| problem::remote("remove the heartbeat Lease", &failure))
        });
    }

    async fn remove(&self, apis: &[ExportedApi]) -> Result<(), Failure> {
        for api in apis.iter().filter(|_| self.provider.has_fence) {
            if self.has_copies(api).await? {
                return Ok(());
            }
        }
        let lease = self.resource.get::<Lease>(&self.provider.lease).await?;
        let (key, lineage) = (&self.provider.lease, &self.provider.lineage);
        if let Some(lease) = lease.filter(|lease| holder(lease) == Some(&self.provider.cluster))
            && lineage.holds(&lease).await == Ok(true)
        {
            self.resource.delete::<Object>(&lease).await?;
            lineage.forget(key).await;
        }
        Ok(())
    }

    async fn has_copies(&self, api: &ExportedApi) -> Result<bool, Failure> {
        let version = api.versions.first().map_or("", String::as_str);
        let resource = resources::named(
            &self.provider.client,
            &format!("{}/{version}", api.group),
            "",
            &api.resource,
        );
        let mut scopes = self.provider.scopes([ALL_NAMESPACES.into()]);
        if api.scope == "Namespaced" && self.provider.claims.is_none() {
            scopes.insert(self.provider.lease.namespace.clone());
        }
        for scope in scopes {
            let query = Query {
                labels: format!("{}=true", label::MANAGED),
                ..resource.query(&scope).metadata_only()
            };
            let ours = |copy: &Object| {
                copy.annotations.get(annotation::CONSUMER) == Some(&self.provider.consumer_id)
            };
            match resource.list::<Object>(&query).await {
                Ok(copies) if copies.iter().any(ours) => return Ok(true),
                // The provider shows every export, and the credentials are for some of them.
                Err(failure) if !failure.is_denied() && failure.code() != Some(404) => {
                    return Err(failure);
                }
                Err(_) if self.provider.claims.is_some() => break,
                _ => {}
            }
        }
        Ok(false)
    }
}
