//! What is said over a link to the tunnel server. Each stream begins with a [`Request`] in JSON.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Where links are served, on the tunnel's host.
pub const PATH: &str = "/tunnel";
/// Where the verbs of instances are served, on the same host.
pub const DATA_PLANE: &str = "/dataplane";
/// The audience of the tokens that open a link. The API server takes none of them.
pub const AUDIENCE: &str = "kbind-tunnel";
/// The name of the server's account and Deployment.
pub const SERVER: &str = "kbind-tunnel-server";
/// The name of the agent's account, Deployment and Lease, and its field manager.
pub const AGENT: &str = "kbind-tunnel-agent";
/// The Secret in which the konnector hands the agent its tokens, each under the name of a
/// Connection's Secret. It has no token for an API server.
pub const TOKENS_SECRET: &str = "kbind-tunnel-tokens";
/// The longest line of an answer.
pub const MAX_LINE: usize = 1 << 20;
/// The most lines from before now that one container's log gives.
pub const MAX_LOG_LINES: u32 = 10_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Request {
    /// A TCP connection to a port of one of an object's Services.
    Connect {
        #[serde(flatten)]
        object: ObjectRef,
        service: String,
        port: u16,
    },
    /// A line with all [`Offer`]s of a tenant namespace, now and after each change.
    Services { namespace: String },
    /// The log lines of an object's pods.
    Logs {
        #[serde(flatten)]
        object: ObjectRef,
        /// How many earlier lines of each container.
        lines: u32,
        follow: bool,
    },
    /// A TCP connection to the provider's API server.
    ApiServer,
    /// One HTTP exchange with the data plane, as the link's tenant.
    DataPlane,
}

impl Request {
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// An object's copy at the provider.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObjectRef {
    pub namespace: String,
    /// The name of its CRD.
    pub api: String,
    pub name: String,
}

/// A Service that a Grant's rule names for an object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    pub api: String,
    pub object: String,
    pub service: String,
    /// Its TCP ports. There are none if it is missing or refused.
    pub ports: Vec<Port>,
    /// Why it cannot be reached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<Obstacle>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    /// It is empty for the only port of a Service, if that has no name.
    #[serde(default)]
    pub name: String,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Obstacle {
    /// One of the reasons of conditions.
    pub reason: String,
    pub message: String,
}

/// A token that only the tunnel accepts, and where that is.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TunnelToken {
    /// The tunnel's URL, without the path `/tunnel`.
    pub url: String,
    pub token: String,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}
