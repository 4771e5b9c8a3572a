//! Finding the resource of a kind that is named at run time.

use kube::Client;
use kube::api::{ApiResource, GroupVersionKind};
use kube::discovery::{ApiCapabilities, pinned_kind};
use kube::error::DiscoveryError;

use crate::failure::{Class, Failure};
use crate::rest::escape;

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
