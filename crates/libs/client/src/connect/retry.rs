//! Sends a request again when the server has said that it did not act on it.

use std::error::Error;
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{Request, Response, StatusCode};
use kube::Client;
use kube::client::Body;
use tokio::time::{Instant, sleep};

use crate::backoff::Backoff;

/// No attempt begins later than this after the first.
const PATIENCE: Duration = Duration::from_secs(15);

/// `client`, trying again after a 429 or a GOAWAY. It is for calls that a person waits for: a
/// controller has its queue, and plans anew instead.
pub fn retrying(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let service = tower::service_fn(move |request| send(client.clone(), request));
    Client::new(service, namespace)
}

async fn send(client: Client, request: Request<Body>) -> kube::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
    let deadline = Instant::now() + PATIENCE;
    while let Some(body) = body.try_clone() {
        let outcome = client.send(Request::from_parts(head.clone(), body)).await;
        let wait = match &outcome {
            Ok(answer) if answer.status() == StatusCode::TOO_MANY_REQUESTS => {
                let header = answer.headers().get(RETRY_AFTER);
                let seconds = header.and_then(|value| value.to_str().ok()?.parse().ok());
                Duration::from_secs(seconds.unwrap_or(0)).max(backoff.failed())
            }
            Err(error) if was_not_taken(error) => backoff.failed(),
            _ => return outcome,
        };
        if wait > deadline.saturating_duration_since(Instant::now()) {
            return outcome;
        }
        drop(outcome);
        sleep(wait).await;
    }
    client.send(Request::from_parts(head, body)).await
}

/// Whether the request met a connection that was closing, and is known to have had no effect
/// (RFC 9113, section 8.7).
pub fn was_not_taken(error: &(dyn Error + 'static)) -> bool {
    std::iter::successors(Some(error), |&error| error.source()).any(|cause| {
        let unsent = cause.downcast_ref().is_some_and(hyper::Error::is_canceled);
        let refused = cause.downcast_ref::<h2::Error>().is_some_and(|error| {
            error.is_remote()
                && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
        });
        unsent || refused
    })
}
