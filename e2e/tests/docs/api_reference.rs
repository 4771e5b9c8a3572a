//! docs/reference/api.md, from the CRDs.

use std::fmt::Write;

use kbind_e2e::{Result, Value, generated, text};

const INTRODUCTION: &str = "# API reference

<!-- Generated from crates/api by hack/generate. -->

Every field of every kind, as `kubectl explain` also gives it. All are in version `v1alpha1` and in the
category `kbind`, so `kubectl get kbind` lists them. `conditions` are standard Kubernetes conditions, whose
reasons are in [Troubleshooting](../guides/troubleshooting.md).
";

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A text as one table cell, with nothing in it that Markdown would take for markup.
fn cell(text: &str) -> String {
    text.split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
        .replace('|', "\\|")
        .replace('<', "&lt;")
        .replace('*', "\\*")
}

fn type_name(schema: &Value) -> String {
    match text(&schema["type"]) {
        "array" => format!("list of {}", type_name(&schema["items"])),
        "object" if schema["additionalProperties"].is_object() => {
            format!("map of {}", type_name(&schema["additionalProperties"]))
        }
        name => name.into(),
    }
}

fn rules(schema: &Value, required: bool) -> String {
    let mut rules = Vec::from_iter(required.then(|| "required".to_owned()));
    let choices: Vec<_> = list(&schema["enum"])
        .iter()
        .filter_map(Value::as_str)
        .map(|c| format!("`{c}`"))
        .collect();
    rules.extend((!choices.is_empty()).then(|| choices.join(" or ")));
    match &schema["default"] {
        Value::Null | Value::Object(_) => {}
        Value::String(default) if !default.is_empty() => rules.push(format!("default `{default}`")),
        default => rules.push(format!("default `{default}`")),
    }
    for (key, words) in [
        ("minimum", "at least #"),
        ("maximum", "at most #"),
        ("minItems", "# or more"),
        ("maxItems", "up to #"),
        ("maxLength", "up to # characters"),
    ] {
        rules.extend(
            schema[key]
                .as_f64()
                .map(|bound| words.replace('#', &bound.to_string())),
        );
    }
    rules.extend(
        list(&schema["x-kubernetes-validations"])
            .iter()
            .map(|rule| cell(text(&rule["message"]))),
    );
    rules.join("; ")
}

fn rows(page: &mut String, prefix: &str, schema: &Value) -> Result<()> {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let required = list(&schema["required"])
            .iter()
            .any(|required| required == name);
        let (kind, meaning) = (type_name(field), cell(text(&field["description"])));
        writeln!(
            page,
            "| `{prefix}{name}` | {kind} | {} | {meaning} |",
            rules(field, required)
        )?;
        match (name.as_str(), field.get("items")) {
            ("conditions", _) => {}
            (_, Some(items)) => rows(page, &format!("{prefix}{name}[]."), items)?,
            (_, None) => rows(page, &format!("{prefix}{name}."), field)?,
        }
    }
    Ok(())
}

#[test]
fn the_generated_api_reference_is_current() -> Result<()> {
    let mut page = INTRODUCTION.to_owned();
    for (side, crds) in [
        ("On the consumer", kbind_api::crds::consumer()),
        ("On the provider", kbind_api::crds::provider()),
        ("With kbind-templates", kbind_api::crds::templates()),
        ("With kbind-secretgen", kbind_api::crds::secretgen()),
        ("With kbind-packages", kbind_api::crds::packages()),
        ("With kbind-contracts", kbind_api::crds::contracts()),
    ] {
        writeln!(page, "\n## {side}")?;
        for crd in crds {
            let spec = &crd.spec;
            let schema = &serde_json::to_value(&spec.versions[0].schema)?["openAPIV3Schema"];
            let scope = if spec.scope == "Cluster" {
                "cluster-scoped"
            } else {
                "namespaced"
            };
            let summary = cell(text(&schema["description"]));
            writeln!(
                page,
                "\n### {}\n\n`{}`, {scope}. {summary}\n",
                spec.names.kind, spec.group
            )?;
            writeln!(
                page,
                "| Field | Type | Rules | Meaning |\n|---|---|---|---|"
            )?;
            rows(&mut page, "", schema)?;
        }
    }
    generated("docs/reference/api.md", &page)
}
