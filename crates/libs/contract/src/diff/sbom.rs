//! The changes between the software bills of materials under `sbom/`, in SPDX or CycloneDX JSON.
//! They are only shown, and have no class.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::change::{Kind, pairs};
use crate::bundle::Bundle;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PackageChange {
    pub package: String,
    pub r#type: Kind,
    /// `version` or `license`.
    pub field: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub old_value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new_value: Option<String>,
}

/// The versions and the licences under one name. A program may hold a package more than once.
type Package = [BTreeSet<String>; 2];

pub fn compare(old: &Bundle, new: &Bundle) -> Vec<PackageChange> {
    let (mut changes, lists) = (Vec::new(), [old, new].map(packages));
    let [were, are] = lists
        .each_ref()
        .map(|list| list.iter().map(|(name, it)| (name.clone(), it)).collect());
    for (name, was, is) in pairs::<&Package>(&were, &are) {
        let compared = if was.is_some() && is.is_some() { 2 } else { 1 };
        for (at, field) in ["version", "license"]
            .into_iter()
            .enumerate()
            .take(compared)
        {
            let [old_value, new_value] =
                [was, is].map(|it| Some(it?[at].iter().cloned().collect::<Vec<_>>().join(", ")));
            if let Some(kind) = Kind::of(old_value.as_ref(), new_value.as_ref()) {
                changes.push(PackageChange {
                    package: name.to_owned(),
                    r#type: kind,
                    field,
                    old_value,
                    new_value,
                });
            }
        }
    }
    changes
}

fn packages(bundle: &Bundle) -> BTreeMap<String, Package> {
    let mut packages = BTreeMap::<_, Package>::new();
    for path in bundle.list("sbom").unwrap_or_default() {
        let (list, pointers) = match path {
            _ if path.ends_with(".spdx.json") => {
                ("packages", ["/versionInfo", "/licenseConcluded"])
            }
            _ if path.ends_with(".cdx.json") => {
                ("components", ["/version", "/licenses/0/license/id"])
            }
            _ => continue,
        };
        let document = bundle.document(&path).unwrap_or_default();
        for item in document[list].as_array().into_iter().flatten() {
            let package = packages
                .entry(item["name"].as_str().unwrap_or_default().to_owned())
                .or_default();
            for (known, pointer) in package.iter_mut().zip(pointers) {
                known.extend(
                    item.pointer(pointer)
                        .and_then(|it| it.as_str())
                        .map(str::to_owned),
                );
            }
        }
    }
    packages
}
