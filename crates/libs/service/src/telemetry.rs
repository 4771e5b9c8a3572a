//! Logs, probes and the metrics endpoint.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::response::IntoResponse;
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use prometheus::{TEXT_FORMAT, TextEncoder};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::flags::{Address, LogFormat, ServiceFlags};
use crate::readiness;

pub fn start_logging(flags: &ServiceFlags) {
    // Only our own crates: libraries log bodies and headers, which may hold credentials.
    let ours = Targets::new().with_target("kbind", flags.log_level);
    let registry = tracing_subscriber::registry().with(ours);
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr);
    match flags.log_format {
        LogFormat::Json => registry.with(lines.json().flatten_event(true)).init(),
        LogFormat::Text => registry
            .with(
                lines
                    .with_target(false)
                    .with_ansi(io::stderr().is_terminal()),
            )
            .init(),
    }
}

/// Serves `/healthz`, `/readyz` and `/metrics` until the process ends.
pub async fn serve(flags: &ServiceFlags, ready: Arc<AtomicBool>) -> io::Result<()> {
    let readyz = move || async move {
        let causes = readiness::causes();
        if causes.is_empty() && ready.load(Ordering::Relaxed) {
            return (StatusCode::OK, "ok".to_owned());
        }
        let lines = ["not ready".to_owned()].into_iter().chain(causes);
        let text = lines.collect::<Vec<_>>().join("\n");
        (StatusCode::SERVICE_UNAVAILABLE, text)
    };
    let probes = Router::new()
        .route("/healthz", get(|| async { "ok" }))
        .route("/readyz", get(readyz));
    let metrics = Router::new().route("/metrics", get(metrics));
    if flags.metrics_bind_address == flags.health_probe_bind_address {
        return spawn(
            "probes and metrics",
            &flags.metrics_bind_address,
            probes.merge(metrics),
        )
        .await;
    }
    spawn("probes", &flags.health_probe_bind_address, probes).await?;
    spawn("metrics", &flags.metrics_bind_address, metrics).await
}

async fn spawn(what: &str, address: &Address, routes: Router) -> io::Result<()> {
    if let Some(listener) = address.listen().await? {
        tracing::info!(address = %listener.local_addr()?, "serving {what}");
        tokio::spawn(axum::serve(listener, routes).into_future());
    }
    Ok(())
}

async fn metrics() -> impl IntoResponse {
    TextEncoder::new()
        .encode_to_string(&prometheus::gather())
        .map(|text| ([(CONTENT_TYPE, TEXT_FORMAT)], text))
        .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}
