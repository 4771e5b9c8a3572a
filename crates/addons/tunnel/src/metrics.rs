//! The metrics of both sides.

use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use kbind_controller::lock;
use kbind_link::{Error, Event};
use kbind_service::metrics::register;
use prometheus::{IntCounter, IntCounterVec, IntGauge, IntGaugeVec, opts};

/// Each cause of failure is logged at most this often.
const LOG_PAUSE: Duration = Duration::from_secs(5);

static OPEN: LazyLock<IntGauge> = LazyLock::new(|| {
    register(IntGauge::new(
        "kbind_tunnel_open_connections",
        "Connections that are being carried.",
    ))
});
static OPENED: LazyLock<IntCounter> = LazyLock::new(|| {
    register(IntCounter::new(
        "kbind_tunnel_connections_total",
        "Connections that have been carried.",
    ))
});
static BYTES: LazyLock<[IntCounter; 2]> = LazyLock::new(|| {
    let help = "Bytes of frames that were sent or received on links.";
    let bytes = register(IntCounterVec::new(
        opts!("kbind_tunnel_bytes_total", help),
        &["direction"],
    ));
    ["sent", "received"].map(|direction| bytes.with_label_values(&[direction]))
});
static FAILURES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Links and connections that were refused or cut.";
    register(IntCounterVec::new(
        opts!("kbind_tunnel_failures_total", help),
        &["cause"],
    ))
});
pub static LINKS: LazyLock<IntGauge> = LazyLock::new(|| {
    register(IntGauge::new(
        "kbind_tunnel_links",
        "Links that are open at this server.",
    ))
});
pub static SERVICES: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let help = "Services that this agent can reach, or cannot.";
    register(IntGaugeVec::new(
        opts!("kbind_tunnel_services", help),
        &["reachable"],
    ))
});

#[derive(Clone, Copy)]
pub enum Cause {
    /// A token was not accepted, or no longer is.
    Token,
    /// The source or the target is not allowed.
    Refused,
    Limit,
    /// The Service did not take the connection.
    Dial,
    /// There was no link, or it broke.
    Link,
    /// The other side refused the connection, or one of its two ends reset it.
    Reset,
}

const CAUSES: [&str; 6] = ["token", "refused", "limit", "dial", "link", "reset"];

/// Has a scrape show each counter before it counts anything.
pub fn declare() {
    LazyLock::force(&OPEN);
    LazyLock::force(&OPENED);
    LazyLock::force(&BYTES);
    for cause in CAUSES {
        FAILURES.with_label_values(&[cause]);
    }
}

pub fn failed(cause: Cause, message: &str) {
    static LOGGED: Mutex<[Option<Instant>; CAUSES.len()]> = Mutex::new([None; CAUSES.len()]);
    let label = CAUSES[cause as usize];
    FAILURES.with_label_values(&[label]).inc();
    let logged = &mut lock(&LOGGED)[cause as usize];
    if logged.is_none_or(|at| at.elapsed() > LOG_PAUSE) {
        *logged = Some(Instant::now());
        // The text may be the other side's, so it is quoted.
        tracing::info!(cause = label, detail = ?message, "a connection has failed");
    }
}

pub fn on_event(event: &Event<'_>) {
    match *event {
        Event::Sent(bytes) => BYTES[0].inc_by(bytes as u64),
        Event::Received(bytes) => BYTES[1].inc_by(bytes as u64),
        _ => {}
    }
}

pub fn open_connections() -> i64 {
    OPEN.get()
}

/// Adds to a gauge for as long as it lives.
pub struct Counted(IntGauge, i64);

impl Counted {
    pub fn new(gauge: &IntGauge, count: usize) -> Self {
        let count = count.try_into().unwrap_or_default();
        gauge.add(count);
        Self(gauge.clone(), count)
    }

    pub fn connection() -> Self {
        OPENED.inc();
        Self::new(&OPEN, 1)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.sub(self.1);
    }
}

pub fn ended(outcome: Result<(), Error>) {
    match outcome {
        Ok(()) => {}
        Err(error @ Error::Link(_)) => failed(Cause::Link, &error.to_string()),
        Err(error) => failed(Cause::Reset, &error.to_string()),
    }
}
