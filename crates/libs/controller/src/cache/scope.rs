//! What one watch has shown.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::AbortHandle;
use kbind_client::watch::{Event, Query, number};
use kbind_client::{Key, Target};

use super::{Change, Lookup};
use crate::watch::Health;

pub type Indexer<T> = Box<dyn Fn(&Key, &T) -> Vec<String> + Send + Sync>;
pub type Indexers<T> = Arc<[(&'static str, Indexer<T>)]>;

/// An object of an event, in the form that is kept.
pub struct Projected<T> {
    pub key: Key,
    pub version: u64,
    pub item: Option<Arc<T>>,
}

pub struct Scope<T> {
    pub name: Arc<str>,
    pub health: Health,
    slots: BTreeMap<Key, Slot<T>>,
    /// The objects that exist and cannot be read, each with the round that last showed it.
    unreadable: BTreeMap<Key, u32>,
    indexers: Indexers<T>,
    /// The name of an index, a value, and the key of an object that has it.
    index: BTreeSet<(&'static str, String, Key)>,
    /// How many lists have begun.
    round: u32,
    /// The version that the watch has reached.
    position: u64,
    watch: AbortHandle,
}

struct Slot<T> {
    /// `None` if a write of ours has removed the object, and the watch has yet to say so.
    item: Option<Arc<T>>,
    /// A version that is not a number is 0, and then only the watch is believed.
    version: u64,
    round: u32,
    /// It comes from a write of ours, which the watch has not shown yet.
    is_own: bool,
}

impl<T> Drop for Scope<T> {
    fn drop(&mut self) {
        self.watch.abort();
    }
}

impl<T> Scope<T> {
    pub fn new(name: Arc<str>, query: Query, indexers: Indexers<T>, watch: AbortHandle) -> Self {
        Self {
            name,
            health: Health::new(query),
            slots: BTreeMap::new(),
            unreadable: BTreeMap::new(),
            indexers,
            index: BTreeSet::new(),
            round: 0,
            position: 0,
            watch,
        }
    }

    /// An outage ends, but a denial may last, and what was listed before it grows ever older.
    pub fn can_answer(&self) -> bool {
        self.health.status.is_synced && !self.health.status.is_denied()
    }

    pub fn get(&self, key: &Key) -> Lookup<T> {
        if self.unreadable.contains_key(key) {
            return Lookup::Unreadable;
        }
        self.last_read(key).map_or(Lookup::Absent, Lookup::Present)
    }

    pub fn last_read(&self, key: &Key) -> Option<Arc<T>> {
        self.slots.get(key)?.item.clone()
    }

    pub fn list(&self, namespace: &str) -> impl Iterator<Item = (&Key, &Arc<T>)> {
        let from_there = self.slots.range(Key::new(namespace, "")..);
        from_there
            .take_while(move |(key, _)| namespace.is_empty() || *key.namespace == *namespace)
            .filter_map(|(key, slot)| Some((key, slot.item.as_ref()?)))
    }

    pub fn by_index(&self, index: &'static str, value: &str) -> impl Iterator<Item = Arc<T>> {
        let from_there = self
            .index
            .range((index, value.to_owned(), Key::default())..);
        from_there
            .take_while(move |(name, found, _)| *name == index && found == value)
            .filter_map(|(.., key)| self.last_read(key))
    }

    pub fn unreadable(&self) -> impl Iterator<Item = &Key> {
        self.unreadable.keys()
    }

    pub fn observe(&mut self, key: &Key, version: u64, item: Option<Arc<T>>) {
        if version > self.position && version > self.version_of(key) {
            self.put(key, version, item, true);
        }
    }

    pub fn observe_gone(&mut self, seen: &Target) {
        // A later version may be another object of that name. Then the watch has to say.
        let version = seen.version.as_deref().map_or(0, number);
        if self
            .slots
            .get(&seen.key)
            .is_some_and(|slot| slot.version <= version)
            && version > 0
        {
            self.put(&seen.key, version, None, true);
        }
    }

    pub fn apply(&mut self, event: Event<Projected<T>>) -> Vec<Change<T>> {
        let was_synced = self.health.status.is_synced;
        if self.health.note(&event) {
            return vec![Change::Health(self.name.clone())];
        }
        let change = match event {
            Event::Listing => {
                self.round = self.round.wrapping_add(1);
                None
            }
            Event::Listed(version) => return self.listed(number(&version), was_synced),
            Event::Applied(object) => self.applied(object),
            Event::Deleted(object) => self.deleted(object),
            Event::Unreadable(key) => self.became_unreadable(key),
            Event::UnreadableDeleted(key) => Some(self.gone(key)),
            Event::Watching | Event::Failed(_) => None,
        };
        change.filter(|_| was_synced).into_iter().collect()
    }

    fn applied(&mut self, Projected { key, version, item }: Projected<T>) -> Option<Change<T>> {
        let is_listing = self.health.status.is_listing;
        let was_unreadable = self.unreadable.remove(&key).is_some();
        let (held, old) = (self.version_of(&key), self.last_read(&key));
        let own = self.slots.get(&key).filter(|slot| slot.is_own);
        let was_own = own.is_some();
        // A list is believed even if it is older than what we have, since etcd may have been
        // restored. Only what we have written since the list began can be ahead of it.
        let may_be_ahead = !is_listing || own.is_some_and(|slot| slot.round == self.round);
        if !is_listing {
            self.position = version;
        }
        let is_same = version > 0 && version == held;
        let is_behind =
            may_be_ahead && (version < held || (is_same && old.is_none() && item.is_some()));
        if !is_behind {
            match &item {
                Some(_) => self.put(&key, version, item.clone(), false),
                None => drop(self.take(&key)),
            }
        }
        let new = self.last_read(&key);
        let is_known = is_behind || (is_same && old.is_some() == new.is_some());
        if was_unreadable || (!is_known && (old.is_some() || new.is_some())) {
            return Some(Change::Object { key, old, new });
        }
        item.filter(|_| was_own || !is_listing)
            .map(|object| Change::Echo { key, object })
    }

    fn deleted(&mut self, Projected { key, version, item }: Projected<T>) -> Option<Change<T>> {
        let was_unreadable = self.unreadable.remove(&key).is_some();
        self.position = version;
        // We have made the object again since.
        if version < self.version_of(&key) {
            return item.map(|object| Change::Echo { key, object });
        }
        let old = self.take(&key).or(item);
        (old.is_some() || was_unreadable).then_some(Change::Object {
            key,
            old,
            new: None,
        })
    }

    fn became_unreadable(&mut self, key: Key) -> Option<Change<T>> {
        let is_news = self.unreadable.insert(key.clone(), self.round).is_none();
        let last = self.last_read(&key);
        is_news.then_some(Change::Unreadable { key, last })
    }

    fn listed(&mut self, version: u64, was_synced: bool) -> Vec<Change<T>> {
        self.position = version;
        // What we wrote during the list is in it, unless it came later or has gone again.
        // What we deleted is forgotten: its version may be from before a restore, and would hide
        // every namesake until the server has caught up.
        let is_missing = |slot: &Slot<T>| {
            slot.round != self.round
                || (slot.is_own && (slot.version <= version || slot.item.is_none()))
        };
        let slots = self
            .slots
            .iter()
            .filter(|(key, slot)| is_missing(slot) && !self.unreadable.contains_key(key));
        let unreadable = self
            .unreadable
            .iter()
            .filter(|(_, round)| **round != self.round);
        let unseen = slots
            .map(|(key, _)| key)
            .chain(unreadable.map(|(key, _)| key));
        let unseen: Vec<_> = unseen.cloned().collect();
        let mut changes: Vec<_> = unseen.into_iter().map(|key| self.gone(key)).collect();
        if !was_synced {
            return vec![Change::Synced(self.name.clone())];
        }
        changes.push(Change::Relisted(self.name.clone()));
        changes
    }

    fn gone(&mut self, key: Key) -> Change<T> {
        self.unreadable.remove(&key);
        let old = self.take(&key);
        Change::Object {
            key,
            old,
            new: None,
        }
    }

    fn version_of(&self, key: &Key) -> u64 {
        self.slots.get(key).map_or(0, |slot| slot.version)
    }

    fn put(&mut self, key: &Key, version: u64, item: Option<Arc<T>>, is_own: bool) {
        self.take(key);
        self.index.extend(
            item.iter()
                .flat_map(|item| entries(&self.indexers, key, item)),
        );
        let round = self.round;
        self.slots.insert(
            key.clone(),
            Slot {
                item,
                version,
                round,
                is_own,
            },
        );
    }

    fn take(&mut self, key: &Key) -> Option<Arc<T>> {
        let old = self.slots.remove(key)?.item?;
        for entry in entries(&self.indexers, key, &old) {
            self.index.remove(&entry);
        }
        Some(old)
    }
}

/// What the index holds for one object.
fn entries<T>(
    indexers: &Indexers<T>,
    key: &Key,
    item: &T,
) -> impl Iterator<Item = (&'static str, String, Key)> {
    indexers.iter().flat_map(move |(name, values)| {
        let values = values(key, item).into_iter();
        values.map(move |value| (*name, value, key.clone()))
    })
}
