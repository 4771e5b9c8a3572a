//! From a TCP connection to a link: TLS if asked for, one HTTP request, and its token.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::header::{AUTHORIZATION, CONNECTION, CONTENT_TYPE};
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kbind_api::tunnel::PATH;
use kbind_link::websocket::{self, READ_AHEAD, REFUSAL, Transport};
use kbind_service::panics;
use tokio::io::BufReader;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::access::Refusal;
use super::session::{Session, Shared};
use crate::accept;
use crate::metrics::{self, Cause};

const HANDSHAKE: Duration = Duration::from_secs(10);
/// With more handshakes than this, the oldest is dropped. So silent clients cannot keep others out.
const MAX_HANDSHAKES: usize = 512;
const MAX_HEADER_BYTES: usize = 32 << 10;

type Refused = (StatusCode, String);

pub async fn serve(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    server: &Arc<Shared>,
) -> Infallible {
    let mut handshakes = VecDeque::<AbortHandle>::new();
    loop {
        let (socket, _) = accept::next(&listener).await;
        handshakes.retain(|it| !it.is_finished());
        if handshakes.len() >= MAX_HANDSHAKES
            && let Some(oldest) = handshakes.pop_front()
        {
            oldest.abort();
        }
        let handshake = timeout(HANDSHAKE, handshake(socket, tls.clone(), server.clone()));
        handshakes.push_back(tokio::spawn(panics::contain(handshake)).abort_handle());
    }
}

/// An error here is the client's: it left, or spoke no HTTP.
async fn handshake(socket: TcpStream, tls: Option<TlsAcceptor>, server: Arc<Shared>) -> Option<()> {
    let socket = BufReader::with_capacity(READ_AHEAD, socket);
    let transport: Box<dyn Transport> = match tls {
        Some(tls) => {
            let mut socket = tls.accept(socket).await.ok()?;
            // The link hands over one message at a time, which should leave in one write.
            socket.get_mut().1.set_buffer_limit(None);
            Box::new(socket)
        }
        None => Box::new(socket),
    };
    let answer = service_fn(|request| async {
        Ok::<_, Infallible>(upgrade(&server, request).await.unwrap_or_else(refusal))
    });
    let mut http = http1::Builder::new();
    let connection = http
        .max_buf_size(MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(transport), answer);
    connection.with_upgrades().await.ok()
}

async fn upgrade(
    server: &Arc<Shared>,
    mut request: Request<Incoming>,
) -> Result<Response<String>, Refused> {
    let (upgraded, request) = (hyper::upgrade::on(&mut request), request.map(drop));
    if request.uri().path() != PATH {
        return Err((
            StatusCode::NOT_FOUND,
            format!("a kbind tunnel serves only {PATH}"),
        ));
    }
    let answer = websocket::agree(&request).map_err(|why| {
        let message = format!("this is a kbind tunnel, and the request asks for no link ({why}); a proxy in front must pass WebSockets on");
        (StatusCode::UPGRADE_REQUIRED, message)
    })?;
    let token = request.headers().get(AUTHORIZATION);
    let token = token.and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let caller = server.access.admit(token.unwrap_or_default()).await;
    let caller = caller.map_err(|refusal| {
        let (status, message) = match refusal {
            Refusal::Rejected => (
                StatusCode::UNAUTHORIZED,
                "the token is not one for the tunnel, has expired, or its Grant has been revoked",
            ),
            Refusal::Unavailable(failure) => {
                tracing::warn!("cannot review a token: {failure}");
                (
                    StatusCode::SERVICE_UNAVAILABLE,
                    "the provider cannot check the token just now",
                )
            }
        };
        metrics::failed(Cause::Token, message);
        (status, message.to_owned())
    })?;
    let session = Session::new(server, &caller).map_err(|message| {
        metrics::failed(Cause::Limit, &message);
        (StatusCode::TOO_MANY_REQUESTS, message)
    })?;
    server.sessions.spawn(panics::contain(async move {
        if let Ok(upgraded) = upgraded.await {
            session.run(Box::new(TokioIo::new(upgraded)), caller).await;
        }
    }));
    Ok(answer.map(|()| String::new()))
}

fn refusal((status, message): Refused) -> Response<String> {
    let reason = HeaderValue::from_str(&message).map(|value| (REFUSAL, value));
    let mut answer = Response::new(message + "\n");
    *answer.status_mut() = status;
    let plain = [(CONNECTION, "close"), (CONTENT_TYPE, "text/plain")];
    let plain = plain.map(|(name, value)| (name, HeaderValue::from_static(value)));
    answer.headers_mut().extend(plain.into_iter().chain(reason));
    answer
}
