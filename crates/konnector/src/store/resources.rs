//! The resources that the konnector calls, each with its field manager and its write timeout.

use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kbind_api::core::RelatedKind;
use kbind_api::names::{label, manager};
use kbind_client::{Api, Failure};
use kube::Client;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::Instant;

/// How long the API server may work on a write. After that, one that got no answer cannot land.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long after it was given up a create may still land.
pub const IN_FLIGHT: Duration = WRITE_TIMEOUT.saturating_add(Duration::from_secs(2));
/// A busy API server needs that long to compile the rules of a large CRD.
const CRD_TIMEOUT: Duration = Duration::from_secs(28);

pub fn named(client: &Client, api_version: &str, kind: &str, plural: &str) -> Api {
    let resource = Api::resource_named(api_version, kind, plural);
    Api::new(client, &resource, manager::KONNECTOR).with_timeout(WRITE_TIMEOUT)
}

pub fn of<K: kube::Resource<DynamicType = ()>>(client: &Client) -> Api {
    Api::of::<K>(client, manager::KONNECTOR).with_timeout(WRITE_TIMEOUT)
}

/// The same resource, written under another field manager.
pub fn with_manager(api: &Api, manager: &'static str) -> Api {
    Api::new(api.client(), api.resource(), manager).with_timeout(WRITE_TIMEOUT)
}

pub fn related(client: &Client, kind: RelatedKind) -> Api {
    with_manager(
        &named(client, "v1", kind.kind(), kind.plural()),
        manager::RELATED,
    )
}

pub fn crds(client: &Client) -> Api {
    of::<CustomResourceDefinition>(client).with_timeout(CRD_TIMEOUT)
}

pub fn namespaces(client: &Client) -> Api {
    of::<Namespace>(client)
}

/// Creates a namespace, unless it exists.
pub async fn create_namespace(client: &Client, name: &str) -> Result<(), Failure> {
    let namespace = json!({"metadata": {"name": name, "labels": {label::MANAGED: "true"}}});
    match namespaces(client)
        .create::<IgnoredAny>("", &namespace)
        .await
    {
        Err(failure) if !failure.is_conflict() => Err(failure),
        _ => Ok(()),
    }
}

/// Until when a create that has just failed in this way may still land.
pub fn may_land_until(failure: &Failure) -> Option<Instant> {
    failure
        .outcome_unknown()
        .then(|| Instant::now() + IN_FLIGHT)
}
