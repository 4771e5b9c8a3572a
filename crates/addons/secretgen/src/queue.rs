//! Runs jobs: each waits once and runs alone. Every kind has a line of its own, so that slow key
//! generation holds up no password.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures::stream::FuturesUnordered;
use kbind_client::backoff::Backoff;
use kube::runtime::scheduler::{ScheduleRequest, scheduler};
use tokio::time::Instant;

use crate::job::{Job, Kind};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(30));
/// Templates that feed each other could rewrite their Secrets for ever, so a job gets at most
/// [`PASSES_PER_WINDOW`] in this time.
const WINDOW: Duration = Duration::from_secs(5);
const PASSES_PER_WINDOW: u32 = 20;

/// When a job wants its next pass, if nothing wakes it first.
#[derive(Clone, Copy)]
pub enum Again {
    Never,
    After(Duration),
    Backoff,
}

pub struct Queue(BTreeMap<Kind, UnboundedSender<ScheduleRequest<Job>>>);

pub struct Line {
    sender: UnboundedSender<ScheduleRequest<Job>>,
    requests: UnboundedReceiver<ScheduleRequest<Job>>,
    at_once: usize,
}

pub fn new() -> (Queue, Vec<Line>) {
    let (mut senders, mut lines) = (BTreeMap::new(), Vec::new());
    for kind in Kind::CUSTOM.into_iter().chain([Kind::PullSecret]) {
        let (sender, requests) = unbounded();
        senders.insert(kind, sender.clone());
        let at_once = match kind {
            Kind::Certificate | Kind::RsaKey | Kind::SshKey => 4,
            _ => 8,
        };
        lines.push(Line {
            sender,
            requests,
            at_once,
        });
    }
    (Queue(senders), lines)
}

impl Queue {
    pub fn wake(&self, job: Job) {
        schedule(&self.0[&job.kind], job, Instant::now());
    }
}

fn schedule(sender: &UnboundedSender<ScheduleRequest<Job>>, message: Job, run_at: Instant) {
    // The receiver goes only at shutdown.
    let _ = sender.unbounded_send(ScheduleRequest { message, run_at });
}

impl Line {
    pub async fn run(self, pass: &impl AsyncFn(&Job) -> Again) {
        let mut due = pin!(scheduler(self.requests));
        let (mut busy, mut running) = (HashSet::new(), FuturesUnordered::new());
        let mut failures = HashMap::<Job, u32>::new();
        let (mut window_end, mut passes) = (Instant::now(), HashMap::<Job, u32>::new());
        loop {
            let mut idle = due.as_mut().hold_unless(|job| !busy.contains(job));
            tokio::select! {
                Some(job) = idle.next(), if running.len() < self.at_once => {
                    if Instant::now() >= window_end {
                        (window_end, passes) = (Instant::now() + WINDOW, HashMap::new());
                    }
                    let count = passes.entry(job.clone()).or_default();
                    *count += 1;
                    if *count > PASSES_PER_WINDOW {
                        schedule(&self.sender, job, window_end);
                    } else {
                        busy.insert(job.clone());
                        running.push(async move { (pass(&job).await, job) });
                    }
                }
                Some((again, job)) = running.next() => {
                    busy.remove(&job);
                    let earlier = failures.remove(&job).unwrap_or_default();
                    let delay = match again {
                        Again::Never => continue,
                        Again::After(delay) => delay,
                        Again::Backoff => {
                            failures.insert(job.clone(), earlier.saturating_add(1));
                            BACKOFF.after(earlier)
                        }
                    };
                    schedule(&self.sender, job, Instant::now() + delay);
                }
                else => return,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::job::Name;

    #[tokio::test]
    async fn a_job_that_keeps_waking_itself_is_slowed_down() {
        let (queue, mut lines) = new();
        let (passes, began) = (Cell::new(0), Instant::now());
        let pass = async |job: &Job| {
            passes.update(|passes| passes + 1);
            queue.wake(job.clone());
            Again::Never
        };
        queue.wake(Job {
            kind: Kind::Password,
            at: Name::new("a", "b"),
        });
        let run = lines.remove(0).run(&pass);
        let _ = tokio::time::timeout(Duration::from_millis(500), run).await;
        let windows = began.elapsed().as_secs() / 5 + 1;
        assert!((2..=20 * windows).contains(&passes.get()), "{passes:?}");
    }
}
