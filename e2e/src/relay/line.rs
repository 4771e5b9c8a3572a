//! The connections: TLS and HTTP/2 on both sides, and the faults of the network itself.

use std::{
    sync::{Arc, Mutex},
    time::Instant,
};

use anyhow::Result;
use hyper::{server::conn::http2, service::service_fn};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo},
};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::{
    io,
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{Shared, exchange};
use crate::{Cluster, machine::lock};

/// As kube-apiserver.
const STREAMS: u32 = 100;

pub(super) struct Line {
    acceptor: TlsAcceptor,
    upstream: ClientConfig,
    fates: Mutex<Fates>,
    /// Each open connection holds a clone.
    open: Arc<()>,
}

/// What can befall a connection. It keeps those that were in force when it was accepted.
#[derive(Clone, Default)]
pub(super) struct Fates {
    pub closed: CancellationToken,
    pub silent: CancellationToken,
}

impl Line {
    pub fn new(cluster: &Cluster) -> Result<Self> {
        let identity = cluster.authority()?.server(&["127.0.0.1"])?;
        let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut server = identity.server_config()?;
        server.alpn_protocols = vec![b"h2".into()];
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(cluster.ca_pem().as_bytes())?)?;
        Ok(Self {
            acceptor: Arc::new(server).into(),
            upstream: ClientConfig::builder_with_provider(crypto)
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots)
                .with_no_client_auth(),
            fates: Mutex::default(),
            open: Arc::default(),
        })
    }

    pub fn fates(&self) -> Fates {
        lock(&self.fates).clone()
    }

    pub fn reopen(&self) {
        let Fates { closed, silent } = &mut *lock(&self.fates);
        for fate in [closed, silent] {
            if fate.is_cancelled() {
                *fate = CancellationToken::new();
            }
        }
    }

    pub fn connections(&self) -> usize {
        Arc::strong_count(&self.open) - 1
    }

    fn client(&self) -> exchange::Upstream {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let tls = HttpsConnectorBuilder::new()
            .with_tls_config(self.upstream.clone())
            .https_only()
            .enable_http2()
            .wrap_connector(tcp);
        Client::builder(TokioExecutor::new())
            .http2_only(true)
            .build(tls)
    }
}

pub(super) async fn listen(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let (shared, fates) = (shared.clone(), shared.line.fates());
        connections.spawn(async move {
            let _open = shared.line.open.clone();
            let carried = carry(socket, &fates.silent, &shared);
            fates.closed.run_until_cancelled(carried).await
        });
    }
}

async fn carry(socket: TcpStream, silent: &CancellationToken, shared: &Arc<Shared>) -> Result<()> {
    socket.set_nodelay(true)?;
    // A second handle keeps the socket open when the server that owns the first is dropped.
    let socket = socket.into_std()?;
    let served = serve(TcpStream::from_std(socket.try_clone()?)?, shared);
    if silent.run_until_cancelled(served).await.is_none() {
        io::copy(&mut TcpStream::from_std(socket)?, &mut io::sink()).await?;
    }
    Ok(())
}

async fn serve(socket: TcpStream, shared: &Arc<Shared>) -> Result<()> {
    let (connected, upstream) = (Instant::now(), shared.line.client());
    let tls = shared.line.acceptor.accept(socket).await?;
    let service = service_fn(|request| {
        exchange::handle(shared.clone(), upstream.clone(), connected, request)
    });
    Ok(http2::Builder::new(TokioExecutor::new())
        .max_concurrent_streams(STREAMS)
        .serve_connection(TokioIo::new(tls), service)
        .await?)
}
