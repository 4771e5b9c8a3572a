//! What an API server refuses in a CRD's schema, for when there is none to ask.
//!
//! The provider does not use this, so it is never stricter than its own API server.

use kbind_cel::Expression;
use serde_json::Value;

use crate::error::{FieldError, suggestion};
use crate::values::{self, Strictness};

const EXTENSIONS: [&str; 7] = [
    "x-kubernetes-embedded-resource",
    "x-kubernetes-int-or-string",
    "x-kubernetes-list-map-keys",
    LIST_TYPE,
    "x-kubernetes-map-type",
    "x-kubernetes-preserve-unknown-fields",
    RULES,
];
const LIST_TYPE: &str = "x-kubernetes-list-type";
const RULES: &str = "x-kubernetes-validations";

/// Checks a schema that [`values::check_schema`] has accepted.
pub fn check(node: &Value, path: &str) -> Result<(), FieldError> {
    for (keyword, value) in node.as_object().into_iter().flatten() {
        if let Some(problem) = misuse(node, keyword, value) {
            return Err(FieldError::new(format!("{path}.{keyword}"), problem));
        }
    }
    for (index, rule) in node[RULES].as_array().into_iter().flatten().enumerate() {
        check_rule(node, &rule["rule"])
            .map_err(|problem| FieldError::new(format!("{path}.{RULES}[{index}].rule"), problem))?;
    }
    if let Some(default) = node.get("default") {
        let filled = if default.is_object() {
            values::with_defaults(node, default)
        } else {
            default.clone()
        };
        values::check(node, &filled, &format!("{path}.default"), Strictness::Full)?;
    }
    for inner in ["items", "additionalProperties"] {
        if node[inner].is_object() {
            check(&node[inner], &format!("{path}.{inner}"))?;
        }
    }
    let mut fields = node["properties"].as_object().into_iter().flatten();
    fields.try_for_each(|(name, inner)| check(inner, &format!("{path}.properties.{name}")))
}

fn misuse(node: &Value, keyword: &str, value: &Value) -> Option<String> {
    let has_fields = node["properties"]
        .as_object()
        .is_some_and(|all| !all.is_empty());
    let is_one_of = |words: &[&str]| value.as_str().is_some_and(|word| words.contains(&word));
    let problem = match keyword {
        _ if value.is_null() => return None,
        "minimum" | "maximum" | "multipleOf" if !value.is_number() => "must be a number",
        "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties"
            if !value.is_i64() =>
        {
            "must be a whole number"
        }
        "exclusiveMinimum" | "exclusiveMaximum" | "nullable" if !value.is_boolean() => {
            "must be true or false"
        }
        "title" | "description" | "format" | "pattern" if !value.is_string() => "must be a string",
        "enum" | "allOf" | "anyOf" | "oneOf" | RULES if !value.is_array() => "must be a list",
        "uniqueItems" if *value != false => "cannot be true; use x-kubernetes-list-type: set",
        "additionalProperties" if has_fields && *value != true => "cannot go with properties",
        "x-kubernetes-preserve-unknown-fields" if *value != true => "must be true, or left out",
        "x-kubernetes-map-type" if !is_one_of(&["atomic", "granular"]) => {
            "must be atomic or granular"
        }
        "x-kubernetes-list-map-keys" if node[LIST_TYPE] != "map" => {
            "needs x-kubernetes-list-type: map"
        }
        LIST_TYPE if !is_one_of(&["atomic", "set", "map"]) => "must be atomic, set or map",
        LIST_TYPE if node["type"] != "array" => "needs type: array",
        LIST_TYPE if *value == "map" && !has_map_keys(node) => {
            "needs x-kubernetes-list-map-keys, each a field of the items that is required or has a default"
        }
        LIST_TYPE
            if *value == "set"
                && node["items"]["type"] == "object"
                && node["items"]["x-kubernetes-map-type"] != "atomic" =>
        {
            "a set of objects needs x-kubernetes-map-type: atomic on its items"
        }
        "pattern" => return bad_pattern(value.as_str()?),
        _ if keyword.starts_with("x-") && !EXTENSIONS.contains(&keyword) => {
            let hint = suggestion(keyword, EXTENSIONS);
            return Some(format!("is not a keyword of a CRD's schema{hint}"));
        }
        _ => return None,
    };
    Some(problem.to_owned())
}

fn has_map_keys(list: &Value) -> bool {
    let items = &list["items"];
    let is_always_there = |key: &Value| {
        let field = &items["properties"][key.as_str().unwrap_or_default()];
        let is_required = items["required"]
            .as_array()
            .is_some_and(|all| all.contains(key));
        field.is_object() && (is_required || field.get("default").is_some())
    };
    let keys = list["x-kubernetes-list-map-keys"].as_array();
    keys.is_some_and(|keys| !keys.is_empty() && keys.iter().all(is_always_there))
}

/// Go's dialect allows a little more than Rust's, so only the errors that both have count.
fn bad_pattern(pattern: &str) -> Option<String> {
    let error = regex::Regex::new(pattern).err()?.to_string();
    let cause = error.rsplit("error: ").next()?;
    let shared = [
        "look-around",
        "backreferences",
        "unclosed group",
        "unopened group",
        "unclosed character class",
        "character class range",
        "missing expression",
    ];
    let is_shared = shared.iter().any(|words| cause.contains(words));
    is_shared.then(|| format!("is not a regular expression of Go's: {cause}"))
}

fn check_rule(node: &Value, rule: &Value) -> Result<(), String> {
    let expression = match Expression::parse_unchecked(rule.as_str().ok_or("must be a string")?) {
        Ok(expression) => expression,
        Err(problem) if problem.contains("not valid CEL") => return Err(problem),
        // The API server has other limits than ours.
        Err(_) => return Ok(()),
    };
    let references = expression.references.iter();
    for reference in references.filter(|r| r.variable == "self") {
        let mut node = node;
        // The API server spells some field names otherwise, as in `a__dash__b`.
        for field in reference.fields.iter().take_while(|f| !f.contains("__")) {
            if node["properties"].is_null() || node["x-kubernetes-embedded-resource"] == true {
                break;
            }
            let inner = node["properties"].get(field);
            node = inner.ok_or_else(|| format!("the schema declares no field {field} here"))?;
        }
    }
    Ok(())
}
