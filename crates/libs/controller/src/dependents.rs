//! Whom a change concerns, where that is only found out during a reconcile.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use crate::lock;

/// Which keys `K` depend on which inputs `I`. A reconcile adds an input *before* it reads that, so
/// no change falls between the read and the record of it.
pub struct Dependents<I, K>(Mutex<Links<I, K>>);

struct Links<I, K> {
    keys: BTreeMap<I, BTreeSet<K>>,
    inputs: BTreeMap<K, BTreeSet<I>>,
}

impl<I, K> Default for Dependents<I, K> {
    fn default() -> Self {
        Self(Mutex::new(Links {
            keys: BTreeMap::new(),
            inputs: BTreeMap::new(),
        }))
    }
}

impl<I: Clone + Ord, K: Clone + Ord> Dependents<I, K> {
    pub fn add(&self, key: &K, input: I) {
        let mut links = lock(&self.0);
        links
            .keys
            .entry(input.clone())
            .or_default()
            .insert(key.clone());
        links.inputs.entry(key.clone()).or_default().insert(input);
    }

    /// Forgets all inputs of `key`.
    pub fn clear(&self, key: &K) {
        let mut links = lock(&self.0);
        for input in links.inputs.remove(key).unwrap_or_default() {
            if let Some(keys) = links.keys.get_mut(&input)
                && keys.remove(key)
                && keys.is_empty()
            {
                links.keys.remove(&input);
            }
        }
    }

    /// The keys that depend on `input`.
    pub fn of(&self, input: &I) -> Vec<K> {
        lock(&self.0)
            .keys
            .get(input)
            .into_iter()
            .flatten()
            .cloned()
            .collect()
    }

    /// The keys that depend on anything.
    pub fn all(&self) -> Vec<K> {
        lock(&self.0).inputs.keys().cloned().collect()
    }
}
