//! What an object of one of our kinds says about the Secret that it owns.

use kbind_api::carried::{OPENSHIFT_ACCOUNT, is_tool_metadata};
use kbind_api::secretgen::{Marks, ORIGIN, Strings};
use kbind_client::Object;
use kbind_client::object::Pairs;
use serde::de::DeserializeOwned;

use crate::error::Error;

/// What stays behind besides [`is_tool_metadata`]: tools' copies of the whole object, the marks of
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

/// Where a generator was, and its UID, when it last had its Secret. A restore keeps the annotation
/// that records it, and changes the UID.
pub struct Origin<'a> {
    pub namespace: &'a str,
    pub uid: &'a str,
}

pub trait Owner {
    fn spec<T: DeserializeOwned>(&self) -> Result<T, Error>;

    /// A duplicate under another name is a new object, and has no origin.
    fn origin(&self) -> Option<Origin<'_>>;

    /// The labels and annotations that its Secret gets: its own, and over them those of a template.
    fn marks(&self, templated: Marks) -> Marks;
}

impl Owner for Object {
    fn spec<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_str(self.field("spec").unwrap_or("{}"))
            .map_err(|error| Error::Invalid(format!("spec: {error}")))
    }

    fn origin(&self) -> Option<Origin<'_>> {
        let (place, uid) = self.annotations.get(ORIGIN)?.rsplit_once('/')?;
        let (namespace, name) = place.split_once('/')?;
        (name == self.name()).then_some(Origin { namespace, uid })
    }

    fn marks(&self, templated: Marks) -> Marks {
        let travels = |(key, value): &(&str, &str)| {
            !is_tool_metadata(key, value) && !STAYING.iter().any(|start| key.starts_with(start))
        };
        let merged = |own: &Pairs, over: Strings| {
            let own = own.iter().filter(travels);
            own.map(|(key, value)| (key.to_owned(), value.to_owned()))
                .chain(over)
                .collect()
        };
        Marks {
            labels: merged(&self.labels, templated.labels),
            annotations: merged(&self.annotations, templated.annotations),
        }
    }
}
