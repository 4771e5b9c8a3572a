//! The answers of servers that cannot be watched, such as a registry or a health endpoint.
//!
//! A reconcile asks its question and gets the last answer at once, so a server that hangs holds up
//! no reconcile. The question itself waits in a [`Queue`], once for all objects that share it. Each
//! answer wakes those objects, and is forgotten with the last of them.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kbind_client::Key;
use kbind_client::backoff::Backoff;
use tokio::time::Instant;

use crate::{Limits, Priority, Queue, Requeue, lock};

/// Questions `Q` with answers `T` or failures `E`. Each object has at most one question here.
pub struct Polls<Q, T, E> {
    state: Mutex<State<Q, T, E>>,
    queue: Queue<Q>,
    first_retry: Duration,
}

struct State<Q, T, E> {
    entries: BTreeMap<Q, Entry<T, E>>,
    question_of: BTreeMap<Key, Q>,
}

struct Entry<T, E> {
    askers: BTreeSet<Key>,
    last: Option<Arc<Result<T, E>>>,
    /// When `last` came, or else when the question was first asked.
    since: Instant,
    is_under_way: bool,
    failures: u32,
    /// How long to wait after a failure.
    retry: Duration,
}

pub enum Polled<T, E> {
    /// There is no answer yet, after so long.
    Pending(Duration),
    /// The last answer, and when to ask again.
    Answered(Arc<Result<T, E>>, Requeue),
}

impl<Q: Clone + Ord + Display, T, E> Polls<Q, T, E> {
    /// A failed question is asked again after `first_retry`, and then with doubling delays.
    pub fn new(first_retry: Duration) -> Self {
        Self {
            state: Mutex::new(State {
                entries: BTreeMap::new(),
                question_of: BTreeMap::new(),
            }),
            queue: Queue::default(),
            first_retry,
        }
    }

    /// Makes `question` that of `asker`, and has it asked if its answer is older than `interval`.
    /// Questions take turns by the namespace of the asker.
    pub fn ask(&self, asker: &Key, question: &Q, interval: Duration) -> Polled<T, E> {
        let (mut state, now) = (lock(&self.state), Instant::now());
        if state.question_of.get(asker) != Some(question) {
            state.forget(asker);
            state.question_of.insert(asker.clone(), question.clone());
        }
        let entry = state
            .entries
            .entry(question.clone())
            .or_insert_with(|| Entry {
                askers: BTreeSet::new(),
                last: None,
                since: now,
                is_under_way: false,
                failures: 0,
                retry: Duration::ZERO,
            });
        entry.askers.insert(asker.clone());
        let is_good = entry.last.as_ref().is_some_and(|last| last.is_ok());
        let due = entry.since
            + if is_good {
                interval
            } else {
                entry.retry.min(interval)
            };
        if due <= now && !entry.is_under_way {
            entry.is_under_way = true;
            self.queue
                .add(question.clone(), &asker.namespace, Priority::Normal);
        }
        let requeue = (!entry.is_under_way).then(|| due - now);
        match &entry.last {
            Some(last) => Polled::Answered(last.clone(), requeue.into()),
            None => Polled::Pending(now - entry.since),
        }
    }

    /// For an object that has gone, or has no question any more.
    pub fn forget(&self, asker: &Key) {
        lock(&self.state).forget(asker);
    }

    /// Gets each answer from `poll`, and calls `wake` for each object that has asked for it.
    pub async fn run(
        &self,
        limits: Limits,
        poll: impl AsyncFn(&Q) -> Result<T, E>,
        wake: impl Fn(Key),
    ) -> Infallible {
        let (poll, wake) = (&poll, &wake);
        let answer = |question: Q, _| async move {
            let is_wanted = lock(&self.state).entries.contains_key(&question);
            if is_wanted {
                let answer = poll(&question).await;
                self.note(&question, answer).into_iter().for_each(wake);
            }
            Ok(Requeue::OnChange)
        };
        self.queue.run(limits, answer).await
    }

    fn note(&self, question: &Q, answer: Result<T, E>) -> BTreeSet<Key> {
        let mut state = lock(&self.state);
        let Some(entry) = state.entries.get_mut(question) else {
            return BTreeSet::new();
        };
        entry.retry =
            Backoff::new(self.first_retry, Duration::from_hours(24)).after(entry.failures);
        entry.failures = if answer.is_ok() {
            0
        } else {
            entry.failures.saturating_add(1)
        };
        (entry.last, entry.since, entry.is_under_way) =
            (Some(Arc::new(answer)), Instant::now(), false);
        entry.askers.clone()
    }
}

impl<Q: Ord, T, E> State<Q, T, E> {
    fn forget(&mut self, asker: &Key) {
        if let Some(question) = self.question_of.remove(asker)
            && let Some(entry) = self.entries.get_mut(&question)
            && entry.askers.remove(asker)
            && entry.askers.is_empty()
        {
            self.entries.remove(&question);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use tokio::time::sleep;

    use super::*;

    const MINUTE: Duration = Duration::from_mins(1);

    /// Has each object ask its question ten times a second, and gives the seconds of the polls.
    async fn polls_of(questions: &[&'static str], span: Duration) -> Vec<(&'static str, u64)> {
        let (polls, began, seen) = (
            Polls::new(Duration::from_secs(10)),
            Instant::now(),
            RefCell::new(Vec::new()),
        );
        let poll = async |question: &&'static str| {
            seen.borrow_mut()
                .push((*question, began.elapsed().as_secs()));
            match *question {
                "hangs" => std::future::pending().await,
                "fails" => Err(()),
                _ => Ok(()),
            }
        };
        let ask = async {
            while began.elapsed() < span {
                for (number, question) in questions.iter().enumerate() {
                    polls.ask(&Key::new("a", &number.to_string()), question, MINUTE);
                }
                sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::select! {
            never = polls.run(Limits::total(2), poll, drop) => match never {},
            () = ask => {}
        }
        seen.take()
    }

    #[tokio::test(start_paused = true)]
    async fn a_shared_question_is_asked_once_an_interval_beside_one_that_hangs() {
        let seen = polls_of(&["hangs", "works", "works", "works"], MINUTE * 5 / 2).await;
        assert_eq!(
            seen,
            [("hangs", 0), ("works", 0), ("works", 60), ("works", 120)]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_is_tried_again_sooner_and_then_once_an_interval() {
        let seen = polls_of(&["fails"], MINUTE * 5).await;
        let gaps: Vec<_> = seen.windows(2).map(|pair| pair[1].1 - pair[0].1).collect();
        assert!(
            gaps[0] <= 10 && gaps[0] < gaps[1] && gaps[1] < gaps[2],
            "{gaps:?}"
        );
        assert!(
            gaps[3..].iter().all(|gap| (59..=61).contains(gap)),
            "{gaps:?}"
        );
    }

    #[test]
    fn an_answer_goes_with_its_last_asker() {
        let (polls, keys) = (
            Polls::<_, (), ()>::new(MINUTE),
            ["x", "y"].map(|name| Key::new("a", name)),
        );
        for key in &keys {
            polls.ask(key, &"shared", MINUTE);
        }
        assert_eq!(polls.note(&"shared", Ok(())).len(), 2);
        polls.forget(&keys[0]);
        assert!(matches!(
            polls.ask(&keys[1], &"shared", MINUTE),
            Polled::Answered(..)
        ));
        polls.ask(&keys[1], &"other", MINUTE);
        assert!(matches!(
            polls.ask(&keys[0], &"shared", MINUTE),
            Polled::Pending(_)
        ));
    }
}
