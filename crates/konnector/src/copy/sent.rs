//! The annotation that lists which of a copy's fields were sent. `managedFields` say the same, but
//! a restore from a backup loses them, and an edit at the provider takes a field out of them.
//!
//! It has a short hash of the path of each field. A list counts as one field.

use std::collections::BTreeSet;

use kbind_api::names::{annotation, digest};
use kbind_client::Object;
use serde_json::Value;

use super::fields::{field, project};
use crate::store::ObjectExt;

const DIGITS: usize = 6;
/// Content with more fields gets an empty list.
const MAX_FIELDS: usize = 1000;

fn path(parent: &str, name: &str) -> String {
    digest(format!("{parent}/{name}"), DIGITS)
}

/// The annotation's value for this content.
pub fn list(content: &Value) -> String {
    let (mut paths, mut open) = (Vec::new(), vec![(String::new(), content)]);
    while let Some((parent, value)) = open.pop() {
        for (name, value) in value.as_object().into_iter().flatten() {
            if paths.len() == MAX_FIELDS {
                return String::new();
            }
            let path = path(&parent, name);
            paths.push(path.clone());
            open.push((path, value));
        }
    }
    paths.concat()
}

/// What the copy lists of `actual`, which is its value. `None` if it lists nothing. Only `owned`
/// can tell the items of a list apart.
pub fn listed_part(copy: &Object, actual: &Value, owned: Option<&Value>) -> Option<Value> {
    let list = copy.annotations.get(annotation::SENT_FIELDS)?;
    let paths: BTreeSet<_> = list.as_bytes().chunks(DIGITS).collect();
    (!paths.is_empty()).then(|| select(actual, "", &paths, owned))
}

/// The part of `actual` that was sent, without the other side's additions as far as they are known.
pub fn sent_part(copy: &Object, actual: Value) -> Value {
    let owned = copy.owned_value();
    listed_part(copy, &actual, owned.as_ref())
        .or_else(|| Some(project(&actual, &owned?)))
        .unwrap_or(actual)
}

fn select(actual: &Value, at: &str, paths: &BTreeSet<&[u8]>, owned: Option<&Value>) -> Value {
    let Value::Object(fields) = actual else {
        return owned.map_or_else(|| actual.clone(), |owned| project(actual, owned));
    };
    let listed = fields.iter().filter_map(|(name, value)| {
        let (path, owned) = (path(at, name), owned.and_then(|owned| field(owned, name)));
        paths
            .contains(path.as_bytes())
            .then(|| (name.clone(), select(value, &path, paths, owned)))
    });
    listed.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::store::object_of;

    #[test]
    fn the_stored_form_selects_what_was_sent_whoever_owns_it_now() {
        let stored = "9872360496b88e19c5";
        assert_eq!(list(&json!({"spec": {"a": 1, "l": []}})), stored);
        let copy = object_of(
            &json!({"metadata": {"name": "w", "annotations": {annotation::SENT_FIELDS: stored}}}),
        );
        assert_eq!(
            sent_part(&copy, json!({"a": 1, "spec": {"a": 2, "b": 3, "l": [4]}})),
            json!({"spec": {"a": 2, "l": [4]}})
        );
    }
}
