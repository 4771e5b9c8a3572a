//! The flags of every service, and the spellings that Go programs accept.

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::{fmt, io, str::FromStr};

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Args, Command, Parser, ValueEnum};
pub use kbind_api::duration::parse as duration;
use kbind_api::names::DEFAULT_NAMESPACE;
use tokio::net::TcpListener;
use tracing::level_filters::LevelFilter;

/// The flags that every service has.
#[derive(Args, Clone, Debug)]
pub struct ServiceFlags {
    /// The kubeconfig of the service's own cluster [default: $KUBECONFIG, else in-cluster]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The service's own namespace
    #[arg(long, default_value = DEFAULT_NAMESPACE)]
    pub namespace: String,
    /// Where /metrics is served; 0 turns it off
    #[arg(long, default_value = ":8085", value_name = "ADDRESS")]
    pub metrics_bind_address: Address,
    /// Where /healthz and /readyz are served; 0 turns them off
    #[arg(long, default_value = ":8081", value_name = "ADDRESS")]
    pub health_probe_bind_address: Address,
    /// Work only while holding a Lease, so that several replicas can run
    #[arg(long)]
    pub leader_elect: bool,
    /// The name of that Lease [default: the service's name]
    #[arg(long, value_name = "NAME")]
    pub leader_election_id: Option<String>,
    /// error, warn, info, debug or trace
    #[arg(long, default_value = "info", value_name = "LEVEL")]
    pub log_level: LevelFilter,
    /// How log lines are written
    #[arg(long, default_value = "text", value_name = "FORMAT")]
    pub log_format: LogFormat,
    /// How much longer than usual the work may take after a signal, for a service that drains.
    #[arg(skip)]
    pub extra_grace: std::time::Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Parses the command line, or exits with the usage. Every flag also reads `KBIND_<FLAG>`, every
/// switch takes `=true` or `=false`, and one dash works like two.
pub fn parse<T: Parser>() -> T {
    try_parse(std::env::args_os()).unwrap_or_else(|error| error.exit())
}

/// [`parse`], for the given words.
pub fn try_parse<T: Parser>(words: impl IntoIterator<Item = OsString>) -> Result<T, clap::Error> {
    let styled = |command: Command| command.args_override_self(true).mut_args(go_style);
    let command = styled(T::command()).mut_subcommands(styled);
    let words: Vec<_> = words
        .into_iter()
        .map(|word| two_dashes(&command, word))
        .collect();
    T::from_arg_matches(&command.try_get_matches_from(words)?)
}

fn go_style(arg: Arg) -> Arg {
    let Some(long) = arg.get_long() else {
        return arg;
    };
    let variable = format!("KBIND_{}", long.to_uppercase().replace('-', "_"));
    // The environment may hold credentials, which --help must not print.
    let arg = arg.env(variable).hide_env_values(true);
    if !matches!(arg.get_action(), ArgAction::SetTrue) {
        return arg;
    }
    let arg = arg
        .action(ArgAction::Set)
        .value_parser(BoolishValueParser::new())
        .value_name("BOOL")
        .hide_possible_values(true)
        .num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true");
    if arg.get_default_values().is_empty() {
        arg.default_value("false")
    } else {
        arg
    }
}

fn two_dashes(command: &Command, word: OsString) -> OsString {
    let name = word
        .to_str()
        .and_then(|w| w.strip_prefix('-')?.split('=').next());
    let commands = std::iter::once(command).chain(command.get_subcommands());
    let mut flags = commands.flat_map(Command::get_arguments);
    if name.is_some() && flags.any(|arg| arg.get_long() == name) {
        let mut long = OsString::from("-");
        long.push(word);
        return long;
    }
    word
}

/// Why a service cannot start.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Misconfigured(pub String);

/// The text of the file that a flag names, however an editor saved it.
pub fn read_text(flag: &str, path: &Path) -> Result<String, Misconfigured> {
    let unreadable = |error: &dyn std::fmt::Display| {
        Misconfigured(format!("{flag}: cannot read {}: {error}", path.display()))
    };
    let bytes = std::fs::read(path).map_err(|error| unreadable(&error))?;
    kbind_text::yaml::text(&bytes).map_err(|error| unreadable(&error))
}

/// Where to listen: `:8080`, `127.0.0.1:8080`, `[::1]:8080`, `localhost:8080`, or `0` for nowhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address(Option<(String, u16)>);

impl Address {
    /// Without a host, it stands for all of the machine's addresses.
    pub fn new(host: Option<IpAddr>, port: u16) -> Self {
        Self(Some((
            host.map(|it| it.to_string()).unwrap_or_default(),
            port,
        )))
    }

    /// Listens there; `None` for the address `0`.
    pub async fn listen(&self) -> io::Result<Option<TcpListener>> {
        let Some((host, port)) = &self.0 else {
            return Ok(None);
        };
        let listener = if host.is_empty() {
            // The IPv6 wildcard takes IPv4 too, but a node may have IPv6 switched off.
            match TcpListener::bind((Ipv6Addr::UNSPECIFIED, *port)).await {
                Ok(listener) => Ok(listener),
                Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, *port)).await,
            }
        } else {
            TcpListener::bind((host.trim_matches(['[', ']']), *port)).await
        };
        listener.map(Some).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot listen on {self}: {error}"))
        })
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "0" || text.is_empty() {
            return Ok(Self(None));
        }
        text.rsplit_once(':')
            .and_then(|(host, port)| Some(Self(Some((host.to_owned(), port.parse().ok()?)))))
            .ok_or_else(|| format!("{text:?} is not an address such as :8080 or 127.0.0.1:8080"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some((host, port)) => write!(f, "{host}:{port}"),
            None => f.write_str("0"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        service: ServiceFlags,
    }

    fn flags(line: &str) -> ServiceFlags {
        try_parse::<Flags>(line.split(' ').map(OsString::from))
            .unwrap()
            .service
    }

    #[test]
    fn switches_take_go_spellings() {
        assert!(!flags("x").leader_elect);
        assert!(flags("x --leader-elect").leader_elect);
        assert!(flags("x -leader-elect=true").leader_elect);
        assert!(!flags("x --leader-elect --leader-elect=false").leader_elect);
        assert_eq!(flags("x --leader-elect -namespace a").namespace, "a");
    }

    #[test]
    fn an_address_needs_a_port() {
        assert_eq!("[::1]:80".parse(), Ok(Address(Some(("[::1]".into(), 80)))));
        assert_eq!("0".parse(), Ok(Address(None)));
        assert!("8080".parse::<Address>().is_err());
    }
}
