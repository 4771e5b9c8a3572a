//! A cap on how often one key is reconciled, for keys that can keep waking each other.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

pub struct RateLimit<K> {
    most: u32,
    window: Duration,
    window_end: Instant,
    counts: BTreeMap<K, u32>,
}

impl<K: Clone + Ord> RateLimit<K> {
    pub fn new(most: u32, window: Duration) -> Self {
        Self {
            most,
            window,
            window_end: Instant::now(),
            counts: BTreeMap::new(),
        }
    }

    /// Counts a reconcile. If it is one too many, this gives the time until which it has to wait.
    pub fn delay(&mut self, key: &K) -> Option<Instant> {
        let now = Instant::now();
        if now >= self.window_end {
            (self.window_end, self.counts) = (now + self.window, BTreeMap::new());
        }
        let count = self.counts.entry(key.clone()).or_default();
        *count += 1;
        (*count > self.most).then_some(self.window_end)
    }
}
