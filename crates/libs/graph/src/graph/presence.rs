//! What decides which objects a resource has. When one of them is no longer wanted, this tells an
//! edit of the Template from an edit of the instance.

use std::collections::BTreeMap;

use kbind_api::names;
use kbind_api::templates::TemplateSpec;
use serde_json::{Value, json};

use super::Resource;
use crate::Settings;
use crate::document::{Document, Text};

#[derive(Clone, Debug, Default)]
pub struct Presence {
    /// A hash of all in the Template and the settings that bears on it.
    pub rule: String,
    /// Whether another object has a say, beside the instance.
    pub reads_others: bool,
    /// Whether the instance's labels or annotations have.
    pub reads_labels: bool,
}

/// Fills in the presence of `resources`, which are in order.
pub fn assess(
    resources: &mut [Resource],
    spec: &TemplateSpec,
    schema: &Value,
    settings: &Settings,
) {
    let whole = names::digest(json!([spec.backend_config, schema]).to_string(), 16);
    let mut optional = BTreeMap::<String, Presence>::new();
    for resource in resources {
        let mut presence = Presence::default();
        let mut parts = vec![json!([settings.decisive(), schema["default"]])];
        if let Document::Plain(name, _) = &resource.name {
            parts.push(name.clone());
        }
        let lists = resource.for_each.iter().map(|(_, list)| list);
        let texts = resource.include_when.iter().chain(lists);
        let texts: Vec<_> = texts.chain(resource.name.texts()).collect();
        parts.extend(texts.iter().map(|text| json!(text.source())));
        parts.extend(
            resource
                .for_each
                .iter()
                .map(|(variable, _)| json!(variable)),
        );
        for reference in texts.into_iter().flat_map(Text::references) {
            presence.reads_others |= resource.needs.contains(&reference.variable);
            if reference.variable != "schema" {
                continue;
            }
            let fields: Vec<_> = reference.fields.iter().map(String::as_str).collect();
            presence.reads_labels |= matches!(
                fields[..],
                [] | ["metadata"] | ["metadata", "labels" | "annotations", ..]
            );
            parts.push(match fields[..] {
                [] | ["spec"] => schema.clone(),
                // The host name is made from both.
                ["spec", "expose", ..] => {
                    json!([schema["properties"]["expose"], schema["properties"]["name"]])
                }
                ["spec", field, ..] => schema["properties"][field].clone(),
                ["apiVersion", ..] => json!(spec.instance_crd.version),
                _ => Value::Null,
            });
        }
        // It is left out whenever one of these is.
        for needed in resource.needs.iter().filter_map(|id| optional.get(id)) {
            presence.reads_others |= needed.reads_others;
            presence.reads_labels |= needed.reads_labels;
            parts.push(json!(needed.rule));
        }
        parts.extend(presence.reads_others.then(|| json!(whole)));
        presence.rule = names::digest(Value::from(parts).to_string(), 16);
        if resource.is_optional {
            optional.insert(resource.id.clone(), presence.clone());
        }
        resource.presence = presence;
    }
}
