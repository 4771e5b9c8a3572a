//! Downloads that never change, kept in a private folder until the process ends.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use bytes::Bytes;
use tokio::fs;

use crate::scratch::{Scratch, remove_abandoned};

/// Beyond this, what was used longest ago goes.
const CAPACITY: usize = 512 << 20;
/// Even an empty file takes a block.
const BLOCK: usize = 4096;

pub struct Store {
    folder: Scratch,
    entries: Mutex<BTreeMap<String, Entry>>,
}

struct Entry {
    /// Whether its file is whole. It is held while the file is read or made.
    is_stored: Arc<tokio::sync::Mutex<bool>>,
    size: usize,
    used: Instant,
}

impl Store {
    /// Makes an empty store, and clears away the folders of processes that were killed.
    pub fn new() -> std::io::Result<Self> {
        remove_abandoned(&std::env::temp_dir());
        Ok(Self {
            folder: Scratch::new()?,
            entries: Mutex::default(),
        })
    }

    /// What `download` gives, which is run only if nothing is kept under `key`. The key must name
    /// the credentials as well as the content.
    pub async fn get<E>(
        &self,
        key: &[&str],
        download: impl Future<Output = Result<Bytes, E>>,
    ) -> Result<Bytes, E> {
        let name = crate::digest(key.join("\n")).replace(':', "-");
        let slot = self.use_entry(&name, None);
        let mut is_stored = slot.lock().await;
        let path = self.folder.path().join(&name);
        if *is_stored && let Ok(content) = fs::read(&path).await {
            return Ok(content.into());
        }
        let content = download.await?;
        // With a full disk it is only downloaded again.
        *is_stored = fs::write(&path, &content).await.is_ok();
        self.use_entry(&name, Some(content.len() + BLOCK));
        for path in self.evict() {
            let _ = fs::remove_file(path).await;
        }
        Ok(content)
    }

    fn entries(&self) -> MutexGuard<'_, BTreeMap<String, Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn use_entry(&self, name: &str, size: Option<usize>) -> Arc<tokio::sync::Mutex<bool>> {
        let (mut entries, used) = (self.entries(), Instant::now());
        let new = || Entry {
            is_stored: Arc::default(),
            size: BLOCK,
            used,
        };
        let entry = entries.entry(name.to_owned()).or_insert_with(new);
        (entry.used, entry.size) = (used, size.unwrap_or(entry.size));
        entry.is_stored.clone()
    }

    fn evict(&self) -> Vec<PathBuf> {
        let (mut entries, mut gone) = (self.entries(), Vec::new());
        while entries.values().map(|entry| entry.size).sum::<usize>() > CAPACITY {
            let idle = entries
                .iter()
                .filter(|(_, entry)| Arc::strong_count(&entry.is_stored) == 1);
            let Some(oldest) = idle
                .min_by_key(|(_, entry)| entry.used)
                .map(|(name, _)| name.clone())
            else {
                break;
            };
            entries.remove(&oldest);
            gone.push(self.folder.path().join(oldest));
        }
        gone
    }
}
