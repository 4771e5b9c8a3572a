//! Rules for the Secrets and ConfigMaps that travel with bound objects.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A rule that selects Secrets or ConfigMaps to sync beside the bound objects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RelatedResource {
    /// The API group of the resource. Secrets and ConfigMaps are in the group "".
    #[serde(default)]
    pub group: String,
    /// What the rule selects: secrets or configmaps.
    pub resource: RelatedKind,
    /// Which side has the original: FromProvider or FromConsumer.
    pub direction: Direction,
    /// Which ones to sync. Without a selector, all in the bound namespaces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<RelatedSelector>,
    /// The types, besides kubernetes.io/tls, that a Secret with no owner may have where a reference
    /// lets the tenant choose its whole name. Only the rules of an Export or a Grant use this.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub types: Vec<String>,
}

impl RelatedResource {
    /// The labels and the names that must both match, of which no names match any. It is `None` if
    /// only references select.
    pub fn filter(&self) -> Option<(LabelSelector, &[String])> {
        let Some(selector) = &self.selector else {
            return Some((LabelSelector::default(), &[]));
        };
        let labels = &selector.label_selector;
        (labels.is_some() || !selector.names.is_empty() || selector.references.is_empty())
            .then(|| (labels.clone().unwrap_or_default(), &*selector.names))
    }

    pub fn references(&self) -> &[Reference] {
        self.selector.as_ref().map_or(&[], |it| &it.references)
    }

    /// Whether `rules` plainly select all that this one does. In doubt they do not.
    pub fn is_within(&self, rules: &[Self]) -> bool {
        let peers = || {
            let all = rules.iter();
            all.filter(|it| (it.resource, it.direction) == (self.resource, self.direction))
        };
        // A filter is covered name by name. `None` stands for any name.
        let covers = |labels: &LabelSelector, name: Option<&String>| {
            peers().filter_map(Self::filter).any(|(wider, names)| {
                (names.is_empty() || name.is_some_and(|name| names.contains(name)))
                    && implies(labels, &wider)
            })
        };
        let has_filter = self.filter().is_none_or(|(labels, names)| match names {
            [] => covers(&labels, None),
            _ => names.iter().all(|name| covers(&labels, Some(name))),
        });
        let has_reference = |reference| peers().any(|it| it.references().contains(reference));
        covers(&LabelSelector::default(), None)
            || (has_filter && self.references().iter().all(has_reference))
    }
}

/// Whether `narrow` has every requirement of `wide`.
fn implies(narrow: &LabelSelector, wide: &LabelSelector) -> bool {
    let mut labels = wide.match_labels.iter().flatten();
    let mut expressions = wide.match_expressions.iter().flatten();
    labels.all(|label| narrow.match_labels.iter().flatten().any(|it| it == label))
        && expressions.all(|wanted| {
            narrow
                .match_expressions
                .iter()
                .flatten()
                .any(|it| it == wanted)
        })
}

/// The resources that can be related.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum RelatedKind {
    Secrets,
    ConfigMaps,
}

impl RelatedKind {
    /// The resource's name in a URL or an RBAC rule.
    pub fn plural(self) -> &'static str {
        match self {
            Self::Secrets => "secrets",
            Self::ConfigMaps => "configmaps",
        }
    }

    /// The `kind` of its objects.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Secrets => "Secret",
            Self::ConfigMaps => "ConfigMap",
        }
    }
}

/// Which side has the original.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub enum Direction {
    FromProvider,
    FromConsumer,
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Selects what matches both `labelSelector` and `names` (whichever are given), and besides that
/// whatever a reference names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RelatedSelector {
    /// Selects by label.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "label_selector")]
    pub label_selector: Option<LabelSelector>,
    /// Selects by exact name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "set"))]
    pub names: Vec<String>,
    /// Selects what bound objects name, each in its own namespace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub references: Vec<Reference>,
}

/// Names a Secret or ConfigMap from the fields of each bound object.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct Reference {
    /// The bound API whose objects are read, as <plural>.<group>.
    #[schemars(length(min = 1))]
    pub api: String,
    /// A kubectl JSONPath template, such as {.spec.secretName} or {.metadata.name}-app.
    #[schemars(length(min = 1, max = 1024))]
    pub name: String,
}

fn label_selector(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "x-kubernetes-map-type": "atomic",
        "properties": {
            "matchLabels": {
                "description": "Labels that must all be present with these values.",
                "type": "object",
                "additionalProperties": {"type": "string"}
            },
            "matchExpressions": {
                "description": "Requirements that must all hold.",
                "type": "array",
                "x-kubernetes-list-type": "atomic",
                "items": {
                    "description": "One requirement on one label.",
                    "type": "object",
                    "required": ["key", "operator"],
                    "properties": {
                        "key": {"description": "The label.", "type": "string"},
                        "operator": {
                            "description": "In, NotIn, Exists or DoesNotExist.",
                            "type": "string"
                        },
                        "values": {
                            "description": "The values, for In and NotIn only.",
                            "type": "array",
                            "x-kubernetes-list-type": "atomic",
                            "items": {"type": "string"}
                        }
                    }
                }
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_rule_is_within_others_only_if_they_select_all_that_it_does() {
        let rule = |selector: &Value| -> RelatedResource {
            let rule =
                json!({"resource": "secrets", "direction": "FromProvider", "selector": selector});
            serde_json::from_value(rule).unwrap()
        };
        let named = |name| json!({"references": [{"api": "w.x.io", "name": name}]});
        let labelled = |labels| json!({"labelSelector": {"matchLabels": labels}});
        for (narrow, wide, is_within) in [
            (named("{.a}"), json!(null), true),
            (named("{.a}"), named("{.a}"), true),
            (named("{.a}"), named("{.b}"), false),
            (json!(null), named("{.a}"), false),
            (json!({"names": ["a"]}), json!({"names": ["a", "b"]}), true),
            (
                json!({"names": ["a", "c"]}),
                json!({"names": ["a", "b"]}),
                false,
            ),
            (
                labelled(json!({"a": "1", "b": "2"})),
                labelled(json!({"a": "1"})),
                true,
            ),
            (
                labelled(json!({"a": "2"})),
                labelled(json!({"a": "1"})),
                false,
            ),
            (json!({"names": ["a"]}), labelled(json!({"a": "1"})), false),
        ] {
            assert_eq!(
                rule(&narrow).is_within(&[rule(&wide)]),
                is_within,
                "{narrow} in {wide}"
            );
        }
        let up = RelatedResource {
            direction: Direction::FromConsumer,
            ..rule(&json!(null))
        };
        assert!(!up.is_within(&[rule(&json!(null))]));
    }
}
