//! What a cache can hold, and parsing it whatever its writer put in it.

use kbind_client::untrusted::Untrusted;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};

use super::{Key, Object};

pub trait Item: DeserializeOwned + 'static {
    /// Whether parsing it looks into `managedFields`, where any writer can put what does not parse.
    const IS_TYPED: bool = false;

    fn key(&self) -> Key;
    fn uid(&self) -> &str;
    fn version(&self) -> &str;
}

impl Item for Object {
    fn key(&self) -> Key {
        self.key.clone()
    }

    fn uid(&self) -> &str {
        &self.uid
    }

    fn version(&self) -> &str {
        &self.version
    }
}

impl<K: kube::Resource + DeserializeOwned + 'static> Item for K {
    const IS_TYPED: bool = true;

    fn key(&self) -> Key {
        let meta = self.meta();
        Key::new(
            meta.namespace.as_deref().unwrap_or_default(),
            meta.name.as_deref().unwrap_or_default(),
        )
    }

    fn uid(&self) -> &str {
        self.meta().uid.as_deref().unwrap_or_default()
    }

    fn version(&self) -> &str {
        self.meta().resource_version.as_deref().unwrap_or_default()
    }
}

/// Keeps one team's Binding from failing the list of all. An item is never skipped, since it would
/// then look absent.
pub struct Parsed<T>(pub T);

impl<'de, T: Item> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !T::IS_TYPED {
            return T::deserialize(deserializer).map(Self);
        }
        let object = Untrusted::deserialize(deserializer)?.object;
        object
            .map(Self)
            .ok_or_else(|| D::Error::custom("the object cannot be read"))
    }
}
