//! From an operator's CRD and a choice of its fields to a Template that offers only those.

mod report;

use kbind_api::catalog::Retention;
use kbind_api::templates::{GROUP, InstanceCrd, Kind};
use kbind_schema::suggestion;
use serde_json::{Map, Value, json};

use crate::values::{self, Strictness};
use crate::{FieldError, manifest};

/// The id of the one resource.
const ID: &str = "resource";

pub struct Wish<'a> {
    pub name: &'a str,
    pub api: InstanceCrd,
    /// The dotted paths that tenants may set.
    pub fields: &'a [String],
    /// The paths that the provider sets, each with its value as it was typed.
    pub fixed: &'a [(String, String)],
    pub retention: Option<Retention>,
    /// JSONPath templates for the names of the Secrets that reach the consumer.
    pub secrets: &'a [String],
}

pub struct Scaffold {
    pub template: Value,
    /// What its author should know, a sentence each.
    pub remarks: Vec<String>,
}

/// What is chosen at and below one field.
enum Choice {
    Offered,
    Fixed(Value),
    Group(std::collections::BTreeMap<String, Choice>),
}

/// `kind` is the operator's, and `schema` that of its whole object.
pub fn scaffold(kind: &Kind, schema: &Value, wish: &Wish<'_>) -> Result<Scaffold, FieldError> {
    let mut root = Choice::Group([].into());
    for path in wish.fields {
        if !path.starts_with("spec.") {
            return Err(FieldError::new(
                path,
                "must be a field under spec, such as spec.replicas",
            ));
        }
        root.choose(schema, path, |_| Ok(Choice::Offered))?;
    }
    for (path, text) in wish.fixed {
        root.choose(schema, path, |node| fixed(node, path, text))?;
    }
    let mut remarks = Vec::new();
    let spec_schema = &schema["properties"]["spec"];
    let mut body = Map::new();
    let mut offered = None;
    if let Choice::Group(top) = &mut root {
        if spec_schema.is_object() {
            let spec = top.entry("spec".into()).or_insert(Choice::Group([].into()));
            spec.complete(spec_schema, "spec", &mut remarks);
            offered = spec.narrow(spec_schema);
        }
        for (name, choice) in &*top {
            let value = choice.value(&format!("schema.{name}"), true);
            body.insert(name.clone(), value);
        }
    }
    let offered = offered.unwrap_or_else(|| json!({"type": "object"}));
    let mut manifest = Value::Object(body);
    manifest["apiVersion"] = kind.api_version.as_str().into();
    manifest["kind"] = kind.kind.as_str().into();
    manifest["metadata"] = json!({"name": "${schema.metadata.name}"});

    let mut resource = json!({"id": ID, "template": manifest});
    match report::ready_when(schema) {
        Some(condition) => resource["readyWhen"] = json!([condition]),
        None => remarks.push(format!(
            "A {} reports no conditions, so an instance is Ready once it exists. Add readyWhen if its status says more.",
            kind.kind
        )),
    }
    let mut template = template(wish, &offered, &json!({"resources": [resource]}));
    let status = report::status(schema);
    if !status.is_empty() {
        template["spec"]["backendConfig"]["status"] = status.into();
    }
    if kind.kind == "HTTPRoute" {
        template["spec"]["exposure"] = "public".into();
    }
    Ok(Scaffold { template, remarks })
}

/// The Template that offers `schema` and makes the resources of `backend`.
pub fn template(wish: &Wish<'_>, schema: &Value, backend: &Value) -> Value {
    let spec = json!({
        "displayName": wish.api.kind, "version": "1.0.0", "backend": "kro", "instanceCRD": wish.api,
        "schema": schema, "backendConfig": backend, "export": export(wish),
    });
    let api_version = format!("{GROUP}/v1alpha1");
    json!({"apiVersion": api_version, "kind": "Template", "metadata": {"name": wish.name}, "spec": spec})
}

fn export(wish: &Wish<'_>) -> Value {
    let mut export = json!({"approval": "Automatic"});
    if let Some(retention) = &wish.retention {
        export["retention"] = json!(retention);
    }
    let api = wish.api.name();
    let references: Vec<_> = wish
        .secrets
        .iter()
        .map(|name| json!({"api": api, "name": name}))
        .collect();
    if !references.is_empty() {
        let rule = json!({"resource": "secrets", "direction": "FromProvider", "selector": {"references": references}});
        export["defaults"] = json!({"relatedResources": [rule]});
    }
    export
}

/// A field of the type string takes the text as it is, and any other reads it as YAML.
fn fixed(node: &Value, path: &str, text: &str) -> Result<Choice, FieldError> {
    let value = if node["type"] == "string" || text.starts_with("${") {
        text.into()
    } else {
        let documents = kbind_text::yaml::documents(format!("value: {text}").as_bytes());
        let documents = documents.map_err(|error| FieldError::new(path, error.to_string()))?;
        documents
            .first()
            .map(|it| it["value"].clone())
            .unwrap_or_default()
    };
    if text.contains("${") {
        manifest::check_value(node, &|_| None, &value, path)?;
    } else if value.is_object() {
        values::check(
            node,
            &values::with_defaults(node, &value),
            path,
            Strictness::Full,
        )?;
    } else {
        values::check(node, &value, path, Strictness::Full)?;
    }
    Ok(Choice::Fixed(value))
}

fn required(node: &Value) -> impl Iterator<Item = &str> {
    let names = node["required"].as_array().into_iter().flatten();
    names.filter_map(Value::as_str)
}

impl Choice {
    fn choose(
        &mut self,
        schema: &Value,
        path: &str,
        choice: impl FnOnce(&Value) -> Result<Self, FieldError>,
    ) -> Result<(), FieldError> {
        let overlaps = || {
            FieldError::new(
                path,
                "is named twice, or together with a field that holds it or that it holds",
            )
        };
        let (mut at, mut node) = (self, schema);
        if ["apiVersion", "kind", "metadata", "status"]
            .contains(&path.split('.').next().unwrap_or_default())
        {
            return Err(FieldError::new(
                path,
                "cannot be set here; edit the Template afterwards",
            ));
        }
        for name in path.split('.') {
            let Some(inner) = node["properties"].get(name) else {
                let known = node["properties"].as_object().into_iter().flatten();
                let problem = match node["type"].as_str() {
                    Some("array") => "is inside a list; name the whole list".to_owned(),
                    _ if node["additionalProperties"].is_object() => {
                        "is inside a map; name the whole map".to_owned()
                    }
                    _ => format!(
                        "the CRD has no field {name:?} there{}",
                        suggestion(name, known.map(|it| it.0.as_str()))
                    ),
                };
                return Err(FieldError::new(path, problem));
            };
            let Self::Group(fields) = at else {
                return Err(overlaps());
            };
            (at, node) = (
                fields
                    .entry(name.to_owned())
                    .or_insert(Self::Group([].into())),
                inner,
            );
        }
        if !matches!(at, Self::Group(fields) if fields.is_empty()) {
            return Err(overlaps());
        }
        *at = choice(node)?;
        Ok(())
    }

    /// Offers the required fields that nobody has chosen, since no object would be valid without them.
    fn complete(&mut self, node: &Value, path: &str, remarks: &mut Vec<String>) {
        let Self::Group(fields) = self else {
            return;
        };
        for name in required(node) {
            let inner = &node["properties"][name];
            if fields.contains_key(name) || inner.get("default").is_some() || inner.is_null() {
                continue;
            }
            let choice = if required(inner).next().is_some() {
                Self::Group([].into())
            } else {
                remarks.push(format!("{path}.{name} is required, so tenants can set it too. To choose it yourself, pass --set {path}.{name}=VALUE."));
                Self::Offered
            };
            fields.insert(name.to_owned(), choice);
        }
        for (name, choice) in fields {
            choice.complete(
                &node["properties"][name],
                &format!("{path}.{name}"),
                remarks,
            );
        }
    }

    fn is_partly_fixed(&self) -> bool {
        match self {
            Self::Offered => false,
            Self::Fixed(_) => true,
            Self::Group(fields) => fields.is_empty() || fields.values().any(Self::is_partly_fixed),
        }
    }

    /// The schema of what tenants may set. A group loses its rules, which may speak of other fields.
    /// The operator's own CRD still applies them.
    fn narrow(&self, node: &Value) -> Option<Value> {
        let fields = match self {
            Self::Offered => return Some(node.clone()),
            Self::Fixed(_) => return None,
            Self::Group(fields) => fields,
        };
        let (mut properties, mut needed) = (Map::new(), Vec::new());
        for (name, choice) in fields {
            let Some(inner) = choice.narrow(&node["properties"][name]) else {
                continue;
            };
            // A group with a fixed field is always written, and so needs what it requires.
            let is_needed = if choice.is_partly_fixed() {
                inner.get("required").is_some()
            } else {
                required(node).any(|it| it == name) && inner.get("default").is_none()
            };
            needed.extend(is_needed.then_some(name));
            properties.insert(name.clone(), inner);
        }
        let mut group = json!({"type": "object", "properties": properties});
        if let Some(description) = node.get("description") {
            group["description"] = description.clone();
        }
        if !needed.is_empty() {
            group["required"] = json!(needed);
        }
        (!properties.is_empty()).then_some(group)
    }

    /// Its part of the manifest. `source` is the expression for the tenant's value.
    fn value(&self, source: &str, is_top: bool) -> Value {
        match self {
            Self::Fixed(value) => value.clone(),
            Self::Group(fields) if is_top || self.is_partly_fixed() => {
                let field = |(name, choice): (&String, &Self)| {
                    let source = if crate::graph::is_identifier(name) {
                        format!("{source}.?{name}")
                    } else {
                        format!("{source}[?{}]", json!(name))
                    };
                    (name.clone(), choice.value(&source, false))
                };
                fields.iter().map(field).collect()
            }
            // The schema lets a tenant put nothing else into a group.
            _ => format!("${{{source}}}").into(),
        }
    }
}
