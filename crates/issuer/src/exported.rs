//! What the issuer keeps of an exported CRD, and how it counts the objects of an API.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kbind_api::names::manager::ISSUER;
use kbind_client::{Api, Failure, watch};
use kbind_schema::Definition;
use kube::Client;
use kube::api::ApiResource;
use serde::de::IgnoredAny;

/// The two APIs whose objects the quota of a home namespace counts.
pub const LEASES: &str = "leases.coordination.k8s.io";
pub const CLAIMS: &str = "namespaceclaims.iam.kbind.io";

pub type Crd = CustomResourceDefinition;

/// The APIs that may be granted, by name.
pub type ExportedApis = BTreeMap<String, Arc<ExportedApi>>;

#[derive(Clone, Debug, Default, PartialEq)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts about one CRD"
)]
pub struct ExportedApi {
    pub name: String,
    pub kind: String,
    /// The storage version if that is served, since reading it needs no conversion webhook.
    pub version: Option<String>,
    pub namespaced: bool,
    pub established: bool,
    /// Whether every served version has it, so that no tenant can write a status.
    pub has_status_subresource: bool,
    pub hash: String,
    /// The schema, in the form that a SchemaRevision holds.
    pub definition: String,
    /// Only its name is known.
    pub is_unreadable: bool,
}

impl From<Crd> for ExportedApi {
    fn from(crd: Crd) -> Self {
        let definition = Definition::of(&crd);
        let served = crd.spec.versions.iter().filter(|version| version.served);
        let conditions = crd
            .status
            .and_then(|status| status.conditions)
            .unwrap_or_default();
        Self {
            name: format!("{}.{}", crd.spec.names.plural, crd.spec.group),
            kind: crd.spec.names.kind,
            has_status_subresource: served.clone().all(|version| {
                version
                    .subresources
                    .as_ref()
                    .is_some_and(|it| it.status.is_some())
            }),
            version: served
                .max_by_key(|version| version.storage)
                .map(|version| version.name.clone()),
            namespaced: crd.spec.scope == "Namespaced",
            established: conditions
                .iter()
                .any(|c| c.type_ == "Established" && c.status == "True"),
            hash: definition.hash(),
            definition: definition.without_descriptions().to_json(),
            is_unreadable: false,
        }
    }
}

impl ExportedApi {
    /// Stands for a CRD that has the label and cannot be read.
    pub fn unreadable(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            is_unreadable: true,
            ..Self::default()
        }
    }

    /// Gives `None` if the CRD serves no version.
    pub fn resource(&self) -> Option<ApiResource> {
        let (plural, group) = split(&self.name);
        let api_version = format!("{group}/{}", self.version.as_ref()?);
        Some(Api::resource_named(&api_version, &self.kind, plural))
    }
}

/// The plural and the group of an API's name.
pub fn split(api: &str) -> (&str, &str) {
    api.split_once('.').unwrap_or((api, ""))
}

/// Whether the API is one of those that run kbind itself, which are never granted.
pub fn is_ours(api: &str) -> bool {
    api.ends_with(".kbind.io")
}

/// How many objects of `resource` a live list shows in `namespace`.
pub async fn count(
    client: &Client,
    resource: &ApiResource,
    namespace: &str,
) -> Result<usize, Failure> {
    let query = Api::new(client, resource, ISSUER).query(namespace);
    let mut count = 0;
    watch::list(client, &query.metadata_only(), |_: IgnoredAny| count += 1).await?;
    Ok(count)
}
