//! What every request can reach. [`App::new`] builds it from the flags, and the router gives it to
//! each handler.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use http::request::Parts;
use kbind_service::Service;
use kube::Client;
use tokio::sync::Semaphore;
use url::Url;

use crate::{
    background::Background,
    cache::Caches,
    config::{Misconfigured, content_security_policy, read_authority},
    error::Error,
    flags::Flags,
    locks::SubjectLocks,
    login::{Caller, Login},
    rate_limit::Limiter,
    refusals::Refusals,
};

/// How the API server is named when the tunnel carries it. Every cluster's certificate has this name.
pub const CARRIED_SERVER: &str = "https://kubernetes.default.svc";

pub type State = axum::extract::State<Arc<App>>;

pub struct App {
    pub flags: Flags,
    /// The client for calls that a caller waits for, which it retries. The watches have their own
    /// back-off.
    pub client: Client,
    /// The gateway's URL, without a final slash.
    pub origin: String,
    /// The API server's URL for bundles.
    pub external_address: String,
    /// The gateway's own namespace.
    pub namespace: String,
    pub caches: Caches,
    pub login: Arc<Login>,
    pub refusals: Refusals,
    pub limiter: Limiter,
    /// Held while a Grant is created, so that the count of its subject's Grants stays right.
    pub creations: SubjectLocks,
    /// Lets one request at a time parse a tenant's JSON into a tree, which can be a hundred times
    /// the size of the text.
    pub trees: Arc<Semaphore>,
    /// The content security policy.
    pub policy: http::HeaderValue,
    /// The konnector's install manifest, if its image is known.
    pub konnector: Option<String>,
    pub background: Background,
}

impl App {
    pub fn new(mut flags: Flags, service: &Service, port: u16) -> Result<Self, Misconfigured> {
        let url = if let Some(url) = &flags.external_url {
            url.clone()
        } else {
            let scheme = if flags.tls.tls_cert_file.is_some() {
                "https"
            } else {
                "http"
            };
            Url::parse(&format!("{scheme}://localhost:{port}"))
                .map_err(|error| Misconfigured(error.to_string()))?
        };
        let external_address = flags.external_address.clone().unwrap_or_else(|| {
            if flags.tunnel_carries_api_server {
                return CARRIED_SERVER.to_owned();
            }
            tracing::warn!(server = service.server, "bundles will name the gateway's own API server address; set --external-address unless consumers can reach it");
            service.server.clone()
        });
        if let Some(path) = &flags.external_ca_file {
            read_authority("--external-ca-file", path)?;
        }
        if let Some(path) = &flags.gateway_ca_file {
            read_authority("--gateway-ca-file", path)?;
        }
        if flags.enable_apply && flags.apply_allowed_hosts.iter().all(String::is_empty) {
            return Err(Misconfigured(
                "--enable-apply needs --apply-allowed-hosts, the API servers that it may write to"
                    .to_owned(),
            ));
        }
        flags.konnector_image.take_if(|image| image.is_empty());
        let konnector = flags
            .konnector_image
            .as_deref()
            .map(kbind_bundle::konnector::yaml)
            .transpose();
        Ok(Self {
            konnector: konnector
                .map_err(|error| Misconfigured(format!("--konnector-image: {error}")))?,
            login: Arc::new(Login::new(&flags, &url, service)?),
            policy: content_security_policy(&flags.icon_hosts)?,
            refusals: Refusals::watch(service),
            limiter: Limiter::new(flags.rate_limit),
            creations: SubjectLocks::default(),
            trees: Arc::new(Semaphore::new(1)),
            caches: Caches::start(&service.client),
            client: kbind_client::retrying(service.client.clone()),
            origin: url.origin().ascii_serialization(),
            external_address,
            namespace: service.namespace.clone(),
            background: Background::default(),
            flags,
        })
    }
}

impl FromRequestParts<Arc<App>> for Caller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Error> {
        let credential = parts
            .extensions
            .remove()
            .unwrap_or_else(|| app.login.credential(&parts.headers));
        app.login.identify(credential).await
    }
}
