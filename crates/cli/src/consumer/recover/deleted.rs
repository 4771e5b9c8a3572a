//! Deleted objects whose copies the provider keeps for a while: bringing them back, and ending that.

use std::collections::BTreeMap;

use kbind_api::gateway::{GrantInfo, Instance, Instances, PruneRequest, paths};
use kbind_api::names::annotation::STRANDED;
use kube::ResourceExt;

use crate::account;
use crate::cluster::Cluster;
use crate::cluster::patch::Patch;
use crate::consumer::{Bound, Setup};
use crate::failure::{Failure, Result};
use crate::gateway::Gateway;
use crate::options::{Consent, Global};
use crate::screen::{self, Page, Tone, text};

/// The bindings that have such objects.
pub struct Deleted<'a> {
    bindings: Vec<&'a Bound>,
    /// The one object that is meant, as `namespace/name`.
    only: Option<&'a str>,
}

/// The copies that a prune is about to end: by Grant, and by the id of their deletion.
type Ending = BTreeMap<String, BTreeMap<String, Instance>>;

const NEEDS_LOGIN: &str =
    "Only a member's login ends a retention early. Left alone, it ends by itself.";

pub fn agrees_to_delete(consent: &Consent, copies: &str) -> Result<bool> {
    consent.ask(&format!(
        "Delete {copies} at the provider, with the data behind? This cannot be undone."
    ))
}

impl<'a> Deleted<'a> {
    pub fn of(mut bindings: Vec<&'a Bound>, only: Option<&'a str>) -> Result<Self> {
        // A status lists only the first few, so the one that is meant may be beyond them.
        let may_have = |api: &kbind_api::core::BoundApi| {
            let is_cut = usize::try_from(api.deleted_count).is_ok_and(|it| it > api.deleted.len());
            let mut listed = api.deleted.iter();
            api.recovery.is_none()
                && (is_cut || listed.any(|it| only.is_none_or(|only| only == it.name)))
        };
        bindings.retain(|binding| binding.apis().any(may_have));
        match only {
            Some(only) if bindings.is_empty() => Err(Failure::new(format!(
                "no binding here knows of a deleted object {only}"
            ))
            .next("Give it as NAMESPACE/NAME, with the consumer as the context. `kbind status` lists those that the provider keeps, and not one that is back already.")
            .next("If you have unbound its service, `kbind instances` shows whether it is still kept. Bind again, and then recover it.")),
            _ => Ok(Self { bindings, only }),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.bindings.is_empty()
    }

    pub async fn recover(
        &self,
        cluster: &Cluster,
        consent: &Consent,
        global: &Global,
    ) -> Result<()> {
        let mut page = Page::data();
        page.heading("Deleted here, and kept at the provider");
        for api in self.bindings.iter().flat_map(|binding| binding.apis()) {
            for deleted in api
                .deleted
                .iter()
                .filter(|it| self.only.is_none_or(|only| only == it.name))
            {
                let until = text::kept(deleted);
                page.item(
                    "  ",
                    Tone::Dim,
                    &format!("{} {}, {until}", api.name, deleted.name),
                );
            }
            let more = usize::try_from(api.deleted_count)
                .unwrap_or(0)
                .saturating_sub(api.deleted.len());
            if more > 0 && self.only.is_none() {
                page.item("  ", Tone::Dim, &format!("and {more} more of {}", api.name));
            }
        }
        page.gap().print()?;
        if !consent.ask("Bring these back, with their data?")? {
            return Ok(());
        }
        let request = self
            .only
            .map_or("Undelete".to_owned(), |only| format!("Undelete {only}"));
        for binding in &self.bindings {
            cluster
                .patch(&binding.at, &Patch::annotation(STRANDED, Some(&request)))
                .await?;
            let left = |now: &Bound| {
                let is_asked = now
                    .metadata
                    .annotations
                    .iter()
                    .any(|all| all.contains_key(STRANDED));
                let mut listed = now.apis().flat_map(|api| &api.deleted);
                let is_listed = listed.any(|it| self.only.is_none_or(|only| only == it.name));
                (is_asked || is_listed).then(|| "they are not all back".to_owned())
            };
            binding
                .until(cluster, "the konnector", global.timeout, left)
                .await?;
            screen::done(&format!("Undid the deletions of {}", binding.at));
        }
        Ok(())
    }

    /// Asks the gateway, since this cluster's own credentials may not end a retention.
    pub async fn prune(&self, setup: &Setup, consent: &Consent, global: &Global) -> Result<()> {
        if self.is_empty() {
            screen::done("No copy is kept after a deletion");
            return Ok(());
        }
        let gateway = account::session(global).map_err(|failure| failure.next(NEEDS_LOGIN))?;
        let (ending, mut page) = (self.ending(setup, &gateway).await?, Page::data());
        for (grant, copies) in &ending {
            page.heading(&format!(
                "Deleted here, and kept at the provider for {grant}"
            ));
            for copy in copies.values() {
                page.item(
                    "  ",
                    Tone::Dim,
                    &format!("{} {}", copy.api, name_here(copy)),
                );
            }
        }
        page.gap().print()?;
        let count = text::count(ending.values().map(BTreeMap::len).sum::<usize>(), "copy");
        if !agrees_to_delete(consent, &count)? {
            return Ok(());
        }
        for (grant, copies) in &ending {
            for part in copies.keys().cloned().collect::<Vec<_>>().chunks(500) {
                let request = PruneRequest {
                    deletions: part.to_vec(),
                };
                gateway
                    .post::<GrantInfo>(&paths::prune(grant), &request)
                    .await?;
            }
        }
        screen::done(&format!("Deleted {count}"));
        Ok(())
    }

    async fn ending(&self, setup: &Setup, gateway: &Gateway) -> Result<Ending> {
        let (grants, mut copies) = (gateway.grants().await?, Ending::new());
        for binding in &self.bindings {
            let connection = setup.connection(binding.connection());
            let named = connection.and_then(|it| Some(it.spec.gateway.as_ref()?.grant.clone()));
            let name = named
                .or(connection.map(ResourceExt::name_any))
                .unwrap_or_default();
            let Some(GrantInfo { export, .. }) = grants.iter().find(|grant| grant.name == name)
            else {
                return Err(Failure::new(format!(
                    "you hold no Grant {name} at {}",
                    gateway.address
                ))
                .next(NEEDS_LOGIN));
            };
            // Several clusters may share a Grant, and each knows only its own copies.
            let id = connection.and_then(|it| {
                it.spec
                    .consumer_id
                    .as_ref()
                    .or(it.status.as_ref()?.local_cluster_uid.as_ref())
            });
            let Instances { instances, .. } = gateway.get(&paths::instances(export)).await?;
            for instance in instances
                .into_iter()
                .filter(|it| it.grant.as_ref() == Some(&name))
            {
                let is_meant = [&instance.consumer_id, &instance.cluster_uid]
                    .iter()
                    .any(|it| it.as_ref() == id)
                    && binding.apis().any(|api| api.name == instance.api)
                    && binding
                        .at
                        .namespace()
                        .is_none_or(|it| instance.consumer_namespace.as_deref() == Some(it))
                    && self.only.is_none_or(|only| only == name_here(&instance));
                if let Some(deletion) = instance.deletion.clone().filter(|_| is_meant) {
                    copies
                        .entry(name.clone())
                        .or_default()
                        .insert(deletion.id, instance);
                }
            }
        }
        let apis: Vec<_> = copies
            .values()
            .flat_map(BTreeMap::values)
            .map(|it| it.api.as_str())
            .collect();
        if let Some(only) = self.only.filter(|_| apis.len() > 1) {
            return Err(Failure::new(format!(
                "several deleted objects are named {only}: {}",
                apis.join(", ")
            ))
            .next("Name the binding too, or open the one that you mean in the portal."));
        }
        Ok(copies)
    }
}

fn name_here(instance: &Instance) -> String {
    text::qualified(instance.consumer_namespace.as_deref(), &instance.name)
}
