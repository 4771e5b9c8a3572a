//! `kbind-secretgen`: generates, reshapes and shares Secrets, with Carvel's seven kinds.
//!
//! Watches fill the [`cache`] and wake jobs in the [`queue`]. A job is one [`pass`] over one object:
//! [`generate`], [`template`] or [`share`] works out the Secret, [`secret`] writes it, and the
//! outcome becomes the object's status. Objects are [`read`] live and never kept.

mod cache;
mod generate;
mod job;
mod object;
mod pass;
mod problem;
mod queue;
mod read;
mod secret;
mod share;
mod template;

use std::convert::Infallible;
use std::process::ExitCode;

use clap::Parser;
use futures::future::join_all;
use kbind_api::names::manager::SECRETGEN;
use kbind_service::Service;
use kbind_service::flags::{self, ServiceFlags};

use crate::cache::Cache;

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
    let (queue, lines) = queue::new();
    let cache = Cache::new(queue);
    let work = async {
        // Before that, an export that is merely not listed yet would cost a pull Secret its login.
        cache.listed().await;
        service.set_ready(true);
        tracing::info!("watching");
        let pass = async |job: &_| pass::run(&service.client, &cache, job).await;
        join_all(lines.into_iter().map(|line| line.run(&pass))).await
    };
    tokio::join!(cache.fill(&service.client), work);
}
