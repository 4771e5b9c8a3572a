//! An object of any kind, with its content kept as the bytes that the API server sent.
//!
//! Parsed into maps, an object takes ten times the size of its JSON. This form takes little more
//! than that size, and equal parts of different objects are kept once.

mod interned;
mod metadata;

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};

pub use self::interned::{Json, Text};
use self::metadata::Metadata;
pub use self::metadata::{ManagedFields, Pairs};
use crate::item::Item;
use crate::key::Key;

type Fields = BTreeMap<Box<str>, Box<RawValue>>;

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(try_from = "Fields")]
pub struct Object {
    /// The items of a list of a built-in kind have neither this nor `kind`.
    pub api_version: Option<Text>,
    pub kind: Option<Text>,
    pub key: Key,
    pub generate_name: Option<Text>,
    pub uid: Box<str>,
    /// The `resourceVersion`.
    pub version: Box<str>,
    pub generation: i64,
    pub created: Option<Timestamp>,
    /// When its deletion was asked for.
    pub deleted: Option<Timestamp>,
    pub deletion_grace_seconds: Option<i64>,
    pub labels: Pairs,
    pub annotations: Pairs,
    pub finalizers: Box<[Text]>,
    pub owners: Box<[OwnerReference]>,
    pub managed_fields: Box<[ManagedFields]>,
    /// Every top-level field but `apiVersion`, `kind`, `metadata` and `status`, sorted by name.
    pub body: Box<[(Text, Json)]>,
    pub status: Option<Json>,
}

impl TryFrom<Fields> for Object {
    type Error = serde_json::Error;

    fn try_from(mut fields: Fields) -> Result<Self, Self::Error> {
        let mut take = |name: &str| fields.remove(name).unwrap_or_default();
        let (raw, status) = (take("metadata"), take("status"));
        let metadata: Metadata = serde_json::from_str(raw.get())?;
        Ok(Self {
            api_version: serde_json::from_str(take("apiVersion").get())?,
            kind: serde_json::from_str(take("kind").get())?,
            key: Key {
                namespace: metadata.namespace,
                name: metadata.name,
            },
            generate_name: metadata.generate_name,
            uid: metadata.uid,
            version: metadata.resource_version,
            generation: metadata.generation,
            created: metadata.creation_timestamp.and_then(|time| time.0),
            deleted: metadata
                .deletion_timestamp
                .map(|time| time.0.unwrap_or_default()),
            deletion_grace_seconds: metadata.deletion_grace_period_seconds,
            labels: metadata.labels,
            annotations: metadata.annotations,
            finalizers: metadata.finalizers.unwrap_or_default(),
            owners: metadata.owner_references.unwrap_or_default(),
            managed_fields: metadata.managed_fields.unwrap_or_default(),
            body: fields
                .into_iter()
                .map(|(name, value)| (name.into(), Json::new(&value)))
                .collect(),
            status: (status.get() != "null").then(|| Json::new(&status)),
        })
    }
}

impl Object {
    pub fn from_value(value: &Value) -> serde_json::Result<Self> {
        serde_json::from_str(&value.to_string())
    }

    pub fn name(&self) -> &str {
        &self.key.name
    }

    /// Empty for a cluster-scoped object.
    pub fn namespace(&self) -> &str {
        &self.key.namespace
    }

    /// The owner that is marked as its controller.
    pub fn controller(&self) -> Option<&OwnerReference> {
        let mut owners = self.owners.iter();
        owners.find(|owner| owner.controller == Some(true))
    }

    /// The JSON text of a field of the [body](Self::body).
    pub fn field(&self, name: &str) -> Option<&str> {
        let (_, value) = self.body.iter().find(|(key, _)| &**key == name)?;
        Some(value.get())
    }

    /// `None` if there is no such field, or it is not a `T`.
    pub fn parse_field<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.field(name)?).ok()
    }

    /// `None` if there is no status, or it is not a `T`.
    pub fn parse_status<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.status.as_ref()?.get()).ok()
    }

    /// Its `metadata` as the API server sent it, but for `managedFields`.
    pub fn metadata_value(&self) -> Value {
        let mut metadata = json!({
            "name": self.key.name,
            "namespace": self.key.namespace,
            "generateName": self.generate_name,
            "uid": self.uid,
            "resourceVersion": self.version,
            "generation": self.generation,
            "creationTimestamp": self.created,
            "deletionTimestamp": self.deleted,
            "labels": self.labels,
            "annotations": self.annotations,
            "finalizers": self.finalizers,
            "ownerReferences": self.owners,
        });
        let unset = [Value::Null, json!(""), json!(0), json!({}), json!([])];
        if let Some(fields) = metadata.as_object_mut() {
            fields.retain(|_, value| !unset.contains(value));
        }
        if let Some(seconds) = self.deletion_grace_seconds {
            metadata["deletionGracePeriodSeconds"] = seconds.into();
        }
        metadata
    }

    /// All of it but `managedFields`. Of a field that nests too deep, it has [the upper
    /// levels](Json::parse).
    pub fn to_value(&self) -> Value {
        let mut value = json!({"metadata": self.metadata_value()});
        for (name, text) in [("apiVersion", &self.api_version), ("kind", &self.kind)] {
            if let Some(text) = text {
                value[name] = (**text).into();
            }
        }
        let body = self.body.iter().map(|(name, field)| (&**name, field));
        for (name, field) in body.chain(self.status.iter().map(|status| ("status", status))) {
            value[name] = field.parse().0;
        }
        value
    }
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

    fn finalizer_names(&self) -> impl Iterator<Item = &str> {
        self.finalizers.iter().map(|name| &**name)
    }

    fn is_deleting(&self) -> bool {
        self.deleted.is_some()
    }
}

/// This never shows the content, which may be a Secret's.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.key, self.version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_gives_back_all_that_it_was_sent() {
        let sent = json!({
            "apiVersion": "a.io/v1",
            "kind": "A",
            "metadata": {
                "name": "a-1", "generateName": "a-", "namespace": "b", "uid": "c",
                "resourceVersion": "4", "generation": 5, "finalizers": ["a.io/d"],
                "creationTimestamp": "2020-01-01T00:00:00Z",
                "deletionTimestamp": "2021-01-01T00:00:00Z", "deletionGracePeriodSeconds": 0,
                "labels": {"e": ""}, "annotations": {"f": "g"},
                "ownerReferences": [{"apiVersion": "v1", "kind": "H", "name": "i", "uid": "j"}],
            },
            "spec": {"size": 1},
            "status": {},
        });
        assert_eq!(Object::from_value(&sent).unwrap().to_value(), sent);
        let least = json!({"metadata": {"name": "a"}});
        assert_eq!(Object::from_value(&least).unwrap().to_value(), least);
    }

    #[test]
    fn any_depth_and_any_year_can_be_read() {
        let deep = format!("{}1{}", r#"{"a":"#.repeat(500), "}".repeat(500));
        let managed = format!(r#"[{{"time":"10000-01-01T00:00:00Z","fieldsV1":{deep}}}]"#);
        let text =
            format!(r#"{{"metadata":{{"name":"a","managedFields":{managed}}},"spec":{deep}}}"#);
        let object: Object = serde_json::from_str(&text).unwrap();
        assert_eq!(object.field("spec"), Some(deep.as_str()));
        assert_eq!(object.managed_fields[0].time, None);
    }
}
