//! Trading a cluster's signed assertion for a token, as in RFC 7523.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::tunnel::TunnelToken;

pub const GRANT_TYPE: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";
/// The words of each refusal that an approval of the key would mend.
pub const NOT_ENROLLED: &str = "is not enrolled in Grant";

/// A form with an assertion.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct TokenRequest {
    /// Always `urn:ietf:params:oauth:grant-type:jwt-bearer`.
    pub grant_type: String,
    /// A JWT that the cluster's key has signed.
    pub assertion: String,
    /// The code from a bundle, which enrols that key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
}

/// A token of the Grant's account, and the only place where it may be sent.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct TokenResponse {
    pub access_token: String,
    /// Always `Bearer`.
    pub token_type: String,
    /// In seconds.
    pub expires_in: u32,
    /// The API server's URL.
    pub server: String,
    /// Its PEM authority. It is empty if that is a public one.
    pub ca: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls_server_name: Option<String>,
    /// An HTTP or SOCKS proxy through which it is reached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxy_url: Option<String>,
    /// Whether it is reached through the tunnel.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub through_tunnel: bool,
    /// The tenant's home namespace.
    pub namespace: String,
    /// A second token, if the provider has a tunnel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tunnel: Option<TunnelToken>,
}
