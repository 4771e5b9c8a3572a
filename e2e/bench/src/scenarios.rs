//! One file for each row of the table in docs/reference/performance.md.

mod backlog;
mod bindings;
mod catalog;
mod connections;
mod contracts;
mod crds;
mod development;
mod grants;
mod latency;
mod memory;
mod namespaces;
mod packages;
mod renewals;
mod restart;
mod rollout;
mod rotation;
mod secrets;
mod templates;
mod tunnel;
mod writes;

use kbind_e2e::Result;

use crate::{Flags, clones::Clones};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Scenario {
    /// An edit's way to the provider, and a status's way back
    Latency,
    /// 10,000 objects that wait when the konnector starts, and edits meanwhile
    Backlog,
    /// Writes for each object, from the audit logs
    Writes,
    /// The konnector's memory with 0, 10,000 and 100,000 objects
    Memory,
    /// From its start to the first edit synced, with 100,000 objects
    Restart,
    /// Its memory beside 10,000 Secrets that no rule selects
    Secrets,
    /// A changed Secret's way to a tenant
    Rotation,
    /// 500 claimed namespaces with 3 APIs
    Namespaces,
    /// Its CPU for one new object, beside 10 and 1,000 Bindings
    Bindings,
    /// 200 bound CRDs
    Crds,
    /// 1,000 Connections
    Connections,
    /// The issuer and the gateway with 1,000 Grants
    Grants,
    /// The gateway's CPU for the tokens of 1,000 clusters
    Renewals,
    /// 64 clients of a catalog of 200 Exports
    Catalog,
    /// 1,000 instances of a Template of five resources
    Templates,
    /// A new revision of that Template, over those instances
    Rollout,
    /// 200 Apps of ten objects
    Packages,
    /// 1,000 Pactos of ten contracts, each with a target of its own
    Contracts,
    /// The tunnel beside a pair of HAProxy processes and `ssh -L`
    Tunnel,
    /// A saved file's way into a development instance, in a tree of 2,000
    Development,
}

impl Scenario {
    /// `filled` carries the clusters of `memory` to `restart`. Any other scenario stops them first.
    pub async fn run(self, flags: &Flags, filled: &mut Option<Clones>) -> Result<()> {
        let left = filled.take().filter(|_| self == Self::Restart);
        match self {
            Self::Latency => Box::pin(latency::run(flags)).await,
            Self::Backlog => Box::pin(backlog::run(flags)).await,
            Self::Writes => Box::pin(writes::run(flags)).await,
            Self::Memory => {
                *filled = Some(Box::pin(memory::run(flags)).await?);
                Ok(())
            }
            Self::Restart => Box::pin(restart::run(flags, left)).await,
            Self::Secrets => Box::pin(secrets::run(flags)).await,
            Self::Rotation => Box::pin(rotation::run(flags)).await,
            Self::Namespaces => Box::pin(namespaces::run(flags)).await,
            Self::Bindings => Box::pin(bindings::run(flags)).await,
            Self::Crds => Box::pin(crds::run(flags)).await,
            Self::Connections => Box::pin(connections::run(flags)).await,
            Self::Grants => Box::pin(grants::run(flags)).await,
            Self::Renewals => Box::pin(renewals::run(flags)).await,
            Self::Catalog => Box::pin(catalog::run(flags)).await,
            Self::Templates => Box::pin(templates::run(flags)).await,
            Self::Packages => Box::pin(packages::run(flags)).await,
            Self::Contracts => Box::pin(contracts::run(flags)).await,
            Self::Tunnel => Box::pin(tunnel::run(flags)).await,
            Self::Development => Box::pin(development::run(flags)).await,
            Self::Rollout => Box::pin(rollout::run(flags)).await,
        }
    }
}
