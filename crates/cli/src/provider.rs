//! `admin`: commands on a provider cluster. They need no gateway.

mod bundle;
mod grant;
mod offboard;
pub mod publish;
mod purge;
mod reissue;
mod rollout;
mod usage;

use clap::Subcommand;
use kbind_api::iam::Grant;
use kube::CustomResourceExt;

use crate::cluster::Cluster;
use crate::failure::{Failure, Result};
use crate::options::Global;

const SEE_CHECK: &str = "`kbind check provider` shows whether the issuer runs.";

#[derive(Subcommand)]
pub enum Admin {
    /// Offer CRDs as a service: label them, and write their Export
    ///
    /// Run again, it changes only the list of APIs and what the flags name.
    #[command(after_help = "Examples:
  kbind admin publish certificates.cert-manager.io --deliver-secret '{.spec.secretName}'
  kbind admin publish clusters.postgresql.cnpg.io --name postgres --title PostgreSQL --approval Manual
  kbind admin publish clusters.postgresql.cnpg.io --name postgres -o yaml")]
    Publish(Box<publish::Publish>),
    /// Print the bundles of Grants, without the gateway
    #[command(after_help = "Examples:
  kbind admin bundle postgres-3f9a1c07be --external-address https://api.example.com:6443
  kbind admin bundle --export postgres --gateway-url https://kbind.example.com --output-dir bundles")]
    Bundle(Box<bundle::PrintBundle>),
    /// Show how an Export's Grants differ from it, and bring them to its terms
    #[command(after_help = "Examples:
  kbind admin reissue postgres --dry-run
  kbind admin reissue postgres --revoke-withdrawn")]
    Reissue(reissue::Reissue),
    /// Show which revision of a Template each instance runs, or move instances
    ///
    /// With no flag it only shows. An instance that would lose data or a value stays where it is,
    /// unless you pass --allow-delete.
    #[command(after_help = "Examples:
  kbind admin rollout postgres
  kbind admin rollout postgres --tenant payments
  kbind admin rollout postgres --all --to 3")]
    Rollout(rollout::Rollout),
    /// Add up the objects and the requested CPU, memory and storage of each owner and Export
    #[command(after_help = "Examples:
  kbind admin usage
  kbind admin usage -o csv > usage.csv")]
    Usage(usage::Usage),
    /// Approve a Grant, or list those that wait
    ///
    /// To deny a request, log in at the gateway as an admin and run `kbind grants deny`.
    #[command(after_help = "Examples:
  kbind admin approve
  kbind admin approve postgres-3f9a1c07be")]
    Approve(grant::Approve),
    /// End a person's logins and revoke their own Grants, keeping the data
    ///
    /// Afterwards it lists the credentials of teams that the person could still have.
    #[command(after_help = "Examples:
  kbind admin offboard https://id.example.com#alice --dry-run
  kbind admin offboard kubernetes#alice")]
    Offboard(offboard::Offboard),
    /// Delete the data that a tenant's revoked Grants left, or list such tenants
    ///
    /// A tenant with no Grant loses its namespaces. One that still has a Grant loses only the
    /// objects of the APIs that it no longer holds.
    #[command(after_help = "Examples:
  kbind admin purge
  kbind admin purge kbind-3f9a1c07be --dry-run")]
    Purge(purge::Purge),
}

impl Admin {
    pub async fn run(self, global: &Global) -> Result<()> {
        match self {
            Self::Publish(command) => command.run(global).await,
            Self::Bundle(command) => command.run(global).await,
            Self::Reissue(command) => command.run(global).await,
            Self::Rollout(command) => command.run(global).await,
            Self::Usage(command) => command.run(global).await,
            Self::Approve(command) => command.run(global).await,
            Self::Offboard(command) => command.run(global).await,
            Self::Purge(command) => command.run(global).await,
        }
    }
}

/// The cluster, if it is a provider.
async fn connect(global: &Global) -> Result<Cluster> {
    let cluster = Cluster::connect(global).await?;
    if cluster.crd(Grant::crd_name()).await?.is_none() {
        return Err(Failure::new(format!(
            "the context {} is not a kbind provider",
            cluster.context
        ))
        .next("Choose the provider with --context, or install the provider's Helm chart there."));
    }
    Ok(cluster)
}
