//! What the three roles share of HTTP. Errors are plain text.

use std::io;
use std::net::SocketAddr;

use axum::Router;
use axum::body::Body;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER};
use axum::http::{Request, StatusCode};
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

/// How much of a body that is too large is still read, so that its sender gets to hear why.
const MAX_DRAINED: usize = 256 << 20;

pub type Result<T> = std::result::Result<T, Refused>;

#[derive(Debug)]
pub struct Refused(pub StatusCode, pub String);

pub fn bad(message: impl Into<String>) -> Refused {
    Refused(StatusCode::BAD_REQUEST, message.into())
}

pub fn conflict(message: impl Into<String>) -> Refused {
    Refused(StatusCode::CONFLICT, message.into())
}

pub fn missing(message: impl Into<String>) -> Refused {
    Refused(StatusCode::NOT_FOUND, message.into())
}

pub fn too_large(message: impl Into<String>) -> Refused {
    Refused(StatusCode::PAYLOAD_TOO_LARGE, message.into())
}

impl From<io::Error> for Refused {
    fn from(error: io::Error) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let again = (self.0 == StatusCode::SERVICE_UNAVAILABLE).then_some([(RETRY_AFTER, "1")]);
        (self.0, again, self.1 + "\n").into_response()
    }
}

/// Reads a request's JSON, whatever its content type. An empty body stands for `{}`.
pub async fn read<T: DeserializeOwned>(mut body: Body, limit: usize) -> Result<T> {
    let (mut bytes, mut seen) = (Vec::new(), 0);
    while let Some(frame) = body.frame().await.filter(|_| seen < MAX_DRAINED) {
        let frame = frame.map_err(|error| bad(error.to_string()))?;
        let data = frame.into_data().unwrap_or_default();
        seen += data.len();
        if seen <= limit {
            bytes.extend_from_slice(&data);
        }
    }
    if seen > limit {
        return Err(too_large(format!(
            "the request is larger than {} MiB",
            limit >> 20
        )));
    }
    let json = if bytes.is_empty() { b"{}" } else { &*bytes };
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(json))
        .map_err(|error| bad(format!("the body is not valid: {error}")))
}

/// Does `work` to its end, even if the client leaves.
pub async fn detached<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    tokio::spawn(work).await.map_err(io::Error::other)?
}

/// Serves at the first of `addresses` that can be bound, until SIGTERM.
pub async fn serve(addresses: &[SocketAddr], routes: Router) -> io::Result<()> {
    let (listener, mut stop) = (
        TcpListener::bind(addresses).await?,
        signal(SignalKind::terminate())?,
    );
    tokio::select! {
        outcome = axum::serve(listener, routes) => outcome,
        _ = stop.recv() => Ok(()),
    }
}

/// Asks another role. If this is dropped, the other sees its client leave.
pub async fn ask<T: DeserializeOwned>(
    at: SocketAddr,
    path: &str,
    body: &impl Serialize,
) -> Result<T> {
    let away = |error: &dyn std::fmt::Display| {
        let message =
            format!("a container of the instance does not answer, and may be starting ({error})");
        Refused(StatusCode::SERVICE_UNAVAILABLE, message)
    };
    let body = Body::from(serde_json::to_vec(body).map_err(io::Error::other)?);
    let request =
        Request::post(format!("http://{at}{path}")).header(CONTENT_TYPE, "application/json");
    let request = request.body(body).map_err(io::Error::other)?;
    let client = Client::builder(TokioExecutor::new()).build_http();
    let answer = client
        .request(request)
        .await
        .map_err(|error| away(&error))?;
    let status = answer.status();
    let bytes = answer
        .collect()
        .await
        .map_err(|error| away(&error))?
        .to_bytes();
    if !status.is_success() {
        return Err(Refused(
            status,
            String::from_utf8_lossy(&bytes).trim().to_owned(),
        ));
    }
    Ok(serde_json::from_slice(&bytes).map_err(io::Error::other)?)
}
