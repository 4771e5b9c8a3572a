//! Waiting between attempts.

use std::time::Duration;

/// A delay that doubles with each failure in a row, with jitter.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    failures: u32,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self {
            first,
            longest,
            failures: 0,
        }
    }

    /// The delay after that many earlier failures.
    pub fn after(&self, failures: u32) -> Duration {
        let delay = self
            .first
            .saturating_mul(1 << failures.min(20))
            .min(self.longest);
        delay.mul_f64(0.75 + fastrand::f64() / 4.0)
    }

    /// Counts a failure and gives the time to wait.
    pub fn failed(&mut self) -> Duration {
        let delay = self.after(self.failures);
        self.failures = self.failures.saturating_add(1);
        delay
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}
