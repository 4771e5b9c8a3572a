//! From the documents of an output to manifests that have their namespace and the App's labels.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use kbind_render::is_other_hook;
use serde_json::Value;

use super::config::Config;
use super::manifest::{APP_LABEL, ASSOCIATION_LABEL, Manifest, Place, group_of, text};
use super::options::Options;
use super::path::Path;
use crate::error::{Reason, Result};

const MAX_OBJECTS: usize = 2000;
/// What the API server sets, and what is left in a manifest that was copied from a live object.
const SERVER_FIELDS: [&str; 6] = [
    "creationTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

pub fn manifests(documents: Vec<Value>) -> Result<Vec<Manifest>> {
    if documents.len() > MAX_OBJECTS {
        return Reason::DeployFailed
            .fail(format!("the output has more than {MAX_OBJECTS} objects"));
    }
    let documents = documents
        .into_iter()
        .enumerate()
        .filter(|(_, document)| !is_other_hook(document));
    let manifests = documents.map(|(index, mut value)| {
        for (field, pointer) in [
            ("apiVersion", "/apiVersion"),
            ("kind", "/kind"),
            ("metadata.name", "/metadata/name"),
        ] {
            if value.pointer(pointer).map_or("", text).is_empty() {
                let kind = Some(text(&value["kind"]))
                    .filter(|kind| !kind.is_empty())
                    .map(|kind| format!(", a {kind},"));
                return Reason::DeployFailed.fail(format!(
                    "document {} of the output{} has no {field}",
                    index + 1,
                    kind.unwrap_or_default()
                ));
            }
        }
        let place = Place {
            group: group_of(text(&value["apiVersion"])).to_owned(),
            kind: text(&value["kind"]).to_owned(),
            namespace: text(&value["metadata"]["namespace"]).to_owned(),
        };
        let id = place.id(text(&value["metadata"]["name"]));
        // In a CRD's schema, a null may be a default or a choice.
        drop_nulls(if place.is_crd() {
            &mut value["metadata"]
        } else {
            &mut value
        });
        for field in ["labels", "annotations"] {
            let given = value["metadata"].get(field);
            if given.is_some_and(|it| {
                it.as_object()
                    .is_none_or(|map| !map.values().all(Value::is_string))
            }) {
                return Reason::DeployFailed.fail(format!(
                    "{id}: metadata.{field} must map names to strings; quote numbers and booleans"
                ));
            }
        }
        Path::new("status").remove(&mut value);
        for field in SERVER_FIELDS {
            Path::new(&format!("metadata {field}")).remove(&mut value);
        }
        if place.is("", &["Secret"]) {
            encode_strings(&mut value);
        }
        Ok(Manifest { id, value })
    });
    manifests.collect()
}

pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// An apply does not own what it sends in `stringData`, so a key that is dropped would stay.
fn encode_strings(secret: &mut Value) {
    let strings = secret["stringData"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    if strings.values().all(Value::is_string) && secret.get("data").is_none_or(Value::is_object) {
        Path::new("stringData").remove(secret);
        for (key, content) in strings {
            secret["data"][key] = BASE64_STANDARD.encode(text(&content)).into();
        }
    }
}

/// Gives a manifest its namespace, or takes that away from a cluster-scoped one.
pub fn place(
    manifest: &mut Manifest,
    is_namespaced: bool,
    default: &str,
    options: &Options,
) -> Result<()> {
    let path = Path::new("metadata namespace");
    let namespace = &mut manifest.id.place.namespace;
    if !is_namespaced {
        namespace.clear();
        path.remove(&mut manifest.value);
        return Ok(());
    }
    if !options.into_namespace.is_empty() {
        namespace.clone_from(&options.into_namespace);
    } else if namespace.is_empty() {
        default.clone_into(namespace);
    }
    if !options.namespace_map.is_empty() {
        let unmapped = || {
            Reason::DeployFailed
                .because(format!("mapNs has no entry for the namespace {namespace}"))
        };
        *namespace = options
            .namespace_map
            .get(namespace)
            .ok_or_else(unmapped)?
            .clone();
    }
    path.set(&mut manifest.value, namespace.as_str().into());
    Ok(())
}

/// Drops repeats, and refuses what would be ambiguous or would damage a record.
pub fn distinct(manifests: Vec<Manifest>) -> Result<Vec<Manifest>> {
    let mut all = BTreeMap::new();
    for Manifest { id, value } in manifests {
        if value["metadata"]["labels"]
            .get(crate::context::IS_APP)
            .is_some()
        {
            return Reason::DeployFailed.fail(format!(
                "{id} is the record of an App, and cannot be deployed"
            ));
        } else if all.get(&id).is_some_and(|first| *first != value) {
            return Reason::DeployFailed
                .fail(format!("the output has {id} twice, with different content"));
        }
        all.insert(id, value);
    }
    Ok(all
        .into_iter()
        .map(|(id, value)| Manifest { id, value })
        .collect())
}

/// Puts the App's labels where kapp does. Selectors cannot change, and a changed pod template
/// restarts its pods, so an App that kapp has deployed depends on their being the same.
pub fn label(manifest: &mut Manifest, app: &str, config: &Config) {
    let place = manifest.id.place.clone();
    let (mut owned, mut scoped) = (Vec::new(), Vec::new());
    if manifest
        .option("disable-default-ownership-label-rules")
        .is_none()
    {
        owned.extend(
            place
                .is_workload()
                .then_some("spec template metadata labels"),
        );
        owned.extend(
            place
                .is("apps", &["StatefulSet"])
                .then_some("spec volumeClaimTemplates * metadata labels"),
        );
        owned.extend(
            place
                .is("batch", &["CronJob"])
                .then_some("spec jobTemplate spec template metadata labels"),
        );
    }
    if manifest
        .option("disable-default-label-scoping-rules")
        .or(manifest.option("disable-label-scoping"))
        .is_none()
    {
        let is_old_budget =
            manifest.api_version() == "policy/v1beta1" && place.kind == "PodDisruptionBudget";
        scoped.extend(place.is("", &["Service"]).then_some("spec selector"));
        scoped
            .extend((place.is_workload() || is_old_budget).then_some("spec selector matchLabels"));
    }
    owned.push("metadata labels");
    let [owned, scoped] = [
        (owned, &config.ownership_label_rules),
        (scoped, &config.label_scoping_rules),
    ]
    .map(|(own, rules)| {
        let given = rules
            .iter()
            .filter(|rule| rule.resource_matchers.allow(manifest))
            .map(|rule| rule.path.clone());
        let paths = own.into_iter().map(Path::new).chain(given);
        paths
            .flat_map(|path| path.expand(&manifest.value))
            .collect::<Vec<_>>()
    });
    let mut labels = config.additional_labels.clone();
    labels.extend([
        (APP_LABEL.into(), app.into()),
        (ASSOCIATION_LABEL.into(), manifest.id.association()),
    ]);
    for path in owned {
        if let Some(map) = path
            .entry(&mut manifest.value)
            .filter(|it| it.is_null() || it.is_object())
        {
            for (key, value) in &labels {
                map[key] = value.as_str().into();
            }
        }
    }
    for path in scoped {
        if path.get(&manifest.value).is_some_and(Value::is_object)
            && let Some(selector) = path.entry(&mut manifest.value)
        {
            selector[APP_LABEL] = app.into();
        }
    }
}
