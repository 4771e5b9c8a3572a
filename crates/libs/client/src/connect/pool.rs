//! Spreads requests over as few HTTP/2 connections as the server's stream limit allows, and gives
//! each request its deadline.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use http::header::USER_AGENT;
use http::{HeaderValue, Request, Response, Version};
use hyper::body::{Body as HttpBody, Bytes, Frame, Incoming};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::Connect;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::Body;
use prometheus::{IntCounterVec, opts};
use tokio::time::{Instant, Sleep, sleep_until, timeout_at};
use tower::{BoxError, Service};

use super::limit::Limit;
use crate::failure::Failure;
use crate::metrics::register;

const DEADLINE: Duration = Duration::from_secs(30);
const PING: Duration = Duration::from_secs(10);
const AGENT: &str = concat!("kbind/", env!("CARGO_PKG_VERSION"));

static REQUESTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    register(IntCounterVec::new(
        opts!(
            "kbind_api_requests_total",
            "Requests to API servers. The code is \"none\" when no answer came."
        ),
        &["cluster", "method", "code"],
    ))
});

/// One connection. Each request holds a clone until its answer ends, so the count of the `Arc`
/// is the number of open streams, plus one.
type Line<C> = Arc<Connections<C>>;

struct Connections<C> {
    client: Client<C, Body>,
    is_http1: AtomicBool,
    /// A request or a watch was given up without an end from the server.
    fell_silent: AtomicBool,
}

impl<C> Connections<C> {
    /// HTTP/1.1 has no ping. Once one of its connections has fallen silent, the idle ones beside it
    /// may be dead too, and each would cost a request its whole deadline.
    fn is_suspect(&self) -> bool {
        self.is_http1.load(Relaxed) && self.fell_silent.load(Relaxed)
    }
}

#[derive(Clone)]
pub struct Pool<C> {
    connector: C,
    limit: Limit,
    lines: Arc<Mutex<Vec<Line<C>>>>,
    cluster: &'static str,
}

impl<C: Connect + Clone> Pool<C> {
    pub fn new(connector: C, limit: Limit, cluster: &'static str) -> Self {
        Self {
            connector,
            limit,
            lines: Arc::default(),
            cluster,
        }
    }

    fn line(&self) -> Line<C> {
        let mut lines = self.lines.lock().unwrap_or_else(PoisonError::into_inner);
        lines.retain(|line| !line.is_suspect());
        // hyper would queue a stream too many behind watches that never end.
        let streams = self.limit.get();
        if let Some(line) = lines.iter().find(|line| Arc::strong_count(line) <= streams) {
            return line.clone();
        }
        let client = Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            // hyper takes a connection that only carries watches for idle, and would open a
            // second one beside it.
            .pool_idle_timeout(None)
            .http2_keep_alive_interval(PING)
            .http2_keep_alive_timeout(PING)
            .http2_keep_alive_while_idle(true)
            .build(self.connector.clone());
        let line = Arc::new(Connections {
            client,
            is_http1: AtomicBool::default(),
            fell_silent: AtomicBool::default(),
        });
        lines.push(line.clone());
        line
    }
}

impl<C: Connect + Clone + Send + Sync + 'static> Service<Request<Body>> for Pool<C> {
    type Response = Response<Answer<C>>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let (line, cluster) = (self.line(), self.cluster);
        let query = request.uri().query().unwrap_or_default();
        let is_watch = query.split('&').any(|pair| pair == "watch=true");
        let method = request.method().clone();
        request
            .headers_mut()
            .entry(USER_AGENT)
            .or_insert(HeaderValue::from_static(AGENT));
        Box::pin(async move {
            let deadline = Instant::now() + DEADLINE;
            let outcome = timeout_at(deadline, line.client.request(request)).await;
            match &outcome {
                Ok(Ok(answer)) => line
                    .is_http1
                    .store(answer.version() < Version::HTTP_2, Relaxed),
                Ok(Err(_)) => {}
                Err(_) => line.fell_silent.store(true, Relaxed),
            }
            let outcome = match outcome {
                Ok(outcome) => outcome.map_err(BoxError::from),
                Err(_) => Err(Failure::timed_out().into()),
            };
            let status = outcome.as_ref().map(Response::status).ok();
            let code = status.as_ref().map_or("none", http::StatusCode::as_str);
            let method = if is_watch { "WATCH" } else { method.as_str() };
            REQUESTS.with_label_values(&[cluster, method, code]).inc();
            let endless = is_watch && status.is_some_and(|status| status.is_success());
            Ok(outcome?.map(|body| Answer {
                body,
                deadline: (!endless).then(|| Box::pin(sleep_until(deadline))),
                has_ended: false,
                line,
            }))
        })
    }
}

/// A response body that keeps its place on the connection, and fails at its deadline.
pub struct Answer<C> {
    body: Incoming,
    deadline: Option<Pin<Box<Sleep>>>,
    has_ended: bool,
    line: Line<C>,
}

impl<C> Drop for Answer<C> {
    fn drop(&mut self) {
        let is_overdue = self
            .deadline
            .as_ref()
            .is_none_or(|sleep| sleep.is_elapsed());
        if is_overdue && !self.has_ended {
            self.line.fell_silent.store(true, Relaxed);
        }
    }
}

impl<C> HttpBody for Answer<C> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) {
            self.has_ended = frame.is_none();
            return Poll::Ready(frame.map(|frame| frame.map_err(BoxError::from)));
        }
        match self
            .deadline
            .as_mut()
            .map(|sleep| sleep.as_mut().poll(context))
        {
            Some(Poll::Ready(())) => Poll::Ready(Some(Err(Failure::timed_out().into()))),
            _ => Poll::Pending,
        }
    }
}
