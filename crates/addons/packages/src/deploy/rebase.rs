//! What a manifest takes from the live object before it is applied.
//!
//! An apply leaves alone what it does not name. So most of what kapp has to copy stays by itself,
//! and a field that must keep its live value is left out wherever that is enough.

use kbind_api::names::manager::PACKAGES;
use kbind_api::secretgen::IMAGE_PULL_SECRET;
use kbind_client::Object;
use kbind_client::object::ManagedFields;
use kbind_oci::Reference;
use serde_json::Value;

use super::config::{Config, Rebase, Side};
use super::manifest::{Manifest, text};
use super::path::{Part, Path};

/// The number of replicas that the manifest last gave.
pub const REPLICAS: &str = "packages.kbind.io/replicas";

pub fn rebase(manifest: &mut Manifest, live: Option<&Object>, config: &Config) {
    let replicas = manifest.value["spec"]["replicas"]
        .as_i64()
        .map(|count| count.to_string());

    let place = manifest.id.place.clone();
    if place.kind == "ClusterRole" && manifest.value.get("aggregationRule").is_some() {
        Path::new("rules").remove(&mut manifest.value);
    }
    let Some(live) = live else { return };
    let mut rules: Vec<(Path, &[Side])> = Vec::new();
    let unless_given: &[_] = match (place.group.as_str(), place.kind.as_str()) {
        ("", "Service") => &["spec clusterIP", "spec healthCheckNodePort"],
        ("", "PersistentVolumeClaim") => &[
            "spec storageClassName",
            "spec volumeMode",
            "spec volumeName",
        ],
        ("", "Pod") => &["spec nodeName"],
        _ => &[],
    };
    rules.extend(
        unless_given
            .iter()
            .map(|path| (Path::new(path), &[Side::New, Side::Existing][..])),
    );
    let live_first = &[Side::Existing, Side::New][..];
    if place.is("", &["Secret"])
        && manifest.value["metadata"]["annotations"]
            .get(IMAGE_PULL_SECRET)
            .is_some()
    {
        rules.push((Path::new("data .dockerconfigjson"), live_first));
    }
    // What an autoscaler has set stays until the manifest asks for another number.
    let is_scaled = live
        .managed_fields
        .iter()
        .any(|entry| entry.subresource.as_deref() == Some("scale"));
    if is_scaled
        && live
            .annotations
            .get(REPLICAS)
            .is_none_or(|last| Some(last) == replicas.as_deref())
    {
        rules.push((Path::new("spec replicas"), live_first));
    }
    for rule in config
        .rebase_rules
        .iter()
        .filter(|rule| rule.resource_matchers.allow(manifest))
    {
        let sources = if rule.r#type == Rebase::Remove {
            &[][..]
        } else {
            &rule.sources
        };
        rules.extend(
            rule.path
                .iter()
                .chain(&rule.paths)
                .map(|path| (path.clone(), sources)),
        );
    }
    if rules.is_empty() && !place.is_workload() && place.kind != "CronJob" {
        return;
    }
    let existing = live.to_value();
    keep_spelling(&mut manifest.value, &existing);
    for (path, sources) in rules {
        for path in path.expand(&manifest.value) {
            let has = |side: &&Side| {
                path.get(if **side == Side::New {
                    &manifest.value
                } else {
                    &existing
                })
                .is_some()
            };
            match (sources.iter().find(has), path.get(&existing)) {
                (Some(Side::Existing), Some(value)) if must_be_sent(live, &path) => {
                    path.set(&mut manifest.value, value.clone());
                }
                (Some(Side::Existing), _) => path.remove(&mut manifest.value),
                _ if sources.is_empty() => path.remove(&mut manifest.value),
                _ => {}
            }
        }
    }
}

/// Whether an apply that lacks this field might remove it: it is ours, or is part of a list or a
/// map that is owned as a whole.
fn must_be_sent(live: &Object, path: &Path) -> bool {
    let holds = |entry: &ManagedFields| {
        let fields = entry
            .fields
            .as_ref()
            .map(|fields| fields.parse().0)
            .unwrap_or_default();
        let mut node = &fields;
        for part in &path.0 {
            let Part::Key(key) = part else { return true };
            match node.get(format!("f:{key}")) {
                Some(inner) => node = inner,
                None => return node.as_object().is_some_and(serde_json::Map::is_empty),
            }
        }
        &*entry.manager == PACKAGES && entry.is_apply()
    };
    path.0.iter().any(|part| !matches!(part, Part::Key(_))) || live.managed_fields.iter().any(holds)
}

/// Carvel's kbld writes a pinned image in another spelling, and a change of that would restart pods.
fn keep_spelling(new: &mut Value, existing: &Value) {
    let pinned = |value: &Value| {
        text(value)
            .parse::<Reference>()
            .ok()
            .filter(|it| it.digest.is_some())
            .map(|it| it.to_string())
    };
    match new {
        Value::Array(items) => items
            .iter_mut()
            .enumerate()
            .for_each(|(index, item)| keep_spelling(item, &existing[index])),
        Value::Object(fields) => {
            for (key, inner) in fields {
                if key == "image"
                    && pinned(inner).is_some_and(|image| Some(image) == pinned(&existing[key]))
                {
                    *inner = existing[key].clone();
                }
                keep_spelling(inner, &existing[key]);
            }
        }
        _ => {}
    }
}

/// Removes the field that the API server has named as in `.spec.containers[name="a"].colour`.
pub fn drop_field(value: &mut Value, path: &str) {
    match value {
        Value::Array(items) => {
            if let Some((_, rest)) = path.strip_prefix('[').and_then(|path| path.split_once(']')) {
                for item in items {
                    drop_field(item, rest);
                }
            }
        }
        Value::Object(fields) => {
            let path = path.strip_prefix('.').unwrap_or_default();
            fields.remove(path);
            for (key, inner) in fields {
                path.strip_prefix(key.as_str())
                    .into_iter()
                    .for_each(|rest| drop_field(inner, rest));
            }
        }
        _ => {}
    }
}
