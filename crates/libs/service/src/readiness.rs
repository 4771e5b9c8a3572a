//! What keeps a running service from being ready.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

static CAUSES: Mutex<BTreeMap<u64, String>> = Mutex::new(BTreeMap::new());

fn lock() -> MutexGuard<'static, BTreeMap<u64, String>> {
    CAUSES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// While one exists, `/readyz` fails and gives its cause.
#[must_use]
pub struct Obstacle(u64);

impl Obstacle {
    pub fn new(cause: String) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        lock().insert(id, cause);
        Self(id)
    }
}

impl Drop for Obstacle {
    fn drop(&mut self) {
        lock().remove(&self.0);
    }
}

pub(crate) fn causes() -> Vec<String> {
    lock().values().cloned().collect()
}
