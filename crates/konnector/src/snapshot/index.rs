//! A sorted set of values for each key.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};

pub struct Index<K, V>(BTreeMap<K, BTreeSet<V>>);

impl<K, V> Default for Index<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, V: Ord> Index<K, V> {
    /// Adds the value to the key's set, or removes it.
    pub fn set(&mut self, key: K, value: V, is_member: bool) {
        if is_member {
            self.0.entry(key).or_default().insert(value);
        } else if let Some(values) = self.0.get_mut(&key)
            && values.remove(&value)
            && values.is_empty()
        {
            self.0.remove(&key);
        }
    }

    pub fn get<'a, Q: Ord + ?Sized>(
        &'a self,
        key: &Q,
    ) -> impl Iterator<Item = &'a V> + use<'a, K, V, Q>
    where
        K: Borrow<Q>,
    {
        self.0.get(key).into_iter().flatten()
    }

    /// The keys that have any value, from `first` on.
    pub fn keys_from(&self, first: K) -> impl Iterator<Item = &K> {
        self.0.range(first..).map(|(key, _)| key)
    }
}
