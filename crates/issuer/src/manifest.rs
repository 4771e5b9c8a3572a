//! An object as the issuer wants it, and how that differs from the object as it is.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use kbind_api::names::{self, annotation};
use kbind_client::Object;
use kbind_controller::drift::{Strictness, covers};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::kind::Id;

/// The fields of an object that the issuer sets.
#[derive(Clone, Debug)]
pub struct Manifest {
    pub id: Id,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// Labels and annotations that must go, unless they are set above.
    absent: Vec<(&'static str, String)>,
    /// The top-level fields, spelled as the API server stores them.
    body: Value,
}

impl Manifest {
    /// Of the metadata of `object`, only the owner references may be set.
    pub fn new(id: Id, object: &impl Serialize) -> Self {
        let mut body = json!(object);
        // The applied hash is stored, and covers none of these.
        if let Some(fields) = body.as_object_mut() {
            fields.retain(|name, value| match name.as_str() {
                "apiVersion" | "kind" => false,
                "metadata" => *value != json!({}),
                _ => true,
            });
        }
        Self {
            id,
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            absent: Vec::new(),
            body,
        }
    }

    #[must_use]
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }

    #[must_use]
    pub fn annotate(mut self, key: &str, value: &str) -> Self {
        self.annotations.insert(key.to_owned(), value.to_owned());
        self
    }

    /// Wants these keys gone from `section`, which is `labels` or `annotations`.
    #[must_use]
    pub fn without<'a>(
        mut self,
        section: &'static str,
        keys: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        self.absent
            .extend(keys.into_iter().map(|key| (section, key.to_owned())));
        self
    }

    /// The object records this hash, which is how the issuer notices that it no longer wants a
    /// field that it once applied.
    pub fn hash(&self) -> String {
        names::digest(
            json!([self.labels, self.annotations, self.body]).to_string(),
            16,
        )
    }

    pub fn to_value(&self) -> Value {
        let mut value = self.body.clone();

        let metadata = &mut value["metadata"];
        metadata["name"] = json!(self.id.key.name);
        metadata["labels"] = json!(self.labels);
        metadata["annotations"] = json!(self.annotations);
        metadata["annotations"][annotation::APPLIED_HASH] = self.hash().into();
        value
    }

    /// Whether applying this would change nothing.
    pub fn is_met_by(&self, live: &Object) -> bool {
        let owner = self.body["metadata"]["ownerReferences"][0]["uid"].as_str();
        let mut owners = live.owners.iter();
        live.annotations.get(annotation::APPLIED_HASH) == Some(&self.hash())
            && owner.is_none_or(|uid| owners.any(|owner| owner.uid == uid))
            && self
                .labels
                .iter()
                .all(|(key, value)| live.labels.get(key) == Some(value))
            && self
                .annotations
                .iter()
                .all(|(key, value)| live.annotations.get(key) == Some(value))
            && fields(&self.body).all(|(key, value)| {
                key == "metadata" || covers(&live_field(live, key), value, Strictness::Exact)
            })
    }

    /// Gives this manifest as a merge patch, if `live` has keys that must go. An apply removes only
    /// what an apply of ours has set, and all of a restored object belongs to whoever restored it.
    pub fn removal(&self, live: &Object) -> Option<Value> {
        let mut patch = LazyCell::new(|| self.to_value());
        let mut removes = false;
        for (section, key) in &self.absent {
            let (has, wanted) = match *section {
                "labels" => (live.labels.get(key), &self.labels),
                _ => (live.annotations.get(key), &self.annotations),
            };
            if has.is_some() && !wanted.contains_key(key) {
                patch["metadata"][section][key] = Value::Null;
                removes = true;
            }
        }
        if live.annotations.get(annotation::APPLIED_HASH) != Some(&self.hash()) {
            for (key, _) in fields(&self.body).filter(|(key, _)| *key != "metadata") {
                removes |= unset_others(&mut patch[key], &live_field(live, key));
            }
        }
        removes.then(|| patch.take())
    }

    /// Whether `live` differs in a field that cannot be changed.
    pub fn must_replace(&self, live: &Object) -> bool {
        self.body["roleRef"] != live_field(live, "roleRef")
    }
}

fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flat_map(Map::iter)
}

/// Sets to null in `patch` each key that only `live` has, and says whether there was one.
fn unset_others(patch: &mut Value, live: &Value) -> bool {
    let Some(patch) = patch.as_object_mut() else {
        return false;
    };
    let mut found = false;
    for (key, value) in fields(live) {
        if let Some(inner) = patch.get_mut(key) {
            found |= unset_others(inner, value);
        } else {
            patch.insert(key.clone(), Value::Null);
            found = true;
        }
    }
    found
}

fn live_field(live: &Object, name: &str) -> Value {
    live.parse_field(name).unwrap_or_default()
}
