//! The benchmark: each of the [`scenarios`] starts clusters of its own, measures our services there,
//! and prints its figures beside their targets.
//!
//! A time is only ever judged against a direct API client that makes the same writes in the same run,
//! with the same credentials: by hand for the konnector ([`pair`]), and as a [`replay`] for the others.

mod api;
mod client;
mod clones;
mod growth;
mod observer;
mod pair;
mod quiet;
mod replay;
mod report;
mod scenarios;
mod usage;

use std::{os::unix::fs::MetadataExt, path::PathBuf, process::ExitCode, time::Duration};

use clap::{Parser, ValueEnum};

use crate::scenarios::Scenario;

/// Measures the services against real clusters on this machine
#[derive(Clone, Parser)]
#[command(name = "hack/bench")]
struct Flags {
    /// What to run [default: all]
    scenarios: Vec<Scenario>,
    /// Run at this percentage of each scenario's size. The targets are meant for 100
    #[arg(long, default_value_t = 100, value_name = "PERCENT", value_parser = clap::value_parser!(u16).range(1..=100))]
    scale: u16,
    /// Measure this konnector binary in place of the built one
    #[arg(long, value_name = "PATH", value_parser = program)]
    konnector: Option<PathBuf>,
    /// One more flag for every kube-apiserver. Repeatable
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    api_server_flag: Vec<String>,
    /// Only be an echo server at this address, for a scenario that has too many sockets for one process.
    #[arg(long, hide = true)]
    echo: Option<std::net::SocketAddr>,
    /// What a scenario leaves out of kube-controller-manager.
    #[arg(skip)]
    without_controllers: &'static [&'static str],
}

fn program(path: &str) -> Result<PathBuf, String> {
    let path = std::fs::canonicalize(path).map_err(|error| error.to_string())?;
    let runs = path
        .metadata()
        .is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0);
    runs.then_some(path).ok_or("not a program".into())
}

impl Flags {
    fn count(&self, full: usize) -> usize {
        (full * usize::from(self.scale) / 100).max(2)
    }

    fn span(&self, full: Duration) -> Duration {
        (full * self.scale.into() / 100).max(Duration::from_secs(2))
    }

    async fn cluster(&self) -> kbind_e2e::Result<kbind_e2e::Cluster> {
        self.options().start().await
    }

    fn options(&self) -> kbind_e2e::Options {
        // A log that is rotated would lose requests from the counts.
        let mut options = kbind_e2e::Options::default().api_server_flag("--audit-log-maxsize=8192");
        for flag in &self.api_server_flag {
            options = options.api_server_flag(flag);
        }
        for controller in self.without_controllers {
            options = options.without_controller(controller);
        }
        options
    }
}

// One thread gives the direct client its shortest path from a watch event to the next write.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let flags = Flags::parse();
    if let Some(address) = flags.echo {
        let serve =
            async { kbind_e2e::network::echo(tokio::net::TcpListener::bind(address).await?).await };
        eprintln!("{:?}", serve.await);
        return ExitCode::FAILURE;
    }
    let mut scenarios = match &flags.scenarios[..] {
        [] => Scenario::value_variants().to_vec(),
        named => named.to_vec(),
    };
    // This puts `restart` straight after `memory`, whose clusters it takes over.
    scenarios.sort();
    println!("{}, scale {}%", usage::machine(), flags.scale);
    let (mut code, mut filled) = (ExitCode::SUCCESS, None);
    for scenario in scenarios {
        let name = format!("{scenario:?}").to_lowercase();
        println!("\n== {name} (load average {})", usage::load_average());
        if let Err(error) = scenario.run(&flags, &mut filled).await {
            eprintln!("error: {name}: {error:#}");
            code = ExitCode::FAILURE;
        }
    }
    code
}
