//! What a Template puts into the catalog: a CRD, an Export, and a share of a Collection.

use std::collections::BTreeMap;

use kbind_api::names::{self, label};
use kbind_api::templates::development::Development;
use kbind_api::templates::{self, ExportTerms, TEMPLATE_LABEL, Template, TemplateSpec, annotation};
use kbind_api::view::Cell;
use serde_json::{Value, json};

use crate::{Blueprint, FieldError, data_plane, fields, platform};

const CATALOG: &str = "catalog.kbind.io/v1alpha1";

/// On a Template: the dotted paths of the fields that cannot be edited, with commas between.
const IMMUTABLE_INPUTS: &str = "faros.sh/immutable-inputs";

/// The CRD of a Template that has no past.
pub fn crd(blueprint: &Blueprint, template: &Template) -> Value {
    crd_with(blueprint, template, &blueprint.schema, None)
}

/// The CRD that follows `existing`, whose versions and fields stay. `in_use` are the earlier
/// revisions that instances run.
pub fn next_crd(
    blueprint: &Blueprint,
    template: &Template,
    existing: Option<&Value>,
    in_use: &[&Blueprint],
) -> Result<Value, FieldError> {
    let mut schema = blueprint.schema.clone();
    let earlier = in_use.iter().map(|revision| &revision.schema);
    for earlier in existing.and_then(stored_schema).into_iter().chain(earlier) {
        fields::keep(&mut schema, earlier, "spec.schema")?;
    }
    for revision in in_use {
        fields::loosen(&mut schema, &revision.schema);
    }
    Ok(crd_with(blueprint, template, &schema, existing))
}

/// The schema of `spec` in the version that a published CRD stores.
pub fn stored_schema(crd: &Value) -> Option<&Value> {
    let mut versions = crd["spec"]["versions"].as_array()?.iter();
    let stored = versions.find(|version| version["storage"] == true)?;
    stored.pointer("/schema/openAPIV3Schema/properties/spec")
}

/// Refuses an edit that renames the API, or that can break consumers and keeps its version.
pub fn check_edit(old: &Blueprint, new: &Blueprint, template: &Template) -> Result<(), FieldError> {
    let (was, is) = (&old.api, &new.api);
    if (was.name(), &was.kind) != (is.name(), &is.kind) {
        let problem = format!(
            "the API is published as {} ({}) and cannot be renamed; write a new Template",
            was.kind,
            was.name()
        );
        return Err(FieldError::new("spec.instanceCRD", problem));
    }
    fields::keep(&mut new.schema.clone(), &old.schema, "spec.schema")?;
    let before = crd(old, template);
    let after = crd_with(new, template, &new.schema, Some(&before));
    // The API server will say what is wrong with a CRD that cannot be parsed.
    let changes = match (
        serde_json::from_value(before),
        serde_json::from_value(after),
    ) {
        (Ok(before), Ok(after)) if old.version == new.version => {
            kbind_schema::compare(&before, &after)
        }
        _ => Vec::new(),
    };
    let breaking = changes.iter().filter(|change| change.breaking);
    let breaking: Vec<_> = breaking.take(5).map(ToString::to_string).collect();
    if breaking.is_empty() {
        return Ok(());
    }
    let problem = format!(
        "this edit can break instances ({}); to publish it all the same, raise spec.version",
        breaking.join("; ")
    );
    Err(FieldError::new("spec.schema", problem))
}

fn crd_with(
    blueprint: &Blueprint,
    template: &Template,
    served: &Value,
    existing: Option<&Value>,
) -> Value {
    let (api, spec) = (&blueprint.api, &template.spec);
    let mut schema = json!({
        "type": "object",
        "properties": {"spec": served, "status": templates::status_schema()},
    });
    let annotations = template.metadata.annotations.as_ref();
    let immutable = annotations.and_then(|all| all.get(IMMUTABLE_INPUTS));
    for path in immutable.into_iter().flat_map(|paths| paths.split(',')) {
        freeze(&mut schema, path.trim());
    }
    if let Some(description) = &spec.description {
        schema["description"] = description.as_str().into();
    }
    if served["required"][0].is_string() {
        schema["required"] = json!(["spec"]);
    }
    let current = json!({
        "name": api.version,
        "served": true,
        "storage": true,
        "subresources": {"status": {}},
        "additionalPrinterColumns": columns(view(spec).as_ref()),
        "schema": {"openAPIV3Schema": schema},
    });
    let earlier = existing.and_then(|crd| crd["spec"]["versions"].as_array());
    let mut versions = earlier.cloned().unwrap_or_default();
    versions.retain(|version| version["name"] != api.version);
    for version in &mut versions {
        version["storage"] = false.into();
        if let Some(fields) = version.pointer_mut("/schema/openAPIV3Schema/properties") {
            fields["status"] = templates::status_schema().into();
            add_fields(&mut fields["spec"], served);
        }
    }
    versions.push(current);
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": api.name(),
            "labels": {label::EXPORTED: "true", TEMPLATE_LABEL: blueprint.name},
            "annotations": {
                annotation::VERSION: blueprint.version,
                annotation::SCHEMA_HASH: blueprint.schema_hash(),
            },
        },
        "spec": {
            "group": api.group,
            "scope": "Namespaced",
            // The API server would default the last two once, and keep them if the kind is corrected.
            "names": {
                "kind": api.kind,
                "plural": api.resource,
                "listKind": format!("{}List", api.kind),
                "singular": api.kind.to_lowercase(),
            },
            "versions": versions,
        },
    })
}

/// Declares in the schema `earlier` the fields that only `current` has. There is no conversion, so
/// a write in an earlier version would drop them, and the API server fails every apply to an object
/// that has one and was once written in that version.
fn add_fields(earlier: &mut Value, current: &Value) {
    if earlier["type"] != current["type"] {
        return;
    }
    for inner in ["items", "additionalProperties"] {
        if let Some(earlier) = earlier.get_mut(inner).filter(|node| node.is_object()) {
            add_fields(earlier, &current[inner]);
        }
    }
    let is_closed = earlier["x-kubernetes-preserve-unknown-fields"] != true
        && earlier.get("additionalProperties").is_none();
    for (name, field) in current["properties"].as_object().into_iter().flatten() {
        if earlier["properties"].get(name).is_some() {
            add_fields(&mut earlier["properties"][name], field);
        } else if is_closed {
            let mut field = field.clone();
            // The current version's default applies when the object is stored.
            field.as_object_mut().map(|field| field.remove("default"));
            earlier["properties"][name] = field;
        }
    }
}

fn freeze(schema: &mut Value, path: &str) {
    let pointer = format!(
        "/properties/spec/properties/{}",
        path.replace('.', "/properties/")
    );
    if let Some(field) = schema
        .pointer_mut(&pointer)
        .filter(|field| field.is_object())
    {
        let rules = &mut field["x-kubernetes-validations"];
        let mut all = rules.as_array().cloned().unwrap_or_default();
        all.push(json!({"rule": "self == oldSelf", "message": "cannot be changed"}));
        *rules = all.into();
    }
}

/// The view. A computed host is in no object's spec, so it is read from the status.
fn view(spec: &TemplateSpec) -> Option<Value> {
    let view = spec.view.as_ref()?;
    if !platform::declares_fqdn(&spec.schema) {
        return Some(view.clone());
    }
    serde_json::from_str(&view.to_string().replace("spec.expose.fqdn", "status.fqdn")).ok()
}

fn columns(view: Option<&Value>) -> Vec<Value> {
    let given = view.and_then(|view| view["columns"].as_array());
    let given: Vec<_> = given.into_iter().flatten().map(Cell::lenient).collect();
    let mut columns: Vec<_> = given
        .iter()
        .filter_map(|cell| Some((cell.label.as_str(), "string", cell.json_path()?)))
        .filter(|(header, ..)| !header.is_empty())
        .collect();
    for (name, kind, path) in [
        ("Phase", "string", ".status.phase"),
        ("Age", "date", ".metadata.creationTimestamp"),
    ] {
        if !columns
            .iter()
            .any(|(header, ..)| header.eq_ignore_ascii_case(name))
        {
            columns.push((name, kind, path.to_owned()));
        }
    }
    let column = |(name, kind, path)| json!({"name": name, "type": kind, "jsonPath": path});
    let mut columns: Vec<_> = columns.into_iter().map(column).collect();
    if !columns.iter().any(|column| column["name"] == "Message") {
        let mut message = column(("Message", "string", ".status.message".to_owned()));
        message["priority"] = 1.into();
        columns.push(message);
    }
    columns
}

/// An object of the published API with this `spec`.
pub fn instance(blueprint: &Blueprint, name: &str, spec: &Value) -> Value {
    json!({
        "apiVersion": blueprint.api.api_version(),
        "kind": blueprint.api.kind,
        "metadata": {"name": name},
        "spec": spec,
    })
}

/// The name under which the sample values are shown.
pub fn sample_name(template: &str) -> String {
    format!("my-{template}")
}

pub fn export(blueprint: &Blueprint, spec: &TemplateSpec) -> Result<Value, FieldError> {
    let mut verbs = data_plane::offered(&blueprint.data_plane, spec)?;
    if blueprint.settings.get(platform::TUNNEL_USER).is_none() {
        verbs.clear();
    }
    let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
    let name = &blueprint.name;
    let mut terms = json!(ExportTerms {
        verbs: Some(verbs).filter(|it| !it.is_empty()),
        ..spec.export.clone().unwrap_or_default()
    });
    // What is written out is ours, and is put back if someone changes it.
    if let Some(lifecycle) = spec.export.as_ref().and_then(|it| it.lifecycle.as_ref()) {
        terms["lifecycle"]["closed"] = lifecycle.closed.into();
    }
    let example = spec.sample_values.as_ref();
    let derived = [
        (
            "title",
            json!(given(&spec.display_name).as_ref().unwrap_or(name)),
        ),
        ("description", json!(given(&spec.description))),
        (
            "icon",
            json!(given(&spec.icon_url).map(|url| json!({"url": url}))),
        ),
        ("apis", json!([{"name": blueprint.api.name()}])),
        (
            "example",
            json!(example.map(|values| instance(blueprint, &sample_name(name), values))),
        ),
        ("view", json!(view(spec))),
        ("agent", json!(spec.agent)),
        (
            "development",
            json!(blueprint.development.as_ref().map(Development::workspace)),
        ),
    ];
    for (field, value) in derived.into_iter().filter(|(_, value)| !value.is_null()) {
        terms[field] = value;
    }
    let mut metadata = json!({"name": name, "labels": {TEMPLATE_LABEL: name}});
    if let Some(category) = given(&spec.category) {
        metadata["annotations"] = json!({annotation::CATEGORY: category});
    }
    Ok(json!({"apiVersion": CATALOG, "kind": "Export", "metadata": metadata, "spec": terms}))
}

/// The Collections for the Exports that [`export`] made.
pub fn collections(exports: &[Value]) -> Vec<Value> {
    let mut sections = BTreeMap::new();
    for export in exports {
        let metadata = &export["metadata"];
        if let Some(title) = metadata["annotations"][annotation::CATEGORY].as_str() {
            let (_, members) = sections.entry(slug(title)).or_insert((title, Vec::new()));
            members.push(json!({"name": metadata["name"]}));
        }
    }
    let collection = |(slug, (title, members))| {
        json!({
            "apiVersion": CATALOG,
            "kind": "Collection",
            // The prefix leaves the plain names to an admin's own Collections.
            "metadata": {"name": format!("templates-{slug}"), "labels": {TEMPLATE_LABEL: ""}},
            "spec": {"title": title, "exports": members},
        })
    };
    sections.into_iter().map(collection).collect()
}

fn slug(title: &str) -> String {
    let title = title.to_lowercase();
    let words = title.split(|c: char| !c.is_ascii_alphanumeric());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    if title.is_ascii() && !words.is_empty() {
        words.join("-")
    } else {
        names::digest(title, 10)
    }
}
