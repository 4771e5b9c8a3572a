//! Spreads requests over as few HTTP/2 connections as the server's stream limit allows.
//!
//! A request takes a stream on the first connection that has one free. If none has, one request
//! dials while the others wait. A server without HTTP/2 is left to hyper's own pool.

use std::error::Error;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::Connection as _;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::Body;
use tokio::time::{Instant, timeout};
use tower::{BoxError, Service};

use crate::backoff::Backoff;
use crate::failure::Failure;
use crate::path::Connector;

/// A connection that breaks takes all of its watches with it, so none carries more than this.
const MAX_STREAMS: usize = 1000;
const PING: Duration = Duration::from_secs(10);
/// For TCP, TLS and the server's settings together.
const DIAL_DEADLINE: Duration = Duration::from_secs(15);

/// Each request holds a clone of the connection's `Arc` until its answer ends, so the `Arc`'s
/// count is the number of open streams, plus one for the pool.
pub struct Connection {
    sender: Sender,
    max_streams: usize,
    fell_silent: AtomicBool,
}

enum Sender {
    Http2(http2::SendRequest<Body>),
    /// This opens as many sockets as there are requests at once.
    Http1(Box<legacy::Client<Connector, Body>>),
}

impl Connection {
    /// Notes that a request or a watch was given up without an end from the server.
    pub fn mark_silent(&self) {
        self.fell_silent.store(true, Relaxed);
    }

    fn is_usable(&self) -> bool {
        match &self.sender {
            Sender::Http2(sender) => !sender.is_closed(),
            // HTTP/1.1 has no ping. Once one socket has fallen silent, the idle ones beside it may
            // be dead too, and each would cost a request its whole deadline.
            Sender::Http1(_) => !self.fell_silent.load(Relaxed),
        }
    }
}

pub struct Pool {
    server: Uri,
    /// Offers both versions of HTTP in the TLS handshake.
    negotiating: Connector,
    http1_only: Connector,
    open: Mutex<Vec<Arc<Connection>>>,
    /// Locked by the request that dials. It holds the last dial that failed.
    dialing: tokio::sync::Mutex<Option<FailedDial>>,
}

struct FailedDial {
    at: Instant,
    error: Arc<dyn Error + Send + Sync>,
}

impl Pool {
    pub fn new(server: Uri, negotiating: Connector, http1_only: Connector) -> Self {
        Self {
            server,
            negotiating,
            http1_only,
            open: Mutex::default(),
            dialing: tokio::sync::Mutex::default(),
        }
    }

    /// Sends `request`, and leaves the connection that carries it in `used`. The stream counts as
    /// open until the caller drops that.
    pub async fn send(
        &self,
        mut request: Request<Body>,
        used: &mut Option<Arc<Connection>>,
    ) -> Result<Response<Incoming>, BoxError> {
        loop {
            let (connection, is_reused) = self.check_out().await?;
            let mut sender = match &used.insert(connection).sender {
                Sender::Http1(client) => return Ok(client.request(request).await?),
                Sender::Http2(sender) => sender.clone(),
            };
            let mut error = match sender.try_send_request(request).await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            // hyper notices a GOAWAY only at the next request, which it then hands back unsent.
            match error.take_message() {
                Some(unsent) if is_reused => request = unsent,
                _ => return Err(error.into_error().into()),
            }
        }
    }

    fn open(&self) -> MutexGuard<'_, Vec<Arc<Connection>>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// hyper would queue a stream too many behind watches that never end, so we count them.
    fn with_free_stream(&self) -> Option<Arc<Connection>> {
        let mut open = self.open();
        open.retain(|connection| connection.is_usable());
        open.iter()
            .find(|connection| Arc::strong_count(connection) <= connection.max_streams)
            .cloned()
    }

    /// A connection with a free stream, and whether another request opened it.
    async fn check_out(&self) -> Result<(Arc<Connection>, bool), BoxError> {
        if let Some(connection) = self.with_free_stream() {
            return Ok((connection, true));
        }
        let asked = Instant::now();
        let mut last_failure = self.dialing.lock().await;
        // A dial that ended while we waited counts for us too, whether it worked or failed.
        if let Some(connection) = self.with_free_stream() {
            return Ok((connection, true));
        }
        if let Some(failed) = last_failure.as_ref().filter(|failed| failed.at > asked) {
            return Err(failed.error.clone().into());
        }
        let outcome = timeout(DIAL_DEADLINE, self.dial()).await;
        match outcome.unwrap_or_else(|_| Err(Failure::timed_out().into())) {
            Ok((sender, max_streams)) => {
                let connection = Arc::new(Connection {
                    sender,
                    max_streams,
                    fell_silent: AtomicBool::default(),
                });
                self.open().push(connection.clone());
                Ok((connection, false))
            }
            Err(error) => {
                let (at, error) = (Instant::now(), Arc::from(error));
                let failed = last_failure.insert(FailedDial { at, error });
                Err(failed.error.clone().into())
            }
        }
    }

    /// A way to send requests, and how many it takes at once.
    async fn dial(&self) -> Result<(Sender, usize), BoxError> {
        let mut connector = self.negotiating.clone();
        futures::future::poll_fn(|context| connector.poll_ready(context)).await?;
        let socket = connector.call(self.server.clone()).await?;
        if !socket.connected().is_negotiated_h2() {
            let client = legacy::Client::builder(TokioExecutor::new())
                .pool_timer(TokioTimer::new())
                .build(self.http1_only.clone());
            return Ok((Sender::Http1(Box::new(client)), usize::MAX));
        }
        let handshake = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING)
            .keep_alive_timeout(PING)
            .keep_alive_while_idle(true)
            .initial_max_send_streams(0)
            .handshake(socket);
        let (sender, mut driver) = handshake.await?;
        // The limit stays at zero until the server's settings arrive. hyper has no way to wait
        // for them, so we look again until they have.
        let mut pause = Backoff::new(Duration::from_millis(1), Duration::from_millis(100));
        while driver.current_max_send_streams() == 0 {
            if let Ok(ended) = timeout(pause.failed(), &mut driver).await {
                ended?;
                return Err("the server closed the connection".into());
            }
        }
        let max_streams = driver.current_max_send_streams().min(MAX_STREAMS);
        tokio::spawn(driver);
        Ok((Sender::Http2(sender), max_streams))
    }
}
