//! Calls on objects of any kind, as bytes: no parse but the caller's own, and the server's
//! `Retry-After` kept.

use std::fmt::Write;
use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Limited};
use kube::Client;
use kube::client::Body;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;

use crate::failure::{Failure, causes};
use crate::untrusted;

/// The largest answer that is read. The other side may not be trusted with our memory.
const MAX_ANSWER: usize = 256 << 20;

pub const JSON: &str = "application/json";
/// Asks for an object's metadata alone.
pub const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
pub const APPLY_PATCH: &str = "application/apply-patch+yaml";
pub const MERGE_PATCH: &str = "application/merge-patch+json";
pub const JSON_PATCH: &str = "application/json-patch+json";

/// `text` as one segment of a path, or one value of a query.
pub fn escape(text: &str) -> impl std::fmt::Display {
    const KEEP: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, KEEP)
}

/// The JSON text `json` as the body of a request of that type.
///
/// The API server reads an apply as YAML, which refuses or folds some characters that JSON allows
/// in a string. They occur nowhere else in JSON, so they can be escaped blindly.
pub fn encode(content_type: &str, json: Vec<u8>) -> Vec<u8> {
    let special = |c| {
        matches!(
            c,
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
    };
    let text = match str::from_utf8(&json) {
        Ok(text) if content_type == APPLY_PATCH && text.contains(special) => text,
        _ => return json,
    };
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if special(c) {
            let _ = write!(escaped, "\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped.into_bytes()
}

/// Reads `path`.
pub async fn get<T: DeserializeOwned>(client: &Client, path: &str) -> Result<T, Failure> {
    get_as(client, path, JSON).await
}

/// Reads `path` in the representation that `accept` names.
pub async fn get_as<T: DeserializeOwned>(
    client: &Client,
    path: &str,
    accept: &str,
) -> Result<T, Failure> {
    parse(open(client, path, accept).await?).await
}

/// Writes to `path`, and reads the answer.
pub async fn send<T: DeserializeOwned>(
    client: &Client,
    method: Method,
    path: &str,
    content_type: &str,
    body: Vec<u8>,
) -> Result<T, Failure> {
    let body = encode(content_type, body);
    let request = Request::builder()
        .method(method)
        .uri(path)
        .header(ACCEPT, JSON)
        .header(CONTENT_TYPE, content_type);
    parse(call(client, request.body(body.into())).await?).await
}

/// Begins to read `path`, for an answer that is taken in pieces.
pub async fn open(client: &Client, path: &str, accept: &str) -> Result<Response<Body>, Failure> {
    call(
        client,
        Request::get(path)
            .header(ACCEPT, accept)
            .body(Body::empty()),
    )
    .await
}

async fn call(
    client: &Client,
    request: http::Result<Request<Body>>,
) -> Result<Response<Body>, Failure> {
    let request = request.map_err(|error| Failure::unanswered(causes(&error)))?;
    if !request.uri().path().split('/').skip(1).all(is_name) {
        return Err(Failure::answered(
            404,
            None,
            b"nothing can have such a name",
        ));
    }
    let (head, body) = client.send(request).await?.into_parts();
    if head.status.is_success() {
        return Ok(Response::from_parts(head, body));
    }
    let seconds = head
        .headers
        .get(RETRY_AFTER)
        .and_then(|v| v.to_str().ok()?.parse().ok());
    let text = collect(body).await.unwrap_or_default();
    Err(Failure::answered(
        head.status.as_u16(),
        seconds.map(Duration::from_secs),
        &text,
    ))
}

/// Whether a segment of a path can name anything. The API server unescapes a path before it routes
/// it, so `a%2Fstatus` would reach a subresource of `a`, and an empty name the whole collection.
fn is_name(segment: &str) -> bool {
    !matches!(segment, "" | "." | "..") && !segment.contains("%2F")
}

async fn parse<T: DeserializeOwned>(answer: Response<Body>) -> Result<T, Failure> {
    Ok(untrusted::parse(&collect(answer.into_body()).await?)?)
}

async fn collect(body: Body) -> Result<hyper::body::Bytes, Failure> {
    match Limited::new(body, MAX_ANSWER).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) => Err(Failure::unanswered(causes(error.as_ref()))),
    }
}
