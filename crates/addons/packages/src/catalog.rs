//! The stored Packages: their names, what makes one valid, and who sees which.

use std::collections::BTreeMap;
use std::sync::Arc;

use data_encoding::BASE32HEX_NOPAD;
use kbind_api::names::manager::PACKAGES;
use kbind_api::packages::{INTERNAL_API, PackageSpec, annotation};
use kbind_client::{Api, Item, Key, Object};
use kbind_controller::apply::{Applier, Marks};
use kbind_controller::{Cache, Writer};
use kbind_render::versions::Version;
use kbind_schema::FieldError;
use kube::Client;
use serde::Deserialize;
use serde_json::Value;

use crate::error::{Reason, Result};

const MARKS: Marks = Marks {
    manager: PACKAGES,
    label: annotation::REPOSITORY,
    hash_annotation: "packages.kbind.io/stored",
};
const BY_NAME: &str = "refName";
/// Encoded, a longer name would not fit an object's.
const MAX_NAME: usize = 158;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stored {
    Package,
    PackageMetadata,
}

impl Stored {
    pub const ALL: [Self; 2] = [Self::Package, Self::PackageMetadata];

    pub fn plural(self) -> &'static str {
        match self {
            Self::Package => "packages",
            Self::PackageMetadata => "packagemetadatas",
        }
    }

    pub fn api(self, client: &Client) -> Api {
        let resource = Api::resource_named(
            INTERNAL_API,
            &format!("Internal{self:?}"),
            &format!("internal{}", self.plural()),
        );
        Api::new(client, &resource, PACKAGES)
    }

    /// A version may have a `+`, which no stored name can. kapp-controller encodes names in the same way.
    pub fn stored_name(self, name: &str) -> String {
        match self {
            Self::Package => BASE32HEX_NOPAD.encode(name.as_bytes()).to_lowercase(),
            Self::PackageMetadata => name.to_owned(),
        }
    }

    pub fn shown_name(self, stored: &str) -> String {
        let decoded = BASE32HEX_NOPAD
            .decode(stored.to_uppercase().as_bytes())
            .ok()
            .filter(|_| self == Self::Package);
        decoded
            .and_then(|bytes| String::from_utf8(bytes).ok())
            .unwrap_or_else(|| stored.to_owned())
    }

    pub fn validate(self, name: &str, spec: &Value) -> std::result::Result<(), FieldError> {
        let [ref_name, version] =
            ["refName", "version"].map(|field| spec[field].as_str().unwrap_or_default());
        let (field, software) = if self == Self::Package {
            ("spec.refName", ref_name)
        } else {
            ("metadata.name", name)
        };
        let is_part = |part: &str| {
            !part.is_empty()
                && part
                    .bytes()
                    .all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        };
        if software.split('.').count() < 3 || !software.split('.').all(is_part) {
            Err(FieldError::new(
                field,
                "must be a DNS name of at least three parts, such as postgres.example.com",
            ))
        } else if self == Self::PackageMetadata {
            Ok(())
        } else if Version::parse(version).is_err() {
            Err(FieldError::new(
                "spec.version",
                "must be a semantic version, such as 1.2.3",
            ))
        } else if name != format!("{ref_name}.{version}") || name.len() > MAX_NAME {
            Err(FieldError::new(
                "metadata.name",
                format!("must be {ref_name}.{version}, and at most {MAX_NAME} characters long"),
            ))
        } else {
            Ok(())
        }
    }
}

/// Whether a Namespace has the global Packages. One that is going has to look empty, or it never goes.
pub fn sees_global(namespace: Option<&Object>) -> bool {
    namespace.is_some_and(|it| {
        !it.is_deleting() && it.annotations.get(annotation::EXCLUDE_GLOBAL).is_none()
    })
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Head {
    pub ref_name: String,
    pub version: String,
}

pub fn head(package: &Object) -> Head {
    package.parse_field("spec").unwrap_or_default()
}

pub struct Package {
    pub version: String,
    object: Arc<Object>,
}

impl Package {
    pub fn spec(&self) -> Result<PackageSpec> {
        let unreadable = || {
            Reason::NoVersion.because(format!(
                "version {} of the Package cannot be read",
                self.version
            ))
        };
        self.object.parse_field("spec").ok_or_else(unreadable)
    }
}

pub struct Catalog {
    pub packages: Applier,
    pub metadata: Applier,
    pub global_namespace: String,
}

impl Catalog {
    pub fn start(client: &Client, global_namespace: &str) -> Self {
        let [packages, metadata] = Stored::ALL.map(|kind| {
            let api = kind.api(client);
            let cache = Cache::<Object>::builder(client, api.query("").essential());
            Applier::new(
                Writer::new(
                    api,
                    cache
                        .index(BY_NAME, |_, object| [head(object).ref_name])
                        .start(),
                ),
                MARKS,
            )
        });
        Self {
            packages,
            metadata,
            global_namespace: global_namespace.to_owned(),
        }
    }

    pub async fn synced(&self) {
        tokio::join!(
            self.packages.writer.cache.synced(),
            self.metadata.writer.cache.synced()
        );
    }

    pub fn of(&self, kind: Stored) -> &Applier {
        match kind {
            Stored::Package => &self.packages,
            Stored::PackageMetadata => &self.metadata,
        }
    }

    /// The versions of one name that a namespace sees. Its own hide the global ones.
    pub fn visible(
        &self,
        namespaces: &Cache<Object>,
        namespace: &str,
        ref_name: &str,
    ) -> Vec<Package> {
        let all = self.packages.writer.cache.by_index(BY_NAME, ref_name);
        let has_global = sees_global(namespaces.last_read(&Key::cluster(namespace)).as_deref());
        let global = all
            .iter()
            .filter(|it| has_global && it.namespace() == self.global_namespace);
        let own = all.iter().filter(|it| it.namespace() == namespace);
        let versions: BTreeMap<_, _> = global
            .chain(own)
            .map(|object| (head(object).version, object.clone()))
            .collect();
        versions
            .into_iter()
            .map(|(version, object)| Package { version, object })
            .collect()
    }
}
