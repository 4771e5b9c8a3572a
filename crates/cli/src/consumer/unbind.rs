//! `unbind`: removing a binding, under the policy that the user asked for and no other.

use std::time::Duration;

use clap::Args;
use k8s_openapi::api::core::v1::Secret;
use kbind_api::core::{ClusterBinding, Connection, DeletionPolicy, Origin};
use kbind_api::names::annotation;
use kbind_client::Object;
use kube::ResourceExt;

use super::bindings::{Target, export_of};
use super::rbac;
use super::{Bound, Readiness, Setup};
use crate::cluster::patch::{Patch, Spec};
use crate::cluster::{Cluster, Ref, decode, resource};
use crate::failure::{Failure, Result};
use crate::options::{Consent, Global};
use crate::screen::{self, Page, Tone, text};
use crate::wait::{self, Poll};

#[derive(Args)]
pub struct Unbind {
    #[command(flatten)]
    target: Target,
    /// Also delete its objects, here and at the provider
    #[arg(long)]
    delete: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Unbind {
    pub async fn run(self, global: &Global) -> Result<()> {
        let cluster = Cluster::connect(global).await?;
        let setup = Setup::read(&cluster, self.target.namespace.as_deref()).await?;
        let idle = setup.connections.iter().find(|connection| {
            let name = connection.name_any();
            [&name, export_of(&name)].contains(&&*self.target.name)
                && setup.bindings_of(&name).next().is_none()
        });
        // An unbind that was cut short has left its Connection.
        let (binding, connection) = match (setup.one(&self.target), idle) {
            (Err(_), Some(idle)) if self.target.namespace.is_none() => (None, Some(idle)),
            (binding, _) => {
                binding.map(|binding| (Some(binding), setup.connection(binding.connection())))?
            }
        };
        let automatic = connection.zip(binding).filter(|(c, b)| {
            c.spec.auto_bind && b.at.namespace().is_none() && b.at.name() == c.name_any()
        });
        if let Some((connection, _)) = automatic.filter(|_| self.delete) {
            return Err(Failure::new(format!(
                "autoBind of {} keeps this binding, and never deletes objects",
                Ref::to(connection)
            ))
            .next("Delete the objects with kubectl, then unbind without --delete."));
        }
        let paused =
            |binding: &&Bound| binding.spec.suspend || connection.is_some_and(|c| c.spec.suspend);
        if let Some(binding) = binding.filter(|binding| self.delete && paused(binding)) {
            return Err(Failure::new(format!(
                "{} is suspended, so nothing can be deleted",
                binding.at
            ))
            .next(format!("Run `kbind resume {}` first.", binding.arguments())));
        }
        let unused = connection
            .filter(|c| setup.bindings_of(&c.name_any()).count() <= usize::from(binding.is_some()));
        let mut leftovers: Vec<_> = unused.map(Ref::to).into_iter().collect();
        leftovers.extend(unused.and_then(|connection| own_secret(&setup, connection)));

        let has_credentials = leftovers.len() > 1;
        let gone = unused.map(|it| Ref::of::<ClusterBinding>(None, &it.name_any()));
        if let Some(at) = binding.map(|it| &it.at).or(gone.as_ref()) {
            leftovers.extend(rbac::existing(&cluster, Some(at)).await?);
        }

        let mut page = Page::data();
        page.heading(&format!("Removes from {}", cluster.context));
        for at in binding
            .map(|binding| &binding.at)
            .into_iter()
            .chain(&leftovers)
        {
            page.item("  ", Tone::Dim, &at.to_string());
        }
        for service in binding.iter().flat_map(|it| &it.status.services) {
            let (namespace, name) = (&service.namespace, &service.name);
            page.item(
                "  ",
                Tone::Warn,
                &format!("Service {namespace}/{name}, so pods lose their connections to it"),
            );
        }
        let question = match binding.filter(|_| self.delete) {
            Some(binding) => list_deletions(&mut page, &cluster, &setup, binding).await?,
            None => "Unbind? Every object stays, here and at the provider.".into(),
        };
        page.gap().print()?;
        if !self.consent.ask(&question)? {
            return Ok(());
        }

        if let Some((connection, _)) = automatic {
            cluster
                .patch(&Ref::to(connection), &Patch::Spec(Spec::AutoBind(false)))
                .await?;
        }
        if let Some(binding) = binding {
            self.remove_binding(&cluster, binding, global).await?;
        }
        for at in &leftovers {
            remove(&cluster, at, None, DEAD_KONNECTOR, global.timeout).await?;
        }
        if has_credentials {
            screen::note(
                "The provider still accepts its credentials. `kbind grants revoke` ends that",
            );
        }
        Ok(())
    }

    async fn remove_binding(
        &self,
        cluster: &Cluster,
        binding: &Bound,
        global: &Global,
    ) -> Result<()> {
        let policy = if self.delete {
            DeletionPolicy::Delete
        } else {
            DeletionPolicy::Orphan
        };
        cluster
            .update(&binding.at, |_| {
                Some(Patch::Spec(Spec::DeletionPolicy(policy)))
            })
            .await?;
        let way_out = if self.delete {
            format!(
                "To stop here and keep what is left, run `kbind unbind {}`.",
                binding.arguments()
            )
        } else {
            DEAD_KONNECTOR.into()
        };
        remove(
            cluster,
            &binding.at,
            binding.metadata.uid.as_deref(),
            &way_out,
            global.timeout,
        )
        .await
    }
}

const DEAD_KONNECTOR: &str = "`kbind check` shows whether the konnector runs. If it is gone for good, run `kbind uninstall`.";

/// The Connection's Secret, if a gateway can issue it again and nothing else uses it.
pub fn own_secret(setup: &Setup, connection: &Connection) -> Option<Ref> {
    let at = &connection.spec.kubeconfig_secret_ref;
    let users = setup
        .connections
        .iter()
        .filter(|c| c.spec.kubeconfig_secret_ref.name == at.name)
        .count();
    let from_bundle = at.name == connection.name_any() && export_of(&at.name) != at.name;
    (from_bundle && users == 1).then(|| Ref::of::<Secret>(Some(&at.namespace), &at.name))
}

async fn remove(
    cluster: &Cluster,
    at: &Ref,
    uid: Option<&str>,
    next: &str,
    timeout: Duration,
) -> Result<()> {
    cluster.delete(at, uid).await?;
    wait::until(&format!("{at} to go"), timeout, next, async || {
        let Some(mut live) = cluster.get(at).await? else {
            return Ok(Poll::Done(()));
        };
        let conditions =
            decode::<Option<Vec<_>>>(live["status"]["conditions"].take())?.unwrap_or_default();
        let readiness = Readiness::of(&decode(live["metadata"].take())?, &conditions);
        let known = readiness.observed && !readiness.ready;
        Ok(Poll::Pending(if known {
            readiness.message
        } else {
            "the konnector has not released it".into()
        }))
    })
    .await?;
    screen::done(&format!("Removed {at}"));
    Ok(())
}

/// Lists what `Delete` would take, and gives the question to ask about it.
async fn list_deletions(
    page: &mut Page,
    cluster: &Cluster,
    setup: &Setup,
    binding: &Bound,
) -> Result<String> {
    let mut rows = Vec::new();
    for api in &binding.spec.apis {
        let Some(kind) = cluster
            .crd(&api.name)
            .await?
            .as_ref()
            .and_then(resource::served_by)
        else {
            continue;
        };
        for object in cluster.list(&kind, binding.at.namespace(), "").await? {
            if let Some(copy) = copy_outcome(setup, binding, &api.name, &object) {
                rows.push([
                    api.name.clone(),
                    object.key.to_string(),
                    "deleted".into(),
                    copy.into(),
                ]);
            }
        }
    }
    let objects = text::count(rows.len(), "object");
    if !rows.is_empty() {
        page.heading("Deletes")
            .table("  ", ["API", "OBJECT", "HERE", "AT THE PROVIDER"], rows);
    }
    if !binding.spec.related_resources.is_empty() {
        page.item(
            "  ",
            Tone::Dim,
            "The copies of its related Secrets and ConfigMaps go too, on both sides",
        );
    }
    Ok(format!(
        "Unbind, and delete {objects} with the data behind? Unless the service has a retention, this cannot be undone."
    ))
}

/// What becomes of an object's copy, if the object is deleted at all. In doubt it counts as deleted.
fn copy_outcome(
    setup: &Setup,
    binding: &Bound,
    api: &str,
    object: &Object,
) -> Option<&'static str> {
    let covers = |other: &Bound| {
        other.at != binding.at
            && other.metadata.deletion_timestamp.is_none()
            && other.spec.apis.iter().any(|bound| bound.name == api)
            && other
                .at
                .namespace()
                .is_none_or(|namespace| namespace == object.namespace())
    };
    let marks = &object.annotations;
    let origin = marks.get(annotation::ORIGIN).and_then(Origin::parse);
    let provider = setup
        .connection(binding.connection())
        .and_then(|c| c.status.as_ref()?.remote_cluster_uid.as_ref());
    let elsewhere = origin
        .zip(provider)
        .is_some_and(|(origin, provider)| origin.place.provider != *provider);
    if elsewhere || setup.bindings_of(binding.connection()).any(covers) {
        None
    } else if marks.get(annotation::DELETION_POLICY) == Some("Orphan") {
        Some("kept (Orphan)")
    } else if marks.get(annotation::CONFLICT).is_some() {
        Some("kept (not yours)")
    } else {
        Some("deleted")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::consumer::bindings::tests::binding;

    #[test]
    fn an_object_that_another_binding_covers_is_not_listed() {
        let bindings = vec![
            binding(None, "all", "pg"),
            binding(Some("web"), "web", "pg"),
            binding(Some("lab"), "lab", "other"),
        ];
        let setup = Setup {
            context: String::new(),
            connections: Vec::new(),
            bindings,
        };
        let copy_outcome = |of: usize, mut metadata: Value| {
            metadata["name"] = "db".into();
            copy_outcome(
                &setup,
                &setup.bindings[of],
                "dbs.example.com",
                &Object::from_value(&json!({"metadata": metadata})).unwrap(),
            )
        };
        assert_eq!(copy_outcome(0, json!({"namespace": "web"})), None);
        assert_eq!(copy_outcome(1, json!({"namespace": "web"})), None);
        assert_eq!(
            copy_outcome(0, json!({"namespace": "lab"})),
            Some("deleted")
        );
        let orphan =
            json!({"namespace": "x", "annotations": {annotation::DELETION_POLICY: "Orphan"}});
        assert_eq!(copy_outcome(0, orphan), Some("kept (Orphan)"));
    }
}
