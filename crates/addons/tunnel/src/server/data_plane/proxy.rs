//! Passes one request on to an instance, and its answer back, without buffering either.

use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Duration;

use http::header::{
    AUTHORIZATION, CONNECTION, HOST, PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, Version};
use http_body_util::BodyExt;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use kbind_api::templates::data_plane::Endpoint;
use kbind_client::failure::causes;
use kbind_controller::lock;
use kbind_dev::TOKEN_HEADER;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Body;
use crate::server::refusal::Refused;
use crate::server::session::dial;

/// For the beginning of an answer that is no stream. A sync may wait for a command, and then reload.
const DEADLINE: Duration = Duration::from_mins(8);

pub struct Upstream {
    pub address: SocketAddr,
    pub token: Option<HeaderValue>,
}

/// What goes on after an answer has begun. It ends when this is dropped.
#[derive(Default)]
pub struct Exchange {
    connections: Mutex<JoinSet<()>>,
    upgrades: Mutex<JoinSet<()>>,
}

/// Removes what is meant for one hop, and keeps an upgrade if it `upgrades`.
fn pass_on(headers: &mut HeaderMap, upgrades: bool) {
    let protocol = headers.get(UPGRADE).filter(|_| upgrades).cloned();
    let named = headers
        .get_all(CONNECTION)
        .iter()
        .filter_map(|it| it.to_str().ok());
    let named: Vec<_> = named
        .flat_map(|it| it.split(','))
        .map(|it| it.trim().to_owned())
        .collect();
    for name in named {
        headers.remove(name);
    }
    for name in [
        CONNECTION,
        UPGRADE,
        TE,
        TRANSFER_ENCODING,
        PROXY_AUTHORIZATION,
    ] {
        headers.remove(name);
    }
    headers.remove(TOKEN_HEADER);
    if let Some(protocol) = protocol {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, protocol);
    }
}

impl Exchange {
    /// Waits for an upgraded connection to end.
    pub async fn finish(&self) {
        let mut upgrades = std::mem::take(&mut *lock(&self.upgrades));
        while upgrades.join_next().await.is_some() {}
    }

    pub(super) async fn forward(
        &self,
        upstream: &Upstream,
        endpoint: &Endpoint,
        path: &str,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Refused> {
        let unreachable = |why: String| {
            Refused::new(
                StatusCode::BAD_GATEWAY,
                format!("the instance does not answer: {why}"),
            )
            .for_now()
        };
        let upgrades = request.headers().contains_key(UPGRADE) && endpoint.upgrade;
        let near = hyper::upgrade::on(&mut request);
        let uri = path
            .parse()
            .map_err(|_| Refused::new(StatusCode::BAD_REQUEST, "the path is not valid"));
        (*request.uri_mut(), *request.version_mut()) = (uri?, Version::HTTP_11);
        let headers = request.headers_mut();
        pass_on(headers, upgrades);
        headers.remove(AUTHORIZATION);
        if let Ok(host) = HeaderValue::try_from(upstream.address.to_string()) {
            headers.insert(HOST, host);
        }
        if let Some(token) = &upstream.token {
            headers.insert(TOKEN_HEADER, token.clone());
        }

        let socket = dial(upstream.address)
            .await
            .map_err(|(_, why)| unreachable(why))?;
        let handshake = http1::handshake(TokioIo::new(socket)).await;
        let (mut sender, connection) = handshake.map_err(|it| unreachable(causes(&it)))?;
        // The answer or its body tells of a failure.
        lock(&self.connections).spawn(async { drop(connection.with_upgrades().await) });
        let deadline = if endpoint.stream {
            Duration::MAX
        } else {
            DEADLINE
        };
        let answer = timeout(deadline, sender.send_request(request))
            .await
            .map_err(|_| {
                Refused::new(
                    StatusCode::GATEWAY_TIMEOUT,
                    "the instance has not answered within 8 minutes",
                )
            })?;
        let mut answer = answer.map_err(|it| unreachable(causes(&it)))?;

        let has_switched = answer.status() == StatusCode::SWITCHING_PROTOCOLS;
        if has_switched && !upgrades {
            return Err(Refused::new(
                StatusCode::BAD_GATEWAY,
                "the instance has switched protocols unasked",
            ));
        } else if has_switched {
            let far = hyper::upgrade::on(&mut answer);
            lock(&self.upgrades).spawn(async {
                if let Ok((near, far)) = tokio::try_join!(near, far) {
                    let _ = tokio::io::copy_bidirectional(
                        &mut TokioIo::new(near),
                        &mut TokioIo::new(far),
                    )
                    .await;
                }
            });
        }
        pass_on(answer.headers_mut(), has_switched);
        if endpoint.stream {
            // For an nginx in front of the tunnel.
            answer
                .headers_mut()
                .insert("x-accel-buffering", HeaderValue::from_static("no"));
        }
        Ok(answer.map(BodyExt::boxed))
    }
}
