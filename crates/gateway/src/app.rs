//! What every request can reach.

use std::{path::Path, sync::Arc};

use kbind_service::Service;
use kube::Client;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;
use url::Url;

use crate::{cache::Caches, flags::Flags, grants, login::Login, serving::Limiter};

/// Why the gateway cannot start.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Misconfigured(pub String);

pub type State = axum::extract::State<Arc<App>>;

pub struct App {
    pub flags: Flags,
    /// For what a caller waits for. The watches back off by themselves.
    pub client: Client,
    /// The gateway's URL, without a final slash.
    pub origin: String,
    /// The API server's URL for bundles.
    pub external_address: String,
    pub caches: Caches,
    pub login: Login,
    pub limiter: Limiter,
    pub creations: grants::Creations,
    /// Turns at parsing a tenant's JSON into a tree, which can be a hundred times its size.
    pub trees: Arc<Semaphore>,
    /// The content security policy.
    pub policy: http::HeaderValue,
    /// The konnector's install manifest, if its image is known.
    pub konnector: Option<String>,
    /// Work that outlasts its request, and that shutdown waits for.
    pub background: TaskTracker,
}

impl App {
    pub fn new(mut flags: Flags, service: &Service, port: u16) -> Result<Self, Misconfigured> {
        let url = if let Some(url) = &flags.external_url {
            url.clone()
        } else {
            let scheme = if flags.tls_cert_file.is_some() {
                "https"
            } else {
                "http"
            };
            Url::parse(&format!("{scheme}://localhost:{port}"))
                .map_err(|error| Misconfigured(error.to_string()))?
        };
        let external_address = flags.external_address.clone().unwrap_or_else(|| {
            tracing::warn!(server = service.server, "bundles will name the gateway's own API server address; set --external-address unless consumers can reach it");
            service.server.clone()
        });
        if let Some(path) = &flags.external_ca_file {
            read_authority("--external-ca-file", path)?;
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
            login: Login::new(&flags, &url, service)?,
            policy: crate::portal::policy(&flags.icon_hosts)?,
            limiter: Limiter::new(flags.rate_limit),
            creations: grants::Creations::default(),
            trees: Arc::new(Semaphore::new(1)),
            caches: Caches::start(&service.client),
            client: kbind_client::retrying(service.client.clone()),
            origin: url.origin().ascii_serialization(),
            external_address,
            background: TaskTracker::new(),
            flags,
        })
    }
}

/// The text of the file that a flag names, however an editor saved it.
pub fn read_text(flag: &str, path: &Path) -> Result<String, Misconfigured> {
    let unreadable = |error: &dyn std::fmt::Display| {
        Misconfigured(format!("{flag}: cannot read {}: {error}", path.display()))
    };
    let bytes = std::fs::read(path).map_err(|error| unreadable(&error))?;
    kbind_text::yaml::text(&bytes).map_err(|error| unreadable(&error))
}

/// The same for a CA, which goes into bundles and so must not bring its key along.
pub fn read_authority(flag: &str, path: &Path) -> Result<String, Misconfigured> {
    match read_text(flag, path)? {
        pem if pem.contains("PRIVATE KEY-----") => {
            Err("a private key; leave only certificates in it")
        }
        pem if pem.contains("-----BEGIN CERTIFICATE") => Ok(pem),
        _ => Err("no PEM certificate"),
    }
    .map_err(|what| Misconfigured(format!("{flag}: {} holds {what}", path.display())))
}
