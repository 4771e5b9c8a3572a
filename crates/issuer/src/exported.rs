//! What the issuer keeps of a CRD, and how it counts that CRD's objects.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kbind_client::Failure;
use kbind_client::rest;
use kbind_schema::Definition;
use kube::Client;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::cache::Cache;
use crate::object::collection;

pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// The APIs that may be granted, by name.
pub type ExportedApis = BTreeMap<String, Arc<ExportedApi>>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "CustomResourceDefinition")]
pub struct ExportedApi {
    pub metadata: ObjectMeta,
    pub name: String,
    pub kind: String,
    /// The storage version if that is served, since reading it needs no conversion webhook.
    pub version: Option<String>,
    pub namespaced: bool,
    pub established: bool,
    pub hash: String,
    /// As a SchemaRevision holds it.
    pub definition: String,
    /// Only its name is known.
    pub is_unreadable: bool,
}

impl From<CustomResourceDefinition> for ExportedApi {
    fn from(crd: CustomResourceDefinition) -> Self {
        let definition = Definition::of(&crd);
        let served = crd.spec.versions.iter().filter(|version| version.served);
        let conditions = crd
            .status
            .and_then(|status| status.conditions)
            .unwrap_or_default();
        Self {
            name: format!("{}.{}", crd.spec.names.plural, crd.spec.group),
            kind: crd.spec.names.kind,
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
            metadata: ObjectMeta {
                annotations: None,
                ..crd.metadata
            },
        }
    }
}

impl ExportedApi {
    /// Stands for a CRD that has the label and cannot be read.
    pub fn unreadable(name: String) -> Self {
        Self {
            name,
            is_unreadable: true,
            ..Self::default()
        }
    }

    pub fn api_version(&self) -> Option<String> {
        Some(format!(
            "{}/{}",
            split(&self.name).1,
            self.version.as_ref()?
        ))
    }

    pub fn collection(&self, namespace: &str) -> Option<String> {
        Some(collection(
            &self.api_version()?,
            split(&self.name).0,
            namespace,
        ))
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

/// How many objects of `api` a live list shows in `namespace`, even if it is no longer exported.
pub async fn count(
    client: &Client,
    cache: &Cache,
    api: &str,
    namespace: &str,
) -> Result<usize, Failure> {
    let api = match cache.apis.get("", api) {
        Some(exported) => exported,
        None => match rest::get(client, &format!("{CRDS}/{}", rest::escape(api))).await {
            Err(failure) if failure.is_absent("customresourcedefinitions", api) => return Ok(0),
            crd => crd?,
        },
    };
    let unserved = || Failure::unanswered(format!("{} has no served version", api.name));
    count_at(client, api.collection(namespace).ok_or_else(unserved)?).await
}

/// How many objects a live list of `collection` shows.
pub async fn count_at(client: &Client, collection: String) -> Result<usize, Failure> {
    use kbind_client::watch::{Query, list};
    let mut count = 0;
    list(
        client,
        &Query {
            metadata_only: true,
            ..Query::new(collection)
        },
        |_: IgnoredAny| count += 1,
    )
    .await?;
    Ok(count)
}
