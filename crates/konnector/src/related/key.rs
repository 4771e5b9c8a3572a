//! The name of a related resource, and the two clusters that can have it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use kbind_api::core::{Direction, RelatedKind};
use kbind_client::Key;

pub const KINDS: [RelatedKind; 2] = [RelatedKind::Secrets, RelatedKind::ConfigMaps];

/// One name on both sides.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RelatedKey {
    /// Its namespace and name in this cluster.
    pub key: Key,
    pub kind: RelatedKind,
    /// The provider and the consumer that its copies belong to.
    pub owner_scope: Arc<str>,
}

impl RelatedKey {
    pub fn namespace(&self) -> &str {
        &self.key.namespace
    }
}

impl fmt::Display for RelatedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.kind(), self.key)
    }
}

/// The entries of one consumer namespace, or all of them for `""`.
pub fn in_namespace<'a, V>(
    map: &'a BTreeMap<RelatedKey, V>,
    namespace: &'a str,
) -> impl Iterator<Item = (&'a RelatedKey, &'a V)> {
    let first = RelatedKey {
        key: Key::new(namespace, ""),
        kind: RelatedKind::Secrets,
        owner_scope: Arc::default(),
    };
    map.range(first..)
        .take_while(move |(key, _)| namespace.is_empty() || key.namespace() == namespace)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Consumer,
    Provider,
}

impl Side {
    /// The side of the source and the side of the copy.
    pub fn of(direction: Direction) -> (Self, Self) {
        match direction {
            Direction::FromProvider => (Self::Provider, Self::Consumer),
            Direction::FromConsumer => (Self::Consumer, Self::Provider),
        }
    }
}
