//! The issuer's flags, and the settings that they amount to.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser};
use kbind_api::catalog::Isolation;
use kbind_api::iam::Scope;
use kbind_service::flags::{ServiceFlags, duration};
use serde::de::DeserializeOwned;

use crate::namespace_template::{self, NamespaceTemplate};

/// How often a konnector renews its Lease.
const HEARTBEAT: Duration = Duration::from_secs(30);

/// Turns Grants into namespaces, accounts, RBAC and tokens.
#[derive(Parser)]
#[command(name = "kbind-issuer", version)]
pub struct Flags {
    #[command(flatten)]
    policy: Policy,
    /// A YAML file with labels, annotations and objects for every tenant namespace
    #[arg(long, value_name = "FILE")]
    namespace_template: Option<PathBuf>,
    #[command(flatten)]
    reaper: Reaper,
    #[command(flatten)]
    pub service: ServiceFlags,
}

/// What is issued, and to whom it is opened.
#[derive(Args, Clone)]
pub struct Policy {
    /// The isolation of Exports that name none: Tenant or Shared
    #[arg(long, default_value = "Tenant", value_name = "ISOLATION", value_parser = word::<Isolation>)]
    pub default_isolation: Isolation,
    /// Where a new Shared Grant holds: Cluster, or Namespace for its home namespace alone
    #[arg(long, default_value = "Cluster", value_name = "SCOPE", value_parser = word::<Scope>)]
    pub issuer_scope: Scope,
    /// Let a Shared Grant with a rule for Secrets open every Secret of the cluster
    #[arg(long)]
    pub allow_cluster_wide_secrets: bool,
    /// Keep a Tenant Export Ready although a cluster-wide Grant can read its tenants' data
    #[arg(long)]
    pub allow_shared_overlap: bool,
    /// The most namespaces that one tenant may have, retained ones included
    #[arg(long, default_value_t = 500, value_name = "COUNT")]
    pub max_namespaces_per_tenant: u16,
    /// The issuer's own ServiceAccount, in --namespace
    #[arg(long, default_value = "kbind-issuer", value_name = "NAME")]
    pub service_account: String,
    /// The gateway's ServiceAccount, in --namespace; empty opens nothing to a gateway
    #[arg(long, default_value = "kbind-gateway", value_name = "NAME")]
    pub gateway_service_account: String,
    /// The tunnel server's ServiceAccount, in --namespace; without it no Export may need a tunnel
    #[arg(long, value_name = "NAME")]
    pub tunnel_service_account: Option<String>,
}

/// What becomes of tenants that have gone silent.
#[derive(Args, Clone)]
pub struct Reaper {
    /// Mark a Grant Stale when its consumer has been silent for --reaper-ttl
    #[arg(long = "enable-reaper")]
    pub enabled: bool,
    /// How long a consumer may be silent; at least 90s, which is three heartbeats
    #[arg(long = "reaper-ttl", default_value = "30m", value_name = "DURATION", value_parser = ttl)]
    pub ttl: Duration,
    /// How often the reaper looks
    #[arg(long = "reaper-interval", default_value = "1m", value_name = "DURATION", value_parser = positive)]
    pub interval: Duration,
    /// Revoke Stale Grants
    #[arg(long = "reaper-revoke")]
    pub revoke: bool,
    /// On revoking a tenant's last Grant, delete its namespaces WITH THE DATA IN THEM
    #[arg(long = "reaper-delete-boundary")]
    pub delete_boundary: bool,
    /// Delete a tenant namespace that has been retained this long and is empty; 0 never does
    #[arg(long = "reaper-delete-empty-after", default_value = "0", value_name = "DURATION", value_parser = duration)]
    pub delete_empty_after: Duration,
}

fn word<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_json::from_value(text.into()).map_err(|error| error.to_string())
}

fn positive(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|span| !span.is_zero())
        .ok_or_else(|| "it must be above 0".to_owned())
}

fn ttl(text: &str) -> Result<Duration, String> {
    // Tests send heartbeats of their own, and faster. A release build cannot be told so.
    let heartbeat = match std::env::var("KBIND_TEST_HEARTBEAT") {
        Ok(period) if cfg!(debug_assertions) => positive(&period)?,
        _ => HEARTBEAT,
    };
    let (ttl, least) = (duration(text)?, 3 * heartbeat);
    if ttl < least {
        return Err(format!(
            "it must be at least {least:?}, which is three heartbeats, or healthy consumers would be reaped"
        ));
    }
    Ok(ttl)
}

/// Why the issuer cannot start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} does nothing without {1}")]
    Needs(&'static str, &'static str),
    #[error(transparent)]
    NamespaceTemplate(#[from] namespace_template::Error),
}

pub struct Settings {
    /// The namespace of the issuer's and the gateway's accounts.
    pub namespace: String,
    pub policy: Policy,
    pub reaper: Reaper,
    pub template: NamespaceTemplate,
}

impl Settings {
    pub fn new(flags: &Flags) -> Result<Self, Error> {
        let reaper = flags.reaper.clone();
        let deletes_empty = !reaper.delete_empty_after.is_zero();
        for (lacking, flag, needed) in [
            (
                reaper.revoke && !reaper.enabled,
                "--reaper-revoke",
                "--enable-reaper",
            ),
            (
                reaper.delete_boundary && !reaper.revoke,
                "--reaper-delete-boundary",
                "--reaper-revoke",
            ),
            (
                deletes_empty && !reaper.enabled,
                "--reaper-delete-empty-after",
                "--enable-reaper",
            ),
        ] {
            if lacking {
                return Err(Error::Needs(flag, needed));
            }
        }
        let template = flags
            .namespace_template
            .as_deref()
            .map(NamespaceTemplate::read)
            .transpose()?;
        Ok(Self {
            namespace: flags.service.namespace.clone(),
            policy: flags.policy.clone(),
            reaper,
            template: template.unwrap_or_default(),
        })
    }

    pub fn gateway(&self) -> Option<&str> {
        Some(self.policy.gateway_service_account.as_str()).filter(|name| !name.is_empty())
    }

    #[cfg(test)]
    pub fn of(words: &[&str]) -> Self {
        let words = ["kbind-issuer"].iter().chain(words).map(Into::into);
        Self::new(&kbind_service::flags::try_parse(words).unwrap()).unwrap()
    }
}
