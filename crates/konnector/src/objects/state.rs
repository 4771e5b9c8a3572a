//! What is remembered about one object between steps. None of it is needed to be right: after a
//! restart, the worst is one more attempt.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use kbind_api::conditions::Reason;
use kbind_api::names::annotation;
use kbind_client::backoff::Backoff;
use kbind_client::{Item, Object};
use kbind_controller::{Problem, Repairs};
use serde_json::Value;
use tokio::time::Instant;

use super::plan::{Outcome, RetryHints};
use super::record;
use crate::copy::Content;
use crate::store::ObjectExt;

const REFUSAL: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
/// A failure is only reported when it is not a passing one.
pub const QUIET_FAILURES: u32 = 3;

#[derive(Default)]
pub struct SyncState {
    pub outcome: Outcome,
    /// This syncer has marked the object or seen its copy, so no create of an earlier process is
    /// under way.
    pub accounted: bool,
    /// Whether the object has had a copy, if this syncer has seen one or has marked the object.
    pub had_copy: Option<bool>,
    /// This syncer has taken a step for the object.
    pub wrote: bool,
    /// This syncer has moved the object's `managedFields` to its API version, or has been refused.
    pub migrated: bool,
    /// Hashes of what the copy last had of ours, and of the status last written. To write either
    /// again is a repair.
    sent: u64,
    sent_status: u64,
    retry_state: Option<Box<RetryState>>,
}

/// The part that most objects never need.
#[derive(Default)]
pub struct RetryState {
    pub refused: Option<Refusal>,
    pub undeletable: Option<Refusal>,
    /// Until when a create that got no answer may still land.
    pub unconfirmed: Option<Instant>,
    /// See [`fingerprint`].
    pub accepted: Option<u64>,
    /// A status that was sent, and what the object showed afterwards.
    pub echo: Option<(Option<Value>, Option<Value>)>,
    /// Why this cluster refused that status.
    pub status_refused: Option<Problem>,
    /// The last problem that an Event was written for.
    pub announced: Option<Problem>,
    /// The copy was deleted at the provider, and no new one has been seen.
    pub lost: bool,
    /// This syncer has deleted a copy, so to delete another is a repair.
    pub deleted: bool,
    pub tried_last_edit: bool,
    repairs: Repairs,
    status_repairs: Repairs,
}

pub struct Refusal {
    hash: String,
    problem: Problem,
    count: u32,
    until: Instant,
}

impl Refusal {
    /// Records that this content was refused, once more or for the first time.
    pub fn record(slot: &mut Option<Self>, content: &Content<'_>, problem: Problem) {
        let earlier = slot.as_ref().filter(|earlier| earlier.hash == content.hash);
        let count = earlier.map_or(0, |earlier| earlier.count + 1);
        let until = Instant::now() + REFUSAL.after(count);
        *slot = Some(Self {
            hash: content.hash.clone(),
            problem,
            count,
            until,
        });
    }

    pub fn reason(&self) -> Reason {
        self.problem.reason
    }

    fn binding<'a>(slot: Option<&'a Self>, content: &Content<'_>) -> Option<&'a Problem> {
        slot.filter(|refusal| refusal.hash == content.hash && refusal.until > Instant::now())
            .map(|refusal| &refusal.problem)
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Stands for all that is sent for an object.
fn sending(content: &Content<'_>) -> u64 {
    hash((&content.hash, record::of(content.source)))
}

/// Stands for one content and the copy that it became.
pub fn fingerprint(content: &Content<'_>, copy: &Object) -> u64 {
    let body = copy.body.iter().map(|(name, field)| (&**name, field.get()));
    let pairs: Vec<_> = body
        .chain(copy.labels.iter())
        .chain(copy.annotations.iter())
        .collect();
    hash((sending(content), &copy.uid, pairs))
}

impl SyncState {
    pub fn retry_state(&mut self) -> &mut RetryState {
        self.retry_state.get_or_insert_default()
    }

    pub fn past_retry_state(&mut self) -> Option<&mut RetryState> {
        self.retry_state.as_deref_mut()
    }

    pub fn hints(&self, content: &Content<'_>, copy: Option<&Object>) -> RetryHints<'_> {
        let Some(retry_state) = &self.retry_state else {
            return RetryHints {
                had_copy: self.had_copy,
                migrated: self.migrated,
                ..RetryHints::default()
            };
        };
        let accepted = retry_state.accepted.as_ref().zip(copy);
        let echo = retry_state
            .echo
            .as_ref()
            .filter(|(_, shown)| *shown == content.source.status_value());
        RetryHints {
            refused: Refusal::binding(retry_state.refused.as_ref(), content),
            undeletable: Refusal::binding(retry_state.undeletable.as_ref(), content),
            had_copy: self.had_copy,
            migrated: self.migrated,
            lost: retry_state.lost,
            deleted: retry_state.deleted,
            tried_last_edit: retry_state.tried_last_edit,
            repair_backoff: retry_state.repairs.must_wait(),
            was_sent: self.sent == sending(content),
            accepted: accepted.is_some_and(|(known, copy)| *known == fingerprint(content, copy)),
            sent_status: echo.map(|(sent, _)| sent),
        }
    }

    /// Takes in a copy of ours.
    pub fn saw(&mut self, content: &Content<'_>, copy: &Object) {
        (self.accounted, self.had_copy) = (true, Some(true));
        if let Some(retry_state) = self.past_retry_state() {
            retry_state.lost &= copy.is_deleting();
        }
        if copy.annotations.get(annotation::CONTENT_HASH) == Some(&content.hash)
            && record::is_current(content.source, copy)
        {
            self.sent = sending(content);
        }
    }

    /// The content has been written to the copy. If that was so before, someone had undone it.
    pub fn wrote_copy(&mut self, content: &Content<'_>) {
        let sent = sending(content);
        if std::mem::replace(&mut self.sent, sent) == sent {
            self.retry_state().repairs.made();
        }
    }

    pub fn deleted_copy(&mut self) {
        let retry_state = self.retry_state();
        if std::mem::replace(&mut retry_state.deleted, true) {
            retry_state.repairs.made();
        }
    }

    pub fn wrote_status(&mut self, status: Option<&Value>) {
        let sent = hash(status);
        if std::mem::replace(&mut self.sent_status, sent) == sent {
            self.retry_state().status_repairs.made();
        }
    }

    /// Whether to write this status would be a repair that has to wait.
    pub fn holds_back(&self, status: Option<&Value>) -> bool {
        let retry_state = self.retry_state.as_ref();
        retry_state.is_some_and(|retry_state| retry_state.status_repairs.must_wait())
            && self.sent_status == hash(status)
    }

    /// Ends a reconcile. Gives the time until something that is held back may be tried again.
    pub fn rest(&mut self, outcome: Outcome) -> Option<Duration> {
        self.outcome = outcome;
        let retry_state = self.retry_state.as_mut()?;
        if let Some(problem) = retry_state
            .status_refused
            .clone()
            .filter(|_| self.outcome == Outcome::Synced)
        {
            self.outcome = Outcome::Stuck(Box::new(problem));
        }
        if !matches!(self.outcome, Outcome::Stuck(_)) && retry_state.status_repairs.must_wait() {
            let message = "something in this cluster keeps changing its status, so the provider's is written less and less often; stop that writer, which the object's managedFields name";
            self.outcome = Outcome::Stuck(Box::new(Problem::new(Reason::Contested, message)));
        }
        if self.outcome == Outcome::Synced {
            (retry_state.refused, retry_state.announced) = (None, None);
            return None;
        }
        let refusals =
            [&retry_state.refused, &retry_state.undeletable].map(|r| r.as_ref().map(|r| r.until));
        let holds = refusals
            .into_iter()
            .chain([
                retry_state.repairs.next(),
                retry_state.status_repairs.next(),
            ])
            .flatten();
        // One that ran out between the plan and now still needs its retry.
        let lately = Instant::now() - Duration::from_millis(100);
        holds
            .filter(|time| *time > lately)
            .min()
            .map(|time| time - lately)
    }
}
