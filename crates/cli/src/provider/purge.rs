//! `admin purge`: deleting a tenant's retained data, and its namespaces once it has no Grant left.

use std::collections::{BTreeMap, BTreeSet};

use clap::Args;
use k8s_openapi::api::core::v1::{Namespace, PersistentVolumeClaim, Secret};
use kbind_api::catalog::Export;
use kbind_api::iam::Grant;
use kbind_api::iam::retained::{self, Holdings, TenantNamespace};
use kbind_api::names::{self, label};
use kube::ResourceExt;
use kube::api::{ApiResource, ObjectMeta};

use crate::cluster::{self, Cluster, Ref, resource};
use crate::failure::{Failure, Result};
use crate::options::{self, Consent, Global};
use crate::screen::{self, Page, Step, Tone, text};
use crate::wait::{self, Poll};

#[derive(Args)]
pub struct Purge {
    /// The tenant's home namespace, or the name of one of its revoked Grants
    #[arg(value_parser = options::name)]
    tenant: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

/// An object to delete, with its UID.
type Deletion = (Ref, Option<String>);

impl Purge {
    pub async fn run(self, global: &Global) -> Result<()> {
        let cluster = super::connect(global).await?;
        let survey = Survey::of(&cluster).await?;
        let Some(tenant) = &self.tenant else {
            return list(&cluster, &survey).await;
        };
        let hash = tenant.rsplit('-').next().unwrap_or_default();
        let Some(namespaces) = survey.namespaces.get(hash) else {
            return Err(Failure::new(format!(
                "the context {} has no tenant {tenant}",
                cluster.context
            ))
            .next("`kbind admin purge` lists the tenants that can be purged. Give a name from its first column."));
        };
        let (grants, mut targets) = (
            survey.grants_of(hash),
            survey.targets(&cluster, hash).await?,
        );
        if targets.is_empty()
            && !grants.contains(tenant)
            && !tenant.starts_with(&names::home_namespace(hash))
        {
            return Err(Failure::new(format!("nothing of {tenant} is left to purge"))
                .next("Its tenant's other Grants are in use. `kbind admin purge` lists what is retained."));
        }
        if targets.is_empty() || grants.contains(tenant) {
            return Err(Failure::new(format!(
                "the tenant {} still has a Grant, so its data is in use",
                names::home_namespace(hash)
            ))
            .next(format!(
                "Revoke it first with `kubectl delete grant {}`.",
                if grants.contains(tenant) {
                    tenant.clone()
                } else {
                    grants.join(" ")
                }
            )));
        }

        if !grants.is_empty() && !tenant.starts_with(&names::home_namespace(hash)) {
            targets = survey.left_by(&cluster, tenant, hash, targets).await?;
        }

        let mut page = Page::data();
        page.fields("", &[("Subject", owner(namespaces))]);
        let (count, question) = if grants.is_empty() {
            contents(&mut page, &cluster, &survey, namespaces).await?;
            (
                text::count(targets.len(), "namespace"),
                "with everything inside",
            )
        } else {
            page.fields("", &[("Still in use", grants.join(", "))]);
            show(&mut page, targets.iter().map(|(at, _)| at));
            (
                text::count(targets.len(), "retained object"),
                "with the data behind them",
            )
        };
        page.gap().print()?;
        let question = format!("Delete {count} {question}? This cannot be undone.");
        if !self.consent.ask(&question)? {
            return Ok(());
        }
        // The tenant may have bound again while the question stood.
        let now = Survey::of(&cluster).await?.targets(&cluster, hash).await?;
        if let Some((at, _)) = targets.iter().find(|target| !now.contains(target)) {
            return Err(Failure::new(format!(
                "{at} is no longer retained, so nothing was deleted"
            ))
            .next("Run the command again to see what is."));
        }
        delete(&cluster, &targets, global).await?;
        screen::done(&format!("Deleted {count}"));
        Ok(())
    }
}

/// Who has namespaces here, and what their Grants cover.
struct Survey {
    /// By their tenant's hash.
    namespaces: BTreeMap<String, Vec<Namespace>>,
    /// The names of each tenant's Grants.
    grants: BTreeMap<String, BTreeSet<String>>,
    holdings: Holdings,
    /// The namespaced APIs that are or were on offer.
    kinds: BTreeMap<String, ApiResource>,
}

impl Survey {
    async fn of(cluster: &Cluster) -> Result<Self> {
        let crds = cluster::crds();
        let exported = cluster.list(&crds, None, label::EXPORTED).await?;
        let mut apis: BTreeSet<_> = exported.iter().map(|crd| crd.name().to_owned()).collect();
        let mut namespaces = BTreeMap::<_, Vec<_>>::new();
        let ours = TenantNamespace::selector();
        for namespace in cluster.list_as::<Namespace>(None, &ours).await? {
            if let Some(marks) = TenantNamespace::of(&namespace.metadata) {
                apis.extend(marks.granted_apis.into_iter().flatten());
                namespaces.entry(marks.tenant).or_default().push(namespace);
            }
        }
        let mut kinds = BTreeMap::new();
        for api in apis {
            let crd = cluster.crd(&api).await?;
            let crd = crd.filter(|crd| crd["spec"]["scope"] == "Namespaced");
            kinds.extend(
                crd.as_ref()
                    .and_then(resource::served_by)
                    .map(|kind| (api, kind)),
            );
        }
        let all = cluster.list_as::<Grant>(None, "").await?;
        let mut grants = BTreeMap::<_, BTreeSet<_>>::new();
        for grant in &all {
            for hash in retained::tenants_of(grant) {
                grants.entry(hash).or_default().insert(grant.name_any());
            }
        }
        Ok(Self {
            namespaces,
            grants,
            holdings: Holdings::of(&all),
            kinds,
        })
    }

    fn grants_of(&self, hash: &str) -> Vec<String> {
        self.grants
            .get(hash)
            .into_iter()
            .flatten()
            .cloned()
            .collect()
    }

    /// Those of a tenant's retained objects that its revoked Grant of this name has left.
    async fn left_by(
        &self,
        cluster: &Cluster,
        grant: &str,
        hash: &str,
        mut targets: Vec<Deletion>,
    ) -> Result<Vec<Deletion>> {
        let mut exports = cluster.list_as::<Export>(None, "").await?;
        exports.retain(|export| names::grant(&export.name_any(), hash) == grant);
        let apis = exports.iter().flat_map(|export| &export.spec.apis);
        let kinds: Vec<_> = apis.filter_map(|api| self.kinds.get(&api.name)).collect();
        targets.retain(|(at, _)| kinds.contains(&&at.resource));
        if targets.is_empty() {
            let home = names::home_namespace(hash);
            return Err(Failure::new(format!(
                "no retained object is known to be of the Grant {grant}"
            ))
            .next(format!(
                "See all that its tenant has left with `kbind admin purge {home} --dry-run`."
            )));
        }
        Ok(targets)
    }

    /// What purging a tenant deletes: its namespaces or, while it has a Grant, its retained objects.
    async fn targets(&self, cluster: &Cluster, hash: &str) -> Result<Vec<Deletion>> {
        let namespaces = self.namespaces.get(hash).into_iter().flatten();
        if !self.grants.contains_key(hash) {
            let whole = |namespace: &Namespace| (Ref::to(namespace), namespace.uid());
            return Ok(namespaces.map(whole).collect());
        }
        let marked: Vec<_> = namespaces
            .filter_map(|namespace| TenantNamespace::of(&namespace.metadata))
            .collect();
        let mut targets = Vec::new();
        for namespace in &marked {
            for (api, kind) in &self.kinds {
                if !self.holdings.retains(namespace, api) {
                    continue;
                }
                for object in cluster.list(kind, Some(&namespace.name), "").await? {
                    let metadata: ObjectMeta = cluster::decode(object.metadata_value())?;
                    if !retained::is_dependent(&metadata) {
                        targets.push((Ref::item(kind, &object), metadata.uid));
                    }
                }
            }
        }
        Ok(targets)
    }
}

async fn delete(cluster: &Cluster, targets: &[Deletion], global: &Global) -> Result<()> {
    for (at, uid) in targets {
        cluster.delete(at, uid.as_deref()).await?;
    }
    let next = "The deletion goes on. `kubectl describe` shows what holds it up.";
    let mut left = targets.iter().peekable();
    wait::until("the data to go", global.timeout, next, async || {
        while let Some((at, uid)) = left.peek() {
            let live = cluster.get(at).await?;
            if live.is_some_and(|live| live["metadata"]["uid"].as_str() == uid.as_deref()) {
                return Ok(Poll::Pending(format!("{at} is being deleted")));
            }
            left.next();
        }
        Ok(Poll::Done(()))
    })
    .await
}

async fn list(cluster: &Cluster, survey: &Survey) -> Result<()> {
    let mut rows = Vec::new();
    for (hash, namespaces) in &survey.namespaces {
        let targets = survey.targets(cluster, hash).await?;
        if targets.is_empty() {
            continue;
        }
        let has_data = |namespace: &&Namespace| {
            let mut places = targets
                .iter()
                .map(|(at, _)| at.namespace().unwrap_or(at.name()));
            places.any(|place| namespace.metadata.name.as_deref() == Some(place))
        };
        let served: Vec<_> = namespaces
            .iter()
            .filter(has_data)
            .filter_map(|n| n.labels().get(label::CONSUMER_NAMESPACE).cloned())
            .collect();
        // A tenant that still has a Grant keeps all but these.
        let mut kinds: Vec<_> = survey.kinds.iter().collect();
        kinds.retain(|(_, kind)| targets.iter().any(|(at, _)| at.resource == **kind));
        let apis: Vec<_> = kinds.into_iter().map(|(api, _)| api.clone()).collect();
        rows.push([
            names::home_namespace(hash),
            owner(namespaces),
            text::some_of(&served, 5, served.len()),
            text::some_of(&apis, 3, apis.len()),
            namespaces
                .iter()
                .find_map(|it| TenantNamespace::of(&it.metadata)?.consumer_id)
                .unwrap_or_default(),
        ]);
    }
    if rows.is_empty() {
        screen::done("No revoked Grant has left data here");
        return Ok(());
    }
    let header = [
        "TENANT",
        "SUBJECT",
        "CONSUMER NAMESPACES",
        "ONLY THESE APIS",
        "CLUSTER",
    ];
    Page::data().table("", header, rows).print()?;
    screen::tip("See what one holds with `kbind admin purge TENANT --dry-run`");
    Ok(())
}

fn owner(namespaces: &[Namespace]) -> String {
    namespaces
        .iter()
        .find_map(|namespace| {
            Some(
                TenantNamespace::of(&namespace.metadata)?
                    .holder()?
                    .to_owned(),
            )
        })
        .unwrap_or_default()
}

/// Lists what may be someone's data: volumes, Secrets, and objects of APIs that are or were on offer.
async fn contents(
    page: &mut Page,
    cluster: &Cluster,
    survey: &Survey,
    namespaces: &[Namespace],
) -> Result<()> {
    let _step = Step::begin("Looking into the namespaces");
    let core = [
        resource::of::<PersistentVolumeClaim>(),
        resource::of::<Secret>(),
    ];
    for namespace in namespaces.iter().map(ResourceExt::name_any) {
        page.heading(&format!("Namespace {namespace}"));
        for kind in core.iter().chain(survey.kinds.values()) {
            let objects = cluster.list(kind, Some(&namespace), "").await?;
            let names: Vec<_> = objects
                .iter()
                .map(|object| object.name().to_owned())
                .collect();
            show_kind(page, &kind.plural, &names);
        }
    }
    Ok(())
}

fn show<'a>(page: &mut Page, objects: impl Iterator<Item = &'a Ref>) {
    let mut places = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for at in objects {
        let kinds = places.entry(at.namespace().unwrap_or_default());
        let names = kinds.or_default().entry(at.resource.plural.as_str());
        names.or_default().push(at.name().to_owned());
    }
    for (namespace, kinds) in places {
        page.heading(&format!("In the namespace {namespace}"));
        for (plural, names) in kinds {
            show_kind(page, plural, &names);
        }
    }
}

fn show_kind(page: &mut Page, plural: &str, names: &[String]) {
    if !names.is_empty() {
        let names = text::some_of(names, 20, names.len());
        page.item("  ", Tone::Dim, &format!("{plural}: {names}"));
    }
}
