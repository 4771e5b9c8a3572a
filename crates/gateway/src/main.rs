//! `kbind-gateway`: a provider's HTTP API, login and portal.
//!
//! It keeps no state. Watches fill the caches, a request is checked and identified in `serving`
//! and `login`, reads are answered from the caches, and writes go to Grants.

mod api;
mod app;
mod apply;
mod background;
mod body;
mod cache;
mod catalog;
mod config;
mod error;
mod flags;
mod grants;
mod inventory;
mod locks;
mod login;
mod metrics;
mod portal;
mod rate_limit;
mod record;
mod refusals;
mod serving;

use std::{error::Error, process::ExitCode, sync::Arc};

use axum::middleware::from_fn_with_state;
use kbind_api::view;
use kbind_service::Service;

use crate::{app::App, flags::Flags};

fn main() -> ExitCode {
    let mut flags: Flags = kbind_service::flags::parse();
    // Every replica serves.
    flags.service.leader_elect = false;
    kbind_service::run("kbind-gateway", &flags.service.clone(), async |service| {
        run(flags, service).await
    })
}

async fn run(flags: Flags, service: Service) -> Result<(), Box<dyn Error>> {
    let listener = flags
        .listen_address
        .listen()
        .await?
        .ok_or("--listen-address may not be 0")?;
    let address = listener.local_addr()?;
    let tls = flags.tls.acceptor()?;
    let app = Arc::new(App::new(flags, &service, address.port())?);
    metrics::declare();
    tracing::info!(%address, url = app.origin, "serving the API and the portal");
    if !grants::keys::can_issue(&app) {
        tracing::warn!(
            "consumers cannot reach --external-url by https, so new Grants get tokens that never expire"
        );
    }

    let readiness = async {
        app.caches.watching().await;
        app.login.keys.loaded().await;
        app.login.logouts.loaded().await;
        service.set_ready(true);
    };
    let maintenance = async {
        tokio::join!(
            readiness,
            app.caches.follow_definitions(),
            app.limiter.forget_idle()
        )
    };
    let router = serving::guarded(&app, api::router(&app).merge(portal::router(&app)))
        .layer(from_fn_with_state(Arc::clone(&app), portal::error_page));
    tokio::select! {
        () = serving::serve(listener, tls, router, service.shutdown.clone()) => {}
        _ = maintenance => {}
    }
    app.background.drain().await;
    Ok(())
}
