//! What happens to every request: rate, origin, size and deadline on the way in; one form of
//! error, safe headers, a metric and a log line on the way out.

mod budget;
mod listener;

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Extension, Router,
    body::{HttpBody, to_bytes},
    extract::{ConnectInfo, MatchedPath, Request},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
};
use budget::{MAX_WORKING, Share};
use futures::TryStreamExt;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use kbind_api::gateway::paths;
pub use listener::serve;
use tokio::time::timeout;

use crate::{
    app::{App, State},
    error::{Error, Result},
    login::Credential,
    metrics,
    rate_limit::{Requester, client_address},
};

/// The largest body, and how a refusal words that.
const MAX_BODY: (usize, &str) = (1 << 20, "1 MiB");
/// The same for the route that gives tokens, which needs no login.
const MAX_ASSERTION: (usize, &str) = (4 << 10, "4 KiB");
const BODY_DEADLINE: Duration = Duration::from_secs(10);
/// Above the 30 s for which a bind waits, so that its own message comes first.
const DEADLINE: Duration = Duration::from_secs(55);

/// Each is set unless the answer has its own.
const HEADERS: [(HeaderName, &str); 4] = [
    (header::CACHE_CONTROL, "no-store"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::X_FRAME_OPTIONS, "DENY"),
];

/// Where a request came from.
#[derive(Clone, Copy)]
pub struct ClientAddress(pub IpAddr);

pub fn guarded(app: &Arc<App>, routes: Router<Arc<App>>) -> Router {
    routes
        .layer(from_fn_with_state(Arc::clone(app), guard))
        .with_state(Arc::clone(app))
}

async fn guard(
    app: State,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    Extension(share): Extension<Arc<Share>>,
    request: Request,
    next: Next,
) -> Response {
    let began = Instant::now();
    // Never the path, which may hold a pickup token.
    let route = request.extensions().get::<MatchedPath>().cloned();
    let route = route.as_ref().map_or("unknown", MatchedPath::as_str);
    let method = request.method().clone();

    let answer = async {
        let request = admit(&app, peer.ip(), &share, route, request).await?;
        let response = timeout(DEADLINE, next.run(request)).await;
        response.map_err(|_| Error::timeout("the request took too long: the provider's API server may be unavailable; try again shortly"))
    };
    let mut response = with_error_body(answer.await.into_response()).await;

    let size = response.body().size_hint().lower();
    share.wait(None, size.try_into().unwrap_or(usize::MAX));

    let status = response.status();
    match response.extensions().get::<Error>() {
        Some(error) if status.is_server_error() => {
            tracing::warn!(%method, route, status = status.as_u16(), error = error.message, "a request failed");
        }
        _ => tracing::debug!(%method, route, status = status.as_u16(), "answered"),
    }
    metrics::request(route, &method, status, began.elapsed());
    response
        .headers_mut()
        .insert(header::CONTENT_SECURITY_POLICY, app.policy.clone());
    let retry = matches!(status.as_u16(), 429 | 503).then_some((header::RETRY_AFTER, "1"));
    for (name, value) in HEADERS.into_iter().chain(retry) {
        response
            .headers_mut()
            .entry(name)
            .or_insert(HeaderValue::from_static(value));
    }
    response
}

async fn admit(
    app: &App,
    peer: IpAddr,
    share: &Share,
    route: &str,
    request: Request,
) -> Result<Request> {
    let (mut parts, body) = request.into_parts();
    let address = client_address(peer, &parts.headers, app.flags.trusted_proxies);
    let credential = app.login.credential(&parts.headers);
    let key = match &credential {
        Credential::Known(caller) => Requester::Subject(caller.subject()),
        _ => Requester::address(address),
    };
    if route != paths::HEALTHZ && !app.limiter.allows(&key) {
        let message = format!(
            "too many requests: the limit is {} a second; wait, then try again",
            app.flags.rate_limit
        );
        return Err(Error::new(StatusCode::TOO_MANY_REQUESTS, message));
    }
    // No other site can make a browser send an Authorization header.
    if !parts.method.is_safe()
        && !parts.headers.contains_key(header::AUTHORIZATION)
        && is_cross_origin(&parts.headers, &app.origin)
    {
        return Err(Error::forbidden(format!(
            "this request came from another site; open {} and try there",
            app.origin
        )));
    }
    parts.extensions.insert(credential);
    parts.extensions.insert(ClientAddress(address));

    share.wait(Some(&key), 0);
    let limit = if route == paths::TOKEN {
        MAX_ASSERTION
    } else {
        MAX_BODY
    };
    let body = timeout(BODY_DEADLINE, receive(body, share, limit));
    let body = share.shed.run_until_cancelled(body).await;
    let body = body.ok_or_else(overloaded)?.map_err(|_| {
        Error::new(
            StatusCode::REQUEST_TIMEOUT,
            "the body did not arrive within 10 s",
        )
    })??;
    if !share.work(&key, body.capacity()) {
        return Err(overloaded());
    }
    Ok(Request::from_parts(parts, body.into()))
}

fn overloaded() -> Error {
    Error::new(
        StatusCode::TOO_MANY_REQUESTS,
        format!(
            "too many requests at once: a caller may have {MAX_WORKING}, and fewer while the gateway is full; wait, then try again"
        ),
    )
}

async fn receive(
    body: axum::body::Body,
    share: &Share,
    (limit, words): (usize, &str),
) -> Result<Vec<u8>> {
    let too_large = || {
        Error::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is larger than {words}, or was cut off"),
        )
    };
    let (mut chunks, mut whole) = (body.into_data_stream(), Vec::new());
    while let Some(chunk) = chunks.try_next().await.map_err(|_| too_large())? {
        if whole.len() + chunk.len() > limit {
            return Err(too_large());
        }
        whole.extend_from_slice(&chunk);
        share.wait(None, whole.capacity());
    }
    Ok(whole)
}

/// Every browser sends one of the two headers with a write. A program that sends neither chose
/// its cookies itself.
fn is_cross_origin(headers: &HeaderMap, ours: &str) -> bool {
    let text = |name: &str| {
        headers
            .get(name)
            .map(|value| value.to_str().unwrap_or_default())
    };
    match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        // The second form is a port-forward, or another name of the gateway.
        (None, Some(origin)) => {
            origin != ours
                && origin
                    .split_once("://")
                    .is_none_or(|(_, host)| Some(host) != text("host"))
        }
        (None, None) => false,
    }
}

/// Gives the router's and the extractors' own refusals the form of ours.
async fn with_error_body(response: Response) -> Response {
    let status = response.status();
    // A form that comes back with its problem is already what a person should see.
    let is_page = response.headers().get(header::CONTENT_TYPE);
    let is_page = is_page.is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
    if status.as_u16() < 400 || is_page || response.extensions().get::<Error>().is_some() {
        return response;
    }
    let text = to_bytes(response.into_body(), 4096)
        .await
        .unwrap_or_default();
    let message = match status {
        StatusCode::NOT_FOUND => "there is nothing at this address".to_owned(),
        StatusCode::METHOD_NOT_ALLOWED => format!(
            "this route does not take that method; see {}",
            paths::OPENAPI
        ),
        _ if text.is_empty() => status.to_string(),
        _ => String::from_utf8_lossy(&text).into_owned(),
    };
    Error::new(status, message).into_response()
}
