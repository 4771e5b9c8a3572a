//! How much the other side may send on one stream before we have passed it on.
//!
//! A window has to cover what is under way in one round trip, and anything more only queues up in
//! front of the other streams. So it grows while it limits the rate, and shrinks when it does not.

use std::time::Duration;

use tokio::time::Instant;

/// What each stream begins with, in each direction.
pub const LEAST: u32 = 256 << 10;
pub const MOST: u32 = 8 << 20;

pub struct Window {
    size: u32,
    /// What the other side may still send.
    allowed: u32,
    granted_at: Instant,
}

impl Window {
    pub fn new() -> Self {
        Self {
            size: LEAST,
            allowed: LEAST,
            granted_at: Instant::now(),
        }
    }

    /// Counts received bytes, and says whether they were allowed.
    pub fn admit(&mut self, bytes: usize) -> bool {
        let left = u32::try_from(bytes).ok();
        let left = left.and_then(|bytes| self.allowed.checked_sub(bytes));
        left.inspect(|left| self.allowed = *left).is_some()
    }

    /// The credit to give, once half of the window is free. `backlog` is what still waits here.
    pub fn grant(&mut self, backlog: usize, round_trip: Duration) -> Option<u32> {
        let used = self.allowed + u32::try_from(backlog).ok()?;
        if used > self.size / 2 {
            return None;
        }
        let now = Instant::now();
        let took = now - std::mem::replace(&mut self.granted_at, now);
        if took < 2 * round_trip {
            self.size = (self.size * 2).min(MOST);
        } else if took > 8 * round_trip {
            self.size = (self.size / 2).max(LEAST);
        }
        let credit = self.size.saturating_sub(used);
        self.allowed += credit;
        (credit > 0).then_some(credit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_grows_while_it_limits_the_rate_and_shrinks_behind_a_slow_reader() {
        let (mut window, round_trip) = (Window::new(), Duration::from_millis(20));
        for (pace, size) in [(round_trip, MOST), (round_trip * 10, LEAST)] {
            for _ in 0..8 {
                assert!(window.admit(window.allowed as usize));
                assert!(!window.admit(1));
                assert_eq!(window.grant(window.size as usize, round_trip), None);
                tokio::time::advance(pace).await;
                window.grant(0, round_trip);
            }
            assert_eq!(window.allowed, size);
        }
    }
}
