//! A bound on the bytes that wait for sockets which do not read.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// For the links that share one budget.
pub const OWN_LIMIT: usize = 64 << 20;
/// For the whole process. Beyond it, each budget shrinks to [`FAIR_SHARE`].
const TOTAL_LIMIT: usize = 192 << 20;
const FAIR_SHARE: usize = 2 << 20;

static TOTAL: AtomicUsize = AtomicUsize::new(0);

/// What the links of one party hold. Clones share one count.
#[derive(Clone, Default)]
pub struct Budget(Arc<AtomicUsize>);

impl Budget {
    /// Notes that a backlog of `before` bytes now has `after`.
    pub(crate) fn count(&self, before: usize, after: usize) {
        if before != after {
            for sum in [&*self.0, &TOTAL] {
                sum.fetch_add(after.wrapping_sub(before), Relaxed);
            }
        }
    }

    pub(crate) fn held(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub(crate) fn is_exceeded(&self) -> bool {
        self.is_over(100)
    }

    /// Whether there is no time left to see which streams have stalled.
    pub(crate) fn is_far_exceeded(&self) -> bool {
        self.is_over(125)
    }

    fn is_over(&self, percent: usize) -> bool {
        let (held, scaled) = (self.held(), |limit| limit / 100 * percent);
        held > scaled(OWN_LIMIT) || (held > FAIR_SHARE && TOTAL.load(Relaxed) > scaled(TOTAL_LIMIT))
    }
}
