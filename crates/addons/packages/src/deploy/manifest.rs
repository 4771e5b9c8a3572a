//! One object of the output, and the marks that kapp gives it.

use std::fmt;

use kbind_api::templates::Kind;
use kbind_client::{Key, Object};
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::path::{Part, Path};
use crate::error::{Reason, Result};

pub const APP_LABEL: &str = "kapp.k14s.io/app";
pub const ASSOCIATION_LABEL: &str = "kapp.k14s.io/association";
pub const IDENTITY: &str = "kapp.k14s.io/identity";
/// The digest of the manifest before anything of the live object went into it.
pub const RENDERED: &str = "packages.kbind.io/rendered";

/// The objects of one kind in one namespace, or in none.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub group: String,
    pub kind: String,
    pub namespace: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub place: Place,
    pub name: String,
}

#[derive(Clone, Debug)]
pub struct Manifest {
    pub id: Id,
    pub value: Value,
}

pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl Place {
    pub fn is(&self, group: &str, kinds: &[&str]) -> bool {
        self.group == group && kinds.contains(&self.kind.as_str())
    }

    /// Whether it has a pod template at `spec.template`, and a selector for it.
    pub fn is_workload(&self) -> bool {
        self.is(
            "apps",
            &["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"],
        ) || self.is("batch", &["Job"])
    }

    pub fn is_crd(&self) -> bool {
        self.is("apiextensions.k8s.io", &["CustomResourceDefinition"])
    }

    pub fn is_carvel(&self) -> bool {
        self.is("kappctrl.k14s.io", &["App"])
            || self.is(
                "packaging.carvel.dev",
                &["PackageInstall", "PackageRepository"],
            )
    }

    /// Whether its group is not one of Kubernetes' own.
    pub fn is_custom(&self) -> bool {
        const OWN: &str = "admissionregistration apiextensions apiregistration certificates coordination discovery \
            events flowcontrol.apiserver networking node rbac.authorization resource scheduling storage";
        let is_own = |name: &str| OWN.split_whitespace().any(|own| own == name);
        self.group.contains('.') && !self.group.strip_suffix(".k8s.io").is_some_and(is_own)
    }

    pub fn may_hold_data(&self) -> bool {
        Kind::new(&format!("{}/", self.group), &self.kind).may_hold_data()
    }

    pub fn id(&self, name: &str) -> Id {
        Id {
            place: self.clone(),
            name: name.to_owned(),
        }
    }
}

impl Id {
    pub fn key(&self) -> Key {
        Key::new(&self.place.namespace, &self.name)
    }

    fn kapp_key(&self) -> String {
        let Place {
            group,
            kind,
            namespace,
        } = &self.place;
        format!("{namespace}/{group}/{kind}/{}", self.name)
    }

    pub fn association(&self) -> String {
        format!("v1.{}", hex::encode(Md5::digest(self.kapp_key())))
    }

    pub fn identity(&self, api_version: &str) -> String {
        format!("v1;{};{api_version}", self.kapp_key())
    }

    /// Whether a deploy wrote this object. Controllers copy labels and annotations to what they
    /// make, but the identity then names another object.
    pub fn was_deployed(&self, live: &Object) -> bool {
        live.annotations
            .get(IDENTITY)
            .is_some_and(|identity| identity.starts_with(&self.identity("")))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.place.kind, self.key())
    }
}

impl Manifest {
    pub fn of_live(id: Id, live: &Object, api_version: &str) -> Self {
        let mut value = live.to_value();
        value["apiVersion"] = api_version.into();
        value["kind"] = id.place.kind.as_str().into();
        Self { id, value }
    }

    pub fn api_version(&self) -> &str {
        text(&self.value["apiVersion"])
    }

    /// The annotation `kapp.k14s.io/<name>`.
    pub fn option(&self, name: &str) -> Option<&str> {
        self.value["metadata"]["annotations"]
            .get(format!("kapp.k14s.io/{name}"))
            .map(text)
    }

    /// The values of `kapp.k14s.io/<name>`, with any suffix after a dot.
    pub fn options(&self, name: &str) -> impl Iterator<Item = &str> {
        let prefix = format!("kapp.k14s.io/{name}");
        let is_meant = move |key: &str| {
            key.strip_prefix(&prefix)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let annotations = self.value["metadata"]["annotations"]
            .as_object()
            .into_iter()
            .flatten();
        annotations
            .filter(move |(key, _)| is_meant(key))
            .map(|(_, value)| text(value))
    }

    pub fn annotate(&mut self, key: &str, value: impl Into<String>) {
        let path = ["metadata", "annotations", key].map(|name| Part::Key(name.into()));
        Path(path.into()).set(&mut self.value, value.into().into());
    }

    /// Requires that no rule of a Config has made it into something else.
    pub fn check_metadata(&self) -> Result<()> {
        let metadata = &self.value["metadata"];
        let is_same = metadata["name"] == *self.id.name
            && text(&metadata["namespace"]) == self.id.place.namespace;
        let has_maps = metadata["labels"][APP_LABEL].is_string()
            && metadata.get("annotations").is_none_or(Value::is_object);
        if is_same && has_maps {
            return Ok(());
        }
        Reason::DeployFailed.fail(format!(
            "a rule of the kapp Config breaks the metadata of {}",
            self.id
        ))
    }

    /// Whether someone else makes it, so that it is never written.
    pub fn is_external(&self) -> bool {
        self.option("exists").or(self.option("noop")).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_association_is_the_one_that_kapp_gives() {
        let place = Place {
            group: "apiregistration.k8s.io".into(),
            kind: "APIService".into(),
            ..Place::default()
        };
        let id = place.id("v1alpha1.data.packaging.carvel.dev");
        assert_eq!(id.association(), "v1.8f4f97a034b82fceb38c3ec8217955e0");
    }
}
