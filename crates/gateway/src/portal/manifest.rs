//! From the text in a form's controls to a typed manifest, and what is wrong with it.
//!
//! CEL rules and `oneOf` are left to the consumer's API server.

use std::collections::HashSet;

use jiff::{Timestamp, civil::Date};
use kbind_schema::constraints;
use serde::Serialize;
use serde_json::{Map, Value};

use super::{
    fields::{plain, properties},
    form::{Control, is_int_or_string, number},
};

const MAX_PROBLEMS: usize = 20;
const MAX_PATTERN_BYTES: usize = 1 << 20;
pub const GONE: &str = "is no longer a field of this API, so its value is left out";

#[derive(Debug, PartialEq, Serialize)]
pub struct FieldError {
    /// As in `spec.users[0].name`.
    pub path: String,
    pub message: String,
}

/// `input` has the manifest's shape, with text at its leaves and a map as a list of pairs.
pub fn build(schema: &Value, input: &Value) -> (Value, Vec<FieldError>) {
    let mut problems = FieldErrors(Vec::new());
    (problems.typed(schema, input, ""), problems.0)
}

struct FieldErrors(Vec<FieldError>);

impl FieldErrors {
    fn add(&mut self, path: &str, message: impl Into<String>) {
        if self.0.len() < MAX_PROBLEMS {
            self.0.push(FieldError {
                path: path.to_owned(),
                message: message.into(),
            });
        }
    }

    fn typed(&mut self, schema: &Value, input: &Value, path: &str) -> Value {
        let items = || input.as_array().into_iter().flatten();
        let value = match Control::of(schema) {
            Control::Object => self.object(schema, input, path),
            Control::List => items()
                .enumerate()
                .map(|(at, item)| self.typed(&schema["items"], item, &format!("{path}[{at}]")))
                .collect(),
            Control::Map => {
                let mut map = Map::new();
                for pair in items() {
                    let key = pair[0].as_str().unwrap_or_default();
                    let value = self.typed(
                        &schema["additionalProperties"],
                        &pair[1],
                        &format!("{path}.{key}"),
                    );
                    if key.is_empty() {
                        self.add(path, "has a value without a key");
                    } else if map.insert(key.to_owned(), value).is_some() {
                        self.add(path, format!("has the key {key} twice"));
                    }
                }
                map.into()
            }
            control => {
                let text = input.as_str().unwrap_or_default();
                leaf(schema, control, text).unwrap_or_else(|message| {
                    self.add(path, message);
                    text.into()
                })
            }
        };
        if let Some(message) = out_of_bounds(schema, &value).or_else(|| misshapen(schema, &value)) {
            self.add(path, message);
        }
        value
    }

    fn object(&mut self, schema: &Value, input: &Value, path: &str) -> Value {
        let mut object = Map::new();
        let path_of = |name: &str| match path {
            "" => name.to_owned(),
            _ => format!("{path}.{name}"),
        };
        for name in input.as_object().into_iter().flat_map(Map::keys) {
            if schema["properties"].get(name).is_none() {
                self.add(&path_of(name), GONE);
            }
        }
        for (name, schema, required) in properties(schema) {
            let path = path_of(name);
            // The API server fills in a default before it asks for what is required.
            let needed = required && schema.get("default").is_none();
            if !input[name].is_null() || (needed && Control::of(schema) == Control::Object) {
                object.insert(name.to_owned(), self.typed(schema, &input[name], &path));
            } else if needed {
                self.add(&path, "is required");
            }
        }
        object.into()
    }
}

fn leaf(schema: &Value, control: Control, text: &str) -> Result<Value, String> {
    if control == Control::Yaml {
        let documents = kbind_text::yaml::documents(text.as_bytes())
            .map_err(|error| format!("cannot be read: {error}"))?;
        return match <[Value; 1]>::try_from(documents) {
            Ok([value]) if value.is_object() || schema["type"] != "object" => Ok(value),
            _ => Err("must be one YAML value, such as `key: value`".to_owned()),
        };
    }
    let whole = text.trim().parse::<i64>().map(Value::from);
    match schema["type"].as_str() {
        _ if is_int_or_string(schema) => Ok(match number(text.trim()) {
            Some(number) => number.into(),
            None => text.trim().trim_matches('"').into(),
        }),
        Some("integer") => whole.map_err(|_| "must be a whole number".to_owned()),
        Some("number") => {
            let real = || {
                text.trim()
                    .parse()
                    .ok()
                    .and_then(serde_json::Number::from_f64)
                    .map(Value::from)
            };
            whole
                .ok()
                .or_else(real)
                .ok_or_else(|| "must be a number, such as 1.5".to_owned())
        }
        Some("boolean") => text
            .parse::<bool>()
            .map(Value::from)
            .map_err(|_| "must be true or false".to_owned()),
        _ => Ok(text.into()),
    }
}

fn out_of_bounds(schema: &Value, value: &Value) -> Option<String> {
    // An object's size is known only once the API server has filled in its defaults.
    let bound = constraints::broken_bound(schema, value).filter(|_| !value.is_object());
    let Some(bound) = bound else {
        return constraints::broken_pattern(schema, value, MAX_PATTERN_BYTES);
    };
    let (relation, limit) = (bound.relation, plain(bound.limit));
    Some(match bound.unit {
        Some(unit) => format!("must have {relation} {limit} {unit}"),
        None => format!("must be {relation} {limit}"),
    })
}

/// What the API server refuses besides bounds and patterns.
fn misshapen(schema: &Value, value: &Value) -> Option<String> {
    if let Some(text) = value.as_str() {
        let (is_right, example) = match schema["format"].as_str()? {
            "date-time" => (
                text.parse::<Timestamp>().is_ok() && !text.contains(' '),
                "2030-01-31T12:00:00Z",
            ),
            "date" => (Date::strptime("%F", text).is_ok(), "2030-01-31"),
            _ => return None,
        };
        return (!is_right).then(|| format!("must be written as in {example}"));
    }
    let keys = schema["x-kubernetes-list-map-keys"].as_array();
    let identity = |item: &Value| match keys {
        Some(keys) => keys
            .iter()
            .map(|key| plain(&item[plain(key)]))
            .collect::<Vec<_>>()
            .join(", "),
        None => plain(item),
    };
    let is_unique = keys.is_some() || schema["x-kubernetes-list-type"] == "set";
    let mut seen = HashSet::new();
    let mut items = value.as_array().filter(|_| is_unique)?.iter().map(identity);
    let twice = items.find(|item| !seen.insert(item.clone()))?;
    Some(format!("has {twice} twice"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn schema() -> Value {
        json!({"type": "object", "required": ["size", "tier"], "properties": {
            "size": {"type": "integer", "minimum": 1.0},
            "tier": {"type": "string", "default": "small"},
            "name": {"type": "string", "pattern": "^[a-z0-9]+$"},
            "port": {"x-kubernetes-int-or-string": true},
            "flags": {"type": "array", "maxItems": 1, "items": {"type": "boolean"}},
            "limits": {"type": "object", "additionalProperties": {"type": "number"}},
            "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
            "marker": {"type": "object"},
        }})
    }

    #[test]
    fn text_takes_the_type_that_the_schema_gives() {
        let input = json!({
            "size": " 9007199254740993", "name": "007", "port": "80", "flags": ["false"],
            "limits": [["a.b/c", "0.5"]], "free": "a: [1]", "marker": {},
        });
        let expected = json!({
            "size": 9_007_199_254_740_993_i64, "name": "007", "port": 80, "flags": [false],
            "limits": {"a.b/c": 0.5}, "free": {"a": [1]}, "marker": {},
        });
        assert_eq!(build(&schema(), &input), (expected, vec![]));
    }

    #[test]
    fn each_problem_names_its_field() {
        let problems = |input| {
            build(&schema(), &input)
                .1
                .iter()
                .map(|p| format!("{} {}", p.path, p.message))
                .collect::<Vec<_>>()
        };
        assert_eq!(problems(json!({})), ["size is required"]);
        assert_eq!(
            problems(
                json!({"size": "0", "flags": ["true", "x"], "limits": [["a", "1,5"], ["a", "1"]], "name": "A"})
            ),
            [
                "size must be at least 1",
                "flags[1] must be true or false",
                "flags must have at most 1 items",
                "limits.a must be a number, such as 1.5",
                "limits has the key a twice",
                "name must match ^[a-z0-9]+$",
            ]
        );
    }
}
