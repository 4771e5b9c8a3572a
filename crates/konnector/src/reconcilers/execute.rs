//! Carries out the plan for a Connection or a binding.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use kbind_api::conditions::{self, Condition, READY, Reason};
use kbind_api::names::finalizer::CLEANUP;
use kbind_client::{Failure, Item};
use kbind_controller::{Outcome, Requeue, Retry, Writer};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::Instant;

use crate::problem;

/// How often an object is looked at while it is being deleted, or its status is transient.
pub const POLL: Duration = Duration::from_secs(5);
/// How long a transient status is kept from being written, as after a restart.
const PATIENCE: Duration = Duration::from_secs(15);
/// The same after an edit, when someone waits for an answer.
const PATIENCE_AFTER_EDIT: Duration = Duration::from_secs(2);
/// No object needs more than a finalizer, a patch and its status.
const MAX_STEPS: usize = 3;

pub enum Step<S> {
    AddFinalizer,
    RemoveFinalizer,
    Patch(Value),
    /// Write this status, if there is one, and end the reconcile.
    Report(Option<S>, Requeue),
}

/// Asks `plan` for one step after another, each with the object that it was planned on. Every write
/// names that object's version, and the status is written at most once, at the end.
pub async fn execute<K, S>(
    writer: &Writer<K>,
    plan: impl AsyncFn() -> Option<(Arc<K>, Step<S>)>,
) -> Outcome
where
    K: Item + Clone + DeserializeOwned,
    S: PartialEq + Serialize,
{
    for _ in 0..MAX_STEPS {
        let Some((seen, step)) = plan().await else {
            return Ok(Requeue::OnChange);
        };
        let seen = &*seen;
        let failed = |failure: Failure| {
            let what = format!("update {} {}", writer.api.resource().kind, seen.key());
            Retry {
                not_before: failure.retry_after(),
                ..problem::local(what, &failure).into()
            }
        };
        match step {
            Step::AddFinalizer => drop(writer.add_finalizer(seen, CLEANUP).await.map_err(failed)?),
            Step::Patch(patch) => drop(writer.patch(seen, patch).await.map_err(failed)?),
            Step::RemoveFinalizer => {
                writer
                    .remove_finalizer(seen, CLEANUP)
                    .await
                    .map_err(failed)?;
                return Ok(Requeue::OnChange);
            }
            Step::Report(status, requeue) => {
                if let Some(status) = status {
                    let written = writer.set_status(seen, None, &status).await;
                    written.map_err(failed)?;
                }
                return Ok(requeue);
            }
        }
    }
    // Something undoes our writes.
    Err(Retry::default())
}

/// A status that has been worked out, and the one that the object shows.
pub struct Report<'a, S> {
    pub status: S,
    pub shown: &'a S,
    pub shown_conditions: &'a [Condition],
    pub generation: Option<i64>,
    /// It will soon say something else, like one that waits for a list.
    pub is_transient: bool,
    pub is_suspended: bool,
}

impl<S: PartialEq> Report<'_, S> {
    /// A transient status is held back for a while, so that a restart writes nothing.
    /// `transient_since` is the object's record of how long that has been.
    pub fn into_step(self, transient_since: &Cell<Option<Instant>>, requeue: Requeue) -> Step<S> {
        let now = Instant::now();
        let ready = conditions::find(self.shown_conditions, READY);
        // Users take Suspended to mean that nothing is written, so it goes as soon as that ends.
        let has_resumed = !self.is_suspended
            && ready.is_some_and(|ready| ready.reason == Reason::Suspended.as_str());
        let since =
            (self.is_transient && !has_resumed).then(|| transient_since.get().unwrap_or(now));
        transient_since.set(since);
        let patience = match ready {
            Some(ready) if ready.observed_generation == self.generation => PATIENCE,
            _ => PATIENCE_AFTER_EDIT,
        };
        let left = since.map(|since| since + patience - now);
        let left = left.filter(|left| !left.is_zero());
        let poll = Requeue::from(self.is_transient.then_some(POLL));
        let status = Some(self.status).filter(|status| left.is_none() && status != self.shown);
        Step::Report(status, requeue.min(poll).min(left.into()))
    }
}
