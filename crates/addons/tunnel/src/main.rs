//! `kbind-tunnel`: carries connections from a consumer's pods to a provider's Services.
//!
//! The [`agent`] runs at the consumer. It puts a Service beside each bound object, takes the
//! connections to it, and sends each as a stream over a link that it has dialled. The [`server`] runs
//! at the provider. It checks the link's token and each stream's target, and dials that. Both learn
//! from [`sources`] which Services an object names, each in its own cluster, so neither has to trust
//! the other.

mod accept;
mod agent;
mod claims;
mod metrics;
mod server;
mod sources;

use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Parser};
use kbind_api::tunnel::{AGENT, SERVER};
use kbind_service::flags::{self, ServiceFlags, duration};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Carries connections from a consumer's pods to a provider's Services
#[derive(Parser)]
#[command(name = "kbind-tunnel", version)]
enum Command {
    /// Run at the provider, and dial its Services for tenants
    Server {
        #[command(flatten)]
        own: server::Flags,
        #[command(flatten)]
        shared: Shared,
    },
    /// Run at the consumer, and offer those Services to its pods
    Agent {
        #[command(flatten)]
        own: agent::Flags,
        #[command(flatten)]
        shared: Shared,
    },
}

#[derive(Args)]
struct Shared {
    /// How long open connections may go on after SIGTERM
    #[arg(long, default_value = "1m", value_name = "DURATION", value_parser = duration)]
    grace_period: Duration,
    #[command(flatten)]
    service: ServiceFlags,
}

impl Shared {
    fn service(&self) -> ServiceFlags {
        ServiceFlags {
            // Every replica serves.
            leader_elect: false,
            extra_grace: self.grace_period,
            ..self.service.clone()
        }
    }
}

fn main() -> ExitCode {
    // Each connection takes a file, and container runtimes set a soft limit of 1,024.
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
    metrics::declare();
    match flags::parse() {
        Command::Server { own, shared } => {
            kbind_service::run(SERVER, &shared.service(), async |service| {
                Box::pin(server::run(service, own, shared.grace_period)).await
            })
        }
        Command::Agent { own, shared } => {
            kbind_service::run(AGENT, &shared.service(), async |service| {
                Box::pin(agent::run(service, own, shared.grace_period)).await;
                Ok::<_, std::convert::Infallible>(())
            })
        }
    }
}
