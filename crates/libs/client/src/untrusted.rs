//! Reads objects that tenants can write. One that cannot be parsed must not end a list or a watch
//! that serves everyone, and the API server accepts much that cannot: any depth, any year.

use std::collections::BTreeMap;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::value::{RawValue, to_raw_value};

use crate::key::Key;

/// An item of a list, whose parsing never fails the others.
pub struct Untrusted<T> {
    pub key: Key,
    /// `None` if it cannot be read. It may lack its `managedFields`.
    pub object: Option<T>,
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Untrusted<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        let key = Key::of_raw(&raw).map_err(D::Error::custom)?;
        let object = parse(raw.get().as_bytes()).ok();
        if object.is_none() {
            let kind = std::any::type_name::<T>().rsplit("::").next();
            tracing::warn!(kind, object = %key, "cannot read an object");
        }
        Ok(Self { key, object })
    }
}

/// Parses an object, if need be without its `managedFields`. The error may quote the object.
pub fn parse<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(json).or_else(|error| without_managed_fields(json).or(Err(error)))
}

/// `managedFields` is as deep as the object, and its writer may put anything there.
fn without_managed_fields<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    type Fields = BTreeMap<String, Box<RawValue>>;
    let mut object: Fields = serde_json::from_slice(json)?;
    if let Some(metadata) = object.get_mut("metadata") {
        let mut fields: Fields = serde_json::from_str(metadata.get())?;
        fields.remove("managedFields");
        *metadata = to_raw_value(&fields)?;
    }
    serde_json::from_str(&serde_json::to_string(&object)?)
}
