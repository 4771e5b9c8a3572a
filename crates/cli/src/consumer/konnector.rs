//! Finding and installing the konnector, and `connect`.

use std::time::Duration;

use clap::Args;
use kbind_api::gateway::{Provider, paths};
use kbind_api::names::{DEFAULT_NAMESPACE, manager};
use serde_json::Value;

use crate::cluster::{self, Cluster, Ref, Workload};
use crate::failure::{Failure, Result};
use crate::gateway::Gateway;
use crate::options::{Global, stop_if_dry};
use crate::screen::{self, Format, Step};
use crate::wait::{self, Poll};

/// A release names its own image when it is built. There is no other default.
const RELEASE_IMAGE: Option<&str> = option_env!("KBIND_KONNECTOR_IMAGE");

/// The konnector of a cluster.
pub enum Konnector {
    Deployed(Box<Workload>),
    /// It leads, but from outside the cluster.
    Elsewhere,
    Missing,
}

impl Konnector {
    pub const NAME: &str = "kbind-konnector";

    pub async fn find(cluster: &Cluster) -> Result<Self> {
        Ok(match Workload::find(cluster, Self::NAME).await? {
            Some(workload) => Self::Deployed(Box::new(workload)),
            None if Workload::leads(cluster, Self::NAME).await? => Self::Elsewhere,
            None => Self::Missing,
        })
    }

    pub fn workload(&self) -> Option<&Workload> {
        match self {
            Self::Deployed(workload) => Some(workload),
            _ => None,
        }
    }
}

#[derive(Args)]
pub struct Image {
    /// The konnector image to install; by default this release's
    #[arg(
        long,
        value_name = "IMAGE",
        env = "KBIND_KONNECTOR_IMAGE",
        hide_env_values = true
    )]
    konnector_image: Option<String>,
}

/// The konnector's manifest, for one image.
pub struct Install {
    pub image: String,
    pub objects: Vec<Value>,
}

impl Image {
    /// The konnector gets wide rights, so an image that a provider recommends is only mentioned.
    pub async fn resolve(&self, gateway: Option<&Gateway>) -> Result<Install> {
        if let Some(image) = self
            .konnector_image
            .as_deref()
            .or(RELEASE_IMAGE)
            .filter(|image| !image.is_empty())
        {
            return Install::new(image);
        }
        let failure = Failure::new(
            "cannot install a konnector: this build of kbind has no default image for it",
        )
        .next("Name one with --konnector-image, or install the konnector's Helm chart first.");
        let Some(gateway) = gateway else {
            return Err(failure);
        };
        let provider = gateway.get::<Provider>(paths::PROVIDER).await?;
        let advice = provider
            .konnector_image
            .filter(|image| Install::new(image).is_ok());
        Err(advice.into_iter().fold(failure, |failure, image| {
            failure.next(format!(
                "{} recommends {image}. It would run with wide rights in your cluster.",
                provider.name
            ))
        }))
    }
}

impl Install {
    pub fn new(image: &str) -> Result<Self> {
        let objects = kbind_bundle::konnector::objects(image)
            .map_err(|e| Failure::new(e.to_string()).next("Correct --konnector-image."))?;
        Ok(Self {
            image: image.into(),
            objects,
        })
    }

    /// Applies the manifest, and waits until its CRDs can be used. The pods may still be starting.
    pub async fn apply(&self, cluster: &Cluster, timeout: Duration) -> Result<()> {
        let step = Step::begin("Installing the konnector");
        for object in &self.objects {
            cluster
                .apply(&Ref::in_manifest(object), object, manager::INSTALLER)
                .await?;
        }
        drop(step);
        let crds = self
            .objects
            .iter()
            .map(Ref::in_manifest)
            .filter(|at| at.resource == cluster::crds());
        for crd in crds {
            wait::until("kbind's CRDs", timeout, super::SEE_CHECK, async || {
                let live = cluster.get(&crd).await?.unwrap_or_default();
                let mut conditions = live["status"]["conditions"]
                    .as_array()
                    .into_iter()
                    .flatten();
                let established =
                    conditions.any(|c| c["type"] == "Established" && c["status"] == "True");
                Ok(if established {
                    Poll::Done(())
                } else {
                    Poll::Pending(format!("{crd} is not established"))
                })
            })
            .await?;
        }
        screen::done(&format!(
            "Applied the konnector {} in the namespace {DEFAULT_NAMESPACE}",
            self.image
        ));
        Ok(())
    }
}

#[derive(Args)]
pub struct Connect {
    #[command(flatten)]
    image: Image,
    /// Wait until its pods run
    #[arg(long, value_name = "BOOL", default_value = "true", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", action = clap::ArgAction::Set)]
    wait: bool,
    /// Print the manifest, and leave the cluster alone
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// Show what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Accepted for scripts; this command does not ask
    #[arg(short, long)]
    yes: bool,
}

impl Connect {
    pub async fn run(self, global: &Global) -> Result<()> {
        if let Some(format) = self.output {
            return screen::manifest(format, &self.image.resolve(None).await?.objects);
        }
        let cluster = Cluster::connect(global).await?;
        let present = Workload::find(&cluster, Konnector::NAME).await?;
        if let Some(present) = &present {
            if let Some(release) = present.helm_release() {
                screen::note(&format!(
                    "Helm manages the konnector ({release}), so it is left alone. Use `helm upgrade`"
                ));
                return Ok(());
            }
            if present.at().namespace() != Some(DEFAULT_NAMESPACE) {
                return Err(Failure::new(format!(
                    "{} is a konnector that kbind did not install",
                    present.at()
                ))
                .next("Upgrade it the way it was installed: two konnectors would fight."));
            }
        }
        let install = self.image.resolve(None).await?;
        let now = present.map_or("has no konnector".into(), |present| {
            format!("has the konnector {}", present.image())
        });
        screen::note(&format!("The context {} {now}", cluster.context));
        if self.dry_run {
            screen::note(&format!("Would apply the konnector {}", install.image));
        }
        if stop_if_dry(self.dry_run) {
            return Ok(());
        }
        install.apply(&cluster, global.timeout).await?;
        if self.wait {
            let next = format!(
                "`kubectl -n {DEFAULT_NAMESPACE} describe pods` shows why. Can the cluster pull the image?"
            );
            wait::until("the konnector", global.timeout, &next, async || {
                let Some(workload) = Workload::find(&cluster, Konnector::NAME).await? else {
                    return Ok(Poll::Pending("its Deployment is gone".into()));
                };
                Ok(if workload.is_rolled_out() {
                    Poll::Done(())
                } else {
                    Poll::Pending(workload.state(&cluster).await)
                })
            })
            .await?;
            screen::done("The konnector is running");
        }
        Ok(())
    }
}
