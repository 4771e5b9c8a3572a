//! The command tree, and its dispatch.

use std::ffi::OsString;

use clap::builder::styling::{AnsiColor, Styles};
use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;
use serde_json::json;

use crate::failure::{Result, nearest};
use crate::options::{Global, Output, Part, Side};
use crate::screen::Format;
use crate::{
    account, catalog, check, consumer, contract, diff, grants, inventory, keys, mcp, package,
    provider, screen, template, tunnel,
};

const STYLES: Styles = Styles::styled().literal(AnsiColor::Cyan.on_default());

/// Use another team's Kubernetes API in your own cluster, or offer yours
#[derive(Parser)]
#[command(name = "kbind", version, styles = STYLES, max_term_width = 100, arg_required_else_help = true)]
#[command(after_help = "Examples:
  kbind login https://kbind.example.com
  kbind catalog
  kbind postgres   # short for: kbind bind postgres
  kbind status")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(Subcommand)]
enum Command {
    /// Log in to a provider's gateway
    #[command(after_help = "Examples:
  kbind login https://kbind.example.com
  kbind login https://kbind.example.com --device
  kubectl create token ci | kbind login https://kbind.example.com --token -")]
    Login(account::Login),
    /// End the saved login, here and at the gateway
    #[command(after_help = "Examples:
  kbind logout
  kbind logout --server https://kbind.example.com")]
    Logout {
        /// Only forget it here, as for a gateway that is gone
        #[arg(long)]
        local: bool,
    },
    /// Show who you are to the gateway
    #[command(after_help = "Examples:
  kbind whoami -o json")]
    Whoami(Output),
    /// List the services on offer, or show one
    ///
    /// One service is shown with its fields, an example and its schema history.
    #[command(after_help = "Examples:
  kbind catalog
  kbind catalog postgres --depth 3")]
    Catalog(catalog::Show),
    /// Bind a service to this cluster
    ///
    /// Shows what the service will read and write here, asks, installs the konnector if it is
    /// missing, applies the bundle and waits until it is Ready. Run again, it shows what changed.
    /// Whatever the gateway sends, only a Connection, a binding and their Secret are applied.
    /// Their roles are written here, and not taken from the gateway.
    /// It also answers to `export`, which is Go kbind's name for it.
    #[command(
        alias = "export",
        after_help = "Examples:
  kbind bind postgres
  kbind bind postgres --consumer-id prod-eu --group payments -n shop --yes
  kbind bind postgres --consumer-id prod-eu -o yaml --without-secret > postgres.yaml"
    )]
    Bind(consumer::Bind),
    /// Show what is bound here, and what is failing
    ///
    /// It also names a few objects that are not Ready, for up to 20 APIs of up to 1,000 objects each.
    #[command(after_help = "Examples:
  kbind status
  kbind status postgres -o json")]
    Status(consumer::Status),
    /// Diagnose a consumer or a provider cluster
    ///
    /// Looks at versions, CRDs, RBAC, reachability, TLS and token expiry, and fails if a check does.
    #[command(after_help = "Examples:
  kbind check
  kbind check provider --context platform")]
    Check(check::Check),
    /// Pause a binding: nothing is written on either side
    #[command(after_help = "Examples:
  kbind suspend postgres")]
    Suspend(consumer::Pause),
    /// Let a paused binding sync again
    #[command(after_help = "Examples:
  kbind resume postgres")]
    Resume(consumer::Pause),
    /// Review and accept schema changes that are held back
    #[command(after_help = "Examples:
  kbind upgrade --dry-run
  kbind upgrade postgres")]
    Upgrade(consumer::Upgrade),
    /// Stop syncing a service, and keep every object
    ///
    /// Removes the binding, and its Connection and Secret once nothing else uses them. With
    /// --delete it lists the objects that would be deleted on both sides, and asks.
    #[command(after_help = "Examples:
  kbind unbind postgres
  kbind unbind postgres --delete --dry-run")]
    Unbind(consumer::Unbind),
    /// Undo a deletion, or take over the services of a lost cluster
    ///
    /// It brings back objects whose copies the provider still has. To replace a lost cluster, bind
    /// with its consumer ID first. This then shows how the objects here differ from its copies at the
    /// provider, asks, takes over the ID and restores what is missing.
    #[command(after_help = "Examples:
  kbind recover --dry-run
  kbind recover --object shop/orders
  kbind recover postgres")]
    Recover(consumer::Recover),
    /// Delete copies at the provider whose object here is gone
    ///
    /// By itself it deletes stranded copies. With --deleted or --object it ends a retention early,
    /// which needs your login at the gateway.
    #[command(after_help = "Examples:
  kbind prune postgres --dry-run
  kbind prune --object shop/orders")]
    Prune(consumer::Prune),
    /// Open an object's Service on this machine
    ///
    /// Listens on 127.0.0.1, and carries each connection through the provider's tunnel. It needs
    /// your login at the gateway, as a member of the object's tenant.
    #[command(after_help = "Examples:
  kbind port-forward postgres/orders 5432 -n shop
  kbind port-forward cluster/orders 15432:5432 --service orders-ro --consumer-id prod-eu")]
    PortForward(tunnel::PortForward),
    /// Print the logs of an object's pods at the provider
    ///
    /// It needs your login at the gateway, as a member of the object's tenant.
    #[command(after_help = "Examples:
  kbind logs postgres/orders -n shop
  kbind logs -f postgres/orders --tail 0")]
    Logs(tunnel::Logs),
    /// Call a verb of an instance, and print the answer
    ///
    /// Standard input is the body, unless it is a terminal. `kbind catalog NAME` lists a service's verbs.
    #[command(after_help = "Examples:
  kbind call worker/mailer status -n shop
  kbind call worker/mailer worker/restart
  cat settings.json | kbind call worker/mailer env")]
    Call(tunnel::Call),
    /// Run a folder in a development instance, and send each change
    ///
    /// The instance must have farosMode: development. What .gitignore names is not sent, and neither are .git, node_modules and symbolic links.
    #[command(after_help = "Examples:
  kbind dev worker/mailer -n shop
  kbind dev worker/mailer new-project --init
  kbind dev worker/mailer --restart")]
    Dev(crate::dev::Dev),
    /// Run a command in the workspace of a development instance
    ///
    /// It gets no standard input. Its output comes when it has ended, and its exit code becomes this program's. A command that reaches its time limit gives 124.
    #[command(after_help = "Examples:
  kbind exec sandbox/try -n shop -- npm test
  kbind exec app/shop --component api --seconds 120 -- make check")]
    Exec(tunnel::Exec),
    /// Install or upgrade the konnector
    ///
    /// A konnector that Helm manages is left alone.
    #[command(after_help = "Examples:
  kbind connect --konnector-image registry.example.com/kbind-konnector:1.0
  kbind connect --konnector-image registry.example.com/kbind-konnector:1.0 -o yaml")]
    Connect(consumer::Connect),
    /// Remove the konnector and kbind's finalizers
    ///
    /// Works when the konnector no longer runs. Your objects and their CRDs stay, and nothing is
    /// deleted at the provider.
    #[command(after_help = "Examples:
  kbind uninstall --dry-run")]
    Uninstall(consumer::Uninstall),
    /// Print the roles that bindings need
    ///
    /// They let the konnector sync each binding's APIs and related resources, and nothing else.
    /// Those of a ClusterBinding also add its APIs to the built-in roles admin, edit and view.
    #[command(after_help = "Examples:
  kbind rbac | kubectl apply -f -
  kbind rbac postgres -n shop --groups shop-developers")]
    Rbac(consumer::Rbac),
    /// Print this cluster's public key, for a Grant's spec.clusters
    #[command(after_help = "Examples:
  kbind cluster-key --context prod-eu")]
    ClusterKey(keys::PrintKey),
    /// List your clusters as the provider sees them, or approve one
    #[command(after_help = "Examples:
  kbind clusters")]
    Clusters(keys::Clusters),
    /// List your objects at the provider
    #[command(after_help = "Examples:
  kbind instances
  kbind instances postgres -o json")]
    Instances(inventory::ListInstances),
    /// List, rotate, transfer or revoke your credentials
    #[command(after_help = "Examples:
  kbind grants")]
    Grants(grants::Grants),
    /// Let an AI agent order and manage instances, as an MCP server
    ///
    /// Speaks the Model Context Protocol on standard input and output. The agent reads the catalog
    /// with your login, and writes with your kubeconfig to the services that are bound here.
    #[command(after_help = "Examples:
  kbind mcp --context dev -n shop
  kbind mcp --read-only")]
    Mcp(mcp::Serve),
    /// Manage a provider, with its kubeconfig
    #[command(subcommand)]
    Admin(provider::Admin),
    /// Class the changes between two CRD files, and fail on a breaking one
    #[command(after_help = "Examples:
  kbind diff old.yaml new.yaml
  git show main:crds.yaml | kbind diff - crds.yaml")]
    Diff(diff::Diff),
    /// Write a Template, check it, or see what an edit would do
    #[command(subcommand)]
    Template(template::Template),
    /// List, install and inspect the Carvel packages of a cluster
    #[command(
        subcommand,
        after_help = "Examples:
  kbind package list
  kbind package status"
    )]
    Package(package::Package),
    /// Validate, publish and compare service contracts
    #[command(subcommand)]
    Contract(contract::Contract),
    /// Print kbind's own CRDs
    #[command(after_help = "Examples:
  kbind crds provider | kubectl apply --server-side -f -
  kbind crds consumer --core
  kbind crds provider --only templates")]
    Crds {
        /// Which cluster they are for
        side: Side,
        /// Leave out those of the optional services, as `--only core` does
        #[arg(long, conflicts_with = "only")]
        core: bool,
        /// Only those of kbind itself, or of one optional service. Those of packages and contracts are printed only so
        #[arg(long, value_name = "PART")]
        only: Option<Part>,
        /// The format to print
        #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
        output: Format,
    },
    /// Print a shell completion script
    #[command(after_help = "Examples:
  source <(kbind completion bash)
  kbind completion fish > ~/.config/fish/completions/kbind.fish")]
    Completion {
        /// The shell to complete in
        shell: Shell,
    },
    /// Print the version
    #[command(after_help = "Examples:
  kbind version")]
    Version,
}

pub fn tree() -> clap::Command {
    crate::help::grouped(Cli::command())
}

pub async fn run(program: &'static str) -> Result<()> {
    let (cli, shorthand) =
        parse(program, std::env::args_os().collect()).unwrap_or_else(|e| e.exit());
    let meant = match &cli.command {
        Command::Bind(bind) if shorthand => {
            let tree = tree();
            nearest(
                &bind.name,
                tree.get_subcommands().map(clap::Command::get_name),
            )
            .map(str::to_owned)
        }
        _ => None,
    };
    Box::pin(dispatch(cli.command, &cli.global))
        .await
        .map_err(|failure| match meant {
            Some(command) => {
                failure.next(format!("Or did you mean the command `kbind {command}`?"))
            }
            None => failure,
        })
}

/// The command, and whether it was `kbind NAME` for `kbind bind NAME`.
fn parse(program: &'static str, mut words: Vec<OsString>) -> Result<(Cli, bool), clap::Error> {
    let attempt = |words: &[OsString]| {
        Cli::from_arg_matches(&tree().bin_name(program).try_get_matches_from(words)?)
    };
    let error = match attempt(&words) {
        Ok(cli) => return Ok((cli, false)),
        Err(error) => error,
    };
    let tree = tree();
    let has_command = words
        .iter()
        .skip(1)
        .any(|word| word == "help" || tree.find_subcommand(word).is_some());
    if has_command
        || !matches!(
            error.kind(),
            ErrorKind::InvalidSubcommand | ErrorKind::UnknownArgument
        )
    {
        return Err(error);
    }
    words.insert(1, "bind".into());
    match attempt(&words) {
        Ok(cli) => Ok((cli, true)),
        Err(bad)
            if matches!(
                bad.kind(),
                ErrorKind::ValueValidation | ErrorKind::InvalidValue
            ) =>
        {
            Err(bad)
        }
        Err(_) => Err(error),
    }
}

async fn dispatch(command: Command, global: &Global) -> Result<()> {
    match command {
        Command::Login(command) => command.run(global).await,
        Command::Logout { local } => account::logout(local, global).await,
        Command::Whoami(output) => account::whoami(&output, global).await,
        Command::Catalog(command) => command.run(global).await,
        Command::Bind(command) => command.run(global).await,
        Command::Status(command) => command.run(global).await,
        Command::Check(command) => command.run(global).await,
        Command::Suspend(command) => command.run(true, global).await,
        Command::Resume(command) => command.run(false, global).await,
        Command::Upgrade(command) => command.run(global).await,
        Command::Unbind(command) => command.run(global).await,
        Command::Recover(command) => command.run(global).await,
        Command::Prune(command) => command.run(global).await,
        Command::PortForward(command) => command.run(global).await,
        Command::Logs(command) => command.run(global).await,
        Command::Call(command) => Box::pin(command.run(global)).await,
        Command::Dev(command) => Box::pin(command.run(global)).await,
        Command::Exec(command) => Box::pin(command.run(global)).await,
        Command::Connect(command) => command.run(global).await,
        Command::Uninstall(command) => command.run(global).await,
        Command::Rbac(command) => command.run(global).await,
        Command::ClusterKey(command) => command.run(global).await,
        Command::Clusters(command) => command.run(global).await,
        Command::Instances(command) => command.run(global).await,
        Command::Grants(command) => command.run(global).await,
        Command::Mcp(command) => command.run(global).await,
        Command::Admin(command) => command.run(global).await,
        Command::Diff(command) => command.run(),
        Command::Template(command) => Box::pin(command.run(global)).await,
        Command::Package(command) => command.run(global).await,
        Command::Contract(command) => Box::pin(command.run()).await,
        Command::Crds {
            side,
            core,
            only,
            output,
        } => {
            let only = only.or(core.then_some(Part::Core));
            let parts = only.as_ref().map_or(Part::USUAL, std::slice::from_ref);
            let crds = parts.iter().flat_map(|part| part.crds(side));
            screen::manifest(output, &crds.map(|crd| json!(crd)).collect::<Vec<_>>())
        }
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut tree(), "kbind", &mut script);
            screen::print(&String::from_utf8_lossy(&script))
        }
        Command::Version => screen::print(&tree().render_version()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Result<(Cli, bool), clap::Error> {
        parse("kbind", line.split_whitespace().map(Into::into).collect())
    }

    #[test]
    fn a_name_alone_is_short_for_bind() {
        for line in ["kbind pg", "kbind --context a pg -y", "kbind -n web pg"] {
            let (cli, shorthand) = read(line).unwrap();
            assert!(shorthand && matches!(cli.command, Command::Bind(bind) if bind.name == "pg"));
        }
        assert!(
            matches!(read("kbind export pg").unwrap().0.command, Command::Bind(bind) if bind.name == "pg")
        );
        assert!(read("kbind status --no-such-flag").is_err());
        assert!(read("kbind --yes unbind").is_err());
    }

    #[test]
    fn every_command_has_examples_that_parse() {
        fn visit(command: &clap::Command) {
            let help = command
                .get_after_help()
                .map(ToString::to_string)
                .unwrap_or_default();
            assert!(
                !help.is_empty() || command.has_subcommands(),
                "{command} has no example"
            );
            for example in help.lines().skip(1) {
                let call = &example[example.find("kbind ").unwrap()..];
                let call = call.split(" #").next().unwrap();
                let call = call.split(['|', '>', ')']).next().unwrap();
                assert!(read(call).is_ok(), "{example}");
            }
            command.get_subcommands().for_each(visit);
        }
        tree().debug_assert();
        visit(&tree());
    }
}
