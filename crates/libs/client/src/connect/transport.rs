//! Sends each request through the [`Pool`] with a deadline, and counts it in the metrics.

use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use http::header::USER_AGENT;
use http::{HeaderValue, Request, Response};
use hyper::body::{Body as HttpBody, Bytes, Frame, Incoming};
use kube::client::Body;
use prometheus::{IntCounterVec, opts};
use tokio::time::{Instant, Sleep, sleep_until, timeout_at};
use tower::{BoxError, Service};

use super::pool::{Connection, Pool};
use super::token::Token;
use crate::failure::Failure;
use crate::metrics::register;

const DEADLINE: Duration = Duration::from_secs(30);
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

#[derive(Clone)]
pub struct Transport {
    pub pool: Arc<Pool>,
    /// The label of its requests in the metrics.
    pub cluster: &'static str,
    pub token: Token,
}

impl Service<Request<Body>> for Transport {
    type Response = Response<Answer>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let (pool, cluster) = (self.pool.clone(), self.cluster);
        let query = request.uri().query().unwrap_or_default();
        let has = |wanted| query.split('&').any(|pair| pair == wanted);
        // A log that is followed has no more of an end than a watch.
        let is_watch = has("watch=true") || has("follow=true");
        let method = request.method().clone();
        self.token.authorize(request.headers_mut());
        request
            .headers_mut()
            .entry(USER_AGENT)
            .or_insert(HeaderValue::from_static(AGENT));
        Box::pin(async move {
            let deadline = Instant::now() + DEADLINE;
            let mut connection = None;
            let outcome = timeout_at(deadline, pool.send(request, &mut connection)).await;
            if let (Err(_), Some(connection)) = (&outcome, &connection) {
                connection.mark_silent();
            }
            let outcome = outcome.unwrap_or_else(|_| Err(Failure::timed_out().into()));
            let status = outcome.as_ref().map(Response::status).ok();
            let code = status.as_ref().map_or("none", http::StatusCode::as_str);
            let method = if is_watch { "WATCH" } else { method.as_str() };
            REQUESTS.with_label_values(&[cluster, method, code]).inc();
            let endless = is_watch && status.is_some_and(|status| status.is_success());
            Ok(outcome?.map(|body| Answer {
                body,
                deadline: (!endless).then(|| Box::pin(sleep_until(deadline))),
                has_ended: false,
                connection,
            }))
        })
    }
}

/// A response body that keeps its stream on the connection, and fails at its deadline.
pub struct Answer {
    body: Incoming,
    deadline: Option<Pin<Box<Sleep>>>,
    has_ended: bool,
    connection: Option<Arc<Connection>>,
}

impl Drop for Answer {
    fn drop(&mut self) {
        let is_overdue = self
            .deadline
            .as_ref()
            .is_none_or(|sleep| sleep.is_elapsed());
        if is_overdue
            && !self.has_ended
            && let Some(connection) = &self.connection
        {
            connection.mark_silent();
        }
    }
}

impl HttpBody for Answer {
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
