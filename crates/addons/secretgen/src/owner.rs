//! An object of one of our kinds, as a pass reads it.

use jiff::Timestamp;
use kbind_api::carried::{OPENSHIFT_ACCOUNT, is_ownership_mark};
use kbind_api::secretgen::{Marks, ORIGIN, Status, Strings};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::job::Name;
use crate::problem::Problem;

/// What stays behind besides [`is_ownership_mark`]: tools' copies of the whole object, the marks of
/// more tools, and what would have someone else fill the Secret.
const STAYING: [&str; 9] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "objectset.rio.cattle.io/",
    "config.k8s.io/owning-inventory",
    "configmanagement.gke.io/",
    "configsync.gke.io/",
    "kro.run/",
    "secretgen.carvel.dev/",
    "kubernetes.io/service-account.",
    OPENSHIFT_ACCOUNT,
];

#[derive(Deserialize)]
pub struct Object {
    pub metadata: Metadata,
    spec: Option<Box<RawValue>>,
    #[serde(default)]
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub uid: String,
    pub resource_version: String,
    pub generation: Option<i64>,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<String>,
    pub labels: Strings,
    pub annotations: Strings,
}

/// Where a generator was, and its UID, when it last had its Secret. A restore keeps the annotation
/// that records it, and changes the UID.
pub struct Origin<'a> {
    pub namespace: &'a str,
    pub uid: &'a str,
}

impl Object {
    pub fn spec<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        serde_json::from_str(self.spec.as_deref().map_or("{}", RawValue::get))
            .map_err(|error| Problem::Invalid(format!("spec: {error}")))
    }

    /// `at` is where it is now. A duplicate under another name is a new object.
    pub fn origin(&self, at: &Name) -> Option<Origin<'_>> {
        let (place, uid) = self.metadata.annotations.get(ORIGIN)?.rsplit_once('/')?;
        let (namespace, name) = place.split_once('/')?;
        (name == at.name).then_some(Origin { namespace, uid })
    }

    /// The labels and annotations that its Secret gets: its own, and over them those of a template.
    pub fn marks(&self, templated: Marks) -> Marks {
        let travels = |(key, value): &(&String, &String)| {
            !is_ownership_mark(key, value) && !STAYING.iter().any(|start| key.starts_with(start))
        };
        let merged = |own: &Strings, over: Strings| {
            let own = own.iter().filter(travels);
            own.map(|(key, value)| (key.clone(), value.clone()))
                .chain(over)
                .collect()
        };
        Marks {
            labels: merged(&self.metadata.labels, templated.labels),
            annotations: merged(&self.metadata.annotations, templated.annotations),
        }
    }
}
