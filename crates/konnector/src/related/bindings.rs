//! The rules of every binding, found by namespace, by Connection or by UID.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use kbind_client::Key;
use kbind_controller::ALL_NAMESPACES;

use super::binding_rules::BindingRules;
use super::key::RelatedKey;

#[derive(Default)]
pub struct Bindings {
    rules: BTreeMap<Key, Rc<BindingRules>>,
    by_connection: BTreeSet<(Arc<str>, Key)>,
    by_uid: BTreeMap<String, Key>,
    /// The bindings whose names have all been reconciled since the rules in their namespace changed.
    pub synced: BTreeSet<Key>,
    pub sweeps: BTreeMap<Key, Sweep>,
}

/// A [sweep](super::sweep) that has been queued for one generation of a binding.
#[derive(PartialEq)]
pub struct Sweep {
    pub generation: Option<i64>,
    pub is_done: bool,
}

impl Bindings {
    /// Replaces or removes the rules of the binding at `key`.
    pub fn set(&mut self, key: &Key, new: Option<Rc<BindingRules>>) {
        if let Some(old) = self.rules.remove(key) {
            self.by_connection
                .remove(&(old.connection.clone(), key.clone()));
            self.by_uid.remove(&old.uid);
            if new.as_ref().is_none_or(|new| new.uid != old.uid) {
                self.sweeps.remove(key);
            }
        }
        self.synced.remove(key);
        if let Some(new) = new {
            self.by_connection
                .insert((new.connection.clone(), key.clone()));
            self.by_uid.insert(new.uid.clone(), key.clone());
            self.rules.insert(key.clone(), new);
        }
    }

    pub fn get(&self, key: &Key) -> Option<&Rc<BindingRules>> {
        self.rules.get(key)
    }

    pub fn with_uid(&self, uid: &str) -> Option<&Rc<BindingRules>> {
        self.get(self.by_uid.get(uid)?)
    }

    pub fn all(&self) -> impl Iterator<Item = &Rc<BindingRules>> {
        self.rules.values()
    }

    /// The Bindings of a namespace, or the ClusterBindings for `""`.
    pub fn declared_in<'a>(
        &'a self,
        namespace: &'a str,
    ) -> impl Iterator<Item = &'a Rc<BindingRules>> {
        let from_there = self.rules.range(Key::new(namespace, "")..);
        from_there
            .take_while(move |(key, _)| *key.namespace == *namespace)
            .map(|(_, rules)| rules)
    }

    /// The ClusterBindings, and the Bindings of this namespace.
    pub fn applying_in<'a>(
        &'a self,
        namespace: &'a str,
    ) -> impl Iterator<Item = &'a Rc<BindingRules>> {
        let own = (!namespace.is_empty()).then(|| self.declared_in(namespace));
        self.declared_in(ALL_NAMESPACES)
            .chain(own.into_iter().flatten())
    }

    /// The bindings that a watch on this namespace, or on [`ALL_NAMESPACES`], serves.
    pub fn served_by<'a>(&'a self, scope: &'a str) -> Vec<&'a Rc<BindingRules>> {
        if scope == ALL_NAMESPACES {
            self.all().collect()
        } else {
            self.applying_in(scope).collect()
        }
    }

    pub fn of_connection(&self, connection: &Arc<str>) -> impl Iterator<Item = &Rc<BindingRules>> {
        let from_there = self
            .by_connection
            .range((connection.clone(), Key::default())..);
        from_there
            .take_while(move |(name, _)| name == connection)
            .filter_map(|(_, key)| self.get(key))
    }

    /// The bindings that have a say about one name, oldest first. Other shards' are among them.
    pub fn of_key(&self, key: &RelatedKey) -> Vec<Rc<BindingRules>> {
        let mut bindings: Vec<_> = self
            .applying_in(key.namespace())
            .filter(|binding| binding.owner_scope == key.owner_scope)
            .cloned()
            .collect();
        bindings.sort_by(|a, b| a.seniority.cmp(&b.seniority));
        bindings
    }

    pub fn is_swept(&self, binding: &BindingRules) -> bool {
        let sweep = self.sweeps.get(&binding.binding);
        sweep.is_some_and(|sweep| sweep.is_done && sweep.generation == binding.generation)
    }
}
