//! Work that a request starts, and that goes on if its caller hangs up.

use std::time::Duration;

use kbind_service::panics;
use tokio::task::JoinHandle;
use tokio_util::task::TaskTracker;

/// What is left at shutdown is audit Events, and each of those is in the log too.
const DRAIN: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Background(TaskTracker);

impl Background {
    /// A panic in `work` ends only its task, as it would in the request.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.0.spawn(panics::contain(work))
    }

    /// Gives the tasks a moment to end.
    pub async fn drain(&self) {
        self.0.close();
        let _ = tokio::time::timeout(DRAIN, self.0.wait()).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_in_the_work_of_a_request_would_not_end_the_process() {
        let task = Background::default().spawn(async { panics::is_contained() });
        assert!(task.await.unwrap());
    }
}
