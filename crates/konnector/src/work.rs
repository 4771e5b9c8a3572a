//! Running things later: background tasks, the manager's alarm and its one-off jobs.

mod jobs;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

pub use jobs::Jobs;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout_at};

/// A background task that ends when this is dropped.
pub struct Task(AbortHandle);

impl Task {
    pub fn spawn<T: 'static>(work: impl Future<Output = T> + 'static) -> Self {
        Self(tokio::task::spawn_local(work).abort_handle())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Asks the manager for another reconcile. Only the earliest request is kept: each reconcile asks again for
/// whatever it still waits for.
#[derive(Clone, Default)]
pub struct Wake(Rc<(Notify, Cell<Option<Instant>>)>);

impl Wake {
    pub fn now(&self) {
        self.at(Instant::now());
    }

    /// For progress that only changes counts, which need not be reported one by one.
    pub fn soon(&self) {
        self.at(Instant::now() + Duration::from_millis(500));
    }

    pub fn at(&self, time: Instant) {
        let (notify, due) = &*self.0;
        if due.get().is_none_or(|due| time < due) {
            due.set(Some(time));
            notify.notify_one();
        }
    }

    /// Waits for the earliest request, or for `longest`.
    pub async fn wait(&self, longest: Duration) {
        let (notify, due) = &*self.0;
        self.at(Instant::now() + longest);
        while let Some(time) = due.get().filter(|time| *time > Instant::now()) {
            let _ = timeout_at(time, notify.notified()).await;
        }
        due.set(None);
    }
}
