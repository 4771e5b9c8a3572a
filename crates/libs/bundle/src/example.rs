//! A starting point for an API whose Export has no example.

use kbind_api::gateway::ApiSchema;
use serde_json::{Map, Value, json};

const MAX_DEPTH: usize = 16;

/// An object with `spec` and every required field. Patterns and CEL rules are not considered.
pub fn from_schema(api: &ApiSchema) -> Value {
    let mut object = fields(&api.schema, 0);
    object.remove("status");
    if let Some(spec) = api.schema.pointer("/properties/spec") {
        object.insert("spec".into(), value(spec, 1));
    }
    object.insert(
        "apiVersion".into(),
        format!("{}/{}", api.group, api.version).into(),
    );
    object.insert("kind".into(), api.kind.clone().into());
    object.insert("metadata".into(), json!({"name": "example"}));
    object.into()
}

fn fields(schema: &Value, depth: usize) -> Map<String, Value> {
    let required = schema["required"].as_array().into_iter().flatten();
    required
        .filter_map(Value::as_str)
        .map(|name| {
            (
                name.to_owned(),
                value(&schema["properties"][name], depth + 1),
            )
        })
        .collect()
}

fn value(schema: &Value, depth: usize) -> Value {
    let given = ["/example", "/default", "/enum/0"];
    if let Some(given) = given.iter().find_map(|at| schema.pointer(at))
        && !given.as_object().is_some_and(Map::is_empty)
    {
        return given.clone();
    }
    match schema["type"].as_str() {
        _ if depth > MAX_DEPTH => json!({}),
        Some("string") => "example".into(),
        Some("boolean") => false.into(),
        Some("integer" | "number") => number(schema).into(),
        Some("array") => json!([value(&schema["items"], depth + 1)]),
        _ if schema["x-kubernetes-int-or-string"] == true => 1.into(),
        _ => fields(schema, depth).into(),
    }
}

/// One, or the nearest whole number that the bounds allow.
#[expect(clippy::cast_possible_truncation, reason = "the cast saturates")]
fn number(schema: &Value) -> i64 {
    let step = |exclusive: &str| f64::from(schema[exclusive] == true);
    let least = schema["minimum"]
        .as_f64()
        .map(|min| (min + step("exclusiveMinimum")).ceil());
    let most = schema["maximum"]
        .as_f64()
        .map(|max| (max - step("exclusiveMaximum")).floor());
    1f64.max(least.unwrap_or(f64::MIN))
        .min(most.unwrap_or(f64::MAX)) as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_example_has_the_required_fields_within_their_bounds() {
        let spec = json!({"type": "object", "default": {}, "required": ["size", "tier", "users"], "properties": {
            "size": {"type": "integer", "minimum": 2.0, "exclusiveMinimum": true},
            "tier": {"type": "string", "enum": ["no", "gold"]},
            "users": {"type": "array", "items": {"type": "string"}},
            "optional": {"type": "string"},
        }});
        let api = ApiSchema {
            name: "dbs.example.com".into(),
            group: "example.com".into(),
            version: "v1".into(),
            kind: "Db".into(),
            namespaced: true,
            crd_hash: String::new(),
            schema: json!({"required": ["status"], "properties": {"spec": spec}}),
            revisions: Vec::new(),
        };
        let expected = json!({
            "apiVersion": "example.com/v1", "kind": "Db", "metadata": {"name": "example"},
            "spec": {"size": 3, "tier": "no", "users": ["example"]},
        });
        assert_eq!(from_schema(&api), expected);
    }
}
