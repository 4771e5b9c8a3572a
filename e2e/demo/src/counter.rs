//! The server behind a Counter. The demo has no node, so it listens on its Service's cluster IP itself.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use axum::Router;
use kbind_e2e::{Cluster, Result, Value, json, text};
use tokio::net::TcpListener;

const PORT: u16 = 8080;

pub async fn start(provider: &Cluster, order: &Value) -> Result<()> {
    let ports = json!({"ports": [{"name": "http", "port": PORT}]});
    let address = provider
        .service_of(order, text(&order["metadata"]["name"]), ports)
        .await?;
    let next = Arc::new(AtomicU64::new(
        order["spec"]["first"].as_u64().unwrap_or_default(),
    ));
    let answer = async move || format!("{}\n", next.fetch_add(1, Ordering::Relaxed));
    let listener = TcpListener::bind((address, PORT)).await?;
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    Ok(())
}
