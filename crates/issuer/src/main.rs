//! `kbind-issuer`: turns Grants into namespaces, accounts, RBAC and tokens.
//!
//! Watches fill one [`cache`]. From it, [`catalog`] keeps Exports, schema history and the services'
//! own roles; one [`tenant`] task for each tenant keeps all that the tenant has; the [`reaper`]
//! looks for tenants that have gone. Each plans [`step`]s with a pure function and has [`execute`]
//! write them. [`signing_key`] finds tokens that have died, and [`unreadable`] speaks for the objects
//! that no other controller can read.

mod attempts;
mod cache;
mod catalog;
mod execute;
mod exported;
mod metrics;
mod object;
mod reaper;
mod rights;
mod settings;
mod signing_key;
mod step;
mod store;
mod template;
mod tenant;
mod unreadable;

use std::process::ExitCode;
use std::sync::Arc;

use kbind_api::names::manager::ISSUER;
use kbind_service::Service;

use crate::cache::Cache;
use crate::settings::{Flags, Settings};

/// What every controller works with.
struct Context {
    client: kube::Client,
    cache: Cache,
    settings: Settings,
}

fn main() -> ExitCode {
    let flags: Flags = kbind_service::flags::parse();
    // Before the election, so that a bad rollout fails while the old leader still runs.
    let settings = match Settings::new(&flags) {
        Ok(settings) => settings,
        Err(error) => {
            eprintln!("error: {error}");
            return ExitCode::from(2);
        }
    };
    kbind_service::run(ISSUER, &flags.service, async |service| {
        let work = Box::pin(run(&service, settings));
        service
            .shutdown
            .run_until_cancelled(work)
            .await
            .unwrap_or(Ok(()))
    })
}

async fn run(service: &Service, mut settings: Settings) -> Result<(), template::Error> {
    settings.template.normalize(&service.client).await?;
    let context = Arc::new(Context {
        client: service.client.clone(),
        cache: Cache::default(),
        settings,
    });
    let controllers = async {
        context.cache.listed().await;
        service.set_ready(true);
        tracing::info!("watching");
        tokio::join!(
            catalog::run(&context),
            tenant::run(&context),
            reaper::run(&context),
            signing_key::run(&context),
            unreadable::run(&context),
            metrics::run(&context.cache),
        )
    };
    tokio::join!(context.cache.fill(&context.client), controllers);
    Ok(())
}
