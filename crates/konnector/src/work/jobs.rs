//! The manager's writes. A reconcile never waits: it asks for each write that is still needed, and this
//! runs at most one of each name at a time, with backoff.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use kbind_client::backoff::Backoff;
use kbind_controller::Problem;
use tokio::time::Instant;

use super::Wake;

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(15));

pub struct Jobs {
    records: Rc<RefCell<HashMap<String, Record>>>,
    wake: Wake,
}

struct Record {
    stamp: String,
    attempts: u32,
    /// `None` while it runs.
    next: Option<Instant>,
    problem: Option<Problem>,
    wanted: bool,
}

impl Jobs {
    pub fn new(wake: Wake) -> Self {
        Self {
            records: Rc::default(),
            wake,
        }
    }

    /// Runs `work`, unless a job of this name is running, or has just run on the same input.
    /// `stamp` stands for that input. Gives the problem of the last attempt, if it had one.
    pub fn ask(
        &self,
        name: String,
        stamp: &str,
        work: impl Future<Output = Result<(), Problem>> + 'static,
    ) -> Option<Problem> {
        let now = Instant::now();
        let mut records = self.records.borrow_mut();
        let record = records.entry(name.clone()).or_insert_with(|| Record {
            stamp: stamp.to_owned(),
            attempts: 0,
            next: Some(now),
            problem: None,
            wanted: true,
        });
        record.wanted = true;
        if record.next.is_some() && record.stamp != stamp {
            stamp.clone_into(&mut record.stamp);
            (record.attempts, record.next) = (0, Some(now));
        }
        match record.next {
            None => {}
            Some(next) if next > now => self.wake.at(next),
            Some(_) => {
                record.next = None;
                let (records, wake) = (self.records.clone(), self.wake.clone());
                tokio::task::spawn_local(async move {
                    let problem = work.await.err();
                    if let Some(record) = records.borrow_mut().get_mut(&name) {
                        record.finish(&name, problem);
                    }
                    wake.now();
                });
            }
        }
        record.problem.clone()
    }

    /// Ends a reconcile: forgets the jobs that it did not ask for.
    pub fn sweep(&self) {
        let mut records = self.records.borrow_mut();
        records.retain(|_, record| std::mem::take(&mut record.wanted) || record.next.is_none());
    }
}

impl Record {
    fn finish(&mut self, job: &str, problem: Option<Problem>) {
        match &problem {
            Some(new) if !new.is_transient && problem != self.problem => {
                tracing::warn!(job, reason = %new.reason, "{}", new.message);
            }
            other => tracing::debug!(job, problem = ?other, "ran"),
        }
        // Success backs off too: a job that is asked for again has not had its effect.
        self.next = Some(Instant::now() + BACKOFF.after(self.attempts));
        self.attempts += 1;
        self.problem = problem;
    }
}
