//! One request: its record, the test's verdict on it, and its way to the API server.

use std::{future::pending, sync::Arc, time::Instant};

use anyhow::{Result, bail};
use axum::body::{Body, Bytes};
use http::{
    Response,
    header::{ACCEPT_ENCODING, RETRY_AFTER},
};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use tokio_util::sync::CancellationToken;

use super::{Request, Shared, feed};
use crate::machine::lock;

pub(super) type Upstream = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

/// What becomes of a request.
#[derive(Clone)]
pub enum Action {
    Pass,
    /// It passes once the token is cancelled.
    Pause(CancellationToken),
    /// The relay answers by itself, with this code and body.
    Answer(u16, String),
    /// The relay answers 429, with a `Retry-After` of this many seconds.
    Throttle(u64),
    /// It is neither sent on nor answered.
    Ignore,
    /// It is sent on, and its stream is reset once the API server has answered.
    LoseReply,
    /// It is sent on and never answered. The token is cancelled once the API server has answered.
    Withhold(CancellationToken),
    /// It is never answered, and is sent on only when `release` is cancelled.
    Hold {
        /// Cancelled when the client gives up.
        abandoned: CancellationToken,
        release: CancellationToken,
        /// Cancelled once the API server has answered.
        landed: CancellationToken,
    },
}

#[derive(Clone, Debug)]
pub struct Exchange {
    pub request: Arc<Request>,
    /// When its connection was opened.
    pub connected: Instant,
    pub arrived: Instant,
    /// The API server's code and when it came, whether or not the client was told.
    pub answer: Option<(u16, Instant)>,
}

impl Exchange {
    pub fn code(&self) -> Option<u16> {
        self.answer.map(|(code, _)| code)
    }

    pub fn succeeded(&self) -> bool {
        self.code().is_some_and(|code| code < 300)
    }
}

pub(super) async fn handle(
    shared: Arc<Shared>,
    upstream: Upstream,
    connected: Instant,
    incoming: http::Request<Incoming>,
) -> Result<Response<Body>> {
    let (mut head, body) = incoming.into_parts();
    let body = body.collect().await?.to_bytes();
    let request = Arc::new(Request::new(&head, &body));
    // Before the record, so that a test which has seen the request cannot change its fate.
    let rule = lock(&shared.rule).clone();
    let action = rule.map_or(Action::Pass, |rule| rule(&request));
    let index = {
        let mut record = lock(&shared.record);
        record.push(Exchange {
            request: request.clone(),
            connected,
            arrived: Instant::now(),
            answer: None,
        });
        record.len() - 1
    };

    head.uri = format!("{}{}", shared.server, feed::url(&shared, &request)).parse()?;
    // The relay reads lists and watches.
    head.headers.remove(ACCEPT_ENCODING);
    let (feeds, recorder) = (shared.feeds.subscribe(), shared.clone());
    let forward = async move {
        let outgoing = http::Request::from_parts(head, Full::new(body));
        let response = upstream.request(outgoing).await?;
        lock(&recorder.record)[index].answer = Some((response.status().as_u16(), Instant::now()));
        anyhow::Ok(response)
    };
    // Each is sent from a task of its own, so that its outcome is recorded even if the client goes.
    match action {
        Action::Pass => feed::pass(shared, feeds, request, tokio::spawn(forward).await??).await,
        Action::Pause(release) => {
            release.cancelled().await;
            feed::pass(shared, feeds, request, tokio::spawn(forward).await??).await
        }
        Action::Answer(code, body) => Ok(Response::builder().status(code).body(body.into())?),
        Action::Throttle(seconds) => Ok(Response::builder()
            .status(429)
            .header(RETRY_AFTER, seconds)
            .body("Too many requests, please try again later.".into())?),
        Action::Ignore => pending().await,
        Action::LoseReply => {
            tokio::spawn(forward).await??;
            bail!("the reply is lost")
        }
        Action::Withhold(answered) => {
            tokio::spawn(async move {
                let _answered = answered.drop_guard();
                forward.await
            });
            pending().await
        }
        Action::Hold {
            abandoned,
            release,
            landed,
        } => {
            tokio::spawn(async move {
                let _landed = landed.drop_guard();
                release.cancelled().await;
                forward.await
            });
            let _abandoned = abandoned.drop_guard();
            pending().await
        }
    }
}
