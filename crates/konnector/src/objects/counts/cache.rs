//! Keeps each binding's counts until its objects change, and marks the binding when they do.
//!
//! Counting walks the binding's objects, so a count stands for a while even then. That while grows
//! with the number of objects, which limits counting to a fixed share of a core.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use kbind_client::Key;
use tokio::time::Instant;

use super::SyncCounts;
use crate::changes::Mark;
use crate::objects::syncer::ApiSyncer;
use crate::routing::{Route, Routes};

const FRESH: Duration = Duration::from_millis(400);
const FRESH_PER_OBJECT: Duration = Duration::from_micros(100);
/// While this many objects wait, a count is soon wrong anyway, and stands so many times as long.
const BACKLOG: (usize, u32) = (1000, 5);
/// A thousand watches may list one after the other, and each discards a ClusterBinding's count.
const RECOUNT_PER_OBJECT: Duration = Duration::from_micros(20);

/// The last count of each binding, by the binding's key.
#[derive(Default)]
pub struct CountsCache(RefCell<BTreeMap<Key, Entry>>);

struct Entry {
    /// `None` if it has been discarded.
    counts: Option<Rc<SyncCounts>>,
    made: Instant,
    /// How many objects were walked.
    objects: u32,
    is_outdated: bool,
}

impl CountsCache {
    /// Forgets the bindings that no longer have a route.
    pub fn retain(&self, routes: &Routes) {
        let mut entries = self.0.borrow_mut();
        entries.retain(|binding, _| routes.of(binding).is_some());
    }
}

impl ApiSyncer {
    /// The counts of one binding, or `None` if this syncer has not been given its route.
    pub fn counts(&self, route: &Route) -> Option<Rc<SyncCounts>> {
        let routes = self.routes.borrow();
        let route = routes.of(&route.binding).filter(|it| it.uid == route.uid)?;
        let (mut entries, mut was_settled) = (self.counts.0.borrow_mut(), false);
        if let Some(entry) = entries.get(&route.binding)
            && let Some(counts) = &entry.counts
        {
            if !entry.is_outdated {
                return Some(counts.clone());
            }
            let expiry = entry.made + self.count_stands(entry.objects);
            if Instant::now() < expiry {
                self.context
                    .changes
                    .at(Mark::Progress(route.binding.clone()), expiry);
                return Some(counts.clone());
            }
            was_settled = counts.is_settled;
        }
        let (mut counts, objects) = self.count(&routes, route);
        counts.is_settled |= was_settled;
        let counts = Rc::new(counts);
        let entry = Entry {
            counts: Some(counts.clone()),
            made: Instant::now(),
            objects: objects.try_into().unwrap_or(u32::MAX),
            is_outdated: false,
        };
        entries.insert(route.binding.clone(), entry);
        Some(counts)
    }

    fn count_stands(&self, objects: u32) -> Duration {
        let factor = if self.queue.depth() >= BACKLOG.0 {
            BACKLOG.1
        } else {
            1
        };
        FRESH.max(FRESH_PER_OBJECT * objects) * factor
    }

    /// Notes that an object of this consumer namespace, or its copy, has changed.
    pub(in crate::objects) fn outdate_counts(&self, namespace: &str) {
        let mut entries = self.counts.0.borrow_mut();
        for route in self.routes.borrow().reaching(namespace) {
            let entry = entries.get_mut(&route.binding);
            if entry.is_none_or(|entry| !std::mem::replace(&mut entry.is_outdated, true)) {
                self.context
                    .changes
                    .soon(Mark::Progress(route.binding.clone()));
            }
        }
    }

    /// Makes sure that no earlier count of a binding that reaches this namespace is given again.
    pub(in crate::objects) fn discard_counts(&self, namespace: &str) {
        let mut entries = self.counts.0.borrow_mut();
        for route in self.routes.borrow().reaching(namespace) {
            let due = entries.get_mut(&route.binding).map(|entry| {
                entry.counts = None;
                entry.made + RECOUNT_PER_OBJECT * entry.objects
            });
            let mark = Mark::Progress(route.binding.clone());
            match due.filter(|due| *due > Instant::now()) {
                Some(due) => self.context.changes.at(mark, due),
                None => self.context.changes.now(mark),
            }
        }
    }
}
