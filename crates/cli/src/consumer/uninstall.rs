//! `uninstall`: taking kbind out of a cluster without the konnector's help.
//!
//! Every binding is set to `Orphan` before anything is deleted, so that a konnector which still
//! runs, or comes back, deletes nothing. Each step can be repeated after an interruption.

use std::collections::BTreeSet;
use std::time::Duration;

use clap::Args;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kbind_api::core::DeletionPolicy;
use kbind_api::iam::clusters::KEY_OBJECT;
use kbind_api::names::{DEFAULT_NAMESPACE, annotation, finalizer};
use kbind_client::Item;
use kube::api::ApiResource;

use super::konnector::Install;
use super::unbind::own_secret;
use super::{Konnector, Setup, rbac};
use crate::cluster::patch::{Patch, Spec};
use crate::cluster::{self, Cluster, Ref, Workload, resource};
use crate::failure::{Failure, Result};
use crate::options::{Consent, Global};
use crate::screen::{self, Page, Step, Tone, text};
use crate::wait::{self, Poll};

#[derive(Args)]
pub struct Uninstall {
    #[command(flatten)]
    consent: Consent,
}

impl Uninstall {
    pub async fn run(self, global: &Global) -> Result<()> {
        let cluster = Cluster::connect(global).await?;
        let workload = Workload::find(&cluster, Konnector::NAME).await?;
        if let Some(release) = workload.as_ref().and_then(Workload::helm_release) {
            return Err(Failure::new("Helm manages the konnector").next(format!(
                "Run `helm uninstall {release}`, then this command again for what Helm leaves."
            )));
        }
        let setup = Setup::read(&cluster, None).await?;
        let kinds = bound_kinds(&cluster, &setup).await?;
        let home = workload
            .as_ref()
            .map_or_else(|| DEFAULT_NAMESPACE.into(), Workload::namespace);
        let parts = installed(&cluster, &home).await?;
        let mut own: Vec<_> = setup
            .bindings
            .iter()
            .map(|binding| binding.at.clone())
            .collect();
        own.extend(setup.connections.iter().map(Ref::to));
        own.extend(
            setup
                .connections
                .iter()
                .filter_map(|connection| own_secret(&setup, connection)),
        );
        own.extend(rbac::existing(&cluster, None).await?);
        let objects = with_finalizer(&cluster, &kinds, None, finalizer::SYNCER).await?;
        let secrets = secrets_with_finalizer(&cluster, &setup, &home).await?;
        if workload.is_none()
            && [&parts, &own, &objects, &secrets]
                .iter()
                .all(|found| found.is_empty())
        {
            screen::done(&format!(
                "The context {} has nothing of kbind's to remove",
                cluster.context
            ));
            return Ok(());
        }

        let mut page = Page::data();
        page.heading(&format!("Removes from {}", cluster.context));
        for at in workload
            .iter()
            .map(Workload::at)
            .chain(own.iter().chain(&parts).cloned())
        {
            page.item("  ", Tone::Dim, &at.to_string());
        }
        page.item(
            "  ",
            Tone::Dim,
            &format!(
                "kbind's finalizer on {}",
                text::count(objects.len(), "object")
            ),
        );
        keeps(&mut page, &home);
        page.gap().print()?;
        if !self.consent.ask("Uninstall kbind?")? {
            return Ok(());
        }

        for binding in &setup.bindings {
            cluster
                .update(&binding.at, |_| {
                    Some(Patch::Spec(Spec::DeletionPolicy(DeletionPolicy::Orphan)))
                })
                .await?;
        }
        if let Some(workload) = workload {
            remove(&cluster, &[workload.at()], global.timeout).await?;
            screen::done("Stopped the konnector");
        }
        // First while the bindings still name the APIs, then for what a konnector has marked since.
        remove_finalizer(&cluster, &objects, finalizer::SYNCER).await?;
        for at in &own {
            cluster.delete(at, None).await?;
        }
        remove_finalizer(&cluster, &[own, secrets].concat(), finalizer::CLEANUP).await?;
        remove_finalizer(
            &cluster,
            &with_finalizer(&cluster, &kinds, None, finalizer::SYNCER).await?,
            finalizer::SYNCER,
        )
        .await?;
        screen::done(&format!(
            "Released {}",
            text::count(objects.len(), "object")
        ));
        remove(&cluster, &parts, global.timeout).await?;
        screen::done(&format!("Uninstalled kbind from {}", cluster.context));
        Ok(())
    }
}

fn keeps(page: &mut Page, home: &str) {
    page.heading("Keeps")
        .item(
            "  ",
            Tone::Dim,
            "Your objects, their CRDs, and delivered Secrets and ConfigMaps",
        )
        .item(
            "  ",
            Tone::Dim,
            &format!("The namespace {home}, and Secrets that you wrote yourself"),
        )
        .item("  ", Tone::Dim, "Everything at the provider");
}

/// Every kind whose objects may have our finalizer: what is bound, and what was ever pulled.
async fn bound_kinds(cluster: &Cluster, setup: &Setup) -> Result<Vec<ApiResource>> {
    let mut apis: BTreeSet<_> = setup
        .bindings
        .iter()
        .flat_map(|b| &b.spec.apis)
        .map(|api| api.name.clone())
        .collect();
    let crds = cluster.list(&cluster::crds(), None, "").await?;
    let pulled = crds
        .iter()
        .filter(|crd| crd.annotations.get(annotation::SCHEMA_HASH).is_some());
    apis.extend(pulled.map(|crd| crd.name().to_owned()));
    let mut kinds = Vec::new();
    for api in &apis {
        kinds.extend(
            cluster
                .crd(api)
                .await?
                .as_ref()
                .and_then(resource::served_by),
        );
    }
    Ok(kinds)
}

/// What exists of the konnector's manifest, last first, less its namespace and Deployment.
async fn installed(cluster: &Cluster, home: &str) -> Result<Vec<Ref>> {
    let manifest = Install::new(Konnector::NAME)?.objects;
    let made = [
        Ref::of::<Lease>(Some(home), Konnector::NAME),
        Ref::of::<Secret>(Some(home), KEY_OBJECT),
        Ref::of::<Secret>(Some(home), kbind_api::tunnel::TOKENS_SECRET),
        Ref::of::<ConfigMap>(Some(home), KEY_OBJECT),
    ];
    let mut found = Vec::new();
    for mut at in manifest.iter().rev().map(Ref::in_manifest).chain(made) {
        if at.namespace().is_some() {
            at.key = at.key.in_namespace(home.into());
        }
        if !at.is_a::<Namespace>() && !at.is_a::<Deployment>() && cluster.get(&at).await?.is_some()
        {
            found.push(at);
        }
    }
    Ok(found)
}

async fn secrets_with_finalizer(cluster: &Cluster, setup: &Setup, home: &str) -> Result<Vec<Ref>> {
    let named = setup
        .connections
        .iter()
        .map(|connection| connection.spec.kubeconfig_secret_ref.namespace.as_str());
    let mut found = Vec::new();
    for namespace in named.chain([home]).collect::<BTreeSet<_>>() {
        found.extend(
            with_finalizer(
                cluster,
                &[resource::of::<Secret>()],
                Some(namespace),
                finalizer::CLEANUP,
            )
            .await?,
        );
    }
    Ok(found)
}

async fn with_finalizer(
    cluster: &Cluster,
    kinds: &[ApiResource],
    namespace: Option<&str>,
    ours: &str,
) -> Result<Vec<Ref>> {
    let mut found = Vec::new();
    for kind in kinds {
        let objects = cluster.list(kind, namespace, "").await?;
        found.extend(
            objects
                .iter()
                .filter(|object| object.has_finalizer(ours))
                .map(|object| Ref::item(kind, object)),
        );
    }
    Ok(found)
}

/// Removes our finalizer, and leaves any other.
async fn remove_finalizer(cluster: &Cluster, objects: &[Ref], ours: &str) -> Result<()> {
    let mut step = Step::begin("Removing finalizers");
    for (done, at) in objects.iter().enumerate() {
        if done % 100 == 0 {
            step.show(&format!("{done} of {}", objects.len()));
        }
        cluster.remove_finalizer(at, ours).await?;
    }
    Ok(())
}

async fn remove(cluster: &Cluster, objects: &[Ref], timeout: Duration) -> Result<()> {
    for at in objects {
        cluster.delete(at, None).await?;
    }
    for at in objects {
        let next = "`kubectl describe` shows what holds it. Then run `kbind uninstall` again.";
        wait::until(&format!("{at} to go"), timeout, next, async || {
            Ok(cluster.get(at).await?.map_or(Poll::Done(()), |_| {
                Poll::Pending("it is being deleted".into())
            }))
        })
        .await?;
    }
    Ok(())
}
