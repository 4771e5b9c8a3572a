//! Binding a service, and getting its bundle to a cluster.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

/// Who, of the caller and their teams, has objects of an Export under one consumer ID.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Owners {
    pub owners: Vec<Owner>,
}

/// A tenant that has objects at the provider, with a Grant or without.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Owner {
    /// The team; absent for the caller.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    pub objects: usize,
}

/// Asks for credentials to an Export.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct BindRequest {
    pub export: String,
    /// The consumer cluster's name, such as `prod-eu`. Each name has its own credentials.
    #[serde(
        rename = "consumerID",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub consumer_id: Option<String>,
    /// One of the caller's groups, whose members then share the Grant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// Gives the bundle a Binding in this namespace in place of the ClusterBinding.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}

/// Where to pick up the bundle (200), or word that an admin must approve first (202).
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct BindResponse {
    pub grant: String,
    /// While it is pending: the denial of the request before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub denied: Option<super::Refusal>,
    /// A path that serves the bundle once.
    #[serde(rename = "pickupURL", default, skip_serializing_if = "Option::is_none")]
    pub pickup_url: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
    /// The API server that the bundle leads to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// Its CA, where the tunnel carries it and its name tells no provider from another.
    #[serde(rename = "serverCA", default, skip_serializing_if = "Option::is_none")]
    pub server_ca: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pending: bool,
}

/// A bundle, for `Accept: application/json`.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct BundleBody {
    #[schema(value_type = Vec<Object>)]
    pub bundle: Vec<Value>,
}

/// Asks the gateway to apply a bundle, the konnector or both to a consumer cluster.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApplyRequest {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub export: Option<String>,
    /// The consumer's kubeconfig in base64, with inline credentials. It is not kept.
    pub kubeconfig: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub install_konnector: bool,
    #[serde(
        rename = "consumerID",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub consumer_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

/// What was applied.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Applied {
    /// Each as `Kind/name`.
    pub applied: Vec<String>,
}
