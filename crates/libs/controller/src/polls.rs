//! The answers of servers that cannot be watched, such as a registry or a health endpoint.
//!
//! A reconcile asks its question and gets the last answer at once, so a server that hangs holds up
//! no reconcile. The question itself waits in a [`Queue`], once for all objects that share it. Each
//! answer wakes those objects, and is forgotten with the last of them.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::fmt::{self, Display};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kbind_client::Key;
use kbind_client::backoff::Backoff;
use tokio::time::Instant;

use crate::{Limits, Priority, Queue, Requeue, lock};

/// Questions `Q` with answers `T` or failures `E`. Each object has at most one question here.
pub struct Polls<Q, T, E> {
    state: Mutex<State<Q, T, E>>,
    queue: Queue<Turn<Q>>,
    first_retry: Duration,
    rechecks: &'static [Duration],
}

/// A question in the line of one namespace. It waits in that of each asker, and the first turn
/// answers for all, so no namespace waits behind another's backlog.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Turn<Q>(Arc<str>, Q);

impl<Q: Display> Display for Turn<Q> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.1.fmt(f)
    }
}

struct State<Q, T, E> {
    entries: BTreeMap<Q, Entry<T, E>>,
    question_of: BTreeMap<Key, Q>,
}

struct Entry<T, E> {
    askers: BTreeSet<Key>,
    last: Option<Arc<Result<T, E>>>,
    /// When `last` came, or else since when an answer has been waited for.
    since: Instant,
    /// The wait after `last`, if that is to be shorter than the interval.
    wait: Option<Duration>,
    /// The namespaces in whose lines it has been put since then.
    lines: BTreeSet<Arc<str>>,
    is_running: bool,
    failures: u32,
    rechecks: &'static [Duration],
}

pub enum Polled<T, E> {
    /// There is no answer yet, after so long. Questions that were replaced unanswered count too.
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
            rechecks: &[],
        }
    }

    /// Repeats a question that has replaced another after each of these waits, for a server that
    /// takes a moment to show the change behind it.
    #[must_use]
    pub fn with_rechecks(self, rechecks: &'static [Duration]) -> Self {
        Self { rechecks, ..self }
    }

    /// Makes `question` that of `asker`, and has it asked if its answer is older than `interval`.
    pub fn ask(&self, asker: &Key, question: &Q, interval: Duration) -> Polled<T, E> {
        let (mut state, now) = (lock(&self.state), Instant::now());
        let earlier = state
            .question_of
            .get(asker)
            .and_then(|it| state.entries.get(it));
        let since = earlier
            .filter(|it| it.last.is_none())
            .map_or(now, |it| it.since);
        let rechecks = earlier.map_or(&[][..], |_| self.rechecks);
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
                since,
                wait: Some(Duration::ZERO),
                lines: BTreeSet::new(),
                is_running: false,
                failures: 0,
                rechecks,
            });
        entry.askers.insert(asker.clone());
        let due = entry.since + entry.wait.unwrap_or(interval).min(interval);
        if due <= now && !entry.is_running && entry.lines.insert(asker.namespace.clone()) {
            self.queue.add(
                Turn(asker.namespace.clone(), question.clone()),
                &asker.namespace,
                Priority::Normal,
            );
        }
        match &entry.last {
            Some(last) => Polled::Answered(last.clone(), (due > now).then(|| due - now).into()),
            None => Polled::Pending(now - entry.since),
        }
    }

    /// For an object that has gone, or has no question any more.
    pub fn forget(&self, asker: &Key) {
        lock(&self.state).forget(asker);
    }

    /// Gets each answer from `poll`, which is told the namespace whose turn it is. Then it calls
    /// `wake` for each object that has asked.
    pub async fn run(
        &self,
        limits: Limits,
        poll: impl AsyncFn(&Q, &str) -> Result<T, E>,
        wake: impl Fn(Key),
    ) -> Infallible {
        let (poll, wake) = (&poll, &wake);
        let answer = |Turn(namespace, question): Turn<Q>, _| async move {
            if self.begin(&namespace, &question) {
                let answer = poll(&question, &namespace).await;
                self.note(&question, answer).into_iter().for_each(wake);
            }
            Ok(Requeue::OnChange)
        };
        self.queue.run(limits, answer).await
    }

    /// Whether the question still waits for this turn.
    fn begin(&self, namespace: &str, question: &Q) -> bool {
        let mut state = lock(&self.state);
        let entry = state
            .entries
            .get_mut(question)
            .filter(|it| it.lines.contains(namespace));
        entry.is_some_and(|entry| !std::mem::replace(&mut entry.is_running, true))
    }

    fn note(&self, question: &Q, answer: Result<T, E>) -> BTreeSet<Key> {
        let mut state = lock(&self.state);
        let Some(entry) = state.entries.get_mut(question) else {
            return BTreeSet::new();
        };
        (entry.wait, entry.failures) = if answer.is_ok() {
            (entry.rechecks.split_off_first().copied(), 0)
        } else {
            let backoff = Backoff::new(self.first_retry, Duration::from_hours(24));
            (
                Some(backoff.after(entry.failures)),
                entry.failures.saturating_add(1),
            )
        };
        (entry.last, entry.since, entry.is_running) =
            (Some(Arc::new(answer)), Instant::now(), false);
        entry.lines.clear();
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
        let poll = async |question: &&'static str, _: &str| {
            seen.borrow_mut()
                .push((*question, began.elapsed().as_secs()));
            match *question {
                "hangs" | "stalls" => std::future::pending().await,
                "fails" => Err(()),
                _ => Ok(()),
            }
        };
        let ask = async {
            while began.elapsed() < span {
                for (number, question) in questions.iter().enumerate() {
                    let (namespace, question) = question.split_once('/').unwrap_or(("a", question));
                    polls.ask(&Key::new(namespace, &number.to_string()), &question, MINUTE);
                }
                sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::select! {
            never = polls.run(Limits::per_group(2), poll, drop) => match never {},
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

    #[tokio::test(start_paused = true)]
    async fn a_shared_question_does_not_wait_behind_the_backlog_of_another_namespace() {
        let mut seen = polls_of(&["hangs", "stalls", "works", "b/works"], MINUTE / 2).await;
        seen.sort_unstable();
        assert_eq!(seen, [("hangs", 0), ("stalls", 0), ("works", 0)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_replaced_question_hands_on_its_wait_and_its_successor_is_asked_twice() {
        const SOON: Duration = Duration::from_secs(2);
        let (polls, key) = (
            Polls::<_, (), ()>::new(MINUTE).with_rechecks(&[SOON]),
            Key::new("a", "x"),
        );
        polls.ask(&key, &"old", MINUTE);
        sleep(SOON).await;
        assert!(matches!(
            polls.ask(&key, &"new", MINUTE),
            Polled::Pending(SOON)
        ));
        for wait in [SOON, MINUTE] {
            polls.note(&"new", Ok(()));
            assert!(
                matches!(polls.ask(&key, &"new", MINUTE), Polled::Answered(_, Requeue::After(it)) if it == wait)
            );
        }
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
