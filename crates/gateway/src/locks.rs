//! Lets one request at a time work on the Grants of a subject.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use tokio::sync::{Mutex, OwnedMutexGuard};

const LOCKS: u8 = 64;

/// A fixed number of locks, of which a subject's hash picks one.
pub struct SubjectLocks {
    hasher: RandomState,
    locks: Vec<Arc<Mutex<()>>>,
}

impl Default for SubjectLocks {
    fn default() -> Self {
        Self {
            hasher: RandomState::new(),
            locks: (0..LOCKS).map(|_| Arc::default()).collect(),
        }
    }
}

impl SubjectLocks {
    pub async fn lock(&self, subject: &str) -> OwnedMutexGuard<()> {
        let [hash, ..] = self.hasher.hash_one(subject).to_le_bytes();
        let lock = Arc::clone(&self.locks[usize::from(hash % LOCKS)]);
        lock.lock_owned().await
    }
}
