//! The rules that an output gives in documents of the kind `Config`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::manifest::Manifest;
use super::path::Path;
use crate::error::{Reason, Result};

const MAX_BYTES: usize = 64 << 10;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    pub rebase_rules: Vec<RebaseRule>,
    pub wait_rules: Vec<WaitRule>,
    pub ownership_label_rules: Vec<PathRule>,
    pub label_scoping_rules: Vec<PathRule>,
    pub template_rules: Vec<TemplateRule>,
    pub change_group_bindings: Vec<GroupBinding>,
    pub change_rule_bindings: Vec<RuleBinding>,
    pub additional_labels: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RebaseRule {
    pub resource_matchers: Matchers,
    pub path: Option<Path>,
    pub paths: Vec<Path>,
    pub r#type: Rebase,
    pub sources: Vec<Side>,
    pub ytt: Value,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rebase {
    #[default]
    Copy,
    Remove,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    New,
    Existing,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WaitRule {
    pub resource_matchers: Matchers,
    pub supports_observed_generation: bool,
    pub condition_matchers: Vec<Value>,
    pub ytt: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PathRule {
    pub resource_matchers: Matchers,
    pub path: Path,
    pub name_key: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TemplateRule {
    pub resource_matchers: Matchers,
    pub affected_resources: Affected,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Affected {
    pub object_references: Vec<PathRule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupBinding {
    pub resource_matchers: Matchers,
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RuleBinding {
    pub resource_matchers: Matchers,
    pub rules: Vec<String>,
    pub ignore_if_cyclical: bool,
}

/// A rule is about the objects that any of these match.
#[derive(Default, Deserialize)]
pub struct Matchers(Vec<Matcher>);

#[derive(Deserialize)]
#[serde(rename_all_fields = "camelCase")]
enum Matcher {
    #[serde(rename = "allMatcher")]
    All {},
    #[serde(rename = "anyMatcher")]
    Any { matchers: Matchers },
    #[serde(rename = "andMatcher")]
    And { matchers: Matchers },
    #[serde(rename = "notMatcher")]
    Not { matcher: Box<Matcher> },
    #[serde(rename = "apiGroupKindMatcher")]
    GroupKind {
        #[serde(default)]
        api_group: String,
        kind: String,
    },
    #[serde(rename = "apiVersionKindMatcher")]
    VersionKind { api_version: String, kind: String },
    #[serde(rename = "kindNamespaceNameMatcher")]
    Named {
        kind: String,
        #[serde(default)]
        namespace: String,
        name: String,
    },
    #[serde(rename = "hasAnnotationMatcher")]
    Annotated { keys: Vec<String> },
    #[serde(rename = "hasNamespaceMatcher")]
    Namespaced {
        #[serde(default)]
        names: Vec<String>,
    },
    #[serde(rename = "customResourceMatcher")]
    Custom {},
    #[serde(rename = "emptyFieldMatcher")]
    Empty { path: Path },
}

impl Matchers {
    pub fn allow(&self, object: &Manifest) -> bool {
        self.0.iter().any(|matcher| matcher.allows(object))
    }
}

impl Matcher {
    fn allows(&self, object: &Manifest) -> bool {
        let place = &object.id.place;
        match self {
            Self::All {} => true,
            Self::Any { matchers } => matchers.allow(object),
            Self::And { matchers } => matchers.0.iter().all(|matcher| matcher.allows(object)),
            Self::Not { matcher } => !matcher.allows(object),
            Self::GroupKind { api_group, kind } => place.is(api_group, &[kind]),
            Self::VersionKind { api_version, kind } => {
                object.api_version() == api_version && place.kind == *kind
            }
            Self::Named {
                kind,
                namespace,
                name,
            } => (&place.kind, &place.namespace, &object.id.name) == (kind, namespace, name),
            Self::Annotated { keys } => keys
                .iter()
                .all(|key| object.value["metadata"]["annotations"].get(key).is_some()),
            Self::Namespaced { names } => {
                !place.namespace.is_empty()
                    && (names.is_empty() || names.contains(&place.namespace))
            }
            Self::Custom {} => place.is_custom(),
            Self::Empty { path } => path
                .get(&object.value)
                .is_none_or(|it| [json!([]), json!({}), json!("")].contains(it)),
        }
    }
}

impl Config {
    /// Takes the documents with rules out of `documents`. A ConfigMap that holds some stays.
    pub fn sources(documents: &mut Vec<Value>) -> Result<Vec<Value>> {
        let is_config =
            |it: &Value| it["apiVersion"] == "kapp.k14s.io/v1alpha1" && it["kind"] == "Config";
        let mut sources: Vec<_> = documents.extract_if(.., |it| is_config(it)).collect();
        let is_labelled = |it: &&Value| {
            it["kind"] == "ConfigMap"
                && it["metadata"]["labels"]
                    .get("kapp.k14s.io/config")
                    .is_some()
        };
        for text in documents
            .iter()
            .filter(is_labelled)
            .filter_map(|map| map["data"]["config.yml"].as_str())
        {
            sources.extend(kbind_text::yaml::documents(text.as_bytes()).map_err(invalid)?);
        }
        Ok(sources)
    }

    pub fn take(documents: &mut Vec<Value>) -> Result<Self> {
        let (sources, mut all) = (Self::sources(documents)?, json!({}));
        if json!(sources).to_string().len() > MAX_BYTES {
            return Err(invalid(format!(
                "it is larger than {} KiB",
                MAX_BYTES >> 10
            )));
        }
        for (name, value) in sources.iter().filter_map(Value::as_object).flatten() {
            match (&mut all[name], value) {
                (Value::Array(all), Value::Array(more)) => all.extend(more.clone()),
                (Value::Object(all), Value::Object(more)) => all.extend(more.clone()),
                (place, value) => *place = value.clone(),
            }
        }
        super::prepare::drop_nulls(&mut all);
        Self::deserialize(all).map_err(invalid)
    }
}

fn invalid(error: impl std::fmt::Display) -> crate::error::Error {
    Reason::DeployFailed.because(format!(
        "the kapp Config in the output is not valid: {error}"
    ))
}
