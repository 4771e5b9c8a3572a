//! `kbind-dev-agent`: runs a developer's working copy inside an instance.
//!
//! One static program has three roles, each in a container of its own. The [`coordinator`] alone holds
//! the control token, and writes the files. It has the [`supervisor`] run the developer's program with
//! the app's environment, and the [`executor`] run commands without it.

mod children;
mod coordinator;
mod executor;
mod http;
mod supervisor;

use std::error::Error;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use kbind_dev::env;

type Outcome = Result<(), Box<dyn Error>>;

/// Runs a developer's working copy inside an instance. With no role given, it is the coordinator
#[derive(Parser)]
#[command(name = "kbind-dev-agent", version)]
struct Flags {
    /// Copy this program into a folder, and exit
    #[arg(long, value_name = "FOLDER", group = "role")]
    install: Option<PathBuf>,
    /// Exit with 0 if an address takes a connection within a second
    #[arg(long, value_name = "ADDRESS", group = "role")]
    healthcheck: Option<SocketAddr>,
    /// Run the developer's program
    #[arg(long, group = "role")]
    runtime_supervisor: bool,
    /// Run commands
    #[arg(long, group = "role")]
    executor: bool,
    /// Where the coordinator listens; by default on every address
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,
    /// Where the other two roles listen
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    loopback: IpAddr,
}

fn main() -> ExitCode {
    match run(&Flags::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("kbind-dev-agent: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(flags: &Flags) -> Outcome {
    if let Some(folder) = &flags.install {
        std::fs::copy(std::env::current_exe()?, folder.join("faros-dev-agent"))?;
        return Ok(());
    }
    if let Some(address) = &flags.healthcheck {
        TcpStream::connect_timeout(address, Duration::from_secs(1))?;
        return Ok(());
    }
    let workdir = PathBuf::from(variable(env::WORKDIR)?);
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime
        .worker_threads(2)
        .enable_all()
        .build()?
        .block_on(async {
            if flags.runtime_supervisor {
                supervisor::run(workdir, flags.loopback).await
            } else if flags.executor {
                executor::run(workdir, flags.loopback).await
            } else {
                coordinator::run(&workdir, flags.address, flags.loopback).await
            }
        })
}

fn variable(name: &str) -> Result<String, String> {
    std::env::var(name).map_err(|_| format!("{name} must be set"))
}

fn reload_rules() -> Result<Vec<kbind_dev::Rule>, String> {
    let json = variable(env::RELOAD_RULES).unwrap_or_else(|_| "[]".to_owned());
    serde_json::from_str(&json).map_err(|error| format!("{}: {error}", env::RELOAD_RULES))
}
