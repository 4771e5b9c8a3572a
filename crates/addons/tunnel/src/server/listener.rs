//! From a TCP connection to a link or a call of a verb: TLS if asked for, one HTTP request, and its token.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kbind_api::tunnel::{DATA_PLANE, PATH};
use kbind_link::websocket::{self, READ_AHEAD, Transport};
use kbind_service::panics;
use tokio::io::BufReader;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, mpsc, watch};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::access::{Caller, Refusal};
use super::data_plane::{self, Address, Body, Exchange, Who};
use super::limits::Tenant;
use super::refusal::Refused;
use super::session::{Session, Shared};
use crate::accept;

const HANDSHAKE: Duration = Duration::from_secs(10);
/// With more handshakes than this, the oldest is dropped. So silent clients cannot keep others out.
const MAX_HANDSHAKES: usize = 512;
const MAX_HEADER_BYTES: usize = 32 << 10;
/// No watch tells when the access of one of the provider's own users ends.
const MAX_CALL: Duration = Duration::from_hours(1);

/// A call's tenant, if it is a tenant's, and its place within the limits.
type Admission = (Option<Caller>, (Arc<Tenant>, OwnedSemaphorePermit));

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
    let (admit, mut admitted) = mpsc::unbounded_channel();
    let (shared, exchange) = (server.clone(), Arc::new(Exchange::default()));
    let own = exchange.clone();
    let answer = service_fn(move |request: Request<Incoming>| {
        let (server, exchange, admit) = (shared.clone(), own.clone(), admit.clone());
        async move {
            let answer = if request.uri().path().starts_with(DATA_PLANE) {
                call(&server, request, &exchange, &admit).await
            } else {
                upgrade(&server, request).await.map(data_plane::whole)
            };
            Ok::<_, Infallible>(answer.unwrap_or_else(|it| data_plane::whole(it.into_response())))
        }
    });
    let mut http = http1::Builder::new();
    let connection = http
        .max_buf_size(MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(transport), answer);
    let mut connection = Box::pin(connection.with_upgrades());
    let (caller, place) = tokio::select! {
        ended = &mut connection => return ended.ok(),
        admission = admitted.recv() => admission?,
    };
    // A call is no handshake: it lasts for as long as its caller's access does.
    let sessions = server.sessions.clone();
    sessions.spawn(panics::contain(async move {
        let (_place, (_sender, renewals)) = (place, watch::channel(String::new()));
        let ended = async {
            match caller {
                Some(caller) => drop(server.access.until_ended(caller, renewals).await),
                None => sleep(MAX_CALL).await,
            }
        };
        tokio::select! {
            () = async { connection.await.ok(); exchange.finish().await } => {}
            () = ended => {}
            () = server.out_of_time.cancelled() => {}
        }
    }));
    Some(())
}

fn token<B>(request: &Request<B>) -> &str {
    let header = request.headers().get(AUTHORIZATION);
    let token = header.and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    token.unwrap_or_default()
}

async fn call(
    server: &Shared,
    request: Request<Incoming>,
    exchange: &Exchange,
    admit: &mpsc::UnboundedSender<Admission>,
) -> Result<Response<Body>, Refused> {
    if token(&request).is_empty() {
        let message = "the request has no bearer token";
        return Err(Refused::new(StatusCode::UNAUTHORIZED, message));
    }
    let address = Address::parse(request.uri())?;
    let (who, caller, account) = if address.namespace.is_some() {
        let caller = server.access.admit(token(&request)).await?;
        let (claims, tenant) = (caller.claims.clone(), caller.claims.tenant.clone());
        (Who::Tenant(claims), Some(caller), tenant)
    } else {
        let user = server.access.authenticate(token(&request), &[]).await;
        let user = user.map_err(|refusal| match refusal {
            Refusal::Rejected => {
                let message = "an Instance takes a token that the provider's API server accepts";
                Refused::new(StatusCode::UNAUTHORIZED, message)
            }
            other @ Refusal::Unavailable(_) => other.into(),
        })?;
        let account = format!("user {}", user.username.as_deref().unwrap_or_default());
        (Who::User(user), None, account)
    };
    let tenant = server.tenants.get(&account);
    let place = tenant.calls.take().map_err(Refused::over_limit)?;
    // The receiver is there for as long as the connection is.
    let _ = admit.send((caller, (tenant, place)));
    data_plane::call(server, &who, &address, request, exchange).await
}

async fn upgrade(
    server: &Arc<Shared>,
    mut request: Request<Incoming>,
) -> Result<Response<String>, Refused> {
    let (upgraded, request) = (hyper::upgrade::on(&mut request), request.map(drop));
    if request.uri().path() != PATH {
        let message = format!("a kbind tunnel serves only {PATH} and {DATA_PLANE}");
        return Err(Refused::new(StatusCode::NOT_FOUND, message));
    }
    let answer = websocket::agree(&request).map_err(|why| {
        let message = format!("this is a kbind tunnel, and the request asks for no link ({why}); a proxy in front must pass WebSockets on");
        Refused::new(StatusCode::UPGRADE_REQUIRED, message)
    })?;
    let caller = server.access.admit(token(&request)).await?;
    let session = Session::new(server, &caller).map_err(Refused::over_limit)?;
    server.sessions.spawn(panics::contain(async move {
        if let Ok(upgraded) = upgraded.await {
            session.run(Box::new(TokioIo::new(upgraded)), caller).await;
        }
    }));
    Ok(answer.map(|()| String::new()))
}
