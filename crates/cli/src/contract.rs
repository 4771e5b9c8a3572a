//! `contract`: service contracts in folders and in registries. It needs no cluster.

mod diff;
mod logins;
mod source;
mod transfer;
mod validate;

use clap::{Args, Subcommand};

use self::source::Sources;
use crate::failure::Result;

#[derive(Subcommand)]
pub enum Contract {
    /// Check a contract, its files and its policies, and fail if it is not valid
    #[command(after_help = "Examples:
  kbind contract validate ./orders
  kbind contract validate oci://registry.example.com/contracts/orders:1.2.0 -o json")]
    Validate(validate::Validate),
    /// Validate a folder, and upload it to a registry as a bundle
    ///
    /// The bundle has all files of the folder but the hidden ones. Without a tag, the contract's
    /// version becomes the tag. The credentials are those of `docker login`.
    #[command(
        allow_missing_positional = true,
        after_help = "Examples:
  kbind contract push ./orders oci://registry.example.com/contracts/orders"
    )]
    Push(transfer::Push),
    /// Download a bundle into a new folder
    #[command(after_help = "Examples:
  kbind contract pull oci://registry.example.com/contracts/orders
  kbind contract pull oci://registry.example.com/contracts/orders:1.2.0 ./old")]
    Pull(transfer::Pull),
    /// Class the changes between two contracts, and fail on a breaking one
    #[command(after_help = "Examples:
  kbind contract diff oci://registry.example.com/contracts/orders ./orders
  kbind contract diff ./old ./new -o json")]
    Diff(diff::Diff),
}

#[derive(Args)]
pub struct Common {
    /// A registry that is reached without TLS, as those on loopback are. Repeatable
    #[arg(long, value_name = "HOST:PORT")]
    plain_http_registry: Vec<String>,
    #[command(flatten)]
    output: crate::options::Output,
}

impl Contract {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Validate(it) => it.run(&Sources::new(&it.common)?).await,
            Self::Push(it) => it.run(&Sources::new(&it.common)?).await,
            Self::Pull(it) => it.run(&Sources::new(&it.common)?).await,
            Self::Diff(it) => it.run(&Sources::new(&it.common)?).await,
        }
    }
}
