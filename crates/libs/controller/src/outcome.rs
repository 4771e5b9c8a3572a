//! How a reconcile ends, and when its key is therefore due again.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use kbind_client::Failure;
use kbind_client::backoff::Backoff;
use prometheus::IntGauge;
use tokio_util::task::AbortOnDropHandle;

use crate::problem::Problem;

pub(crate) const BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
/// One failure is often a race with another writer, and a line for each would fill the log.
const LOGGED_FAILURE: u32 = 3;

pub type Outcome = Result<Requeue, Retry>;

/// Runs a reconcile in a task of its own, so that its CPU time holds up no other.
pub async fn in_own_task(reconcile: impl Future<Output = Outcome> + Send + 'static) -> Outcome {
    // A panic ends the process, so the task fails only at shutdown.
    let outcome = AbortOnDropHandle::new(tokio::spawn(reconcile)).await;
    outcome.unwrap_or_else(|_| Err(Retry::default()))
}

/// When a key wants its next reconcile. A change brings one sooner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Requeue {
    /// This also suits a problem that only an edit can mend.
    #[default]
    OnChange,
    After(Duration),
}

impl Requeue {
    /// The earlier of the two.
    #[must_use]
    pub fn min(self, other: Self) -> Self {
        match (self, other) {
            (Self::After(a), Self::After(b)) => Self::After(a.min(b)),
            (Self::OnChange, only) | (only, Self::OnChange) => only,
        }
    }
}

impl From<Option<Duration>> for Requeue {
    fn from(delay: Option<Duration>) -> Self {
        delay.map_or(Self::OnChange, Self::After)
    }
}

/// A reconcile has failed, and time may mend that. Its key is tried again with back-off.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Retry {
    /// This is logged if the key keeps failing. It is `None` if the reconcile has reported it.
    pub cause: Option<String>,
    /// The least time to wait, as from a `Retry-After`.
    pub not_before: Option<Duration>,
}

impl Retry {
    pub fn new(cause: impl Into<String>) -> Self {
        Self {
            cause: Some(cause.into()),
            not_before: None,
        }
    }
}

impl From<&Failure> for Retry {
    fn from(failure: &Failure) -> Self {
        Self {
            cause: Some(failure.to_string()),
            not_before: failure.retry_after(),
        }
    }
}

impl From<Failure> for Retry {
    fn from(failure: Failure) -> Self {
        Self::from(&failure)
    }
}

impl From<Problem> for Retry {
    fn from(problem: Problem) -> Self {
        Self::new(problem.message)
    }
}

/// How many reconciles of each key have failed in a row.
pub(crate) struct Retries<K> {
    counts: BTreeMap<K, u32>,
    pub backoff: Backoff,
    /// It counts the keys whose last reconcile failed.
    pub gauge: Option<IntGauge>,
}

impl<K> Default for Retries<K> {
    fn default() -> Self {
        Self {
            counts: BTreeMap::new(),
            backoff: BACKOFF,
            gauge: None,
        }
    }
}

impl<K: Clone + Ord + Display> Retries<K> {
    pub fn count(&self, key: &K) -> u32 {
        self.counts.get(key).copied().unwrap_or_default()
    }

    /// Notes how a reconcile ended, and gives the time until the next one.
    pub fn note(&mut self, key: &K, outcome: Outcome) -> Option<Duration> {
        let earlier = self.counts.remove(key);
        if let Some(gauge) = &self.gauge {
            gauge.add(i64::from(outcome.is_err()) - i64::from(earlier.is_some()));
        }
        let retry = match outcome {
            Ok(Requeue::OnChange) => return None,
            Ok(Requeue::After(delay)) => return Some(delay),
            Err(retry) => retry,
        };
        let earlier = earlier.unwrap_or_default();
        let count = earlier.saturating_add(1);
        self.counts.insert(key.clone(), count);
        if let Some(cause) = retry.cause.filter(|_| count == LOGGED_FAILURE) {
            tracing::warn!(%key, "will keep trying: {cause}");
        }
        Some(
            self.backoff
                .after(earlier)
                .max(retry.not_before.unwrap_or_default()),
        )
    }
}

impl<K> Drop for Retries<K> {
    fn drop(&mut self) {
        if let Some(gauge) = &self.gauge {
            gauge.sub(self.counts.len().try_into().unwrap_or_default());
        }
    }
}
