//! Background work on the konnector's one thread.

use tokio::task::AbortHandle;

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
