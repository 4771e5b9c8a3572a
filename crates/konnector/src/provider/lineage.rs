//! Tells this cluster from a clone of its etcd, which has the same identity.
//!
//! Each renewal of the provider's Lease is first noted in a Lease of this cluster, the record. So a
//! renewal that the record lacks was made from another copy of this cluster's data: we are a clone
//! or a restore, and only waiting for one more renewal can tell which.

mod renewal;

use std::cell::{Cell, RefCell};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use kbind_api::conditions::Reason;
use kbind_api::names::{self, annotation, label};
use kbind_client::{Api, Failure, Item, Key, Object};
use kbind_controller::Problem;
use kbind_service::leader::Predecessor;
use kube::ResourceExt;
use renewal::{Author, Renewal};
use tokio::time::Instant;

use crate::context::Context;
use crate::problem;
use crate::store::resources;

/// A running konnector renews its Lease well within this.
const WAIT: Duration = Duration::from_secs(45);
/// A leader has stopped this long after it last renewed its leader Lease.
const OVERRUN: SignedDuration = SignedDuration::from_secs(15);

pub struct Lineage {
    records: Api,
    /// The konnector's namespace, which holds the records.
    namespace: String,
    provider: String,
    cluster: String,
    process: String,
    predecessor: Option<Predecessor>,
    trust: RefCell<Trust>,
    /// The last renewal that we made.
    own: RefCell<Option<Renewal>>,
    /// The count of the last renewal that we tried to make.
    sent: Cell<u64>,
}

#[derive(Clone)]
enum Trust {
    Unknown,
    /// It waits until then to see whether another renewal follows this one.
    Waiting(Instant, Renewal),
    Trusted,
    Fenced,
}

/// What may be done with the Lease.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Abstain,
    Renew,
    /// Renew it at once, to show a clone that we still run.
    Answer,
    /// Renew it, and see that its last writer does not answer. A clone that was taken since the
    /// last renewal looks like a restart until then.
    Challenge,
}

pub(super) fn holder(lease: &Lease) -> Option<&str> {
    lease
        .spec
        .as_ref()?
        .holder_identity
        .as_deref()
        .filter(|holder| !holder.is_empty())
}

impl Lineage {
    pub fn new(context: &Context, provider: &str) -> Self {
        Self {
            records: resources::of::<Lease>(&context.client),
            namespace: context.namespace.clone(),
            provider: provider.to_owned(),
            cluster: context.cluster.clone(),
            process: context.process.clone(),
            predecessor: context.predecessor,
            trust: RefCell::new(Trust::Unknown),
            own: RefCell::default(),
            sent: Cell::new(0),
        }
    }

    pub fn is_trusted(&self) -> bool {
        matches!(*self.trust.borrow(), Trust::Trusted)
    }

    pub fn is_fenced(&self) -> bool {
        matches!(*self.trust.borrow(), Trust::Fenced)
    }

    pub fn trust(&self) {
        self.trust.replace(Trust::Trusted);
    }

    /// The end of the wait, if this cluster is a clone or a restore and it is not known which.
    pub fn waits_until(&self) -> Option<Instant> {
        match *self.trust.borrow() {
            Trust::Waiting(until, _) => Some(until),
            _ => None,
        }
    }

    pub fn wait(&self) -> Option<Problem> {
        let message = format!(
            "this cluster does not know the last renewal of its Lease at the provider, so it is a restore or a clone; the sync resumes in {} s unless another konnector renews that Lease",
            WAIT.as_secs()
        );
        self.waits_until()
            .map(|_| Problem::new(Reason::Pending, message))
    }

    /// Decides on the Lease at `key`, as a live read has just shown it.
    pub async fn judge(&self, key: &Key, lease: Option<&Lease>) -> Result<Verdict, Problem> {
        let mut record = self.read(key).await?;
        if record.annotations().contains_key(annotation::FENCED) {
            self.trust.replace(Trust::Fenced);
            return Ok(Verdict::Abstain);
        }
        let seen = self.renewal(lease);
        let author = seen.as_ref().map(|seen| self.author(seen, &record));
        let (seen, trust) = (seen.unwrap_or_default(), self.trust.borrow().clone());
        let verdict = match (author, trust) {
            (_, Trust::Fenced) => Verdict::Abstain,
            (Some(Author::Senior), _) => return self.fence(record).await,
            (Some(Author::Stranger), Trust::Waiting(_, first)) if seen.follows(&first) => {
                return self.fence(record).await;
            }
            (None | Some(Author::Stranger), Trust::Waiting(until, _)) if until > Instant::now() => {
                Verdict::Abstain
            }
            (Some(Author::Stranger), Trust::Waiting(..)) => Verdict::Challenge,
            (Some(Author::Stranger), _) => {
                tracing::warn!(lease = %key, "this cluster is a restore or a clone; waiting to see which");
                self.trust
                    .replace(Trust::Waiting(Instant::now() + WAIT, seen));
                // The next process will find a fresh leader Lease.
                if let (None, Some(known)) = (Renewal::of(&record), self.known(&record)) {
                    known.mark(&mut record);
                    self.write(record).await?;
                }
                Verdict::Abstain
            }
            (Some(Author::Junior), _) => Verdict::Answer,
            (Some(Author::Cluster), Trust::Unknown | Trust::Waiting(..))
                if self.may_still_run(&seen) =>
            {
                Verdict::Challenge
            }
            (None | Some(Author::Us | Author::Cluster), _) => Verdict::Renew,
        };
        if matches!(verdict, Verdict::Renew | Verdict::Answer) {
            self.trust();
        }
        Ok(verdict)
    }

    /// Whether no clone has a better claim to this Lease. It changes nothing.
    pub async fn holds(&self, lease: &Lease) -> Result<bool, Problem> {
        let Some(seen) = self.renewal(Some(lease)) else {
            return Ok(true);
        };
        let is_ours = |record: &Lease| {
            !record.annotations().contains_key(annotation::FENCED)
                && !matches!(
                    self.author(&seen, record),
                    Author::Senior | Author::Stranger
                )
        };
        Ok(
            (seen.is_marked() && self.is_trusted() && is_ours(&Lease::default()))
                || is_ours(&self.read(&lease.key()).await?),
        )
    }

    /// Whether its last renewal has the mark of another process.
    pub fn is_of_another_process(&self, lease: &Lease) -> bool {
        Renewal::of(lease).is_some_and(|seen| seen.process != self.process)
    }

    /// Marks `lease` as renewed by us, and notes that here before it is sent.
    pub async fn announce(&self, lease: &mut Lease, take_over: bool) -> Result<(), Problem> {
        let mut record = self.read(&lease.key()).await?;
        let own = self.own.borrow().clone();
        let earlier = [Renewal::of(lease), Renewal::of(&record), own.clone()];
        let mut next = Renewal::after(&earlier, &self.process);
        if take_over {
            next.take_overs = next.take_overs.saturating_add(1);
            record.annotations_mut().remove(annotation::FENCED);
        } else if let Some(own) = own {
            next.term = own.term;
        }
        next.mark(lease);
        next.mark(&mut record);
        self.sent.set(self.sent.get().max(next.count));
        self.write(record).await
    }

    /// The provider has taken the renewal that was announced.
    pub fn confirm(&self, lease: &Lease) {
        self.own.replace(Renewal::of(lease));
    }

    /// Removes the record of a Lease that is gone. One that stays does no harm.
    pub async fn forget(&self, key: &Key) {
        if let Ok(record) = self.read(key).await
            && record.metadata.uid.is_some()
            && let Err(failure) = self.records.delete::<Object>(&record).await
        {
            tracing::debug!(lease = %record.key(), "cannot remove: {failure}");
        }
    }

    /// The last renewal, if the Lease is held under this cluster's identity.
    fn renewal(&self, lease: Option<&Lease>) -> Option<Renewal> {
        let lease = lease.filter(|lease| holder(lease) == Some(&self.cluster))?;
        Some(Renewal::of(lease).unwrap_or_else(|| Renewal::unmarked(renewal::time(lease))))
    }

    /// The latest renewal that this cluster knows of. Without a record, the leader Lease tells
    /// until when a konnector ran here.
    fn known(&self, record: &Lease) -> Option<Renewal> {
        Renewal::of(record).or_else(|| {
            let end = self.predecessor?.renewed.checked_add(OVERRUN).ok()?;
            Some(Renewal::unmarked(end))
        })
    }

    fn author(&self, seen: &Renewal, record: &Lease) -> Author {
        if seen.process == self.process && seen.count <= self.sent.get() {
            return Author::Us;
        }
        let known = self
            .known(record)
            .unwrap_or_else(|| Renewal::unmarked(Timestamp::MAX));
        seen.author(&known, self.own.borrow().as_ref())
    }

    fn may_still_run(&self, seen: &Renewal) -> bool {
        seen.is_marked()
            && seen.process != self.process
            && !self.predecessor.is_some_and(|leader| leader.resigned)
    }

    async fn fence(&self, mut record: Lease) -> Result<Verdict, Problem> {
        // Nothing crosses from now on, and until the record has it the Lease is judged again.
        if self.is_trusted() {
            self.trust.replace(Trust::Unknown);
        }
        let marks = record.annotations_mut();
        marks.insert(annotation::FENCED.to_owned(), "true".to_owned());
        self.write(record).await?;
        tracing::warn!("another cluster with this one's identity renews its Lease; fenced");
        self.trust.replace(Trust::Fenced);
        Ok(Verdict::Abstain)
    }

    /// The record of the provider's Lease at `key`, or a blank one.
    async fn read(&self, key: &Key) -> Result<Lease, Problem> {
        let name = names::lease_record(&self.provider, &key.namespace, &key.name);
        let mut blank = Lease::default();
        blank.metadata.namespace = Some(self.namespace.clone());
        blank.metadata.name = Some(name);
        match self.records.get(&blank.key()).await {
            Ok(record) => Ok(record.unwrap_or(blank)),
            Err(failure) if is_refusal(&failure) => Ok(blank),
            Err(failure) => Err(problem::local(
                format!("read the Lease {}", blank.key()),
                &failure,
            )),
        }
    }

    async fn write(&self, mut record: Lease) -> Result<(), Problem> {
        let (key, labels) = (record.key(), record.labels_mut());
        labels.insert(label::MANAGED.to_owned(), "true".to_owned());
        let written: Result<Lease, _> = match record.metadata.resource_version {
            Some(_) => self.records.replace(&key, &record).await,
            None => self.records.create(&self.namespace, &record).await,
        };
        match written {
            Ok(_) => Ok(()),
            Err(failure) if is_refusal(&failure) => {
                tracing::warn!(lease = %key, "cannot write, so a restart will wait: {failure}");
                Ok(())
            }
            Err(failure) => Err(problem::local(format!("write the Lease {key}"), &failure)),
        }
    }
}

/// A policy or a quota here must not end the heartbeat, which the provider's reaper goes by.
fn is_refusal(failure: &Failure) -> bool {
    failure.is_rejection() || failure.is_inaccessible()
}
