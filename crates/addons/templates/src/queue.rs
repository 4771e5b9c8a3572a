//! The work queue: each key waits once and has one reconcile at a time.
//!
//! Namespaces take turns, so one tenant's thousand objects hold up nobody else's one. A reconcile that
//! turns out to be heavy goes into a second set of lines, of which one reconcile runs at a time.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::convert::Infallible;
use std::sync::Mutex;
use std::time::Duration;

use kbind_client::Failure;
use kbind_client::backoff::Backoff;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::context::lock;
use crate::metrics;

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Template(String),
    Collections,
    Instance(String),
    Object(ObjectKey),
    /// The objects of one Template in one namespace, which has a child that names no parent.
    Namespace {
        template: String,
        name: String,
    },
    /// A watch has been refused, or works again.
    Watches,
}

/// An object of a published API.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey {
    pub namespace: String,
    pub kind: String,
    pub name: String,
}

impl Key {
    pub fn controller(&self) -> &'static str {
        match self {
            Self::Template(_) | Self::Watches => "template",
            Self::Collections => "collections",
            Self::Instance(_) => "instance",
            Self::Object(_) | Self::Namespace { .. } => "object",
        }
    }

    fn line(&self) -> &str {
        match self {
            Self::Template(_) | Self::Collections | Self::Watches => "/templates",
            Self::Instance(_) => "/instances",
            Self::Object(object) => &object.namespace,
            Self::Namespace { name, .. } => name,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Turn {
    /// Whether the key's last reconcile failed.
    pub is_retry: bool,
    pub is_heavy: bool,
}

/// How a reconcile ended.
pub type Pass = Result<(), Retry>;

/// Why a key needs another reconcile that no watch may ask for.
#[derive(Debug)]
pub struct Retry(pub String);

impl From<Failure> for Retry {
    fn from(failure: Failure) -> Self {
        Self(failure.to_string())
    }
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    pushed: Notify,
}

#[derive(Default)]
struct State {
    waiting: HashSet<Key>,
    running: HashSet<Key>,
    light: Lines,
    heavy: Lines,
    /// The running keys that have asked for a heavy turn.
    deferred: HashSet<Key>,
    /// The key that has the heavy turn.
    heavy_turn: Option<Key>,
    /// When each key has asked to be woken.
    alarms: HashMap<Key, Instant>,
    timers: BTreeSet<(Instant, Key)>,
    /// For each key whose last reconcile failed: how many in a row have, and when the next is due.
    retries: HashMap<Key, (u32, Instant)>,
}

#[derive(Default)]
struct Lines {
    lines: BTreeMap<String, VecDeque<Key>>,
    last_served: String,
}

impl Queue {
    /// From a reconcile of `key`: asks for another at that time.
    pub fn push_at(&self, key: Key, due: Instant) {
        let mut state = lock(&self.state);
        if let Some(earlier) = state.alarms.insert(key.clone(), due) {
            state.timers.remove(&(earlier, key.clone()));
        }
        state.timers.insert((due, key));
    }

    /// From a reconcile of `key` that then ends: asks for a heavy turn in its place.
    pub fn defer(&self, key: Key) {
        lock(&self.state).deferred.insert(key);
    }

    pub fn push(&self, key: Key) {
        lock(&self.state).push(key);
        self.pushed.notify_one();
    }

    /// Runs up to `limit` passes at once.
    pub async fn run<F>(&self, limit: usize, work: impl Fn(Key, Turn) -> F) -> Infallible
    where
        F: Future<Output = Pass> + Send + 'static,
    {
        let mut passes = JoinSet::new();
        loop {
            let due = {
                let mut state = lock(&self.state);
                let due = state.ring_timers();
                while passes.len() < limit
                    && let Some(key) = state.next()
                {
                    let attempt = Turn {
                        is_retry: state.retries.contains_key(&key),
                        is_heavy: state.heavy_turn.as_ref() == Some(&key),
                    };
                    let outcome = work(key.clone(), attempt);
                    passes.spawn(async move { (key, outcome.await) });
                }
                let count = |n: usize| n.try_into().unwrap_or(i64::MAX);
                metrics::QUEUE.set(count(state.waiting.len()));
                metrics::RETRYING.set(count(state.retries.len()));
                due
            };
            tokio::select! {
                Some(ended) = passes.join_next() => match ended {
                    Ok((key, outcome)) => lock(&self.state).finish(key, outcome),
                    // Its key would never run again, so the process must not go on.
                    Err(error) => std::panic::resume_unwind(error.into_panic()),
                },
                () = self.pushed.notified() => {}
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            }
        }
    }
}

impl Lines {
    fn push(&mut self, key: Key) {
        let line = self.lines.entry(key.line().to_owned()).or_default();
        line.push_back(key);
    }

    fn pop(&mut self) -> Option<Key> {
        let later = self.lines.range(format!("{}\0", self.last_served)..);
        let (name, _) = later.chain(&self.lines).next()?;
        self.last_served = name.clone();
        let line = self.lines.get_mut(&self.last_served)?;
        let key = line.pop_front()?;
        if line.is_empty() {
            self.lines.remove(&self.last_served);
        }
        Some(key)
    }
}

impl State {
    fn push(&mut self, key: Key) {
        if self.waiting.insert(key.clone()) && !self.running.contains(&key) {
            self.light.push(key);
        }
    }

    /// Pushes the keys whose retry is due, and says when the next one is.
    fn ring_timers(&mut self) -> Option<Instant> {
        loop {
            let (due, _) = self.timers.first()?;
            if *due > Instant::now() {
                return Some(*due);
            }
            let (_, key) = self.timers.pop_first()?;
            self.alarms.remove(&key);
            self.push(key);
        }
    }

    fn next(&mut self) -> Option<Key> {
        // With one reconcile at a time, the light ones must not wait for all the heavy ones.
        let has_room = !self.running.is_empty() || self.light.lines.is_empty();
        let key = if has_room && self.heavy_turn.is_none() && !self.heavy.lines.is_empty() {
            self.heavy_turn = self.heavy.pop();
            self.heavy_turn.clone()
        } else {
            self.light.pop()
        }?;
        self.waiting.remove(&key);
        self.running.insert(key.clone());
        Some(key)
    }

    fn finish(&mut self, key: Key, outcome: Pass) {
        self.running.remove(&key);
        self.heavy_turn.take_if(|heavy| *heavy == key);
        if self.deferred.remove(&key) {
            self.waiting.insert(key.clone());
            return self.heavy.push(key);
        }
        let earlier = self.retries.remove(&key);
        if let Some((_, due)) = earlier {
            self.timers.remove(&(due, key.clone()));
        }
        if let Err(Retry(why)) = outcome {
            let failures = earlier.map_or(0, |(failures, _)| failures);
            // Once is a race with another writer, and for ever would fill the log.
            if failures == 2 {
                tracing::warn!(?key, "will keep trying: {why}");
            }
            let due = Instant::now() + BACKOFF.after(failures);
            self.timers.insert((due, key.clone()));
            let retry = (failures.saturating_add(1), due);
            self.retries.insert(key.clone(), retry);
        }
        if self.waiting.contains(&key) {
            self.light.push(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(namespace: &str, name: usize) -> Key {
        Key::Object(ObjectKey {
            namespace: namespace.to_owned(),
            name: name.to_string(),
            ..ObjectKey::default()
        })
    }

    #[test]
    fn one_object_passes_the_backlog_of_another_namespace() {
        let mut state = State::default();
        (0..1000).for_each(|name| state.push(key("a", name)));
        assert_eq!(state.next(), Some(key("a", 0)));
        state.push(key("b", 0));
        assert_eq!(state.next(), Some(key("b", 0)));
        assert_eq!(state.next(), Some(key("a", 1)));
    }

    #[test]
    fn heavy_passes_run_one_at_a_time_and_light_ones_beside_them() {
        let mut state = State::default();
        for name in 0..2 {
            state.push(key("a", name));
            state.next();
        }
        for name in 0..2 {
            state.deferred.insert(key("a", name));
            state.finish(key("a", name), Ok(()));
        }
        assert_eq!([state.next(), state.next()], [Some(key("a", 0)), None]);
        state.push(key("a", 2));
        assert_eq!(state.next(), Some(key("a", 2)));
        state.finish(key("a", 0), Ok(()));
        assert_eq!(state.next(), Some(key("a", 1)));
    }

    #[test]
    fn a_key_pushed_during_its_pass_runs_again_afterwards_and_once() {
        let mut state = State::default();
        state.push(key("a", 0));
        state.next();
        state.push(key("a", 0));
        state.push(key("a", 0));
        assert_eq!(state.next(), None);
        for expected in [Some(key("a", 0)), None] {
            state.finish(key("a", 0), Ok(()));
            assert_eq!(state.next(), expected);
        }
    }
}
