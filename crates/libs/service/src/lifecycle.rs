//! The life of a service: logs and probes, a client, leadership, the work, then shutdown.

use std::fmt::Display;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kbind_client::failure::causes;
use kbind_client::{ConnectError, kubeconfig};
use kbind_text::yaml;
use kube::config::Kubeconfig;
use kube::{Client, Config};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::flags::ServiceFlags;
use crate::leader::{Elector, Predecessor};
use crate::{panics, telemetry};

/// How long the work may take to end after a signal. Kubernetes kills a pod after 30 s.
const GRACE: Duration = Duration::from_secs(20);

/// What the work of a service is given.
#[derive(Clone)]
pub struct Service {
    /// A client for the service's own cluster.
    pub client: Client,
    /// The URL of that cluster's API server.
    pub server: String,
    /// The value of `--namespace`.
    pub namespace: String,
    /// Cancelled on SIGTERM or SIGINT. The work should then return.
    pub shutdown: CancellationToken,
    /// The leader before this one, under `--leader-elect`.
    pub predecessor: Option<Predecessor>,
    ready: Arc<AtomicBool>,
    config: Arc<Config>,
}

impl Service {
    /// One more client, for answers that may be read slowly. On the connection of [`Self::client`]
    /// they would hold up the watches.
    pub fn separate_client(&self) -> Result<Client, ConnectError> {
        kbind_client::connect(&self.config, "local")
    }

    /// Sets what `/readyz` answers. It fails until the first call, but for a standby: that is
    /// ready, or no rollout would finish.
    pub fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Relaxed);
    }
}

/// Runs `work` as the whole of the service `name`.
///
/// With `--leader-elect` the work starts once the Lease is won, and the process exits the moment
/// that it may have been lost.
pub fn run<E: Display>(
    name: &str,
    flags: &ServiceFlags,
    work: impl AsyncFnOnce(Service) -> Result<(), E>,
) -> ExitCode {
    run_on(Builder::new_multi_thread(), name, flags, work)
}

/// [`run`], for work that stays on one thread. Its connections are then served by that thread too,
/// which saves waking another for every request and every event.
pub fn run_on_one_thread<E: Display>(
    name: &str,
    flags: &ServiceFlags,
    work: impl AsyncFnOnce(Service) -> Result<(), E>,
) -> ExitCode {
    run_on(Builder::new_current_thread(), name, flags, work)
}

fn run_on<E: Display>(
    mut threads: Builder,
    name: &str,
    flags: &ServiceFlags,
    work: impl AsyncFnOnce(Service) -> Result<(), E>,
) -> ExitCode {
    panics::exit_on_panic();
    telemetry::start_logging(flags);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting {name}");
    let outcome = threads
        .enable_all()
        .thread_stack_size(yaml::STACK)
        .build()
        .map_err(|error| error.to_string())
        .and_then(|runtime| {
            let outcome = runtime.block_on(live(name, flags, work));
            runtime.shutdown_background();
            outcome
        });
    match outcome {
        Ok(()) => {
            tracing::info!("stopped");
            ExitCode::SUCCESS
        }
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}

async fn live<E: Display>(
    name: &str,
    flags: &ServiceFlags,
    work: impl AsyncFnOnce(Service) -> Result<(), E>,
) -> Result<(), String> {
    let shutdown = on_signal().map_err(|error| format!("cannot handle signals: {error}"))?;
    let ready = Arc::<AtomicBool>::default();
    telemetry::serve(flags, ready.clone())
        .await
        .map_err(|error| error.to_string())?;
    let config = own_cluster(flags)?;
    let service = Service {
        client: kbind_client::connect(&config, "local").map_err(|error| error.to_string())?,
        server: config.cluster_url.to_string(),
        namespace: flags.namespace.clone(),
        shutdown: shutdown.clone(),
        predecessor: None,
        ready,
        config: Arc::new(config),
    };
    let grace = GRACE + flags.extra_grace;
    let working = async |predecessor| {
        let mut service = service.clone();
        service.predecessor = predecessor;
        let overdue = async {
            shutdown.cancelled().await;
            service.set_ready(false);
            tokio::time::sleep(grace).await;
        };
        tokio::select! {
            outcome = work(service.clone()) => outcome.map_err(|error| error.to_string()),
            () = overdue => Err(format!("the work did not end within {grace:?} of the signal")),
        }
    };
    if !flags.leader_elect {
        return working(None).await;
    }

    let lease = flags.leader_election_id.as_deref().unwrap_or(name);
    let mut elector = Elector::new(service.client.clone(), &flags.namespace, lease);
    let won = elector.win(|| service.set_ready(true));
    if shutdown.run_until_cancelled(won).await.is_none() {
        return Ok(());
    }
    service.set_ready(false);
    let working = working(elector.predecessor());
    tokio::select! {
        outcome = working => outcome?,
        lost = elector.hold() => return Err(lost),
    }
    elector.release().await;
    Ok(())
}

fn on_signal() -> std::io::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let token = CancellationToken::new();
    let cancel = token.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        cancel.cancel();
    });
    Ok(token)
}

/// The admin's own kubeconfig is trusted in full, unlike a Connection's.
fn own_cluster(flags: &ServiceFlags) -> Result<Config, String> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let paths: Vec<_> = match &flags.kubeconfig {
        Some(path) => vec![path.clone()],
        None => std::env::split_paths(&listed)
            .filter(|p| !p.as_os_str().is_empty())
            .collect(),
    };
    if paths.is_empty() {
        return Config::incluster().map_err(|_| {
            "no cluster: pass --kubeconfig, set KUBECONFIG, or run in a pod".to_owned()
        });
    }
    let mut merged = Kubeconfig::default();
    for path in paths {
        let file =
            kubeconfig::read_trusted(&path).map_err(|e| format!("{}: {e}", path.display()))?;
        merged = merged.merge(file).map_err(|error| causes(&error))?;
    }
    let context = merged.current_context.as_deref();
    let context = context.ok_or("the kubeconfig has no current-context")?;
    kubeconfig::config(&merged, context).map_err(|error| error.to_string())
}
