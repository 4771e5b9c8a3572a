//! Which keys wait, which run, and which are due later.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use prometheus::IntGauge;
use tokio::time::Instant;

use super::lines::{Lines, Priority};
use crate::outcome::{Outcome, Retries};
use crate::rate_limit::RateLimit;

/// How many reconciles run at once.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub total: usize,
    pub per_group: usize,
}

impl Limits {
    /// A limit that all groups share.
    pub const fn total(total: usize) -> Self {
        Self {
            total,
            per_group: total,
        }
    }

    /// A limit for each group, so that one whose calls hang uses up only its own places.
    pub const fn per_group(per_group: usize) -> Self {
        Self {
            total: usize::MAX,
            per_group,
        }
    }
}

/// What a reconcile is told about itself.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    /// When the key began to wait.
    pub since: Instant,
    /// How many reconciles of the key have just failed in a row.
    pub failures: u32,
    /// It is the only heavy reconcile that runs.
    pub is_heavy: bool,
}

struct Ticket {
    group: Arc<str>,
    priority: Priority,
    since: Instant,
    is_heavy: bool,
}

pub struct State<K> {
    /// The truth about what waits. The lines only give the order.
    waiting: BTreeMap<K, Ticket>,
    running: BTreeMap<K, Ticket>,
    light: Lines<K>,
    heavy: Lines<K>,
    has_heavy_turn: bool,
    timers: BTreeMap<(Instant, K), Arc<str>>,
    timer_of: BTreeMap<K, Instant>,
    pub retries: Retries<K>,
    pub rate: Option<RateLimit<K>>,
    pub depth: Option<IntGauge>,
}

impl<K> Default for State<K> {
    fn default() -> Self {
        Self {
            waiting: BTreeMap::new(),
            running: BTreeMap::new(),
            light: Lines::default(),
            heavy: Lines::default(),
            has_heavy_turn: false,
            timers: BTreeMap::new(),
            timer_of: BTreeMap::new(),
            retries: Retries::default(),
            rate: None,
            depth: None,
        }
    }
}

impl<K> Drop for State<K> {
    fn drop(&mut self) {
        if let Some(gauge) = &self.depth {
            gauge.sub(self.waiting.len().try_into().unwrap_or_default());
        }
    }
}

impl<K: Clone + Ord + Display> State<K> {
    pub fn depth(&self) -> usize {
        self.waiting.len()
    }

    pub fn contains(&self, key: &K) -> bool {
        self.waiting.contains_key(key) || self.running.contains_key(key)
    }

    pub fn is_idle(&self, group: &str) -> bool {
        !self.light.has_group(group) && !self.heavy.has_group(group)
    }

    pub fn add(&mut self, key: K, group: &Arc<str>, priority: Priority) {
        let earlier = self.waiting.get(&key);
        if earlier
            .is_some_and(|old| old.is_heavy || (old.group == *group && old.priority <= priority))
        {
            return;
        }
        let ticket = Ticket {
            group: group.clone(),
            priority,
            since: earlier.map_or_else(Instant::now, |old| old.since),
            is_heavy: false,
        };
        self.wait(key, ticket);
    }

    pub fn defer_as_heavy(&mut self, key: &K) {
        if let Some(running) = self.running.get(key) {
            let ticket = Ticket {
                group: running.group.clone(),
                is_heavy: true,
                ..*running
            };
            self.wait(key.clone(), ticket);
        }
    }

    pub fn add_at(&mut self, key: K, group: Arc<str>, due: Instant) {
        if self.timer_of.get(&key).is_none_or(|earlier| due < *earlier) {
            self.clear_timer(&key);
            self.timer_of.insert(key.clone(), due);
            self.timers.insert((due, key), group);
        }
    }

    /// Gives the keys that may start now, and when the next timer is due.
    pub fn start(&mut self, limits: Limits) -> (Vec<(K, Attempt)>, Option<Instant>) {
        let now = Instant::now();
        while let Some(timer) = self
            .timers
            .first_entry()
            .filter(|timer| timer.key().0 <= now)
        {
            let ((_, key), group) = timer.remove_entry();
            self.timer_of.remove(&key);
            self.add(key, &group, Priority::Low);
        }
        let mut started = Vec::new();
        while self.running.len() < limits.total
            && let Some(key) = self.next(limits)
            && let Some(ticket) = self.waiting.remove(&key)
        {
            self.depth.iter().for_each(IntGauge::dec);
            self.clear_timer(&key);
            if let Some(until) = self.rate.as_mut().and_then(|rate| rate.delay(&key)) {
                self.lines(ticket.is_heavy).finished(&ticket.group);
                self.add_at(key, ticket.group, until);
                continue;
            }
            self.has_heavy_turn |= ticket.is_heavy;
            let attempt = Attempt {
                since: ticket.since,
                failures: self.retries.count(&key),
                is_heavy: ticket.is_heavy,
            };
            self.running.insert(key.clone(), ticket);
            started.push((key, attempt));
        }
        (started, self.timers.keys().next().map(|(due, _)| *due))
    }

    pub fn finish(&mut self, key: K, outcome: Outcome) {
        let Some(ticket) = self.running.remove(&key) else {
            return;
        };
        self.has_heavy_turn &= !ticket.is_heavy;
        self.lines(ticket.is_heavy).finished(&ticket.group);
        let is_deferred = self.waiting.get(&key).is_some_and(|next| next.is_heavy);
        if !is_deferred && let Some(delay) = self.retries.note(&key, outcome) {
            self.add_at(key.clone(), ticket.group, Instant::now() + delay);
        }
        self.line_up(key);
    }

    fn next(&mut self, limits: Limits) -> Option<K> {
        let (waiting, running) = (&self.waiting, &self.running);
        let pop = |lines: &mut Lines<K>, is_heavy| {
            lines.pop(limits.per_group, |key, group| {
                let is_here =
                    |ticket: &Ticket| *ticket.group == *group && ticket.is_heavy == is_heavy;
                waiting.get(key).is_some_and(is_here) && !running.contains_key(key)
            })
        };
        if self.has_heavy_turn {
            pop(&mut self.light, false)
        } else if running.is_empty() {
            // With room for one reconcile, the light ones must not wait for all the heavy ones.
            pop(&mut self.light, false).or_else(|| pop(&mut self.heavy, true))
        } else {
            pop(&mut self.heavy, true).or_else(|| pop(&mut self.light, false))
        }
    }

    fn wait(&mut self, key: K, ticket: Ticket) {
        if self.waiting.insert(key.clone(), ticket).is_none() {
            self.depth.iter().for_each(IntGauge::inc);
        }
        if !self.running.contains_key(&key) {
            self.line_up(key);
        }
    }

    fn line_up(&mut self, key: K) {
        if let Some(ticket) = self.waiting.get(&key) {
            let (group, priority) = (ticket.group.clone(), ticket.priority);
            self.lines(ticket.is_heavy).push(key, &group, priority);
        }
    }

    fn lines(&mut self, is_heavy: bool) -> &mut Lines<K> {
        if is_heavy {
            &mut self.heavy
        } else {
            &mut self.light
        }
    }

    fn clear_timer(&mut self, key: &K) {
        if let Some(due) = self.timer_of.remove(key) {
            self.timers.remove(&(due, key.clone()));
        }
    }
}
