//! The parts of an object's `metadata`.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::interned::{Json, Text};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Metadata {
    pub name: Arc<str>,
    #[serde(default)]
    pub namespace: Arc<str>,
    pub generate_name: Option<Text>,
    #[serde(default)]
    pub uid: Box<str>,
    #[serde(default)]
    pub resource_version: Box<str>,
    #[serde(default)]
    pub generation: i64,
    pub creation_timestamp: Option<Time>,
    pub deletion_timestamp: Option<Time>,
    pub deletion_grace_period_seconds: Option<i64>,
    #[serde(default)]
    pub labels: Pairs,
    #[serde(default)]
    pub annotations: Pairs,
    pub finalizers: Option<Box<[Text]>>,
    pub owner_references: Option<Box<[OwnerReference]>>,
    pub managed_fields: Option<Box<[ManagedFields]>>,
}

#[derive(Deserialize)]
pub(super) struct Time(#[serde(deserialize_with = "time")] pub Option<Timestamp>);

/// The API server accepts years that a `Timestamp` cannot hold.
fn time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.and_then(|text| text.parse().ok()))
}

/// Labels or annotations, sorted by key.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(from = "Option<BTreeMap<Box<str>, Box<str>>>")]
pub struct Pairs(Box<[(Text, Box<str>)]>);

impl From<Option<BTreeMap<Box<str>, Box<str>>>> for Pairs {
    fn from(map: Option<BTreeMap<Box<str>, Box<str>>>) -> Self {
        let pairs = map.into_iter().flatten();
        Self(pairs.map(|(key, value)| (key.into(), value)).collect())
    }
}

impl Pairs {
    pub fn get(&self, key: &str) -> Option<&str> {
        let (_, value) = self.iter().find(|(candidate, _)| *candidate == key)?;
        Some(value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    pub fn retain(&mut self, keep: impl Fn(&str, &str) -> bool) {
        let mut pairs = Vec::from(std::mem::take(&mut self.0));
        pairs.retain(|(key, value)| keep(key, value));
        self.0 = pairs.into();
    }
}

impl Serialize for Pairs {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

/// One entry of `managedFields`: the fields that one writer owns.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ManagedFields {
    pub manager: Text,
    /// `Apply` or `Update`.
    pub operation: Text,
    pub api_version: Option<Text>,
    pub subresource: Option<Text>,
    #[serde(deserialize_with = "time")]
    pub time: Option<Timestamp>,
    #[serde(rename = "fieldsV1")]
    pub fields: Option<Json>,
}

impl ManagedFields {
    /// Whether it comes from a server-side apply of the object itself.
    pub fn is_apply(&self) -> bool {
        &*self.operation == "Apply" && self.subresource.is_none()
    }
}
