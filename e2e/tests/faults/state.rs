//! All that a case has in the clusters, in a form that two cases can compare.

use std::collections::{BTreeMap, BTreeSet};

use kbind_e2e::{Result, Value, bail, ensure};

/// Fields whose presence counts, and whose value differs from case to case.
const VOLATILE: &[&str] = &[
    "acquireTime",
    "core.kbind.io/content-hash",
    "core.kbind.io/deleted",
    "core.kbind.io/renewal",
    "core.kbind.io/schema-hash",
    "core.kbind.io/schemas",
    "crdHash",
    "creationTimestamp",
    "deletionTimestamp",
    "iam.kbind.io/applied-hash",
    "iam.kbind.io/expiries",
    "iam.kbind.io/retained-since",
    "kubeconfig",
    "lastTransitionTime",
    "renewTime",
    "resourceVersion",
    "token",
    "until",
];

/// A case's own names, each with the word that stands for it.
pub struct Words(pub Vec<(String, String)>);

impl Words {
    pub fn apply(&self, text: &str) -> String {
        let replace = |text: String, (name, word): &(String, String)| text.replace(name, word);
        self.0.iter().fold(text.to_owned(), replace)
    }
}

#[derive(Clone, Default)]
pub struct State {
    /// By label and name. A UID within one is replaced by the key of the object that has it.
    objects: BTreeMap<String, Value>,
    uids: BTreeMap<String, String>,
}

impl State {
    pub fn of(lists: Vec<(String, Vec<Value>)>, words: &Words) -> Result<Self> {
        let mut state = Self::default();
        for (label, objects) in lists {
            for mut object in objects {
                let text = |key| object["metadata"][key].as_str().unwrap_or_default();
                let key = words.apply(&format!("{label} {}", text("name")));
                state.uids.insert(key.clone(), text("uid").into());
                level(&mut object);
                state.objects.insert(key, object);
            }
        }
        let uids = state.uids.iter();
        let uids = Words(uids.map(|(key, uid)| (uid.clone(), key.clone())).collect());
        for object in state.objects.values_mut() {
            *object = serde_json::from_str(&words.apply(&uids.apply(&object.to_string())))?;
        }
        Ok(state)
    }

    /// Null if there is none.
    pub fn get(&self, key: &str) -> &Value {
        self.objects.get(key).unwrap_or(&Value::Null)
    }

    /// Requires that the object at `key` has `value` at `pointer`. Null stands for nothing.
    pub fn has(&self, key: &str, pointer: &str, value: impl Into<Value>) -> Result<()> {
        let (found, value) = (self.get(key).pointer(pointer), value.into());
        ensure!(
            *found.unwrap_or(&Value::Null) == value,
            "{pointer} of {key} is not {value}: {}",
            self.get(key)
        );
        Ok(())
    }

    pub fn lacks(&self, key: &str) -> Result<()> {
        self.has(key, "", Value::Null)
    }

    pub fn keys(&self) -> Vec<&str> {
        self.objects.keys().map(String::as_str).collect()
    }

    pub fn equals(&self, wanted: &Self) -> Result<()> {
        let keys: BTreeSet<_> = self.objects.keys().chain(wanted.objects.keys()).collect();
        keys.into_iter().try_for_each(|key| {
            let path = format!("{key} ");
            same(&path, self.get(key), wanted.get(key), "without the fault")
        })
    }

    /// Requires that no object has been replaced by another of its name.
    pub fn continues(&self, earlier: &Self) -> Result<()> {
        for (key, uid) in &self.uids {
            let before = earlier.uids.get(key).unwrap_or(uid);
            ensure!(before == uid, "the UID of {key} has changed");
        }
        Ok(())
    }
}

/// Takes out what differs from case to case.
pub fn level(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.remove("managedFields");
            // The API server sets this only if it can at the moment.
            fields.remove("kubernetes.io/legacy-token-last-used");
            if let Some(Value::Array(conditions)) = fields.get_mut("conditions") {
                conditions.sort_by_key(|condition| condition["type"].to_string());
            }
            // An item of a claim's list has a resourceVersion under another name.
            let is_released = fields.contains_key("access");
            for (name, field) in fields {
                if VOLATILE.contains(&name.as_str()) || (is_released && name == "version") {
                    *field = "*".into();
                } else {
                    level(field);
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(level),
        _ => {}
    }
}

/// Names the first difference. `source` says where `wanted` is from.
pub fn same(path: &str, found: &Value, wanted: &Value, source: &str) -> Result<()> {
    match (found, wanted) {
        _ if found == wanted => Ok(()),
        (Value::Object(here), Value::Object(there)) => {
            let mut names = here.keys().chain(there.keys());
            names.try_for_each(|name| {
                same(
                    &format!("{path}.{name}"),
                    &found[name],
                    &wanted[name],
                    source,
                )
            })
        }
        _ => bail!("{path} is {found}, and {source} {wanted}"),
    }
}
