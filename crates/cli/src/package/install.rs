//! `package install` and `package diff`.

use std::path::PathBuf;

use clap::Args;
use k8s_openapi::api::core::v1::Secret;
use kbind_api::names::{digest, fit};
use kbind_api::packages::{
    App, InstallValues, KeyRef, PackageInstall, RECONCILE_FAILED, RECONCILE_SUCCEEDED, annotation,
};
use kbind_render::versions;
use kbind_text::yaml;
use kube::{Resource, ResourceExt};
use serde_json::json;

use crate::cluster::{Cluster, Edit, Ref};
use crate::failure::{Failure, Result, tolerate};
use crate::input;
use crate::options::{self, Global};
use crate::screen::{self, Page};
use crate::wait::{self, Poll};

/// On a Secret that this command has made for values. It goes once others take its place.
const MADE_HERE: &str = "packages.kbind.io/values";
const KEY: &str = "values.yaml";

#[derive(Args)]
pub struct Wish {
    /// The name of the PackageInstall
    #[arg(value_parser = options::name)]
    name: String,
    /// The package; by default the installed one, or else the one that is called NAME
    #[arg(long, value_name = "NAME")]
    package: Option<String>,
    /// A version, or constraints such as 1.x, which it then follows; at first, the highest release
    #[arg(long, value_name = "CONSTRAINTS")]
    version: Option<String>,
    /// A YAML file, or - for standard input, that takes the place of all earlier values
    #[arg(long, value_name = "FILE")]
    values: Option<PathBuf>,
    /// The account that deploys. It needs rights to all that the package has
    #[arg(long, value_name = "NAME", value_parser = options::name)]
    service_account: Option<String>,
    /// The namespace; by default the context's
    #[arg(short, long, value_parser = options::namespace)]
    namespace: Option<String>,
}

impl Wish {
    /// The PackageInstall as it is, and as it should be but for its values.
    async fn plan(&self, cluster: &Cluster) -> Result<(Option<PackageInstall>, PackageInstall)> {
        let namespace = self.namespace.as_deref().unwrap_or(cluster.namespace());
        let live = cluster
            .get_as::<PackageInstall>(Some(namespace), &self.name)
            .await?;
        if live.is_none()
            && tolerate(
                &[403],
                cluster.get_as::<App>(Some(namespace), &self.name).await,
            )?
            .flatten()
            .is_some()
        {
            return Err(Failure::new(format!(
                "there is an App {namespace}/{}, whose objects this would replace",
                self.name
            ))
            .next("Choose another name."));
        }
        let mut wanted = live.clone().unwrap_or_else(|| {
            PackageInstall::new(
                &self.name,
                kbind_api::packages::PackageInstallSpec::default(),
            )
        });
        wanted.metadata.namespace = Some(namespace.to_owned());
        if wanted.spec.paused
            || wanted.spec.canceled
            || wanted.metadata.deletion_timestamp.is_some()
        {
            return Err(Failure::new(format!(
                "{} is paused, or is being deleted",
                Ref::to(&wanted)
            ))
            .next("`kbind package status` shows which."));
        }
        let reference = wanted.spec.package_ref.get_or_insert_default();
        match &self.package {
            _ if reference.ref_name.is_empty() => {
                reference.ref_name = self.package.clone().unwrap_or_else(|| self.name.clone());
            }
            Some(other) if *other != reference.ref_name => {
                return Err(Failure::new(format!(
                    "{} has installed {}, which this would delete",
                    self.name, reference.ref_name
                ))
                .next("Choose another name, or delete that PackageInstall first."));
            }
            _ => {}
        }
        let all = super::versions_of(cluster, namespace, &reference.ref_name).await?;
        let selection = reference.version_selection.get_or_insert_default();
        match &self.version {
            Some(constraints) if selection.prereleases.is_some() => {
                selection.constraints.clone_from(constraints);
            }
            Some(constraints) => {
                no_downgrade(live.as_ref(), &super::highest(all, constraints)?.version)?;
                selection.constraints.clone_from(constraints);
            }
            None if live.is_none() => selection.constraints = super::highest(all, "")?.version,
            None => {}
        }
        self.service_account
            .iter()
            .for_each(|account| wanted.spec.service_account_name.clone_from(account));
        if wanted.spec.service_account_name.is_empty() && wanted.spec.cluster.is_none() {
            return Err(Failure::new("a new install needs --service-account")
                .next(format!("Name an account of the namespace {namespace} that may manage what the package has.")));
        }
        Ok((live, wanted))
    }

    /// Puts the values into a new Secret, unless they are the ones in use. A new name is a change
    /// of the spec, so its outcome cannot be mistaken for an earlier one.
    async fn store_values(
        &self,
        cluster: &Cluster,
        install: &mut PackageInstall,
    ) -> Result<Option<Secret>> {
        let Some(path) = &self.values else {
            return Ok(None);
        };
        let bytes = input::bytes(path)?;
        let unreadable =
            |error: yaml::Error| Failure::new(format!("cannot read {}: {error}", path.display()));
        let (text, documents) = (
            yaml::text(&bytes).map_err(unreadable)?,
            yaml::documents(&bytes).map_err(unreadable)?,
        );
        if !documents.iter().all(serde_json::Value::is_object) {
            return Err(
                Failure::new(format!("{} is not a map of values", path.display()))
                    .next("`kbind package list PACKAGE` shows the values."),
            );
        }
        let data = Some([(KEY.to_owned(), k8s_openapi::ByteString(text.into()))].into());
        if let [one] = &made_here(cluster, install).await?[..]
            && one.data == data
            && install.spec.values.len() == 1
        {
            return Ok(None);
        }
        let mut secret = Secret {
            data,
            ..Secret::default()
        };
        secret.metadata.name = Some(format!("{}-values-{}", fit(&self.name, 200), suffix()));
        secret.metadata.namespace = install.namespace();
        secret.labels_mut().insert(MADE_HERE.into(), String::new());
        install.spec.values = vec![InstallValues {
            secret_ref: Some(KeyRef {
                name: secret.name_any(),
                key: String::new(),
            }),
        }];
        cluster.create(&secret).await.map(Some)
    }

    /// Writes the PackageInstall, and makes it the owner of its new values.
    async fn write(
        &self,
        cluster: &Cluster,
        live: Option<&PackageInstall>,
        mut wanted: PackageInstall,
    ) -> Result<PackageInstall> {
        let secret = self.store_values(cluster, &mut wanted).await?;
        let written = match live {
            Some(live) => cluster
                .replace_spec(live, &wanted.spec)
                .await
                .map(|()| wanted),
            None => cluster.create(&wanted).await,
        };
        match (&written, secret) {
            (Ok(install), Some(secret)) => {
                let patch = json!({"metadata": {"ownerReferences": [install.owner_ref(&())]}});
                cluster
                    .submit(&Ref::to(&secret), Edit::Merge(&patch), false)
                    .await?;
            }
            (Err(failure), Some(secret)) if !failure.is_transient() => {
                cluster.delete(&Ref::to(&secret), None).await?;
            }
            _ => {}
        }
        written
    }

    pub async fn install(self, cluster: &Cluster, global: &Global) -> Result<()> {
        let (live, wanted) = self.plan(cluster).await?;
        let earlier = if live.is_some() {
            made_here(cluster, &wanted).await?
        } else {
            Vec::new()
        };
        let written = self.write(cluster, live.as_ref(), wanted).await?;
        let outcome = settled(cluster, &written, global).await;
        let next = "The PackageInstall stays, and is tried again. Mend the cause, or run this again with other flags.";
        let version = outcome.map_err(|failure| failure.next(next))?;
        for secret in earlier
            .iter()
            .filter(|secret| !names(&written).contains(&secret.name_any().as_str()))
        {
            cluster
                .delete(&Ref::to(secret), secret.metadata.uid.as_deref())
                .await?;
        }
        screen::done(&format!("{} has version {version}", Ref::to(&written)));
        Ok(())
    }

    pub async fn diff(self, cluster: &Cluster, global: &Global) -> Result<()> {
        let (_, wanted) = self.plan(cluster).await?;
        let mut preview = PackageInstall::new(
            &format!("{}-diff-{}", fit(&self.name, 200), suffix()),
            wanted.spec.clone(),
        );
        preview.metadata.namespace = wanted.namespace();
        // kapp-controller knows no preview, and would install and then delete one that is not paused.
        (preview.spec.paused, preview.spec.noop_delete) = (true, true);
        let options = wanted.annotations().iter().filter(|(key, _)| {
            key.contains("packaging.carvel.dev/") || *key == annotation::KEEP_DATA
        });
        preview
            .annotations_mut()
            .extend(options.map(|(key, value)| (key.clone(), value.clone())));
        preview
            .annotations_mut()
            .insert(annotation::PREVIEW_OF.into(), self.name.clone());
        let preview = self.write(cluster, None, preview).await?;
        let changes = async {
            settled(cluster, &preview, global).await?;
            cluster
                .get_as::<App>(preview.metadata.namespace.as_deref(), &preview.name_any())
                .await
        };
        let changes = tokio::select! {
            changes = changes => changes,
            _ = tokio::signal::ctrl_c() => Err(Failure::new("cancelled")),
        };
        cluster
            .delete(&Ref::to(&preview), preview.metadata.uid.as_deref())
            .await?;
        let deploy = changes?
            .and_then(|app| app.status?.deploy)
            .unwrap_or_default();
        Page::data().code("", &deploy.stage.stdout).print()
    }
}

fn no_downgrade(live: Option<&PackageInstall>, chosen: &str) -> Result<()> {
    let bound = live.filter(|it| !it.annotations().contains_key(annotation::DOWNGRADABLE));
    let last = bound
        .and_then(|it| it.status.as_ref())
        .map_or("", |it| &it.last_attempted_version);
    if versions::parse(last) > versions::parse(chosen) {
        return Err(
            Failure::new(format!("version {chosen} would be a downgrade from {last}")).next(
                format!(
                    "To allow that, give the PackageInstall the annotation {}.",
                    annotation::DOWNGRADABLE
                ),
            ),
        );
    }
    Ok(())
}

fn suffix() -> String {
    digest(jiff::Timestamp::now().to_string(), 6)
}

fn names(install: &PackageInstall) -> Vec<&str> {
    install
        .spec
        .values
        .iter()
        .filter_map(|it| Some(it.secret_ref.as_ref()?.name.as_str()))
        .collect()
}

async fn made_here(cluster: &Cluster, install: &PackageInstall) -> Result<Vec<Secret>> {
    let mut secrets = Vec::new();
    for name in names(install) {
        let secret = tolerate(
            &[403],
            cluster
                .get_as::<Secret>(install.metadata.namespace.as_deref(), name)
                .await,
        )?;
        let is_own = |it: &Secret| {
            it.labels().contains_key(MADE_HERE)
                && it
                    .owner_references()
                    .iter()
                    .all(|it| Some(&it.uid) == install.metadata.uid.as_ref())
        };
        secrets.extend(secret.flatten().filter(is_own));
    }
    Ok(secrets)
}

/// Waits for the outcome of its present spec, and gives the version that it has.
async fn settled(cluster: &Cluster, install: &PackageInstall, global: &Global) -> Result<String> {
    let (at, next) = (
        Ref::to(install),
        "`kbind package status` shows how far it has come.",
    );
    wait::until(&at.to_string(), global.timeout, next, async || {
        let now = cluster
            .get_as::<PackageInstall>(at.namespace(), at.name())
            .await?;
        let now = now.ok_or_else(|| Failure::new(format!("{at} has been deleted")))?;
        let status = now.status.unwrap_or_default();
        match status
            .summary
            .state_of(now.metadata.generation)
            .map(|state| state.type_.as_str())
        {
            Some(RECONCILE_SUCCEEDED) => Ok(Poll::Done(status.version)),
            Some(RECONCILE_FAILED) => Err(Failure::new(status.summary.useful_error_message)),
            _ if status.summary.friendly_description == "Canceled/paused" => {
                Err(Failure::new(format!("{at} is paused"))
                    .next("A diff needs kbind-packages, and does not work with kapp-controller."))
            }
            Some(_) => Ok(Poll::Pending(status.summary.friendly_description)),
            None => Ok(Poll::Pending("kbind-packages has not seen it yet".into())),
        }
    })
    .await
}
