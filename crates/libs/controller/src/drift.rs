//! Whether a live object still has what its manifest gives it.

use serde_json::Value;

/// How closely a manifest spells its fields as the API server stores them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strictness {
    /// The manifest is written by our code, in the stored spelling. Others may add keys to a map,
    /// but a list is ours as a whole.
    Exact,
    /// The manifest is written by a person. The API server leaves out what is empty, adds defaults
    /// to the items of a list too, and respells numbers.
    Defaulted,
}

/// Whether `live` has all of `wanted`.
pub fn covers(live: &Value, wanted: &Value, strictness: Strictness) -> bool {
    let is_exact = strictness == Strictness::Exact;
    match (live, wanted) {
        (_, Value::Object(fields)) if is_exact || live.is_object() || live.is_null() => fields
            .iter()
            .all(|(name, wanted)| covers(&live[name], wanted, strictness)),
        (Value::Null, Value::Array(items)) => items.is_empty(),
        _ if is_exact => live == wanted,
        (Value::Array(live), Value::Array(wanted)) => {
            let mut pairs = live.iter().zip(wanted);
            live.len() == wanted.len()
                && pairs.all(|(live, wanted)| covers(live, wanted, strictness))
        }
        (_, Value::Null) => true,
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

    /// The answers under `Exact` and under `Defaulted`.
    fn answers(live: &Value, wanted: &Value) -> [bool; 2] {
        [Strictness::Exact, Strictness::Defaulted].map(|level| covers(live, wanted, level))
    }

    #[test]
    fn added_keys_and_omitted_collections_are_never_drift() {
        let wanted = json!({"data": {}, "rules": [], "spec": {"ports": [{"port": 80}]}});
        let live = json!({"spec": {"ports": [{"port": 80}], "more": 1}, "more": 1});
        assert_eq!(answers(&live, &wanted), [true, true]);
    }

    #[test]
    fn what_the_api_server_respells_is_drift_only_for_an_exact_manifest() {
        for (live, wanted) in [
            (json!([{"port": 80, "name": "a"}]), json!([{"port": 80}])),
            (json!({}), json!({"paused": false, "size": 0, "name": ""})),
            (json!({"a": 1}), json!({"a": null})),
            (json!("1"), json!(1)),
            (json!(1), json!(1.0)),
        ] {
            assert_eq!(answers(&live, &wanted), [false, true], "{live}");
        }
    }

    #[test]
    fn a_changed_or_removed_value_is_always_drift() {
        for (live, wanted) in [
            (json!({"paused": true}), json!({"paused": false})),
            (json!({}), json!({"a": {"b": 1}})),
            (json!("2"), json!(1)),
            (json!([{"port": 81}]), json!([{"port": 80}])),
            (json!([80, 81]), json!([80])),
            (json!([80]), json!([])),
            (json!(null), json!([80])),
        ] {
            assert_eq!(answers(&live, &wanted), [false, false], "{live}");
        }
    }
}
