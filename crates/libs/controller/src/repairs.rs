//! Slows down the repairs of an object while something else keeps undoing them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::time::Duration;

use kbind_client::backoff::Backoff;
use tokio::time::Instant;

use crate::lock;

const FIGHT: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_mins(5));
/// This many repairs in a row are made at once.
const FREE_REPAIRS: u32 = 3;
/// A fight is over when the object has been left alone for this long.
const TRUCE: Duration = Duration::from_mins(1);

/// The repairs of one object. They slow down while something else keeps undoing them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Repairs {
    in_a_row: u32,
    next: Option<Instant>,
}

impl Repairs {
    /// Counts a repair, and says whether the next one will have to wait.
    pub fn made(&mut self) -> bool {
        let now = Instant::now();
        let goes_on = self.next.is_some_and(|next| now < next + TRUCE);
        self.in_a_row = if goes_on { self.in_a_row + 1 } else { 1 };
        let excess = self.in_a_row.checked_sub(FREE_REPAIRS);
        let wait = excess.map(|excess| FIGHT.after(excess));
        self.next = Some(now + wait.unwrap_or_default());
        wait.is_some()
    }

    /// When the next repair may be made, if one has been.
    pub fn next(&self) -> Option<Instant> {
        self.next
    }

    /// Whether a repair may not be made yet.
    pub fn must_wait(&self) -> bool {
        self.next.is_some_and(|next| next > Instant::now())
    }
}

/// The last write of each of a controller's objects. An *intent* is a digest of what a write was
/// meant to do, and to write with the same intent again is a repair.
pub struct RepairLog<K>(Mutex<Log<K>>);

struct Log<K> {
    entries: BTreeMap<K, Entry>,
    /// Each key of `entries`, with the time at which to see whether it can be forgotten.
    reviews: VecDeque<(Instant, K)>,
}

struct Entry {
    intent: String,
    repairs: Repairs,
    noted: Instant,
    /// Whether a repair has had to wait in the present fight.
    was_delayed: bool,
}

impl<K> Default for RepairLog<K> {
    fn default() -> Self {
        Self(Mutex::new(Log {
            entries: BTreeMap::new(),
            reviews: VecDeque::new(),
        }))
    }
}

impl<K: Clone + Ord> RepairLog<K> {
    /// If a write with this intent is a repair that has to wait, this says until when.
    pub fn delay(&self, key: &K, intent: &str) -> Option<Instant> {
        let mut log = lock(&self.0);
        let entry = log
            .entries
            .get_mut(key)
            .filter(|entry| entry.intent == intent && entry.repairs.must_wait())?;
        entry.was_delayed = true;
        entry.repairs.next()
    }

    /// Until when the object counts as contested: that is, until its next repair may be made.
    pub fn contested_until(&self, key: &K) -> Option<Instant> {
        let repairs = lock(&self.0).entries.get(key)?.repairs;
        repairs.next().filter(|_| repairs.must_wait())
    }

    /// [`Self::contested_until`], but only once a repair has been [delayed](Self::delay).
    pub fn delayed_until(&self, key: &K) -> Option<Instant> {
        let was_delayed = lock(&self.0).entries.get(key)?.was_delayed;
        self.contested_until(key).filter(|_| was_delayed)
    }

    /// The objects that are contested now.
    pub fn contested(&self) -> Vec<K> {
        let log = lock(&self.0);
        let entries = log
            .entries
            .iter()
            .filter(|(_, entry)| entry.repairs.must_wait());
        entries.map(|(key, _)| key.clone()).collect()
    }

    /// Notes a write, and says whether it was a repair after which the next one has to wait.
    pub fn wrote(&self, key: &K, intent: &str) -> bool {
        let mut log = lock(&self.0);
        let must_wait = log.note(key, intent).is_some_and(Repairs::made);
        if let Some(entry) = log.entries.get_mut(key) {
            entry.was_delayed &= must_wait;
        }
        must_wait
    }

    /// Notes that the object is as intended without a write.
    pub fn confirmed(&self, key: &K, intent: &str) {
        lock(&self.0).note(key, intent);
    }

    /// [`Self::forget`], for every object that is not contested now.
    pub fn forget_uncontested(&self) {
        for entry in lock(&self.0).entries.values_mut() {
            if !entry.repairs.must_wait() {
                (entry.intent, entry.repairs) = Default::default();
            }
        }
    }

    /// Makes the next write a first one, as after we have deleted the object.
    pub fn forget(&self, key: &K) {
        if let Some(entry) = lock(&self.0).entries.get_mut(key) {
            (entry.intent, entry.repairs) = Default::default();
        }
    }
}

impl<K: Clone + Ord> Log<K> {
    /// Gives the object's repairs, if its intent is the same as before.
    fn note(&mut self, key: &K, intent: &str) -> Option<&mut Repairs> {
        let now = Instant::now();
        while let Some((_, old)) = self.reviews.pop_front_if(|(due, _)| *due <= now) {
            let last = self
                .entries
                .get(&old)
                .map(|entry| entry.repairs.next().unwrap_or(entry.noted).max(entry.noted));
            if last.is_some_and(|last| now < last + TRUCE) {
                self.reviews.push_back((now + TRUCE, old));
            } else {
                self.entries.remove(&old);
            }
        }
        let entry = self.entries.entry(key.clone()).or_insert_with(|| {
            self.reviews.push_back((now + TRUCE, key.clone()));
            Entry {
                intent: String::new(),
                repairs: Repairs::default(),
                noted: now,
                was_delayed: false,
            }
        });
        entry.noted = now;
        if entry.intent == intent {
            return Some(&mut entry.repairs);
        }
        (entry.intent, entry.repairs) = (intent.to_owned(), Repairs::default());
        None
    }
}
