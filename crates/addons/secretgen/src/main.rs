//! `kbind-secretgen`: generates, reshapes and shares Secrets, with Carvel's seven kinds.
//!
//! Watches fill the [`caches`], and each change brings a [`reconcile`] of the objects that depend on
//! it, which the [`controllers`] run. [`generate`], [`template`] or [`share`] works out the Secret,
//! [`secret`] writes it, and the outcome becomes the object's [`status`].

mod audience;
mod budget;
mod caches;
mod controllers;
mod error;
mod generate;
mod kind;
mod owner;
mod reconcile;
mod secret;
mod share;
mod status;
mod template;

use std::convert::Infallible;
use std::process::ExitCode;

use clap::Parser;
use kbind_api::names::manager::SECRETGEN;
use kbind_service::Service;
use kbind_service::flags::{self, ServiceFlags};

use crate::caches::Caches;

/// Generates passwords, certificates and keys, builds Secrets from other objects, and shares them
/// between namespaces.
#[derive(Parser)]
#[command(name = SECRETGEN, version)]
struct Flags {
    #[command(flatten)]
    service: ServiceFlags,
}

fn main() -> ExitCode {
    let flags: Flags = flags::parse();
    kbind_service::run(SECRETGEN, &flags.service, async |service| {
        let work = Box::pin(run(&service));
        service.shutdown.run_until_cancelled(work).await;
        Ok::<_, Infallible>(())
    })
}

async fn run(service: &Service) {
    let caches = Caches::start(&service.client);
    // Before that, an export that is merely not listed yet would cost a pull Secret its login.
    caches.synced().await;
    service.set_ready(true);
    tracing::info!("watching");
    controllers::run(&service.client, &caches).await;
}
