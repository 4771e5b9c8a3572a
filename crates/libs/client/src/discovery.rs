//! Finding the resource and the schema of a kind that is named at run time.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResource, APIResourceList};
use kube::Client;
use kube::api::{ApiResource, GroupVersionKind};
use kube::discovery::{ApiCapabilities, pinned_kind};
use kube::error::DiscoveryError;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::failure::{Class, Failure};
use crate::rest::{self, escape};

/// Gives `None` if the cluster does not serve that kind in that version.
pub async fn find_kind(
    client: &Client,
    api_version: &str,
    kind: &str,
) -> Result<Option<(ApiResource, ApiCapabilities)>, Failure> {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let [group, version] = [group, version].map(|name| escape(name).to_string());
    match pinned_kind(client, &GroupVersionKind::gvk(&group, &version, kind)).await {
        Ok(found) => Ok(Some(found)),
        Err(kube::Error::Discovery(DiscoveryError::MissingKind(_))) => Ok(None),
        Err(error) => match Failure::from(error) {
            failure if failure.class() == Class::NotFound => Ok(None),
            failure => Err(failure),
        },
    }
}

/// The API versions that a cluster serves, with the preferred one of each group first.
pub async fn api_versions(client: &Client) -> Result<Vec<String>, Failure> {
    let list: APIGroupList = rest::get(client, "/apis").await?;
    let versions = list.groups.into_iter().flat_map(|mut group| {
        let preferred = group.preferred_version.take();
        group
            .versions
            .sort_by_key(|it| Some(it) != preferred.as_ref());
        group.versions.into_iter().map(|it| it.group_version)
    });
    Ok(["v1".to_owned()].into_iter().chain(versions).collect())
}

/// The resources of one API version, without subresources. There are none if it is not served.
pub async fn resources(client: &Client, api_version: &str) -> Result<Vec<APIResource>, Failure> {
    let list = rest::get::<APIResourceList>(client, &format!("/{}", path(api_version))).await;
    let mut resources = match list {
        Err(failure) if failure.class() == Class::NotFound => Vec::new(),
        list => list?.resources,
    };
    resources.retain(|resource| !resource.name.contains('/'));
    Ok(resources)
}

fn path(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("apis/{}/{}", escape(group), escape(version)),
        None => format!("api/{}", escape(api_version)),
    }
}

/// The schemas of one API version. Each stays text until it is asked for, as the core group's take
/// megabytes.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Schemas {
    schemas: BTreeMap<String, Box<RawValue>>,
}

impl Schemas {
    /// Those that an API server publishes. It has none for a version that it does not describe.
    pub async fn read(client: &Client, api_version: &str) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct Document {
            #[serde(default)]
            components: Schemas,
        }
        let path = path(api_version);
        match rest::get::<Document>(client, &format!("/openapi/v3/{path}")).await {
            Ok(document) => Ok(document.components),
            Err(failure) if failure.class() == Class::NotFound => Ok(Self::default()),
            Err(failure) => Err(failure),
        }
    }

    /// What a `$ref` names.
    pub fn resolve(&self, reference: &str) -> Option<Value> {
        let text = self.schemas.get(reference.rsplit('/').next()?)?;
        serde_json::from_str(text.get()).ok()
    }

    pub fn of_kind(&self, kind: &str) -> Option<Value> {
        let names = self.schemas.keys();
        let namesakes = names.filter(|name| name.rsplit('.').next() == Some(kind));
        namesakes
            .filter_map(|name| self.resolve(name))
            .find(|schema| schema["x-kubernetes-group-version-kind"].is_array())
    }
}
