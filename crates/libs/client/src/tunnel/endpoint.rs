//! Where a tunnel server is, and dialling a link to it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use http::Uri;
use hyper_util::rt::TokioIo;
use kbind_api::tunnel::{MAX_LINE, PATH, Request};
use kbind_link::websocket::{self, READ_AHEAD, Transport};
use kbind_link::{Budget, Driver, Link, Pipe};
use kube::Config;
use kube::client::ConfigExt;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::io::BufReader;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::task::AbortOnDropHandle;
use tower::{BoxError, Service};

use crate::failure::causes;
use crate::path::{self, ConnectError, Connector};
use crate::proxy;

/// For TCP, TLS and the upgrade together.
const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Endpoint {
    origin: Uri,
    /// The same with a WebSocket's scheme and the tunnel's path.
    url: Uri,
    path: Connector,
    tls: Option<(TlsConnector, ServerName<'static>)>,
}

impl Endpoint {
    /// `origin` is an https URL with no path, or an http one on loopback. Without a PEM `ca`, the
    /// system's roots count. `HTTPS_PROXY` and `NO_PROXY` apply.
    pub fn new(origin: &str, ca: Option<&[u8]>) -> Result<Self, ConnectError> {
        if !origin.starts_with("https://") && !proxy::is_loopback(origin) {
            return Err(ConnectError::Tunnel(
                "its URL must begin with https://".to_owned(),
            ));
        }
        Self::build(origin, None, ca)
    }

    /// The same within the provider's cluster, where plain http will do and no proxy applies. A
    /// certificate there has the `name` that consumers know, and not the URL's host.
    pub fn inside(origin: &str, name: &str, ca: Option<&[u8]>) -> Result<Self, ConnectError> {
        Self::build(origin, Some(name), ca)
    }

    fn build(origin: &str, name: Option<&str>, ca: Option<&[u8]>) -> Result<Self, ConnectError> {
        let invalid = |why: &dyn std::fmt::Display| ConnectError::Tunnel(why.to_string());
        let origin: Uri = origin.parse().map_err(|error| invalid(&error))?;
        let (scheme, host) = match (origin.scheme_str(), origin.authority()) {
            (Some("https"), Some(host)) => ("wss", host),
            (Some("http"), Some(host)) => ("ws", host),
            _ => return Err(invalid(&"its URL must begin with https://")),
        };
        let mut config = Config::new(origin.clone());
        if name.is_none() {
            config.proxy_url = proxy::from_env(&origin).map_err(|error| invalid(&error))?;
        }
        if let Some(pem) = ca {
            let roots = CertificateDer::pem_slice_iter(pem).map(|root| root.map(|it| it.to_vec()));
            let roots = roots.collect::<Result<_, _>>();
            config.root_cert = Some(roots.map_err(|_| invalid(&"its CA is not PEM"))?);
        }
        let path = path::to_server(&config)?;
        let mut tls = None;
        if scheme == "wss" {
            let connector = TlsConnector::from(Arc::new(config.rustls_client_config()?));
            tls = Some((connector, server_name(name.unwrap_or(host.host()))?));
        }
        let url = format!("{scheme}://{host}{PATH}").parse();
        Ok(Self {
            url: url.map_err(|error| invalid(&error))?,
            origin,
            path,
            tls,
        })
    }

    /// The error names the tunnel and the cause, and never the token.
    pub async fn dial(&self, token: &str, budget: Budget) -> Result<(Link, Driver), String> {
        let dial = async {
            let transport = self.transport().await?;
            Ok(websocket::connect(transport, self.url.clone(), token, budget).await?)
        };
        let outcome: Result<_, BoxError> = timeout(DEADLINE, Box::pin(dial))
            .await
            .unwrap_or_else(|_| Err("no answer in time".into()));
        outcome.map_err(|error| format!("cannot open {}: {}", self.url, causes(&*error)))
    }

    /// Makes one request on a link of its own, and gives as many of the answer's last lines as fit
    /// into `max_bytes`.
    pub async fn last_lines(
        &self,
        token: &str,
        request: &Request,
        max_bytes: usize,
    ) -> Result<String, String> {
        let (link, driver) = self.dial(token, Budget::default()).await?;
        let _driver =
            AbortOnDropHandle::new(tokio::spawn(async move { driver.run(&mut |_| {}).await }));
        let (mut lines, mut kept, mut bytes) = (lines(&link, request), VecDeque::new(), 0);
        while let Some(line) = lines.try_next().await.map_err(|error| error.to_string())? {
            bytes += line.len() + 1;
            kept.push_back(line + "\n");
            while bytes > max_bytes
                && let Some(oldest) = kept.pop_front()
            {
                bytes -= oldest.len();
            }
        }
        Ok(kept.into_iter().collect())
    }

    async fn transport(&self) -> Result<Box<dyn Transport>, BoxError> {
        let mut path = self.path.clone();
        futures::future::poll_fn(|context| path.poll_ready(context)).await?;
        let socket = TokioIo::new(path.call(self.origin.clone()).await?);
        let socket = BufReader::with_capacity(READ_AHEAD, socket);
        let Some((tls, name)) = &self.tls else {
            return Ok(Box::new(socket));
        };
        let mut socket = tls.connect(name.clone(), socket).await?;
        // The link hands over one message at a time, which should leave in one write.
        socket.get_mut().1.set_buffer_limit(None);
        Ok(Box::new(socket))
    }
}

/// The lines with which the server answers a request for Services or for logs.
pub fn lines(link: &Link, request: &Request) -> FramedRead<Pipe, LinesCodec> {
    let pipe = Pipe::new(|socket| link.open(request.to_json(), socket));
    FramedRead::new(pipe, LinesCodec::new_with_max_length(MAX_LINE))
}

fn server_name(host: &str) -> Result<ServerName<'static>, ConnectError> {
    ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
        .map_err(|_| ConnectError::ServerName(host.to_owned()))
}
