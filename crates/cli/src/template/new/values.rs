//! The values of a chart or a package, and the schema in which a tenant is offered some of them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

/// Charts put values through `tpl` and into unquoted YAML, where other characters have a meaning.
const PLAIN: &str = "^[A-Za-z0-9._-]*$";

pub struct Leaf {
    pub path: Vec<String>,
    pub default: Value,
    /// What the chart's own schema says of it.
    declared: Value,
}

/// Every value that the defaults or the schema name, and that has no fields of its own.
pub fn leaves(defaults: &Value, schema: &Value) -> Vec<Leaf> {
    let fields = [defaults, &schema["properties"]]
        .into_iter()
        .filter_map(Value::as_object);
    let names: BTreeSet<_> = fields.flat_map(serde_json::Map::keys).collect();
    let mut all = Vec::new();
    for name in names {
        let declared = &schema["properties"][name];
        let default = defaults.get(name).unwrap_or(&declared["default"]);
        let mut inner = leaves(default, declared);
        if inner.is_empty() {
            inner.push(Leaf {
                path: Vec::new(),
                default: default.clone(),
                declared: declared.clone(),
            });
        }
        for leaf in &mut inner {
            leaf.path.insert(0, name.clone());
        }
        all.extend(inner);
    }
    all
}

/// Values at their paths.
pub fn nest<'a>(values: impl IntoIterator<Item = (&'a Vec<String>, Value)>) -> Value {
    let mut all = json!({});
    for (path, value) in values {
        *path.iter().fold(&mut all, |place, name| {
            if !place.is_object() {
                *place = json!({});
            }
            &mut place[name]
        }) = value;
    }
    all
}

impl Leaf {
    pub fn name(&self) -> String {
        self.path.join(".")
    }

    /// Whether it is at `path` or below it.
    pub fn is_under(&self, path: &str) -> bool {
        self.name()
            .strip_prefix(path)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    pub fn kind(&self) -> &str {
        match (self.declared["type"].as_str(), &self.default) {
            (Some(declared), _) => declared,
            (None, Value::Bool(_)) => "boolean",
            (None, Value::Number(number)) if number.is_f64() => "number",
            (None, Value::Number(_)) => "integer",
            (None, Value::String(_)) => "string",
            _ => "",
        }
    }

    pub fn may_be_password(&self) -> bool {
        let name = self.name().to_lowercase();
        let is_empty = self.default.is_null() || self.default == "";
        is_empty
            && !name.contains("existing")
            && ["pass", "secret", "token", "key", "cookie", "salt"]
                .iter()
                .any(|word| name.contains(word))
    }

    /// Its field in the Template's schema, if it is of a kind that can be offered.
    pub fn field(&self) -> Option<Value> {
        let is_plain = |text: &str| {
            text.chars()
                .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let mut field = match self.kind() {
            "string" if self.declared["enum"].is_array() => json!({}),
            "string" if is_plain(self.default.as_str().unwrap_or_default()) => {
                json!({"pattern": PLAIN, "maxLength": 253})
            }
            "boolean" | "integer" | "number" => json!({}),
            _ => return None,
        };
        field["type"] = self.kind().into();
        for keyword in ["description", "enum", "minimum", "maximum"] {
            self.declared
                .get(keyword)
                .into_iter()
                .for_each(|value| field[keyword] = value.clone());
        }
        if kbind_schema::values::check(
            &field,
            &self.default,
            "",
            kbind_schema::values::Strictness::Full,
        )
        .is_ok()
        {
            field["default"] = self.default.clone();
        }
        Some(field)
    }

    /// Its other choices, or else one value that it may have and that is not its default.
    pub fn other_values(&self) -> Vec<Value> {
        match self.declared["enum"].as_array() {
            Some(choices) => choices
                .iter()
                .filter(|choice| **choice != self.default)
                .cloned()
                .collect(),
            None => vec![self.other_value()],
        }
    }

    fn other_value(&self) -> Value {
        match self.kind() {
            "boolean" => (self.default != true).into(),
            "string" => format!("{}1", self.default.as_str().unwrap_or("x")).into(),
            _ => {
                let step = if self.declared["maximum"] == self.default && !self.default.is_null() {
                    -1
                } else {
                    1
                };
                self.default
                    .as_i64()
                    .unwrap_or_default()
                    .saturating_add(step)
                    .into()
            }
        }
    }
}

/// The schema of an instance's spec.
pub fn schema(offered: &[&Leaf]) -> Value {
    let mut root = json!({"type": "object"});
    for leaf in offered {
        let place = leaf.path.iter().fold(&mut root, |node, name| {
            let inner = &mut node["properties"][name];
            if inner.is_null() {
                *inner = json!({"type": "object", "default": {}});
            }
            inner
        });
        *place = leaf.field().unwrap_or_default();
    }
    root
}
