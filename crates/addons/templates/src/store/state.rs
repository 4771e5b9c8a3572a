//! What a store holds.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use kbind_controller::Repairs;
use tokio::time::Instant;

use crate::origin::claimant;
use crate::row::Row;

/// How long the repairs of a deleted object are remembered. No repair waits as long.
const MEMORY: Duration = Duration::from_mins(10);

/// Namespace and name.
pub type Key = (String, String);

pub fn key(object: &Row) -> Key {
    (object.namespace.clone(), object.name.clone())
}

#[derive(Default)]
pub struct State {
    /// Whether objects are kept only as far as there is room.
    is_bounded: bool,
    entries: BTreeMap<Key, Entry>,
    /// The objects that exist but cannot be read. An entry of theirs is out of date.
    pub unreadable: BTreeSet<Key>,
    /// Each [`claimant`] with the key of each object that names it.
    claims: BTreeSet<(String, Key)>,
    /// It outlives an entry, since making a deleted object again is a repair too.
    applied: BTreeMap<Key, Applied>,
    /// The keys of `applied` whose entry has gone, oldest first.
    departed: VecDeque<(Instant, Key)>,
    /// The watch has delivered all up to this `resourceVersion`.
    pub position: u64,
}

#[derive(Clone)]
pub struct Entry {
    pub object: Arc<Row>,
    /// [`Row::our_fields`] when the object was last known to be as we want it.
    pub settled_fields: Option<u64>,
    /// Whether we have asked for its deletion, which the watch may not show yet.
    pub is_doomed: bool,
}

/// The manifest that an object last followed. To apply the same one again is a repair.
#[derive(Default)]
struct Applied {
    hash: String,
    repairs: Repairs,
    is_contested: bool,
}

/// The methods that take an event give the objects whose owners should hear of it.
impl State {
    pub fn new(is_bounded: bool) -> Self {
        Self {
            is_bounded,
            ..Self::default()
        }
    }

    pub fn entry(&self, key: &Key) -> Option<&Entry> {
        self.entries.get(key)
    }

    pub fn keys(&self) -> BTreeSet<Key> {
        self.entries
            .keys()
            .chain(&self.unreadable)
            .cloned()
            .collect()
    }

    pub fn objects(&self) -> impl Iterator<Item = &Arc<Row>> {
        self.entries.values().map(|entry| &entry.object)
    }

    pub fn claimed_by(&self, claimant: &str, namespace: &str) -> Vec<Arc<Row>> {
        let first = (claimant.to_owned(), (namespace.to_owned(), String::new()));
        let from_there = self.claims.range(first..);
        from_there
            .take_while(|(parent, (found, _))| parent == claimant && found == namespace)
            .filter_map(|(_, key)| Some(self.entries.get(key)?.object.clone()))
            .collect()
    }

    pub fn has_reached(&self, object: &Row) -> bool {
        let entry = self.entries.get(&key(object));
        entry.is_some_and(|entry| entry.object.version >= object.version)
    }

    /// A list is believed even if it is older than what we have: the cluster may have been restored.
    pub fn replace(&mut self, object: &Row) -> Vec<Arc<Row>> {
        let key = key(object);
        let old = self.take(&key);
        let same = old.as_ref().filter(|entry| entry.object.uid == object.uid);
        let new = Arc::new(if self.is_bounded {
            object.bounded()
        } else {
            object.clone()
        });
        self.claims
            .extend(claimant(object).map(|parent| (parent, key.clone())));
        let entry = Entry {
            object: new.clone(),
            settled_fields: same.and_then(|entry| entry.settled_fields),
            is_doomed: same.is_some_and(|entry| entry.is_doomed),
        };
        self.entries.insert(key, entry);
        old.map(|entry| entry.object)
            .into_iter()
            .chain([new])
            .collect()
    }

    /// The echo of our own write counts too: other passes than the one that wrote depend on it.
    pub fn applied(&mut self, object: Row) -> Vec<Arc<Row>> {
        self.position = object.version;
        if self.has_reached(&object) {
            self.unreadable.remove(&key(&object));
            return vec![Arc::new(object)];
        }
        self.replace(&object)
    }

    pub fn deleted(&mut self, object: &Row) -> Vec<Arc<Row>> {
        self.position = object.version;
        let entry = self.entries.get(&key(object));
        if entry.is_some_and(|entry| entry.object.version > object.version) {
            return Vec::new();
        }
        self.remove(&key(object)).into_iter().collect()
    }

    pub fn remove(&mut self, key: &Key) -> Option<Arc<Row>> {
        let now = Instant::now();
        while let Some((_, old)) = self.departed.pop_front_if(|(at, _)| *at + MEMORY < now) {
            if !self.entries.contains_key(&old) && self.contested(&old).is_none() {
                self.applied.remove(&old);
            }
        }
        if self.applied.contains_key(key) {
            self.departed.push_back((now, key.clone()));
        }
        self.take(key).map(|entry| entry.object)
    }

    fn take(&mut self, key: &Key) -> Option<Entry> {
        self.unreadable.remove(key);
        let old = self.entries.remove(key)?;
        if let Some(parent) = claimant(&old.object) {
            self.claims.remove(&(parent, key.clone()));
        }
        Some(old)
    }

    fn entry_of(&mut self, object: &Row) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(&key(object));
        entry.filter(|entry| entry.object.uid == object.uid)
    }

    pub fn settle(&mut self, object: &Row, hash: &str, was_written: bool) {
        if let Some(entry) = self.entry_of(object) {
            entry.settled_fields = object.our_fields;
        }
        let applied = self.applied.entry(key(object)).or_default();
        if applied.hash != hash {
            hash.clone_into(&mut applied.hash);
        } else if was_written {
            applied.repairs.made();
        }
        applied.is_contested &= applied.repairs.must_wait();
    }

    pub fn delay_repair(&mut self, key: &Key, hash: &str) -> Option<Instant> {
        let applied = self.applied.get_mut(key)?;
        if applied.hash != hash || !applied.repairs.must_wait() {
            return None;
        }
        applied.is_contested = true;
        applied.repairs.next()
    }

    pub fn contested(&self, key: &Key) -> Option<Instant> {
        let applied = self.applied.get(key)?;
        let goes_on = applied.is_contested && applied.repairs.must_wait();
        applied.repairs.next().filter(|_| goes_on)
    }

    pub fn doom(&mut self, object: &Row) {
        self.applied.remove(&key(object));
        if let Some(entry) = self.entry_of(object) {
            entry.is_doomed = true;
        }
    }
}
