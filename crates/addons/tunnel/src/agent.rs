//! The consumer's side.
//!
//! Each binding that has rules for Services gets a [`reconcile`]. Its objects say which Services are
//! wanted, and the [`provider`] says which ports they have. The replica that leads writes those
//! Services, with an EndpointSlice that gives each port a port of the agent's [`pods`]. Every replica
//! opens [`listeners`] as the EndpointSlices say, so all of them serve.

mod caches;
mod listeners;
mod manifests;
mod pods;
mod provider;
mod reconcile;
mod status;

use std::net::IpAddr;
use std::sync::atomic::Ordering;
use std::time::Duration;

use clap::Args;
use kbind_client::tunnel::PoolOptions;
use kbind_service::Service;
use kbind_service::leader::Elector;
use tokio::time::{Instant, sleep, timeout};

use self::reconcile::Agent;
use crate::metrics;

const POLL: Duration = Duration::from_millis(100);
/// A replica that is stopping ends once it has had no connection for this long, since some nodes
/// may not have heard yet that it is going.
const LINGER: Duration = Duration::from_secs(2);

#[derive(Args)]
#[group(id = "agent")]
pub struct Flags {
    /// The address on which the ports of Services are opened [default: all]
    #[arg(long, value_name = "IP")]
    listen_host: Option<IpAddr>,
    /// How many connections share one link to a provider
    #[arg(long, default_value_t = PoolOptions::default().streams_per_link, value_name = "N", value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=100_000))]
    max_connections_per_link: usize,
}

pub async fn run(service: Service, flags: Flags, grace: Duration) {
    let agent = Agent::start(&service, flags.listen_host, flags.max_connections_per_link);
    if service
        .shutdown
        .run_until_cancelled(agent.caches.synced())
        .await
        .is_none()
    {
        return;
    }
    agent.caches.enqueue_all();
    // The konnector and the CLI know by this name whether an agent runs.
    let mut elector = Elector::new(
        service.client.clone(),
        &service.namespace,
        kbind_api::tunnel::AGENT,
    );
    // Losing the Lease ends only the writes. A restart would cut every connection.
    let lead = async {
        loop {
            elector.win(|| {}).await;
            agent.is_leading.store(true, Ordering::Relaxed);
            agent.caches.enqueue_all();
            let lost = elector.hold().await;
            agent.is_leading.store(false, Ordering::Relaxed);
            tracing::warn!("{lost}");
        }
    };
    let get_ready = async {
        while !agent.is_listening() {
            sleep(POLL).await;
        }
        service.set_ready(true);
    };
    let reconciling = agent.run();
    tokio::pin!(reconciling);
    tokio::select! {
        never = &mut reconciling => match never {},
        _ = async { tokio::join!(lead, get_ready) } => {}
        () = service.shutdown.cancelled() => {}
    }
    agent.is_leading.store(false, Ordering::Relaxed);
    tokio::select! {
        never = reconciling => match never {},
        _ = async { tokio::join!(elector.release(), timeout(grace, drained())) } => {}
    }
    agent.stop();
    // The resets of what is still open have to leave.
    sleep(POLL).await;
}

async fn drained() {
    let mut last_busy = Instant::now();
    while last_busy.elapsed() < LINGER {
        sleep(POLL).await;
        if metrics::open_connections() > 0 {
            last_busy = Instant::now();
        }
    }
}
