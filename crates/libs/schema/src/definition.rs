//! The normal form of a CRD. Hashes of it are stored in clusters, so it must never change.

use std::collections::BTreeMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// What a client can observe of a CRD.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub(crate) group: String,
    pub(crate) scope: String,
    pub(crate) names: Value,
    pub(crate) versions: BTreeMap<String, Version>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Version {
    pub schema: Value,
    pub subresources: Value,
}

impl Definition {
    /// Fills in what the API server would default, and drops what it would drop.
    pub fn of(crd: &CustomResourceDefinition) -> Self {
        let names = &crd.spec.names;
        let or = |name: &Option<String>, default: String| {
            name.clone()
                .filter(|name| !name.is_empty())
                .unwrap_or(default)
        };
        let sorted = |list: &Option<Vec<String>>| {
            let mut list = list.clone().unwrap_or_default();
            list.sort();
            list
        };
        let versions = crd
            .spec
            .versions
            .iter()
            .filter(|version| version.served)
            .map(|version| {
                let mut schema = json!(
                    version
                        .schema
                        .as_ref()
                        .and_then(|s| s.open_api_v3_schema.as_ref())
                );
                visit(&mut schema, &normalise);
                let subresources = json!(version.subresources.clone().unwrap_or_default());
                (
                    version.name.clone(),
                    Version {
                        schema,
                        subresources,
                    },
                )
            });
        Self {
            group: crd.spec.group.clone(),
            scope: crd.spec.scope.clone(),
            names: json!({
                "categories": sorted(&names.categories),
                "kind": names.kind,
                "listKind": or(&names.list_kind, format!("{}List", names.kind)),
                "plural": names.plural,
                "shortNames": sorted(&names.short_names),
                "singular": or(&names.singular, names.kind.to_lowercase()),
            }),
            versions: versions.collect(),
        }
    }

    /// The `crdHash`: 16 hex digits.
    pub fn hash(&self) -> String {
        kbind_api::names::digest(self.to_json(), 16)
    }

    /// The same rules in a fraction of the size.
    #[must_use]
    pub fn without_descriptions(mut self) -> Self {
        for version in self.versions.values_mut() {
            visit(&mut version.schema, &|node| {
                drop(node.remove("description"));
            });
        }
        self
    }

    /// Compact JSON with sorted keys, which `serde_json::from_str` reads back.
    pub fn to_json(&self) -> String {
        let mut json = json!(self);
        json.sort_all_objects();
        json.to_string()
    }
}

type Node = serde_json::Map<String, Value>;

/// Calls `edit` on each schema node. A field that is itself named `description` is not a keyword.
fn visit(schema: &mut Value, edit: &impl Fn(&mut Node)) {
    let Some(node) = schema.as_object_mut() else {
        return;
    };
    edit(node);
    for (keyword, value) in node {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(fields)) => {
                fields.values_mut().for_each(|field| visit(field, edit));
            }
            ("allOf" | "anyOf" | "oneOf", Value::Array(list)) => {
                for item in list {
                    visit(item, edit);
                }
            }
            ("items" | "additionalProperties" | "not", inner) => visit(inner, edit),
            _ => {}
        }
    }
}

fn normalise(node: &mut Node) {
    // The API server omits a keyword at its zero value. For these, that value means something.
    const KEPT: [&str; 3] = ["default", "example", "additionalProperties"];
    node.retain(|keyword, value| match value {
        Value::Null => false,
        _ if KEPT.contains(&keyword.as_str()) => true,
        Value::Bool(set) => *set,
        Value::String(text) => !text.is_empty(),
        Value::Array(list) => !list.is_empty(),
        Value::Object(map) => !map.is_empty() || keyword != "properties",
        Value::Number(_) => true,
    });
    for (keyword, value) in node {
        match (keyword.as_str(), value) {
            ("required" | "enum", Value::Array(list)) => {
                list.iter_mut().for_each(whole_numbers);
                list.sort_by_cached_key(Value::to_string);
                list.dedup();
            }
            ("default" | "example" | "minimum" | "maximum" | "multipleOf", value) => {
                whole_numbers(value);
            }
            _ => {}
        }
    }
}

/// `1.0` comes back from the API server as `1`.
fn whole_numbers(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            let whole = number
                .as_f64()
                .and_then(|float| float.to_string().parse::<i64>().ok());
            if let Some(whole) = whole {
                *value = whole.into();
            }
        }
        Value::Array(list) => list.iter_mut().for_each(whole_numbers),
        Value::Object(map) => map.values_mut().for_each(whole_numbers),
        _ => {}
    }
}
