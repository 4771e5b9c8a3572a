//! The way to a server's port: straight there, or through an HTTP or a SOCKS proxy.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderValue, Uri};
use hyper::rt::{Read, Write};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use kube::Config;
use kube::client::ConfigExt;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceExt};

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
    #[error("cannot use the tunnel: {0}")]
    Tunnel(String),
}

pub trait Socket: Connection + Read + Write + Send + Unpin {}

impl<T: Connection + Read + Write + Send + Unpin> Socket for T {}

impl Connection for Box<dyn Socket> {
    fn connected(&self) -> Connected {
        (**self).connected()
    }
}

/// Opens a socket, through whatever proxy and TLS are configured.
pub type Connector = BoxCloneSyncService<Uri, Box<dyn Socket>, BoxError>;

pub fn connector<C>(inner: C) -> Connector
where
    C: Service<Uri, Error: Into<BoxError>> + Clone + Send + Sync + 'static,
    C::Response: Socket + 'static,
    C::Future: Send + 'static,
{
    Connector::new(
        inner
            .map_err(Into::into)
            .map_response(|socket| Box::new(socket) as Box<dyn Socket>),
    )
}

/// Opens sockets to the server of `config`, with no TLS to that server itself.
pub fn to_server(config: &Config) -> Result<Connector, ConnectError> {
    // An error only says that it is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_DEADLINE));
    tcp.set_keepalive(Some(Duration::from_secs(15)));
    let Some(proxy) = &config.proxy_url else {
        return Ok(connector(tcp));
    };
    Ok(match proxy.scheme_str() {
        Some("http") => connector(http_proxy(proxy, tcp)),
        Some("https") => {
            let mut hop = config.clone();
            hop.tls_server_name = None;
            let tls = hop.rustls_https_connector_with_connector(tcp)?;
            connector(http_proxy(proxy, tls))
        }
        Some("socks5" | "socks5h") => {
            let socks = SocksV5::new(proxy.clone(), tcp);
            connector(match login(proxy) {
                Some((user, password)) => socks.with_auth(user, password),
                None => socks,
            })
        }
        _ => return Err(ConnectError::Proxy),
    })
}

fn http_proxy<C>(proxy: &Uri, connector: C) -> Tunnel<C> {
    let tunnel = Tunnel::new(proxy.clone(), connector);
    let header = login(proxy).and_then(|(user, password)| {
        let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
        HeaderValue::from_str(&format!("Basic {encoded}")).ok()
    });
    match header {
        Some(header) => tunnel.with_auth(header),
        None => tunnel,
    }
}

/// The user and the password in a proxy's URL.
pub fn login(proxy: &Uri) -> Option<(String, String)> {
    let (login, _) = proxy.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let decode = |text| {
        percent_encoding::percent_decode_str(text)
            .decode_utf8_lossy()
            .into_owned()
    };
    Some((decode(user), decode(password)))
}
