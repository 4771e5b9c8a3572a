//! Flags that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kbind_api::duration;
use kbind_api::{crds, names};

use crate::failure::{Failure, Result};
use crate::screen::{self, Format};

#[derive(Args, Clone)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The kubeconfig file; by default $KUBECONFIG, else ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context; by default the current one
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// The gateway; by default the one of the last login
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "KBIND_SERVER",
        hide_env_values = true
    )]
    pub server: Option<String>,
    /// A PEM file with the private CA that signed the gateway's certificate
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        env = "KBIND_CA_FILE",
        hide_env_values = true
    )]
    pub ca_file: Option<PathBuf>,
    /// How long to wait for each step, such as 90s or 10m
    #[arg(long, global = true, value_name = "DURATION", default_value = "5m", value_parser = timeout)]
    pub timeout: Duration,
    /// Standard input carries a protocol, so no other program may read it.
    #[arg(skip)]
    pub unattended: bool,
}

#[derive(Args)]
pub struct Output {
    /// Print data for programs
    #[arg(short = 'o', long = "output", value_name = "FORMAT")]
    pub format: Option<Format>,
}

#[derive(Args)]
pub struct Consent {
    /// Go ahead without asking
    #[arg(short, long)]
    pub yes: bool,
    /// Show what would happen, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

impl Consent {
    /// Whether to go on: false in a dry run, and a failure for anything but a yes.
    pub fn ask(&self, question: &str) -> Result<bool> {
        if stop_if_dry(self.dry_run) {
            Ok(false)
        } else if self.yes || screen::confirm(question)? {
            Ok(true)
        } else {
            Err(Failure::new("cancelled"))
        }
    }
}

/// Says so when a dry run ends here.
pub fn stop_if_dry(dry_run: bool) -> bool {
    if dry_run {
        screen::note("Dry run: nothing was changed");
    }
    dry_run
}

fn timeout(text: &str) -> Result<Duration, String> {
    let timeout = duration::parse(text)?;
    if timeout.is_zero() || timeout > Duration::from_hours(24) {
        return Err("it must be more than 0s and at most 24h".into());
    }
    Ok(timeout)
}

/// The name of a Kubernetes object.
pub fn name(text: &str) -> Result<String, String> {
    dns_name(text, "-.", names::MAX_NAME)
}

pub fn namespace(text: &str) -> Result<String, String> {
    dns_name(text, "-", names::MAX_LABEL)
}

fn dns_name(text: &str, marks: &str, limit: usize) -> Result<String, String> {
    let edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let fits = text.len() <= limit && text.starts_with(edge) && text.ends_with(edge);
    if fits && text.chars().all(|c| edge(c) || marks.contains(c)) {
        return Ok(text.to_owned());
    }
    Err(format!(
        "use at most {limit} lower-case letters and digits, with any of \"{marks}\" between them"
    ))
}

pub fn consumer_id(text: &str) -> Result<String, String> {
    if names::is_consumer_id(text) {
        return Ok(text.to_owned());
    }
    Err("use at most 63 letters and digits, with any of \"-_.\" between them".into())
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Side {
    Consumer,
    Provider,
}

impl Side {
    pub fn crds(self) -> Vec<CustomResourceDefinition> {
        match self {
            Self::Consumer => crds::consumer(),
            Self::Provider => crds::provider(),
        }
    }
}

/// What a CRD belongs to.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Part {
    Core,
    Templates,
    Secretgen,
    Packages,
    Contracts,
}

impl Part {
    /// The others would overwrite the CRDs of a kapp-controller or a Pacto operator that is installed.
    pub const USUAL: &[Self] = &[Self::Core, Self::Templates, Self::Secretgen];

    pub fn crds(self, side: Side) -> Vec<CustomResourceDefinition> {
        match self {
            Self::Core => side.crds(),
            Self::Templates if side == Side::Provider => crds::templates(),
            Self::Templates => Vec::new(),
            Self::Secretgen => crds::secretgen(),
            Self::Packages => crds::packages(),
            Self::Contracts => crds::contracts(),
        }
    }
}
