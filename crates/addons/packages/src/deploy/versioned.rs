//! Versioned objects: a change makes `<name>-ver-<n+1>`, and what refers to the name follows.

use std::collections::BTreeSet;

use serde_json::Value;

use super::config::Config;
use super::inventory::Objects;
use super::manifest::{Id, Manifest, RENDERED};
use super::path::Path;
use super::write::is_changed;
use crate::error::{Reason, Result};

const VERSIONED: &str = "kapp.k14s.io/versioned";
const KEPT_VERSIONS: usize = 5;

/// Names each versioned manifest, and gives every manifest its digest. It returns the earlier
/// versions that stay.
pub fn name(
    manifests: &mut Vec<Manifest>,
    live: &Objects,
    config: &Config,
) -> Result<BTreeSet<Id>> {
    let is_versioned = |it: &Manifest| it.option("versioned").is_some() && !it.is_external();
    let originals = manifests
        .iter()
        .filter(|it| is_versioned(it) && it.option("versioned-keep-original").is_some());
    let mut originals: Vec<_> = originals.cloned().collect();
    for original in &mut originals {
        original.value["metadata"]["annotations"]
            .as_object_mut()
            .and_then(|all| all.remove(VERSIONED));
    }
    manifests.extend(originals);
    // What is referred to comes before what may refer to it.
    manifests.sort_by_key(|it| {
        (
            !is_versioned(it),
            !it.id.place.is("", &["ConfigMap", "Secret"]),
        )
    });
    let mut kept = BTreeSet::new();
    for index in 0..manifests.len() {
        let Some((manifest, later)) = manifests[index..].split_first_mut() else {
            break;
        };
        manifest.annotate(
            RENDERED,
            kbind_api::names::digest(manifest.value.to_string(), 16),
        );
        if !is_versioned(manifest) {
            continue;
        }
        let count = manifest
            .option("num-versions")
            .map_or(Some(KEPT_VERSIONS), |it| it.parse().ok());
        let invalid = || {
            Reason::DeployFailed.because(format!(
                "{}: num-versions must be a number above 0",
                manifest.id
            ))
        };
        let count = count.filter(|count| *count > 0).ok_or_else(invalid)?;
        let prefix = format!("{}-ver-", manifest.id.name);
        let number = |id: &Id| {
            id.name
                .strip_prefix(&prefix)?
                .parse::<u32>()
                .ok()
                .filter(|_| id.place == manifest.id.place)
        };
        let mut versions: Vec<_> = live
            .iter()
            .filter_map(|(id, object)| Some((number(id)?, id, object)))
            .collect();
        versions.sort_by_key(|(number, ..)| std::cmp::Reverse(*number));
        kept.extend(versions.iter().take(count).map(|(_, id, _)| (*id).clone()));
        let number = versions.first().map_or(1, |(number, _, newest)| {
            number.saturating_add(is_changed(manifest, newest).into())
        });
        let name = format!("{prefix}{number}");
        for other in later {
            point(other, manifest, &name, config);
        }
        Path::new("metadata name").set(&mut manifest.value, name.as_str().into());
        manifest.id.name = name;
    }
    Ok(kept)
}

/// Changes the references in `other` from `target` to `name`.
fn point(other: &mut Manifest, target: &Manifest, name: &str, config: &Config) {
    let (place, old) = (other.id.place.clone(), target.id.name.as_str());
    let rules = config
        .template_rules
        .iter()
        .filter(|rule| rule.resource_matchers.allow(target));
    for rule in rules.flat_map(|rule| &rule.affected_resources.object_references) {
        let paths = if rule.resource_matchers.allow(other) {
            rule.path.expand(&other.value)
        } else {
            Vec::new()
        };
        for path in paths {
            let key = rule.name_key.as_deref().unwrap_or("name");
            let is_meant = path.get(&other.value).is_some_and(|reference| {
                let namespace = reference["namespace"].as_str().unwrap_or(&place.namespace);
                reference[key] == old
                    && ["", namespace].contains(&target.id.place.namespace.as_str())
            });
            if is_meant && let Some(reference) = path.entry(&mut other.value) {
                reference[key] = name.into();
            }
        }
    }
    let fields: &[&str] = match (
        target.id.place.group.as_str(),
        target.id.place.kind.as_str(),
    ) {
        ("", "ConfigMap") => &["configMap", "configMapRef", "configMapKeyRef"],
        ("", "Secret") => &[
            "secret",
            "secrets",
            "secretRef",
            "secretKeyRef",
            "imagePullSecrets",
            "privateKeysSecretRef",
            "kubeconfigSecretRef",
        ],
        _ => return,
    };
    let refers = place.is_workload()
        || place.is_carvel()
        || place.is("batch", &["CronJob"])
        || place.is("", &["Pod", "ServiceAccount"]);
    if refers && place.namespace == target.id.place.namespace {
        rename(&mut other.value, fields, false, old, name);
    }
}

fn rename(value: &mut Value, fields: &[&str], is_reference: bool, old: &str, new: &str) {
    match value {
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| rename(item, fields, is_reference, old, new)),
        Value::Object(map) => {
            for (key, inner) in map {
                if is_reference && matches!(key.as_str(), "name" | "secretName") && *inner == old {
                    *inner = new.into();
                }
                rename(inner, fields, fields.contains(&key.as_str()), old, new);
            }
        }
        _ => {}
    }
}
