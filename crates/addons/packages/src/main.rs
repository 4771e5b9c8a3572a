//! `kbind-packages`: installs Carvel packages and Helm charts.
//!
//! A [`repository`] brings Packages into the [`catalog`], which the [`server`] offers as an
//! aggregated API. An [`install`] chooses one and makes an [`app`] of it. An App's [`sync`] fetches
//! and templates, and its [`deploy`] applies the output as the App's own [`identity`]. Every replica
//! serves, and only the leader runs the [`controllers`].

mod app;
mod catalog;
mod context;
mod controllers;
mod deploy;
mod error;
mod identity;
mod inputs;
mod install;
mod repository;
mod server;
mod status;
mod sync;
mod values;

use std::error::Error;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use kbind_api::names::manager::PACKAGES;
use kbind_api::packages::GLOBAL_NAMESPACE;
use kbind_render::{Limits, Renderer};
use kbind_service::Service;
use kbind_service::flags::{self, Address, ServiceFlags};
use kbind_service::leader::Elector;

use crate::context::Context;

/// Fetches, templates and deploys Apps, and installs Packages from their repositories.
#[derive(Parser)]
#[command(name = PACKAGES, version)]
struct Flags {
    #[command(flatten)]
    service: ServiceFlags,
    /// Where the API server reaches data.packaging.carvel.dev
    #[arg(long, default_value = ":8443", value_name = "ADDRESS")]
    listen_address: Address,
    /// The namespace whose Packages every other one sees
    #[arg(long, default_value = GLOBAL_NAMESPACE, value_name = "NAME")]
    packaging_global_namespace: String,
    /// A registry that is reached without TLS, as those on loopback are. Repeatable
    #[arg(long, value_name = "HOST:PORT")]
    plain_http_registry: Vec<String>,
    /// How long one run of ytt, helm, cue or git may take
    #[arg(long, default_value = "1m", value_name = "DURATION", value_parser = flags::duration)]
    program_timeout: Duration,
    /// How much memory one such run may take
    #[arg(long, default_value_t = 512, value_name = "MIB", value_parser = clap::value_parser!(u64).range(128..=1 << 20))]
    program_memory: u64,
}

fn main() -> ExitCode {
    let mut flags: Flags = flags::parse();
    // A replica that does not lead still has to serve.
    let elects = std::mem::take(&mut flags.service.leader_elect);
    kbind_service::run_on_one_thread(PACKAGES, &flags.service, async |service| {
        Box::pin(run(&service, &flags, elects)).await
    })
}

async fn run(service: &Service, flags: &Flags, elects: bool) -> Result<(), Box<dyn Error>> {
    let limits = Limits {
        time: flags.program_timeout,
        memory_mib: flags.program_memory,
        is_confined: true,
    };
    let renderer = Renderer::new(limits, flags.plain_http_registry.clone())?;
    let listener = flags
        .listen_address
        .listen()
        .await?
        .ok_or("--listen-address may not be 0")?;
    let lease = flags
        .service
        .leader_election_id
        .as_deref()
        .unwrap_or(PACKAGES);
    let mut elector = Elector::new(service.client.clone(), &service.namespace, lease);
    let lead = async {
        if elects {
            elector.win(|| service.set_ready(true)).await;
        }
        let context = Context::start(&service.client, renderer, &flags.packaging_global_namespace);
        let work = async {
            context.synced().await;
            service.set_ready(true);
            tracing::info!("watching");
            controllers::run(&context).await
        };
        tokio::select! {
            never = work => match never {},
            lost = elector.hold(), if elects => lost,
        }
    };
    tokio::select! {
        failure = server::run(service, listener, &flags.packaging_global_namespace) => return Err(failure.into()),
        lost = lead => return Err(lost.into()),
        () = service.shutdown.cancelled() => {}
    }
    if elects {
        elector.release().await;
    }
    Ok(())
}
