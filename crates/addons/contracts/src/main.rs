//! `kbind-contracts`: keeps checking that services are what their contracts say.
//!
//! Watches fill the [`caches`] with Pactos and with what is [`observed`] of their targets. A
//! [`reconcile`] takes the Pacto's contract from [`load`], runs the [`checks`], records
//! [`revisions`] and writes one [`status`]. It waits for no server but the API server: the
//! [`context`] polls registries through [`fetch`] and endpoints through [`probe`] beside it.

mod caches;
mod checks;
mod context;
mod describe;
mod fetch;
mod load;
mod metrics;
mod observed;
mod probe;
mod reconcile;
mod revisions;
mod status;

use std::error::Error;
use std::process::ExitCode;

use clap::Parser;
use kbind_api::names::manager::CONTRACTS;
use kbind_service::Service;
use kbind_service::flags::{self, ServiceFlags};

use crate::context::Context;
use crate::fetch::{Fetcher, sandbox};
use crate::probe::Prober;

/// Validates the contract of each Pacto, and compares it with the Service and the workload that run.
#[derive(Parser)]
#[command(name = CONTRACTS, version)]
struct Flags {
    #[command(flatten)]
    service: ServiceFlags,
    /// A registry that is reached without TLS, as those on loopback are. Repeatable
    #[arg(long, value_name = "HOST:PORT")]
    plain_http_registry: Vec<String>,
}

fn main() -> ExitCode {
    if std::env::args_os()
        .nth(1)
        .is_some_and(|word| word == sandbox::COMMAND)
    {
        return sandbox::main();
    }
    let flags: Flags = flags::parse();
    kbind_service::run_on_one_thread(CONTRACTS, &flags.service, async |service| {
        let work = Box::pin(run(&service, &flags));
        service
            .shutdown
            .run_until_cancelled(work)
            .await
            .unwrap_or(Ok(()))
    })
}

async fn run(service: &Service, flags: &Flags) -> Result<(), Box<dyn Error>> {
    let fetcher = Fetcher::new(&service.client, flags.plain_http_registry.clone())?;
    let prober = Prober::new(&service.client)?;
    let context = Context::start(&service.client);
    context.caches.settled().await;
    service.set_ready(true);
    tracing::info!("watching");
    let reconcile = async |pacto: std::sync::Arc<_>, shown| {
        Box::pin(reconcile::run(&context, &pacto, shown)).await
    };
    tokio::select! {
        never = context.controller.run_with_status(&context.caches.pactos, reconcile) => match never {},
        never = context.poll(&fetcher, &prober) => match never {},
        never = metrics::count(&context.caches.pactos.cache) => match never {},
    }
}
