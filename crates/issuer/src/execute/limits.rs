//! How much and how often a reconcile writes.

use std::time::Duration;

use kbind_client::backoff::Backoff;

/// The delays for a step, or for a whole key, that keeps failing.
pub const BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(15));
/// How many calls one reconcile makes at once.
pub const IN_FLIGHT: usize = 8;
/// A reconcile stays this short so that a revocation never waits long behind it.
pub const STEPS_PER_RECONCILE: usize = 32;
/// How long a reconcile waits for a cache to show its writes.
pub const CACHE_PATIENCE: Duration = Duration::from_secs(2);
