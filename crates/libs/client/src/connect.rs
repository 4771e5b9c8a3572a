//! A Kubernetes client with shared HTTP/2 connections, deadlines and no hidden retries.
//!
//! A request passes: base URL, gzip, credentials, the [`transport`], which sets its deadline, and
//! then the [`pool`], which picks a connection. kube's stock client would use one HTTP/1.1
//! connection per watch and retry writes for minutes.

mod pool;
mod retry;
mod token;
mod transport;

use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderValue, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use kube::client::ConfigExt;
use kube::{Client, Config};
use rustls::pki_types::ServerName;
use tower::{BoxError, Service, ServiceBuilder};
use tower_http::decompression::DecompressionLayer;

use self::pool::{Pool, connector};
pub use self::retry::{retrying, was_not_taken};
pub use self::token::Token;
use self::transport::Transport;
use crate::failure::causes;

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);

/// Why no client could be built.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot use the certificates or credentials: {}", causes(.0))]
    Credentials(#[from] kube::Error),
    #[error("tls-server-name {0:?} is not a host name")]
    ServerName(String),
    #[error("the proxy's URL must begin with http://, https:// or socks5://")]
    Proxy,
}

/// Builds a client. `cluster` labels its requests in the metrics, so it comes from a fixed set.
///
/// Every call but a watch fails after 30 s. A dead connection is noticed within 20 s.
pub fn connect(config: &Config, cluster: &'static str) -> Result<Client, ConnectError> {
    connect_with(config, cluster, &Token::default())
}

/// [`connect`], for credentials that `token` may replace later.
pub fn connect_with(
    config: &Config,
    cluster: &'static str,
    token: &Token,
) -> Result<Client, ConnectError> {
    let cluster = (cluster, token);
    // An error only says that it is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_DEADLINE));
    tcp.set_keepalive(Some(Duration::from_secs(15)));
    let Some(proxy) = &config.proxy_url else {
        return over(tcp, config, cluster);
    };
    match proxy.scheme_str() {
        Some("http") => over(tunnel(proxy, tcp), config, cluster),
        Some("https") => {
            let mut hop = config.clone();
            hop.tls_server_name = None;
            over(
                tunnel(proxy, hop.rustls_https_connector_with_connector(tcp)?),
                config,
                cluster,
            )
        }
        Some("socks5" | "socks5h") => {
            let socks = SocksV5::new(proxy.clone(), tcp);
            match proxy_login(proxy) {
                Some((user, password)) => over(socks.with_auth(user, password), config, cluster),
                None => over(socks, config, cluster),
            }
        }
        _ => Err(ConnectError::Proxy),
    }
}

fn tunnel<C>(proxy: &Uri, connector: C) -> Tunnel<C> {
    let tunnel = Tunnel::new(proxy.clone(), connector);
    let header = proxy_login(proxy).and_then(|(user, password)| {
        let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
        HeaderValue::from_str(&format!("Basic {encoded}")).ok()
    });
    match header {
        Some(header) => tunnel.with_auth(header),
        None => tunnel,
    }
}

fn proxy_login(proxy: &Uri) -> Option<(String, String)> {
    let (login, _) = proxy.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let decode = |text| {
        percent_encoding::percent_decode_str(text)
            .decode_utf8_lossy()
            .into_owned()
    };
    Some((decode(user), decode(password)))
}

fn over<C>(
    path: C,
    config: &Config,
    (cluster, token): (&'static str, &Token),
) -> Result<Client, ConnectError>
where
    C: Service<Uri> + Clone + Send + Sync + 'static,
    C::Response: Connection + hyper::rt::Read + hyper::rt::Write + Send + Unpin + 'static,
    C::Future: Send + 'static,
    C::Error: StdError + Send + Sync + 'static,
{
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
