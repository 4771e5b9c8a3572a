//! A keyed work queue: each key waits once, and has one reconcile at a time.
//!
//! Keys wait in groups, such as one for each tenant. The groups take turns, so one tenant's
//! thousand objects hold up nobody else's one. Within a group the priorities take turns, so an edit
//! passes a backlog and cannot starve it.

mod lines;
mod state;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kbind_client::backoff::Backoff;
use prometheus::IntGauge;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

pub use self::lines::Priority;
use self::state::State;
pub use self::state::{Attempt, Limits};
use crate::lock;
use crate::outcome::Outcome;
use crate::rate_limit::RateLimit;

/// Clones share one queue. The log names a key that keeps failing by its `Display`.
pub struct Queue<K>(Arc<(Mutex<State<K>>, Notify)>);

impl<K> Clone for Queue<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        Self(Arc::new((Mutex::new(State::default()), Notify::new())))
    }
}

impl<K: Clone + Ord + Display> Queue<K> {
    /// Sets the delays for a key that keeps failing. By default they go from 250 ms to 30 s.
    #[must_use]
    pub fn with_backoff(self, backoff: Backoff) -> Self {
        self.change(|state| state.retries.backoff = backoff);
        self
    }

    /// Gives each key at most so many reconciles in each `window`.
    #[must_use]
    pub fn with_rate_limit(self, most: u32, window: Duration) -> Self {
        self.change(|state| state.rate = Some(RateLimit::new(most, window)));
        self
    }

    /// Adds the number of waiting keys to `gauge`, which several queues may share.
    #[must_use]
    pub fn with_depth_gauge(self, gauge: &IntGauge) -> Self {
        self.change(|state| state.depth = Some(gauge.clone()));
        self
    }

    /// Adds the number of keys whose last reconcile failed to `gauge`.
    #[must_use]
    pub fn with_retry_gauge(self, gauge: &IntGauge) -> Self {
        self.change(|state| state.retries.gauge = Some(gauge.clone()));
        self
    }

    /// Asks for a reconcile of `key`. If one is running, another follows it.
    pub fn add(&self, key: K, group: &Arc<str>, priority: Priority) {
        self.change(|state| state.add(key, group, priority));
    }

    /// Asks for a reconcile of `key` at that time. One that begins earlier takes its place.
    pub fn add_at(&self, key: K, group: &Arc<str>, due: Instant) {
        self.change(|state| state.add_at(key, group.clone(), due));
    }

    /// For a reconcile that finds it needs much memory, and then returns. Its outcome is ignored,
    /// and the key waits for a [heavy](Attempt::is_heavy) turn, of which one runs at a time.
    pub fn defer_as_heavy(&self, key: &K) {
        self.change(|state| state.defer_as_heavy(key));
    }

    /// How many keys wait.
    pub fn depth(&self) -> usize {
        lock(&self.0.0).depth()
    }

    /// Whether this key waits or runs. A retry that is not yet due does not count.
    pub fn contains(&self, key: &K) -> bool {
        lock(&self.0.0).contains(key)
    }

    /// Whether no key of the group waits or runs. Retries that are not yet due do not count.
    pub fn is_idle(&self, group: &str) -> bool {
        lock(&self.0.0).is_idle(group)
    }

    /// Runs the reconciles, all in the caller's task. One that needs a core to itself can spawn.
    pub async fn run<F>(&self, limits: Limits, reconcile: impl Fn(K, Attempt) -> F) -> Infallible
    where
        F: Future<Output = Outcome>,
    {
        let (state, changed) = &*self.0;
        let mut running = FuturesUnordered::new();
        loop {
            let (started, timer) = lock(state).start(limits);
            for (key, attempt) in started {
                let outcome = reconcile(key.clone(), attempt);
                running.push(async move { (key, outcome.await) });
            }
            tokio::select! {
                biased;
                Some((key, outcome)) = running.next() => lock(state).finish(key, outcome),
                () = changed.notified() => {}
                () = sleep_until(timer.unwrap_or_else(Instant::now)), if timer.is_some() => {}
            }
            // Keys that need no write never wait, and there may be a hundred thousand of them.
            tokio::task::coop::consume_budget().await;
        }
    }

    fn change(&self, change: impl FnOnce(&mut State<K>)) {
        let (state, changed) = &*self.0;
        change(&mut lock(state));
        changed.notify_one();
    }
}
