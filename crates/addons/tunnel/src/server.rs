//! The provider's side.
//!
//! The [`listener`] upgrades a request to a link, once its token has passed [`access`]. A [`session`]
//! then serves the link's streams, within the [`limits`] of its tenant and for as long as that token
//! and its Grant stand. What a Grant may reach in a namespace is in a [`view`], whose entries come
//! from the [`policy`]. [`logs`] are read live. The [`data_plane`] serves the verbs of instances, on a
//! link or to a request of their own.

mod access;
mod data_plane;
mod limits;
mod listener;
mod logs;
mod owners;
mod policy;
mod refusal;
mod session;
mod view;

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use kbind_service::Service;
use kbind_service::flags::Address;
use kbind_service::tls::TlsFlags;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::access::Access;
use self::data_plane::Templates;
use self::limits::Tenants;
use self::session::Shared;
use self::view::Views;

#[derive(Args)]
#[group(id = "server")]
pub struct Flags {
    /// Where links are served
    #[arg(long, default_value = ":8080", value_name = "ADDRESS")]
    listen_address: Address,
    #[command(flatten)]
    tls: TlsFlags,
    /// How many connections one tenant may have open at this replica
    #[arg(long, default_value_t = 10_000, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    max_connections_per_tenant: u32,
    /// Let tenants reach this cluster's API server through the tunnel
    #[arg(long)]
    carry_api_server: bool,
    /// Serve the verbs of Templates. It names the namespace of their cluster-scoped Instances
    #[arg(long, value_name = "NAME")]
    instance_namespace: Option<String>,
}

pub async fn run(service: Service, flags: Flags, grace: Duration) -> Result<(), Box<dyn Error>> {
    let listener = flags.listen_address.listen().await?;
    let listener = listener.ok_or("--listen-address may not be 0")?;
    let tls = flags.tls.acceptor()?;
    let access = Arc::new(Access::start(&service.client));
    let api_server: http::Uri = service.server.parse()?;
    let api_server = flags.carry_api_server.then(|| {
        let host = api_server.host().unwrap_or_default();
        format!("{host}:{}", api_server.port_u16().unwrap_or(443))
    });
    let server = Arc::new(Shared {
        views: Views::start(&service.client, &access),
        templates: flags
            .instance_namespace
            .clone()
            .map(|it| Templates::watch(&service.client, it)),
        access,
        tenants: Tenants::new(flags.max_connections_per_tenant),
        api_server,
        sessions: TaskTracker::new(),
        out_of_time: CancellationToken::new(),
        service: service.clone(),
    });
    let accepting = async {
        tokio::join!(server.access.synced(), server.views.apis.crds.synced());
        if let Some(templates) = &server.templates {
            templates.synced().await;
        }
        service.set_ready(true);
        tracing::info!(address = %flags.listen_address, "serving links");
        listener::serve(listener, tls, &server).await
    };
    let serving = async {
        service.shutdown.run_until_cancelled(accepting).await;
        server.sessions.close();
        if timeout(grace, server.sessions.wait()).await.is_err() {
            server.out_of_time.cancel();
            server.sessions.wait().await;
        }
    };
    tokio::select! {
        never = server.views.run() => match never {},
        () = serving => Ok(()),
    }
}
