//! The namespace and name of an object.

use std::fmt;
use std::sync::Arc;

use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::value::RawValue;

/// Where an object is. Keys sort by namespace first.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct Key {
    /// Empty for a cluster-scoped object.
    #[serde(default)]
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    /// The key of a cluster-scoped object.
    pub fn cluster(name: &str) -> Self {
        Self::new("", name)
    }

    /// The same name in another namespace.
    #[must_use]
    pub fn in_namespace(&self, namespace: Arc<str>) -> Self {
        Self {
            namespace,
            name: self.name.clone(),
        }
    }

    /// Another name in the same namespace.
    #[must_use]
    pub fn with_name(&self, name: &str) -> Self {
        Self {
            namespace: self.namespace.clone(),
            name: name.into(),
        }
    }

    /// The key can be read of any object, even of one whose content cannot be.
    pub(crate) fn of_raw(object: &RawValue) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Named {
            metadata: Key,
        }
        serde_json::from_str::<Named>(object.get()).map(|named| named.metadata)
    }
}

impl From<&ObjectMeta> for Key {
    fn from(metadata: &ObjectMeta) -> Self {
        Self::new(
            metadata.namespace.as_deref().unwrap_or_default(),
            metadata.name.as_deref().unwrap_or_default(),
        )
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{}{slash}{}", self.namespace, self.name)
    }
}
