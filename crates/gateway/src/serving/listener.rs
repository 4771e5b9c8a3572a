//! Accepts connections, with TLS if asked, and drains them at shutdown.

use std::{io, net::SocketAddr, os::fd::AsFd, sync::Arc, time::Duration};

use axum::{Extension, Router, extract::ConnectInfo};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
    service::TowerToHyperService,
};
use kbind_service::panics;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket},
    sync::Semaphore,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::Layer;

use super::budget::{Budget, Share};
use crate::rate_limit::Requester;

const HANDSHAKE: Duration = Duration::from_secs(10);
/// For a request's headers to arrive. It also bounds idle time, so it is longer than the 60 s
/// for which most load balancers reuse a connection.
const HEADERS: Duration = Duration::from_secs(75);
const MAX_HEADER_BYTES: usize = 64 << 10;
/// For each direction. The kernel would grow them to megabytes, which count as the pod's memory.
const SOCKET_BUFFER: u32 = 64 << 10;
/// How long a connection that is shed has to send the answer that says why.
const SHED_GRACE: Duration = Duration::from_millis(10);
/// Connections that are accepted and not yet read from. More would push out of the budget those
/// that have not been read yet.
const UNSTARTED: usize = 32;
/// This is below the time that a service is given to end.
const DRAIN: Duration = Duration::from_secs(15);

pub async fn serve(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    router: Router,
    shutdown: CancellationToken,
) {
    if let Err(error) = bound_buffers(&listener) {
        tracing::warn!(%error, "cannot set the size of socket buffers");
    }
    let (connections, budget) = (TaskTracker::new(), Budget::default());
    let unstarted = Arc::new(Semaphore::new(UNSTARTED));
    while let Some(accepted) = shutdown.run_until_cancelled(listener.accept()).await {
        let (stream, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                // Most likely the process has no file descriptor left.
                for _ in 0..64 {
                    budget.shed();
                }
                tokio::time::sleep(Duration::from_millis(20)).await;
                continue;
            }
        };
        // Without it, only latency suffers.
        let _ = stream.set_nodelay(true);
        let (tls, router, shutdown) = (tls.clone(), router.clone(), shutdown.clone());
        let place = Arc::clone(&unstarted).acquire_owned().await;
        let share = Arc::new(budget.open(Requester::address(peer.ip().to_canonical())));
        // HTTP/1.1 runs each request in the task of its connection. A panic there closes that
        // connection and no other.
        connections.spawn(panics::contain(async move {
            drop(place);
            let Some(tls) = tls else {
                return serve_connection(stream, peer, share, router, shutdown).await;
            };
            let handshake = tokio::select! {
                handshake = timeout(HANDSHAKE, tls.accept(stream)) => handshake,
                () = share.shed.cancelled() => return,
                () = shutdown.cancelled() => return,
            };
            if let Ok(Ok(stream)) = handshake {
                serve_connection(stream, peer, share, router, shutdown).await;
            }
        }));
    }
    drop(listener);
    connections.close();
    if timeout(DRAIN, connections.wait()).await.is_err() {
        tracing::warn!(
            connections = connections.len(),
            "ending with requests in flight"
        );
    }
}

/// Sets the size of the socket buffers, which each connection inherits.
fn bound_buffers(listener: &TcpListener) -> io::Result<()> {
    let socket = TcpSocket::from_std_stream(listener.as_fd().try_clone_to_owned()?.into());
    socket.set_send_buffer_size(SOCKET_BUFFER)?;
    socket.set_recv_buffer_size(SOCKET_BUFFER)
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: SocketAddr,
    share: Arc<Share>,
    router: Router,
    shutdown: CancellationToken,
) {
    // HTTP/1.1 alone: its header deadline then covers a client that connects and says nothing.
    let mut builder = Builder::new(TokioExecutor::new()).http1_only();
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADERS)
        .max_buf_size(MAX_HEADER_BYTES);
    let shed = share.shed.clone();
    let router = Extension(share).layer(router);
    let service = TowerToHyperService::new(Extension(ConnectInfo(peer)).layer(router));
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    // An error here is the client's: it left, or spoke no HTTP.
    tokio::select! {
        _ = connection.as_mut() => return,
        () = shutdown.cancelled() => {}
        () = shed.cancelled() => {}
    }
    connection.as_mut().graceful_shutdown();
    if shed
        .run_until_cancelled(connection.as_mut())
        .await
        .is_none()
    {
        let _ = timeout(SHED_GRACE, connection).await;
    }
}

#[cfg(test)]
mod tests {
    use axum::routing::get;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpStream,
    };

    use super::*;

    #[tokio::test]
    async fn a_panic_in_a_request_closes_only_its_connection() {
        async fn fail() {
            panic!("a handler has a bug");
        }
        let router = Router::new().route("/panic", get(fail)).route(
            "/contained",
            get(async || panics::is_contained().to_string()),
        );
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve(listener, None, router, CancellationToken::new()));
        let answer_to = async |path: &str| {
            let mut stream = TcpStream::connect(address).await.unwrap();
            let request = format!("GET {path} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n");
            stream.write_all(request.as_bytes()).await.unwrap();
            let mut answer = String::new();
            stream.read_to_string(&mut answer).await.unwrap();
            answer
        };
        assert_eq!(answer_to("/panic").await, "");
        let answer = answer_to("/contained").await;
        assert!(answer.ends_with("\r\n\r\ntrue"), "{answer}");
    }
}
