//! One file for each row of the table in docs/performance.md.

mod backlog;
mod catalog;
mod grants;
mod latency;
mod memory;
mod namespaces;
mod secrets;
mod templates;
mod writes;

use kbind_e2e::Result;

use crate::Flags;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Scenario {
    /// An edit's way to the provider, and a status's way back
    Latency,
    /// 10,000 objects that wait when the konnector starts, and edits meanwhile
    Backlog,
    /// Writes for each object, from the audit logs
    Writes,
    /// The konnector's memory with 0, 10,000 and 100,000 objects
    Memory,
    /// Its memory beside 10,000 Secrets that no rule selects
    Secrets,
    /// 500 claimed namespaces with 3 APIs
    Namespaces,
    /// The issuer and the gateway with 1,000 Grants
    Grants,
    /// 64 clients of a catalog of 200 Exports
    Catalog,
    /// 1,000 instances of a Template of five resources
    Templates,
}

impl Scenario {
    pub async fn run(self, flags: &Flags) -> Result<()> {
        match self {
            Self::Latency => Box::pin(latency::run(flags)).await,
            Self::Backlog => Box::pin(backlog::run(flags)).await,
            Self::Writes => Box::pin(writes::run(flags)).await,
            Self::Memory => Box::pin(memory::run(flags)).await,
            Self::Secrets => Box::pin(secrets::run(flags)).await,
            Self::Namespaces => Box::pin(namespaces::run(flags)).await,
            Self::Grants => Box::pin(grants::run(flags)).await,
            Self::Catalog => Box::pin(catalog::run(flags)).await,
            Self::Templates => Box::pin(templates::run(flags)).await,
        }
    }
}
