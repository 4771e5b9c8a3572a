//! `template`: writing a Template, and seeing what it would do.

mod file;
pub mod fleet;
mod new;
mod plan;
mod render;

use clap::Subcommand;

use crate::failure::Result;
use crate::options::Global;

#[derive(Subcommand)]
pub enum Template {
    /// Print a Template that offers only some fields of an operator's CRD, a Helm chart or a package
    ///
    /// The fields keep their validation and descriptions. Tenants can set nothing else. A chart or
    /// a package is rendered here, so helm or the package's programs must be on PATH.
    #[command(after_help = "Examples:
  kbind template new --from-crd clusters.postgresql.cnpg.io --fields spec.instances,spec.storage.size > postgres.yaml
  kbind template new --from-crd crd.yaml --group db.example.com --kind Postgres --set spec.enableSuperuserAccess=false
  kbind template new --from-chart oci://registry.example.com/charts/redis --fields replicaCount --password auth.password
  kbind template new --from-package redis.example.com --version 1.2.0")]
    New(Box<new::New>),
    /// Check a Template and print the resources that an instance would get
    ///
    /// It needs no cluster.
    #[command(after_help = "Examples:
  kbind template render redis.yaml
  kbind template render redis.yaml --values large.yaml
  kbind template render redis.yaml --published")]
    Render(render::Render),
    /// Show what applying a Template would do to its live instances
    ///
    /// It reads the provider with its kubeconfig, and changes nothing.
    #[command(after_help = "Examples:
  kbind template plan redis.yaml --context platform
  kbind template plan redis.yaml -o json")]
    Plan(plan::Plan),
}

impl Template {
    pub async fn run(self, global: &Global) -> Result<()> {
        match self {
            Self::New(command) => command.run(global).await,
            Self::Render(command) => command.run(),
            Self::Plan(command) => command.run(global).await,
        }
    }
}
