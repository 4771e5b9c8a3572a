//! `package`: the Packages of a cluster, and its PackageInstalls.

mod install;
mod show;

use clap::Subcommand;
use k8s_openapi::api::core::v1::Namespace;
use kbind_api::packages::{DATA_API, PackageSpec};
use kbind_client::Api;
use kbind_render::versions;
use serde_json::Value;

use crate::cluster::{self, Cluster};
use crate::failure::{Failure, Result, tolerate};
use crate::options::Global;

#[derive(Subcommand)]
pub enum Package {
    /// List the packages that can be installed, or the versions and values of one
    #[command(after_help = "Examples:
  kbind package list
  kbind package list cert-manager.example.com -n infra")]
    List(show::List),
    /// Install a package, or change the version or the values of an installed one
    ///
    /// It writes a PackageInstall and waits for it. What no flag gives stays as it is.
    #[command(after_help = "Examples:
  kbind package install certs --package cert-manager.example.com --service-account installer -n infra
  kbind package install certs --version 1.x --values values.yaml -n infra")]
    Install(install::Wish),
    /// Show what is installed, and why something fails
    #[command(after_help = "Examples:
  kbind package status
  kbind package status certs -n infra -o json")]
    Status(show::Status),
    /// Show what `package install` would change, with the same flags
    ///
    /// The cluster works this out in a PackageInstall that applies nothing and is deleted afterwards.
    /// It names the fields that would change, and not their values.
    #[command(after_help = "Examples:
  kbind package diff certs --version 2.0.0 -n infra")]
    Diff(install::Wish),
}

impl Package {
    pub async fn run(self, global: &Global) -> Result<()> {
        let cluster = Cluster::connect(global).await?;
        match self {
            Self::List(command) => command.run(served(&cluster).await?).await,
            Self::Status(command) => command.run(served(&cluster).await?).await,
            Self::Install(wish) => wish.install(served(&cluster).await?, global).await,
            Self::Diff(wish) => wish.diff(served(&cluster).await?, global).await,
        }
    }
}

pub async fn served(cluster: &Cluster) -> Result<&Cluster> {
    if cluster
        .groups()
        .await?
        .iter()
        .any(|group| group == "data.packaging.carvel.dev")
    {
        return Ok(cluster);
    }
    Err(Failure::new(format!("the context {} does not serve packages", cluster.context))
        .next("Set packages.enabled in either of kbind's charts, or choose another cluster with --context. If it is set, `kubectl describe apiservice v1alpha1.data.packaging.carvel.dev` says why."))
}

async fn listed(cluster: &Cluster, kind: &str, namespace: &str) -> Result<Vec<Value>> {
    let resource = Api::resource_named(DATA_API, kind, &format!("{}s", kind.to_lowercase()));
    cluster.list_whole(&resource, Some(namespace)).await
}

/// The Packages that a namespace sees, with the highest version first.
async fn packages(cluster: &Cluster, namespace: &str) -> Result<Vec<PackageSpec>> {
    if let Some(None) = tolerate(&[403], cluster.get_as::<Namespace>(None, namespace).await)? {
        return Err(Failure::new(format!("there is no namespace {namespace}"))
            .next("Name another with -n."));
    }
    let all = listed(cluster, "Package", namespace).await?.into_iter();
    let mut all = all
        .map(|mut package| cluster::decode(package["spec"].take()))
        .collect::<Result<Vec<PackageSpec>>>()?;
    all.sort_by_cached_key(|package| std::cmp::Reverse(versions::parse(&package.version)));
    Ok(all)
}

/// The versions of one package, with the highest first. There is at least one.
pub async fn versions_of(
    cluster: &Cluster,
    namespace: &str,
    name: &str,
) -> Result<Vec<PackageSpec>> {
    let (own, others): (Vec<_>, Vec<_>) = packages(cluster, namespace)
        .await?
        .into_iter()
        .partition(|it| it.ref_name == name);
    if own.is_empty() {
        return Err(
            Failure::new(format!("the namespace {namespace} has no package {name}"))
                .suggest(name, others.iter().map(|it| it.ref_name.as_str()))
                .next(format!(
                    "`kbind package list -n {namespace}` shows what it has."
                )),
        );
    }
    Ok(own)
}

/// The highest of `all` that fits `constraints`.
pub fn highest(all: Vec<PackageSpec>, constraints: &str) -> Result<PackageSpec> {
    let known: Vec<_> = all.iter().map(|it| it.version.clone()).collect();
    let selection = kbind_api::packages::VersionSelection {
        constraints: constraints.into(),
        prereleases: None,
    };
    versions::select(&selection, all, |it| &it.version)?
        .into_iter()
        .next()
        .ok_or_else(|| {
            let known = crate::screen::text::some_of(&known, 10, known.len());
            Failure::new(format!("no released version fits {constraints:?}"))
                .next(format!("Give --version one of {known}."))
        })
}
