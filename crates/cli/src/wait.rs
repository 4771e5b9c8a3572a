//! Waiting for a service to report.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::failure::{Failure, Result};
use crate::screen::Step;

/// What one look showed.
pub enum Poll<T> {
    Done(T),
    /// What is still missing.
    Pending(String),
}

/// Looks until done. A server that is briefly away does not end the wait; a refusal does.
pub async fn until<T>(
    what: &str,
    timeout: Duration,
    next: &str,
    mut look: impl AsyncFnMut() -> Result<Poll<T>>,
) -> Result<T> {
    let mut step = Step::begin(&format!("Waiting for {what}"));
    let deadline = Instant::now() + timeout;
    let mut pause = Duration::from_millis(50);
    loop {
        let state = match look().await {
            Ok(Poll::Done(value)) => return Ok(value),
            Ok(Poll::Pending(state)) => state,
            Err(failure) if failure.is_transient() => failure.cause,
            Err(failure) => return Err(failure),
        };
        if Instant::now() >= deadline {
            return Err(Failure::new(format!("waited {timeout:?} for {what}: {state}")).next(next));
        }
        step.show(&state);
        sleep(pause).await;
        pause = (pause * 3 / 2).min(Duration::from_secs(1));
    }
}
