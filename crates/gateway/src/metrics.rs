//! The gateway's metrics. No label takes a value that a caller chose.

use std::{sync::LazyLock, time::Duration};

use http::{Method, StatusCode};
use kbind_service::metrics::register;
use prometheus::{HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts};

use crate::error::Error;

fn counter(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    register(IntCounterVec::new(Opts::new(name, help), labels))
}

static REQUESTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "kbind_gateway_requests_total",
        "HTTP requests answered.",
        &["route", "method", "code"],
    )
});
static DURATION: LazyLock<HistogramVec> = LazyLock::new(|| {
    let options = HistogramOpts::new(
        "kbind_gateway_request_duration_seconds",
        "Time to answer an HTTP request.",
    );
    register(HistogramVec::new(
        options.buckets(vec![0.005, 0.02, 0.1, 0.5, 2.0, 10.0, 30.0]),
        &["route"],
    ))
});
static LOGINS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "kbind_gateway_logins_total",
        "Logins, by how they ended.",
        &["method", "result"],
    )
});
static BINDS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "kbind_gateway_binds_total",
        "Requests to bind, by how they ended.",
        &["result"],
    )
});
static ACTIONS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "kbind_gateway_grant_actions_total",
        "Audited actions on Grants.",
        &["action"],
    )
});
static SHED: LazyLock<IntCounter> = LazyLock::new(|| {
    register(IntCounter::new(
        "kbind_gateway_connections_shed_total",
        "Connections closed to make room for others.",
    ))
});

/// Starts the series that alerts watch at zero, so that their first rise counts.
pub fn declare() {
    LazyLock::force(&SHED);
    for result in ["issued", "pending", "refused", "failed"] {
        BINDS.with_label_values(&[result]);
    }
    for method in ["oidc", "device", "kubernetes"] {
        for result in ["succeeded", "refused", "failed"] {
            LOGINS.with_label_values(&[method, result]);
        }
    }
}

/// `route` is a pattern of the router, never a path.
pub fn request(route: &str, method: &Method, status: StatusCode, took: Duration) {
    let known = [Method::GET, Method::HEAD, Method::POST, Method::DELETE].contains(method);
    let method = if known { method.as_str() } else { "other" };
    REQUESTS
        .with_label_values(&[route, method, status.as_str()])
        .inc();
    DURATION
        .with_label_values(&[route])
        .observe(took.as_secs_f64());
}

/// Whose fault it was: `refused` is the caller's, `failed` is ours or a dependency's.
pub fn outcome(error: &Error) -> &'static str {
    if error.status.is_server_error() {
        "failed"
    } else {
        "refused"
    }
}

pub fn login(method: &str, error: Option<&Error>) {
    LOGINS
        .with_label_values(&[method, error.map_or("succeeded", outcome)])
        .inc();
}

pub fn bind(result: &str) {
    BINDS.with_label_values(&[result]).inc();
}

pub fn shed() {
    SHED.inc();
}

pub fn grant_action(action: &str) {
    ACTIONS.with_label_values(&[action]).inc();
}
