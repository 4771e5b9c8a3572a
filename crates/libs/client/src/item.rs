//! What a cache and a write need to know of an object, whatever its type.

use crate::key::Key;

/// An object as it was read. Every typed kind is one, and so is [`crate::Object`].
pub trait Item {
    fn key(&self) -> Key;

    fn uid(&self) -> &str;

    /// The `resourceVersion`.
    fn version(&self) -> &str;

    fn finalizer_names(&self) -> impl Iterator<Item = &str>;

    /// Whether its deletion has been asked for.
    fn is_deleting(&self) -> bool;

    fn has_finalizer(&self, name: &str) -> bool {
        self.finalizer_names().any(|finalizer| finalizer == name)
    }
}

impl<K: kube::Resource> Item for K {
    fn key(&self) -> Key {
        self.meta().into()
    }

    fn uid(&self) -> &str {
        self.meta().uid.as_deref().unwrap_or_default()
    }

    fn version(&self) -> &str {
        self.meta().resource_version.as_deref().unwrap_or_default()
    }

    fn finalizer_names(&self) -> impl Iterator<Item = &str> {
        self.meta().finalizers.iter().flatten().map(String::as_str)
    }

    fn is_deleting(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }
}

/// The object that a write was planned for. The write fails if another is in its place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub key: Key,
    pub uid: String,
    /// With a `resourceVersion`, the write also fails if the object has changed since.
    pub version: Option<String>,
}

impl Target {
    /// For a write that stays right however the object changes meanwhile.
    #[must_use]
    pub fn any_version(self) -> Self {
        Self {
            version: None,
            ..self
        }
    }
}

impl<T: Item> From<&T> for Target {
    fn from(seen: &T) -> Self {
        Self {
            key: seen.key(),
            uid: seen.uid().to_owned(),
            version: Some(seen.version().to_owned()),
        }
    }
}
