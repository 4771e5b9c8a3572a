//! One difference between two contracts.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use kbind_api::contracts::plain;
use kbind_text::shorten;
use serde::Serialize;
use serde_json::{Value, json};

/// From the mildest to the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Class {
    #[default]
    NonBreaking,
    PotentialBreaking,
    Breaking,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Added,
    Removed,
    Modified,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub path: String,
    pub r#type: Kind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub old_value: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new_value: Option<Value>,
    pub classification: Class,
    pub reason: String,
}

impl Kind {
    /// How `new` differs from `old`, if it does.
    pub fn of<T: PartialEq>(old: Option<T>, new: Option<T>) -> Option<Self> {
        match (old, new) {
            (None, Some(_)) => Some(Self::Added),
            (Some(_), None) => Some(Self::Removed),
            (old, new) => (old != new).then_some(Self::Modified),
        }
    }
}

impl Change {
    pub(super) fn new(path: &str, subject: &str, kind: Kind, classification: Class) -> Self {
        Self {
            path: path.to_owned(),
            r#type: kind,
            old_value: None,
            new_value: None,
            classification,
            reason: format!("{subject} {kind}"),
        }
    }

    pub(super) fn with_values(self, old: Option<&Value>, new: Option<&Value>) -> Self {
        Self {
            old_value: old.cloned(),
            new_value: new.cloned(),
            ..self
        }
    }

    /// For a part that is too large to show: its name stands for it, where it came or went.
    pub(super) fn naming(self, name: &str) -> Self {
        let value = |kind| (self.r#type == kind).then(|| name.into());
        Self {
            old_value: value(Kind::Removed),
            new_value: value(Kind::Added),
            ..self
        }
    }

    /// A path does not say which item of a list it is about, so the values do.
    pub(super) fn of_item(self, name: &str) -> Self {
        let named = |value: Value| format!("{name}: {}", plain(&value)).into();
        Self {
            old_value: self.old_value.map(named),
            new_value: self.new_value.map(named),
            ..self
        }
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&plain(&json!(self)))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&plain(&json!(self)))
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "[{}] {} ({}): {}",
            self.classification, self.path, self.r#type, self.reason
        )?;
        match [&self.old_value, &self.new_value]
            .map(|value| Some(shorten(&plain(value.as_ref()?), 200).into_owned()))
        {
            [Some(old), Some(new)] => write!(f, " [{old} -> {new}]"),
            [Some(old), None] => write!(f, " [- {old}]"),
            [None, Some(new)] => write!(f, " [+ {new}]"),
            [None, None] => Ok(()),
        }
    }
}

/// The fields of an object, and none of any other value.
pub(super) fn fields(value: &Value) -> BTreeMap<String, &Value> {
    let all = value.as_object().into_iter().flatten();
    all.map(|(key, value)| (key.clone(), value)).collect()
}

/// Each key of either map, with what each has for it.
pub fn pairs<'a, V: Copy>(
    old: &'a BTreeMap<String, V>,
    new: &'a BTreeMap<String, V>,
) -> impl Iterator<Item = (&'a str, Option<V>, Option<V>)> {
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    keys.into_iter()
        .map(|key| (key.as_str(), old.get(key).copied(), new.get(key).copied()))
}
