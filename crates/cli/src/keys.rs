//! `cluster-key`, and approving and removing the keys of a Grant's clusters.

use clap::{Args, Subcommand};
use k8s_openapi::api::core::v1::ConfigMap;
use kbind_api::gateway::{ClusterRequest, GrantInfo, paths};
use kbind_api::iam::clusters::{KEY_OBJECT, PUBLIC_KEY, parse_key};
use kbind_api::names::DEFAULT_NAMESPACE;

use crate::cluster::{Cluster, Workload};
use crate::failure::{Failure, Result, tolerate};
use crate::gateway::Gateway;
use crate::options::{self, Consent, Global, Output};
use crate::screen::{self, table};
use crate::wait::{self, Poll};
use crate::{account, inventory};

#[derive(Args)]
pub struct PrintKey {
    /// The konnector's namespace; by default where it is found, else kbind
    #[arg(long, value_name = "NAMESPACE", value_parser = options::namespace)]
    konnector_namespace: Option<String>,
}

impl PrintKey {
    pub async fn run(self, global: &Global) -> Result<()> {
        let cluster = Cluster::connect(global).await?;
        let found = tolerate(&[403], Workload::find(&cluster, "kbind-konnector").await)?;
        let found = found.flatten().as_ref().map(Workload::namespace);
        let is_installed = found.is_some()
            && self
                .konnector_namespace
                .as_ref()
                .is_none_or(|it| Some(it) == found.as_ref());
        let home = self.konnector_namespace.or(found);
        let home = home.as_deref().unwrap_or(DEFAULT_NAMESPACE);
        let next = "`kbind check` shows whether the konnector runs.";
        let key = wait::until("the konnector's key", global.timeout, next, async || {
            match published(&cluster, home).await? {
                Some(key) => Ok(Poll::Done(key)),
                None if is_installed => Ok(Poll::Pending("the konnector has not made it yet".into())),
                None => Err(Failure::new(format!("the context {} has no key in the namespace {home}", cluster.context))
                    .next("Choose the consumer with --context, or install its konnector with `kbind connect` or the Helm chart.")),
            }
        })
        .await?;
        screen::print(&format!("{key}\n"))
    }
}

/// The public key of the konnector in the namespace `home`, if that has made one.
pub async fn published(cluster: &Cluster, home: &str) -> Result<Option<String>> {
    let map = cluster.get_as::<ConfigMap>(Some(home), KEY_OBJECT).await?;
    Ok(map.and_then(|map| parse_key(map.data?.get(PUBLIC_KEY)?).ok()))
}

pub async fn enrol(gateway: &Gateway, grant: &str, key: &str) -> Result<()> {
    let public_key = key.to_owned();
    let _: GrantInfo = gateway
        .post(&paths::keys(grant), &ClusterRequest { public_key })
        .await?;
    Ok(())
}

#[derive(Args)]
pub struct Clusters {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Action {
    /// Let a cluster use a Grant
    ///
    /// Whoever runs the cluster that has this key can then use the service in the tenant's name.
    #[command(after_help = "Examples:
  kbind clusters approve postgres ed25519:Hk1mWq0Zr8cT3vYbN5xJd2LfA7sGe9uPo4iKz6RwC_E")]
    Approve(Change),
    /// End a cluster's use of a Grant; its data at the provider is kept
    #[command(after_help = "Examples:
  kbind clusters remove postgres ed25519:Hk1mWq0Zr8cT3vYbN5xJd2LfA7sGe9uPo4iKz6RwC_E")]
    Remove(Change),
    /// List the keys that may use your Grants
    #[command(after_help = "Examples:
  kbind clusters keys")]
    Keys,
}

#[derive(Args)]
struct Change {
    /// The Grant, or its Export if you have only one Grant for that
    grant: String,
    /// The cluster's public key, as its Connection or `kbind cluster-key` shows it
    #[arg(value_parser = parse_key)]
    key: String,
    #[command(flatten)]
    consent: Consent,
}

impl Clusters {
    pub async fn run(self, global: &Global) -> Result<()> {
        let Some(action) = self.action else {
            return inventory::clusters(&self.output, global).await;
        };
        let gateway = account::session(global)?;
        match action {
            Action::Approve(Change {
                grant,
                key,
                consent,
            }) => {
                let name = gateway.grant(&grant).await?.name;
                if consent.dry_run {
                    screen::note(&format!("Would add the key {key} to {name}"));
                }
                if consent.ask(&format!("Let the cluster with the key {key} use {name}?"))? {
                    enrol(&gateway, &name, &key).await?;
                    screen::done(
                        "Approved. The konnector that has this key gets a token within seconds",
                    );
                }
            }
            Action::Remove(Change {
                grant,
                key,
                consent,
            }) => {
                let GrantInfo { name, clusters, .. } = gateway.grant(&grant).await?;
                if clusters.iter().flatten().all(|it| it.public_key != key) {
                    return Err(Failure::new(format!("{name} has no key {key}"))
                        .next("`kbind clusters keys` lists them."));
                }
                if consent.dry_run {
                    screen::note(&format!("Would remove the key {key} from {name}"));
                }
                if consent.ask(&format!(
                    "Remove the key {key} from {name}? Its cluster stops syncing."
                ))? {
                    gateway.delete(&paths::key(&name, &key)).await?;
                    screen::done("Removed. The provider's issuer now ends that cluster's tokens");
                }
            }
            Action::Keys => {
                let grants = gateway.grants().await?;
                let rows = grants.iter().flat_map(|grant| {
                    grant.clusters.iter().flatten().map(|it| {
                        [
                            grant.name.clone(),
                            it.public_key.clone(),
                            it.added_by.clone().unwrap_or_default(),
                        ]
                    })
                });
                table(
                    ["GRANT", "KEY", "ADDED BY"],
                    rows.collect(),
                    "No cluster is approved",
                )?;
            }
        }
        Ok(())
    }
}
