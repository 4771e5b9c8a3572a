//! The order in which waiting keys are served.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Someone is waiting, as after an edit.
    High,
    /// Any other event of a watch.
    Normal,
    /// A list, or a retry.
    Low,
}

/// A line for each priority of each group. A key may stand in several, and is skipped where it is
/// no longer wanted.
pub struct Lines<K> {
    groups: BTreeMap<Arc<str>, Group<K>>,
    /// The groups that may have a key to start, in the order of their turns.
    turns: VecDeque<Arc<str>>,
}

struct Group<K> {
    lines: [VecDeque<K>; 3],
    last_line: usize,
    running: usize,
    has_turn: bool,
}

impl<K> Default for Lines<K> {
    fn default() -> Self {
        Self {
            groups: BTreeMap::new(),
            turns: VecDeque::new(),
        }
    }
}

impl<K> Lines<K> {
    pub fn push(&mut self, key: K, name: &Arc<str>, priority: Priority) {
        let group = self.groups.entry(name.clone()).or_insert_with(|| Group {
            lines: Default::default(),
            last_line: Priority::Low as usize,
            running: 0,
            has_turn: false,
        });
        group.lines[priority as usize].push_back(key);
        self.offer_turn(name);
    }

    /// Takes the next key that `is_wanted` in its group, from a group with fewer than `limit`
    /// running. It counts as running until [`Self::finished`].
    pub fn pop(&mut self, limit: usize, is_wanted: impl Fn(&K, &str) -> bool) -> Option<K> {
        while let Some(name) = self.turns.pop_front() {
            let Some(group) = self.groups.get_mut(&name) else {
                continue;
            };
            group.has_turn = false;
            if group.running >= limit {
                continue;
            }
            let key = std::iter::from_fn(|| group.pop()).find(|key| is_wanted(key, &name));
            group.running += usize::from(key.is_some());
            self.offer_turn(&name);
            if key.is_some() {
                return key;
            }
        }
        None
    }

    pub fn finished(&mut self, name: &Arc<str>) {
        if let Some(group) = self.groups.get_mut(name) {
            group.running -= 1;
        }
        self.offer_turn(name);
    }

    pub fn has_group(&self, name: &str) -> bool {
        self.groups.contains_key(name)
    }

    /// Gives a group with keys its place among the turns, and forgets one that is done.
    fn offer_turn(&mut self, name: &Arc<str>) {
        let Some(group) = self.groups.get_mut(name) else {
            return;
        };
        if group.lines.iter().all(VecDeque::is_empty) {
            if group.running == 0 {
                self.groups.remove(name);
            }
        } else if !std::mem::replace(&mut group.has_turn, true) {
            self.turns.push_back(name.clone());
        }
    }
}

impl<K> Group<K> {
    fn pop(&mut self) -> Option<K> {
        (0..self.lines.len()).find_map(|_| {
            self.last_line = (self.last_line + 1) % self.lines.len();
            self.lines[self.last_line].pop_front()
        })
    }
}
