//! Paths, from the gateway's external URL. Names of Exports and Grants need no escaping.

pub const HEALTHZ: &str = "/api/healthz";
pub const PROVIDER: &str = "/api/provider";
pub const ME: &str = "/api/me";
pub const CATALOG: &str = "/api/catalog";
pub const BIND: &str = "/api/bind";
pub const CLUSTERS: &str = "/api/clusters";
pub const RETAINED: &str = "/api/retained";
pub const GRANTS: &str = "/api/grants";
pub const TOKEN: &str = "/api/token";
pub const APPLY: &str = "/api/apply";
pub const KONNECTOR: &str = "/api/konnector";
pub const OPENAPI: &str = "/api/openapi.json";
/// Takes `?redirect=`: a local path, or a loopback URL, which is given `?token=`.
pub const LOGIN: &str = "/api/auth/oidc/login";
pub const CALLBACK: &str = "/api/auth/oidc/callback";
pub const LOGOUT: &str = "/api/auth/logout";
/// DELETE ends the login that it is sent with.
pub const SESSION: &str = "/api/auth/session";
pub const DEVICE: &str = "/api/auth/device";
pub const DEVICE_TOKEN: &str = "/api/auth/device/token";

pub fn export(export: &str) -> String {
    format!("{CATALOG}/{export}")
}

pub fn instances(export: &str) -> String {
    format!("{CATALOG}/{export}/instances")
}

/// Takes `?consumerID=`.
pub fn owners(export: &str) -> String {
    format!("{CATALOG}/{export}/owners")
}

pub fn bundle(token: &str) -> String {
    format!("/api/bundle/{token}")
}

/// GET reads a Grant, and DELETE revokes it.
pub fn grant(grant: &str) -> String {
    format!("{GRANTS}/{grant}")
}

pub fn rotate(grant: &str) -> String {
    format!("{GRANTS}/{grant}/rotate")
}

pub fn transfer(grant: &str) -> String {
    format!("{GRANTS}/{grant}/transfer")
}

/// POST gives a new pickup of the bundle, with the terms and the token that the Grant has.
pub fn pickup(grant: &str) -> String {
    format!("{GRANTS}/{grant}/pickup")
}

/// POST gives a member of the tenant a token for the tunnel.
pub fn tunnel(grant: &str) -> String {
    format!("{GRANTS}/{grant}/tunnel")
}

pub fn prune(grant: &str) -> String {
    format!("{GRANTS}/{grant}/prune")
}

/// POST adds a cluster's key.
pub fn keys(grant: &str) -> String {
    format!("{GRANTS}/{grant}/clusters")
}

/// DELETE removes it.
pub fn key(grant: &str, key: &str) -> String {
    format!("{}/{key}", keys(grant))
}

pub fn approve(grant: &str) -> String {
    format!("{GRANTS}/{grant}/approve")
}

pub fn deny(grant: &str) -> String {
    format!("{GRANTS}/{grant}/deny")
}
