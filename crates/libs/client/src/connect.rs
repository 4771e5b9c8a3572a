//! A Kubernetes client with shared HTTP/2 connections, deadlines and no hidden retries.
//!
//! A request passes: base URL, gzip, credentials, the [`transport`], which sets its deadline, and
//! then the [`pool`], which picks a connection. kube's stock client would use one HTTP/1.1
//! connection per watch and retry writes for minutes.

mod pool;
mod retry;
mod token;
mod transport;

use std::sync::Arc;

use http::header::{HeaderValue, InvalidHeaderValue};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use kube::client::{Body, ConfigExt};
use kube::{Client, Config};
use rustls::pki_types::ServerName;
use tower::{BoxError, ServiceBuilder};
use tower_http::decompression::DecompressionLayer;

use self::pool::Pool;
pub use self::retry::{retrying, was_not_taken};
pub use self::token::Token;
use self::transport::Transport;
use crate::path::{self, ConnectError, connector};
use crate::tunnel::api_server;

/// Builds a client. `cluster` labels its requests in the metrics, so it comes from a fixed set.
///
/// Every call but a watch fails after 30 s. A dead connection is noticed within 20 s.
pub fn connect(config: &Config, cluster: &'static str) -> Result<Client, ConnectError> {
    connect_with(config, cluster, &Token::default())
}

/// A client that acts as `user`, over the connections of `client`.
pub fn impersonating(client: &Client, user: &str) -> Result<Client, InvalidHeaderValue> {
    let (user, inner) = (HeaderValue::from_str(user)?, client.clone());
    let service = tower::service_fn(move |mut request: http::Request<Body>| {
        request
            .headers_mut()
            .insert("Impersonate-User", user.clone());
        let inner = inner.clone();
        async move { inner.send(request).await }
    });
    Ok(Client::new(service, client.default_namespace()))
}

/// [`connect`], for credentials that `token` may replace later.
pub fn connect_with(
    config: &Config,
    cluster: &'static str,
    token: &Token,
) -> Result<Client, ConnectError> {
    let path = match &config.proxy_url {
        Some(url) if api_server::is_proxy(url) => {
            let token = token.clone();
            api_server::path(url, move || token.for_tunnel())?
        }
        _ => path::to_server(config)?,
    };
    let tls_config = config.rustls_client_config()?;
    let server_name = config.tls_server_name.as_ref().map(|name| {
        ServerName::try_from(name.clone()).map_err(|_| ConnectError::ServerName(name.clone()))
    });
    let server_name = server_name.transpose()?;
    let tls = || {
        let tls = HttpsConnectorBuilder::new()
            .with_tls_config(tls_config.clone())
            .https_or_http();
        match server_name.clone() {
            Some(name) => tls.with_server_name_resolver(FixedServerNameResolver::new(name)),
            None => tls,
        }
    };
    let pool = Arc::new(Pool::new(
        config.cluster_url.clone(),
        connector(tls().enable_all_versions().wrap_connector(path.clone())),
        connector(tls().enable_http1().wrap_connector(path)),
    ));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(DecompressionLayer::new().gzip(!config.disable_compression))
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(Transport {
            pool,
            cluster,
            token: token.clone(),
        });
    Ok(Client::new(service, config.default_namespace.clone()))
}
