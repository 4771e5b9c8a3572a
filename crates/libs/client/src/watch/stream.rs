//! One watch request, from its opening to its end.

use std::ops::Range;
use std::time::Duration;

use http_body_util::BodyExt;
use kube::Client;
use kube::core::Status;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout_at};

use super::{Event, Positioned, Query, Reader};
use crate::failure::Failure;
use crate::rest::{self, escape};

/// The seconds after which the server is asked to end a watch. Over HTTP/1.1 that end is the only
/// sign of life, so with [`SLACK`] they bound how long a dead path goes unnoticed.
const SHORT_TERM: Range<u64> = 40..50;
/// HTTP/2 has pings for that, and each renewal costs the server a request.
const LONG_TERM: Range<u64> = 180..280;
const SLACK: Duration = Duration::from_secs(5);
/// No API server stores an object near this size.
const MAX_EVENT: usize = 16 << 20;

pub enum End {
    /// The server ended it when it was asked to.
    Expired { is_http2: bool },
    /// It ended early, as it does when a server stops.
    Cut(Option<Failure>),
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    object: &'a RawValue,
}

/// Delivers the changes since `version`, and moves it on.
pub async fn read<T: DeserializeOwned>(
    client: &Client,
    query: &Query,
    version: &mut String,
    has_pings: bool,
    reader: &mut Reader<'_, impl FnMut(Event<T>)>,
) -> Result<End, Failure> {
    let seconds = fastrand::u64(if has_pings { LONG_TERM } else { SHORT_TERM });
    let url = query.url(&format!(
        "watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={}",
        escape(version)
    ));
    let accept = if query.metadata_only {
        rest::METADATA
    } else {
        rest::JSON
    };
    let term = Duration::from_secs(seconds);
    let due = Instant::now() + term;
    let answer = rest::open(client, &url, accept).await?;
    let is_http2 = answer.version() >= http::Version::HTTP_2;
    let mut body = answer.into_body();
    reader.tell(Event::Watching);
    let overdue = Instant::now() + term;
    let mut partial = Vec::new();
    loop {
        // A backlog that still flows is no silence.
        let frame = timeout_at(overdue.max(Instant::now()) + SLACK, body.frame())
            .await
            .map_err(|_| Failure::timed_out())?;
        let data = match frame {
            None if Instant::now() >= due => return Ok(End::Expired { is_http2 }),
            None => return Ok(End::Cut(None)),
            Some(Err(error)) => return Ok(End::Cut(Some(error.into()))),
            Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
        };
        for piece in data.split_inclusive(|byte| *byte == b'\n') {
            if partial.is_empty() && piece.ends_with(b"\n") {
                deliver(piece, version, reader)?;
                continue;
            }
            partial.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                deliver(&std::mem::take(&mut partial), version, reader)?;
            } else if partial.len() > MAX_EVENT {
                return Err(Failure::unanswered("a watch event is larger than 16 MiB"));
            }
        }
    }
}

fn deliver<T: DeserializeOwned>(
    line: &[u8],
    version: &mut String,
    reader: &mut Reader<'_, impl FnMut(Event<T>)>,
) -> Result<(), Failure> {
    let Line { kind, object } = serde_json::from_slice(line)?;
    match kind {
        "ADDED" | "MODIFIED" => reader.object(object, true)?,
        "DELETED" => reader.object(object, false)?,
        "ERROR" => return Err(serde_json::from_str::<Status>(object.get())?.into()),
        _ => {}
    }
    *version = serde_json::from_str::<Positioned>(object.get())?
        .metadata
        .resource_version;
    Ok(())
}
