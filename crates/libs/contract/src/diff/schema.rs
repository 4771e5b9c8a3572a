//! The changes between two JSON Schemas, key by key.

use std::collections::BTreeMap;

use serde_json::Value;

use super::change::{Change, Class, Kind, fields, pairs};

pub fn compare(old: &Value, new: &Value) -> Vec<Change> {
    let mut changes = Vec::new();
    walk("schema", Some(old), Some(new), &mut changes);
    changes
}

fn walk(path: &str, old: Option<&Value>, new: Option<&Value>, changes: &mut Vec<Change>) {
    let Some(kind) = Kind::of(old, new) else {
        return;
    };
    // A property may be called `required` too, and is then no list.
    let is_required =
        path.ends_with(".required") && old.into_iter().chain(new).any(Value::is_array);
    let class = if is_required {
        Class::Breaking
    } else {
        Class::PotentialBreaking
    };
    match (old, new, old.and_then(strings).zip(new.and_then(strings))) {
        (.., Some((were, are))) => {
            for (name, was, is) in pairs(&were, &are) {
                let path = format!("{path}[{name}]");
                changes.extend(
                    Kind::of(was, is)
                        .map(|kind| Change::new(&path, &path, kind, class).naming(name)),
                );
            }
        }
        (Some(old @ Value::Object(_)), Some(new @ Value::Object(_)), _) => {
            for (key, was, is) in pairs(&fields(old), &fields(new)) {
                walk(&format!("{path}.{key}"), was, is, changes);
            }
        }
        (Some(Value::Array(were)), Some(Value::Array(are)), _) => {
            for at in 0..were.len().max(are.len()) {
                walk(&format!("{path}[{at}]"), were.get(at), are.get(at), changes);
            }
        }
        _ => changes.push(Change::new(path, path, kind, class).with_values(old, new)),
    }
}

/// A list of strings, as a set.
fn strings(value: &Value) -> Option<BTreeMap<String, &Value>> {
    let items = value.as_array()?.iter();
    items
        .map(|item| Some((item.as_str()?.to_owned(), item)))
        .collect()
}
