//! Who runs the gateway, who is calling, and how people log in.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// In `authMethods` when people log in with a browser or a device code.
pub const AUTH_OIDC: &str = "oidc";
/// In `authMethods` when a token of the provider's cluster is a login.
pub const AUTH_KUBERNETES: &str = "kubernetes";

/// Who runs this gateway, and how to log in.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Provider {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// `oidc`, `kubernetes` or both.
    #[serde(default)]
    pub auth_methods: Vec<String>,
    /// Whether `POST /api/apply` is served.
    #[serde(default)]
    pub apply_enabled: bool,
    /// The konnector image that this provider recommends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub konnector_image: Option<String>,
}

/// The caller.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Me {
    pub subject: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub display_name: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    /// Whether the caller sees every tenant and approves requests.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub admin: bool,
}

/// A device login that has begun.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeviceLogin {
    /// What to poll with.
    pub device_code: String,
    /// What the person types at `verificationURL`.
    pub user_code: String,
    #[serde(rename = "verificationURL")]
    pub verification_url: String,
    /// The same page with the code filled in.
    #[serde(
        rename = "verificationURLComplete",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub verification_url_complete: Option<String>,
    /// How long to wait between polls.
    pub interval_seconds: u64,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

/// One poll of a device login.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeviceTokenRequest {
    pub device_code: String,
}

/// The login token (200), or word that the person has not finished (202).
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeviceToken {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pending: bool,
    /// Add five seconds to the wait between polls.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub slow_down: bool,
}
