//! What watches have shown of one resource. It answers "unknown", never "absent", until it has
//! listed, and for an object that it cannot read.
//!
//! The answers to our own writes go in too, so that no plan is made on the state before them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use kbind_client::Failure;
use kbind_client::watch::{self, Event, Query};
use kube::Client;

use super::{Item, Key};
use crate::work::Task;

/// The scope of a watch on all namespaces.
pub const EVERYWHERE: &str = "";

/// New rights and new CRDs take a moment to reach the whole API server. This many failures in a
/// row take more than a second.
pub(super) const PATIENCE: u32 = 4;

pub enum Lookup<T> {
    Unknown,
    Absent,
    Present(Rc<T>),
}

impl<T> Lookup<T> {
    pub fn present(self) -> Option<Rc<T>> {
        match self {
            Self::Present(item) => Some(item),
            _ => None,
        }
    }
}

pub enum Change {
    /// An object changed or went. `new` if it was not there before.
    Item { key: Key, new: bool },
    /// A scope has listed for the first time, or has begun or ceased to fail.
    Scope(Rc<str>),
}

pub struct Cache<T>(Rc<Inner<T>>);

struct Inner<T> {
    client: Client,
    /// By namespace.
    scopes: RefCell<BTreeMap<Rc<str>, Scope<T>>>,
    notify: Box<dyn Fn(Change)>,
}

struct Scope<T> {
    /// Each with the round of listing that last showed it.
    items: BTreeMap<Key, (Rc<T>, u32)>,
    /// Those that exist and cannot be read, likewise. `items` keeps the last state that could be.
    unreadable: BTreeMap<Key, u32>,
    round: u32,
    listed: bool,
    listing: bool,
    /// How far the watch has come.
    position: u64,
    failures: u32,
    failure: Option<Failure>,
    _watch: Task,
}

impl<T> Clone for Cache<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Item> Cache<T> {
    pub fn new(client: &Client, notify: impl Fn(Change) + 'static) -> Self {
        Self(Rc::new(Inner {
            client: client.clone(),
            scopes: RefCell::default(),
            notify: Box::new(notify),
        }))
    }

    /// A cache of one query.
    pub fn of(client: &Client, query: Query, notify: impl Fn(Change) + 'static) -> Self {
        let cache = Self::new(client, notify);
        let scope = cache.start(EVERYWHERE.into(), query);
        cache.0.scopes.borrow_mut().insert(EVERYWHERE.into(), scope);
        cache
    }

    /// Watches these namespaces from now on, and no others.
    pub fn watch(
        &self,
        namespaces: impl IntoIterator<Item = Rc<str>>,
        query: impl Fn(&str) -> Query,
    ) {
        let mut scopes = self.0.scopes.borrow_mut();
        let mut before = std::mem::take(&mut *scopes);
        for name in namespaces {
            scopes.entry(name.clone()).or_insert_with(|| {
                before
                    .remove(&name)
                    .unwrap_or_else(|| self.start(name.clone(), query(&name)))
            });
        }
    }

    fn start(&self, name: Rc<str>, query: Query) -> Scope<T> {
        let inner = Rc::downgrade(&self.0);
        let sink = move |event| deliver(&inner, &name, event);
        Scope {
            items: BTreeMap::new(),
            unreadable: BTreeMap::new(),
            round: 0,
            listed: false,
            listing: false,
            position: 0,
            failures: 0,
            failure: None,
            _watch: Task::spawn(watch::run(self.0.client.clone(), query, sink)),
        }
    }

    pub fn scopes(&self) -> Vec<Rc<str>> {
        self.0.scopes.borrow().keys().cloned().collect()
    }

    fn read<R>(&self, namespace: &str, read: impl FnOnce(&Scope<T>) -> R) -> Option<R> {
        let scopes = self.0.scopes.borrow();
        let usable = |name| {
            scopes
                .get(name)
                .filter(|scope: &&Scope<T>| scope.is_usable())
        };
        usable(EVERYWHERE).or_else(|| usable(namespace)).map(read)
    }

    /// Whether it can say what is in this namespace, or [`EVERYWHERE`].
    pub fn knows(&self, namespace: &str) -> bool {
        self.read(namespace, |_| ()).is_some()
    }

    /// Whether its watch is unbroken. Through a break it answers with what it last saw, which a
    /// restore of etcd may have undone.
    pub fn is_current(&self, namespace: &str) -> bool {
        self.read(namespace, |scope| scope.failures == 0 && !scope.listing) == Some(true)
    }

    /// Why the watch that serves this namespace keeps failing, if it does.
    pub fn failure(&self, namespace: &str) -> Option<Failure> {
        self.read(namespace, |scope| scope.failure.clone())
            .unwrap_or_else(|| {
                let scopes = self.0.scopes.borrow();
                scopes
                    .get(namespace)
                    .or_else(|| scopes.get(EVERYWHERE))?
                    .failure
                    .clone()
            })
    }

    /// Why the watch on exactly this scope keeps failing, if there is one and it does.
    pub fn own_failure(&self, scope: &str) -> Option<Failure> {
        self.0.scopes.borrow().get(scope)?.failure.clone()
    }

    pub fn get(&self, key: &Key) -> Lookup<T> {
        let look_up = |scope: &Scope<T>| match scope.items.get(key) {
            _ if scope.unreadable.contains_key(key) => Lookup::Unknown,
            Some((item, _)) => Lookup::Present(item.clone()),
            None => Lookup::Absent,
        };
        self.read(&key.namespace, look_up)
            .unwrap_or(Lookup::Unknown)
    }

    /// All that it knows of in this namespace, or [`EVERYWHERE`].
    pub fn within(&self, namespace: &str) -> Vec<Rc<T>> {
        let collect = |scope: &Scope<T>| -> Vec<_> {
            let from = scope.items.range(Key::new(namespace, "")..);
            from.take_while(|(key, _)| namespace.is_empty() || *key.namespace == *namespace)
                .map(|(_, (item, _))| item.clone())
                .collect()
        };
        self.read(namespace, collect).unwrap_or_else(|| {
            let scopes = self.0.scopes.borrow();
            let known = scopes
                .values()
                .filter(|scope| namespace.is_empty() && scope.is_usable());
            known.flat_map(collect).collect()
        })
    }

    pub fn all(&self) -> Vec<Rc<T>> {
        self.within(EVERYWHERE)
    }

    /// The objects that exist and cannot be read. [`Self::all`] has at most their earlier states.
    pub fn unreadable(&self) -> Vec<Key> {
        let scopes = self.0.scopes.borrow();
        let keys = scopes.values().flat_map(|scope| scope.unreadable.keys());
        keys.cloned().collect()
    }

    /// Takes in the answer to a call of our own, unless the watch has come that far already.
    pub fn observe(&self, item: T) {
        let (key, position, item) = (item.key(), position(item.version()), Rc::new(item));
        self.write(&key, |scope| {
            if position > scope.position && position > scope.position_of(&key) {
                scope.items.insert(key.clone(), (item.clone(), scope.round));
            }
        });
    }

    /// Takes in the answer to a delete of `seen`.
    pub fn observe_delete(&self, seen: &T, left: Option<T>) {
        if let Some(left) = left {
            return self.observe(left);
        }
        let key = seen.key();
        self.write(&key, |scope| {
            if scope
                .items
                .get(&key)
                .is_some_and(|(item, _)| item.uid() == seen.uid())
            {
                scope.items.remove(&key);
            }
        });
    }

    fn write(&self, key: &Key, mut write: impl FnMut(&mut Scope<T>)) {
        let mut scopes = self.0.scopes.borrow_mut();
        for name in [EVERYWHERE, &key.namespace] {
            if let Some(scope) = scopes
                .get_mut(name)
                .filter(|scope| scope.listed && !scope.listing)
            {
                write(scope);
            }
        }
    }
}

fn deliver<T: Item>(inner: &Weak<Inner<T>>, name: &Rc<str>, event: Event<T>) {
    let Some(inner) = inner.upgrade() else {
        return;
    };
    let changes = inner
        .scopes
        .borrow_mut()
        .get_mut(name)
        .map(|scope| scope.apply(name, event));
    changes.into_iter().flatten().for_each(&inner.notify);
}

/// A version that is not a number is 0, and then only the watch is believed.
fn position(version: &str) -> u64 {
    version.parse().unwrap_or_default()
}

impl<T: Item> Scope<T> {
    fn is_usable(&self) -> bool {
        self.listed && !self.failure.as_ref().is_some_and(Failure::is_denied)
    }

    fn position_of(&self, key: &Key) -> u64 {
        self.items
            .get(key)
            .map_or(0, |(item, _)| position(item.version()))
    }

    /// Moves the watch on to `item`. False if an answer to our own call has shown a later state.
    fn reach(&mut self, key: &Key, item: &T) -> bool {
        self.position = position(item.version());
        self.listing || self.position >= self.position_of(key)
    }

    fn apply(&mut self, name: &Rc<str>, event: Event<T>) -> Vec<Change> {
        let mut changes = Vec::new();
        match event {
            Event::Listing => (self.round, self.listing) = (self.round.wrapping_add(1), true),
            Event::Applied(item) => {
                let key = item.key();
                if self.unreadable.remove(&key).is_some() {
                    let key = key.clone();
                    changes.push(Change::Item { key, new: false });
                }
                if self.reach(&key, &item) {
                    let item = Rc::new(item);
                    let old = self.items.insert(key.clone(), (item.clone(), self.round));
                    let new = old.is_none();
                    if self.listed && old.is_none_or(|(old, _)| old.version() != item.version()) {
                        changes.push(Change::Item { key, new });
                    }
                }
            }
            Event::Deleted(item) => {
                let key = item.key();
                self.unreadable.remove(&key);
                if self.reach(&key, &item) {
                    self.items.remove(&key);
                    changes.push(Change::Item { key, new: false });
                }
            }
            Event::Unreadable(object) => {
                let key = Key::new(&object.namespace, &object.name);
                if let Some((_, round)) = self.items.get_mut(&key) {
                    *round = self.round;
                }
                if self.unreadable.insert(key.clone(), self.round).is_none() {
                    changes.push(Change::Item { key, new: false });
                }
            }
            Event::UnreadableDeleted(object) => {
                let key = Key::new(&object.namespace, &object.name);
                self.unreadable.remove(&key);
                self.items.remove(&key);
                changes.push(Change::Item { key, new: false });
            }
            Event::Listed(version) => {
                let gone = self
                    .unreadable
                    .extract_if(.., |_, round| *round != self.round);
                changes.extend(gone.map(|(key, _)| Change::Item { key, new: false }));
                let gone = self
                    .items
                    .extract_if(.., |_, (_, round)| *round != self.round);
                changes.extend(gone.map(|(key, _)| Change::Item { key, new: false }));
                (self.position, self.listing) = (position(&version), false);
                if !std::mem::replace(&mut self.listed, true) {
                    self.failure = None;
                    changes.push(Change::Scope(name.clone()));
                }
            }
            Event::Watching => {
                self.failures = 0;
                changes.extend(self.failure.take().map(|_| Change::Scope(name.clone())));
            }
            Event::Failed(failure) => {
                self.failures = self.failures.saturating_add(1);
                let code = Some(failure.code());
                // A time-out has taken long enough by itself.
                if (self.failures >= PATIENCE || failure == Failure::timed_out())
                    && self.failure.replace(failure).map(|old| old.code()) != code
                {
                    changes.push(Change::Scope(name.clone()));
                }
            }
        }
        changes
    }
}
