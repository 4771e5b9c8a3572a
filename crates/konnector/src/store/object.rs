//! What the konnector keeps of an object, and what it reads from its own `managedFields`.

use kbind_api::names::manager;
use kbind_client::object::{Json, ManagedFields};
use kbind_client::{Item, Object};
use serde_json::{Value, json};

/// This annotation repeats the whole object, which would double its size.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The object without the parts that the konnector never reads.
pub fn compact(mut object: Object) -> Object {
    object.annotations.retain(|key, _| key != LAST_APPLIED);
    object.owners = Box::default();
    let mut entries = Vec::from(object.managed_fields);
    entries.retain(is_ours);
    object.managed_fields = entries.into();
    object
}

fn is_ours(entry: &ManagedFields) -> bool {
    matches!(&*entry.manager, manager::KONNECTOR | manager::RELATED)
}

fn our_entries(object: &Object) -> impl Iterator<Item = &ManagedFields> {
    object.managed_fields.iter().filter(|entry| is_ours(entry))
}

pub trait ObjectExt {
    /// The fields that the konnector's applies own, in the `FieldsV1` form.
    fn owned(&self) -> Option<&Json>;

    fn owned_value(&self) -> Option<Value>;

    /// Whether the konnector has written it in another version of its API.
    fn has_old_version(&self) -> bool;

    /// Whether its status came from a copy. `None` if its `managedFields` have lost the konnector.
    fn mirrors(&self) -> Option<bool>;

    /// `None` if it has no status, or one that nests too deep to be parsed.
    fn status_value(&self) -> Option<Value>;

    /// Its finalizers, with or without this one.
    fn finalizers_with<'a>(&'a self, name: &'a str, present: bool) -> Vec<&'a str>;

    /// The body with name, namespace, UID, labels and annotations, but without status.
    fn content_value(&self) -> Value {
        self.parse_content().0
    }

    /// [`Self::content_value`], and whether that has all of the body: see [`Json::parse`].
    fn parse_content(&self) -> (Value, bool);
}

impl ObjectExt for Object {
    fn owned(&self) -> Option<&Json> {
        let applied = our_entries(self).find(|entry| entry.is_apply())?;
        applied.fields.as_ref()
    }

    fn owned_value(&self) -> Option<Value> {
        serde_json::from_str(self.owned()?.get()).ok()
    }

    fn has_old_version(&self) -> bool {
        our_entries(self).any(|entry| entry.api_version != self.api_version)
    }

    fn mirrors(&self) -> Option<bool> {
        let fields = our_entries(self).filter_map(|entry| entry.fields.as_ref());
        fields.map(|it| it.get().contains(r#""f:status""#)).max()
    }

    fn status_value(&self) -> Option<Value> {
        self.parse_status()
    }

    fn finalizers_with<'a>(&'a self, name: &'a str, present: bool) -> Vec<&'a str> {
        let others = self.finalizer_names().filter(|other| *other != name);
        others.chain(present.then_some(name)).collect()
    }

    fn parse_content(&self) -> (Value, bool) {
        let mut value = json!({"metadata": {
            "name": self.key.name,
            "namespace": self.key.namespace,
            "uid": self.uid,
            "labels": self.labels,
            "annotations": self.annotations,
        }});
        let mut is_whole = true;
        for (name, field) in &self.body {
            let (field, whole) = field.parse();
            value[&**name] = field;
            is_whole &= whole;
        }
        (value, is_whole)
    }
}

#[cfg(test)]
pub fn object_of(value: &Value) -> Object {
    Object::from_value(value).unwrap()
}
