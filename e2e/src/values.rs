//! Reading and editing objects as JSON.

use serde_json::{Value, json};

/// The string, or `""` for any other value.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The items of an array, or none for any other value.
pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// `base` with the fields of `extra`, as by a merge patch.
pub fn merged(mut base: Value, extra: Value) -> Value {
    let (Value::Object(fields), Value::Object(extras)) = (&mut base, &extra) else {
        return extra;
    };
    for (name, value) in extras {
        let old = fields.remove(name).unwrap_or_default();
        if !value.is_null() {
            fields.insert(name.clone(), merged(old, value.clone()));
        }
    }
    base
}

pub fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

/// An object as a backup has it: without its identity, its field managers and its status.
pub fn saved(object: Value) -> Value {
    merged(
        object,
        json!({"metadata": {"uid": null, "resourceVersion": null, "managedFields": null}, "status": null}),
    )
}
