//! Where two objects differ.

use std::collections::BTreeSet;

use serde_json::Value;

/// The path of each field that differs, such as `spec.ports[0].port`. It gives no value, since one
/// may come from a Secret.
pub fn changed_fields(old: &Value, new: &Value) -> Vec<String> {
    let mut paths = Vec::new();
    add(old, new, "", &mut paths);
    paths
}

fn add(old: &Value, new: &Value, path: &str, paths: &mut Vec<String>) {
    let (count, dot) = (paths.len(), if path.is_empty() { "" } else { "." });
    if old == new {
        return;
    }
    let names: BTreeSet<_> = [old, new]
        .into_iter()
        .filter_map(Value::as_object)
        .flat_map(|it| it.keys())
        .collect();
    for name in names {
        add(&old[name], &new[name], &format!("{path}{dot}{name}"), paths);
    }
    let length = [old, new]
        .into_iter()
        .filter_map(Value::as_array)
        .map(Vec::len)
        .max();
    for index in 0..length.unwrap_or_default() {
        add(&old[index], &new[index], &format!("{path}[{index}]"), paths);
    }
    if paths.len() == count {
        paths.push(path.to_owned());
    }
}
