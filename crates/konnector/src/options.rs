//! The command line.

use std::time::Duration;

use clap::Parser;
use kbind_client::kubeconfig::Allow;
use kbind_service::flags::{ServiceFlags, duration};

/// Syncs bound APIs between this cluster and its providers.
#[derive(Debug, Parser)]
#[command(name = "kbind-konnector", version)]
pub struct Options {
    #[command(flatten)]
    pub service: ServiceFlags,
    #[command(flatten)]
    pub allow: Allow,
    /// More beginnings of label and annotation keys that do not cross to the other cluster
    #[arg(long, value_delimiter = ',', value_name = "PREFIX")]
    pub skip_metadata_keys: Vec<String>,
    /// How many objects are worked on at once for each Connection
    #[arg(long, default_value_t = 32, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub max_in_flight: u16,
    /// How many watches each Connection keeps on the Events of single provider namespaces. They go
    /// where copies change, and the other namespaces are listed in turn
    #[arg(long, default_value_t = 48, value_name = "N")]
    pub max_event_watches: u16,
    /// How often a token from a gateway is renewed, unless half of its lifetime is less
    #[arg(long, default_value = "1h", value_name = "DURATION", value_parser = duration)]
    pub token_renewal_interval: Duration,
    /// Serve only the Connections with these labels, and their bindings. Each shard needs its own
    /// --leader-election-id
    #[arg(long, value_name = "SELECTOR")]
    pub watch_label_selector: Option<String>,
}

/// The prefixes of further labels and annotations that stay behind when an object is copied.
#[derive(Clone, Debug, Default)]
pub struct Skip(pub Vec<String>);
