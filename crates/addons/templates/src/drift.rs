//! Whether a live object still is as its manifest says.

use serde_json::Value;

use crate::row::Row;

/// `settled_fields` is from when it last was. That survives whatever defaults and webhooks made of
/// the manifest; without it, after a start, the contents are compared.
pub fn is_current(manifest: &Value, hash: &str, live: &Row, settled_fields: Option<u64>) -> bool {
    if live.applied_hash.as_deref() != Some(hash) || !live.co_owners.is_empty() {
        return false;
    }
    if settled_fields.is_some() {
        return live.our_fields == settled_fields;
    }
    has_content(live, manifest)
}

/// Whether `live` has all that `manifest` gives it.
pub fn has_content(live: &Row, manifest: &Value) -> bool {
    let live = live.json();
    let mut fields = manifest.as_object().into_iter().flatten();
    fields.all(|(name, wanted)| {
        matches!(name.as_str(), "apiVersion" | "kind" | "status") || covers(&live[name], wanted)
    })
}

/// Whether `live` has all of `wanted`. The API server leaves out what is empty, and adds defaults.
fn covers(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (Value::Object(_) | Value::Null, Value::Object(fields)) => fields
            .iter()
            .all(|(name, wanted)| covers(&live[name], wanted)),
        (Value::Array(live), Value::Array(wanted)) => {
            live.len() == wanted.len() && live.iter().zip(wanted).all(|(l, w)| covers(l, w))
        }
        (_, Value::Null) => true,
        (Value::Null, Value::Array(items)) => items.is_empty(),
        (Value::Null, zero) => *zero == false || *zero == 0 || *zero == "",
        // A quantity such as `cpu: 1` comes back as a string.
        (Value::String(live), Value::Number(wanted)) => *live == wanted.to_string(),
        (Value::Number(live), Value::Number(wanted)) => live.as_f64() == wanted.as_f64(),
        _ => live == wanted,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn defaults_and_omissions_are_no_drift_but_changes_are() {
        let wanted = json!({"data": {}, "paused": false, "cpu": 1, "ports": [{"port": 80}]});
        let live = json!({"cpu": "1", "ports": [{"port": 80, "protocol": "TCP"}], "more": 1});
        assert!(covers(&live, &wanted));
        for (field, changed) in [
            ("paused", json!(true)),
            ("cpu", json!("2")),
            ("ports", json!([{"port": 81}])),
            ("ports", json!([{"port": 80}, {"port": 81}])),
            ("ports", json!(null)),
        ] {
            let mut live = live.clone();
            live[field] = changed;
            assert!(!covers(&live, &wanted), "{live}");
        }
    }
}
