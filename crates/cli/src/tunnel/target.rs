//! From `KIND/NAME` to one copy at the provider.
//!
//! Several clusters can have an object of one name, and one of them is production. So the kubeconfig's
//! context says which is meant, unless `--consumer-id` does or there is no kubeconfig.

use std::collections::BTreeSet;

use clap::Args;
use kbind_api::catalog::Workspace;
use kbind_api::core::Origin;
use kbind_api::gateway::{ApiSchema, Instance, Instances, Me, paths};
use kbind_api::names::{self, annotation};
use kbind_api::tunnel::ObjectRef;
use serde_json::Value;

use crate::cluster::{Cluster, Ref, resource};
use crate::failure::{Failure, Result, tolerate};
use crate::gateway::Gateway;
use crate::options::{self, Global};
use crate::screen::text;

#[derive(Args)]
pub struct Target {
    /// The object, by its kind or its Export, as in postgres/orders
    #[arg(value_name = "KIND/NAME", value_parser = kind_and_name)]
    object: (String, String),
    /// Its namespace in your cluster; by default the context's
    #[arg(short, long, value_parser = options::namespace)]
    namespace: Option<String>,
    /// The cluster that it is in, in place of the kubeconfig's context
    #[arg(long, value_name = "ID", value_parser = options::consumer_id, conflicts_with = "context")]
    consumer_id: Option<String>,
}

fn kind_and_name(text: &str) -> Result<(String, String), String> {
    let (kind, name) = text
        .split_once('/')
        .ok_or("give a kind and a name, as in postgres/orders")?;
    Ok((options::name(&kind.to_lowercase())?, options::name(name)?))
}

#[derive(Clone, Copy)]
pub enum Need {
    Services,
    Logs,
    Verbs,
}

/// One of the caller's objects at the provider.
pub struct Located {
    pub grant: String,
    pub object: ObjectRef,
    instance: Instance,
    /// A hidden Export has none.
    schema: Option<ApiSchema>,
    /// Whether its Export offers what is needed.
    is_offered: bool,
    pub verbs: Vec<String>,
    pub development: Option<Workspace>,
}

impl Located {
    fn cluster(&self) -> &str {
        let Instance {
            consumer_id,
            cluster_uid,
            ..
        } = &self.instance;
        consumer_id
            .as_ref()
            .or(cluster_uid.as_ref())
            .map_or("", |it| it)
    }

    pub fn title(&self) -> String {
        let name = text::qualified(
            self.instance.consumer_namespace.as_deref(),
            &self.object.name,
        );
        format!("{name} of the cluster {}", self.cluster())
    }

    fn arguments(&self) -> String {
        let namespace = self
            .instance
            .consumer_namespace
            .as_deref()
            .unwrap_or_default();
        format!("`--consumer-id {} -n {namespace}`", self.cluster())
    }

    /// Whether it is the copy of this object of a consumer.
    fn is_copy_of(&self, object: &Value) -> bool {
        let (metadata, own) = (&object["metadata"], &self.object.namespace);
        let origin = metadata["annotations"][annotation::ORIGIN].as_str();
        origin
            .and_then(Origin::parse)
            .is_some_and(|Origin { place, .. }| {
                let tenant = names::tenant_in(&place.namespace).unwrap_or_default();
                let namespace = metadata["namespace"].as_str().unwrap_or_default();
                *own == names::tenant_namespace(tenant, &place.consumer_id, namespace)
            })
    }
}

/// The objects of this kind and name that the caller or a team of theirs has. There is at least one.
async fn candidates(gateway: &Gateway, kind: &str, name: &str, need: Need) -> Result<Vec<Located>> {
    let (me, mut grants) = (gateway.get::<Me>(paths::ME).await?, gateway.grants().await?);
    // An admin is shown every tenant's Grants, and may use none but their own.
    grants.retain(|it| {
        it.subject == me.subject || it.group.iter().any(|team| me.groups.contains(team))
    });
    let (mut found, mut unlisted) = (Vec::new(), None);
    for export in grants.iter().map(|it| &it.export).collect::<BTreeSet<_>>() {
        // One service that cannot be listed must not hide the others.
        let listed = gateway.get::<Instances>(&paths::instances(export)).await;
        let mut instances = listed.map_or_else(
            |failure| {
                unlisted = Some(failure);
                Vec::new()
            },
            |it| it.instances,
        );
        instances.retain(|it| !it.related && it.name == name);
        if instances.is_empty() {
            continue;
        }
        let detail = tolerate(
            &[404, 409],
            gateway
                .get::<kbind_api::gateway::ExportDetail>(&paths::export(export))
                .await,
        )?;
        for instance in instances {
            let schema = detail
                .iter()
                .flat_map(|it| &it.schemas)
                .find(|it| it.name == instance.api);
            let (plural, _) = instance.api.split_once('.').unwrap_or_default();
            let is_meant = [export, &instance.api, plural].contains(&kind)
                || schema.is_some_and(|it| {
                    [it.kind.clone(), format!("{}.{}", it.kind, it.group)]
                        .iter()
                        .any(|it| it.eq_ignore_ascii_case(kind))
                });
            let grant = grants
                .iter()
                .find(|it| is_meant && instance.grant.as_ref() == Some(&it.name));
            found.extend(grant.map(|grant| Located {
                grant: grant.name.clone(),
                object: ObjectRef {
                    namespace: instance.namespace.clone().unwrap_or_default(),
                    api: instance.api.clone(),
                    name: name.to_owned(),
                },
                schema: schema.cloned(),
                is_offered: detail.as_ref().is_some_and(|it| match need {
                    Need::Services => it.services.iter().any(|rule| rule.api == instance.api),
                    Need::Logs => it.logs.iter().any(|rule| rule.api == instance.api),
                    Need::Verbs => !it.verbs.is_empty(),
                }),
                verbs: detail.iter().flat_map(|it| it.verbs.clone()).collect(),
                development: detail.as_ref().and_then(|it| it.development.clone()),
                instance,
            }));
        }
    }
    if let Some(failure) = unlisted.filter(|_| found.is_empty()) {
        return Err(failure);
    }
    if found.is_empty() {
        return Err(Failure::new(format!(
            "neither you nor a team of yours has {kind}/{name} at {}",
            gateway.address
        ))
        .next("Name the object that you ordered, and not its Service or its pod. `kbind instances` lists yours, and `kbind whoami` your teams."));
    }
    // Two Grants can cover one object, and only one of them may have the rule.
    found.sort_by_key(|it| {
        (
            it.object.namespace.clone(),
            it.object.api.clone(),
            !it.is_offered,
        )
    });
    found.dedup_by(|a, b| a.object == b.object);
    Ok(found)
}

/// The copy of an object of this API that was read from the user's cluster.
pub async fn copy_of(gateway: &Gateway, api: &str, object: &Value, need: Need) -> Result<Located> {
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    let mut all = candidates(gateway, api, name, need).await?.into_iter();
    all.find(|copy| copy.is_copy_of(object)).ok_or_else(|| {
        Failure::new(format!(
            "{name} has no copy at the provider in a tenant of the user's"
        ))
    })
}

impl Target {
    pub async fn locate(&self, gateway: &Gateway, need: Need, global: &Global) -> Result<Located> {
        let (kind, name) = &self.object;
        let all = candidates(gateway, kind, name, need).await?;
        let choices: BTreeSet<_> = all.iter().map(Located::arguments).collect();
        let choose = format!("Choose one: {}.", Vec::from_iter(choices).join(", "));
        let is_asked_for = global.kubeconfig.is_some() || global.context.is_some();
        let mut cluster = None;
        if self.consumer_id.is_none() && (is_asked_for || Cluster::is_configured(global)) {
            cluster = Some(Cluster::connect(global).await?);
        }
        let namespace = self
            .namespace
            .as_deref()
            .or(cluster.as_ref().map(Cluster::namespace));
        let mut found = Vec::new();
        for copy in all {
            let is_there =
                namespace.is_none() || copy.instance.consumer_namespace.as_deref() == namespace;
            let is_meant = is_there
                && match &cluster {
                    Some(cluster) => is_synced_from(cluster, &copy, namespace)
                        .await
                        .map_err(|it| it.next(&choose))?,
                    None => self.consumer_id.iter().all(|id| id == copy.cluster()),
                };
            found.extend(is_meant.then_some(copy));
        }
        let place = [
            namespace.map(|it| format!(" in the namespace {it}")),
            cluster
                .as_ref()
                .map(|it| format!(" in the context {}", it.context)),
            self.consumer_id
                .as_ref()
                .map(|it| format!(" in the cluster {it}")),
        ];
        let place: String = place.into_iter().flatten().collect();
        let (apis, count): (BTreeSet<_>, _) = (
            found.iter().map(|it| it.object.api.clone()).collect(),
            found.len(),
        );
        match found.pop() {
            None => Err(Failure::new(format!("you have no {kind}/{name}{place}")).next(choose)),
            Some(one) if count == 1 => Ok(one),
            Some(one) => Err(
                Failure::new(format!("{kind}/{name} could mean {count} objects")).next(match apis
                    .len()
                {
                    1 => choose,
                    _ => format!("Give the kind in full, as in {}/{name}.", one.object.api),
                }),
            ),
        }
    }
}

async fn is_synced_from(
    cluster: &Cluster,
    copy: &Located,
    namespace: Option<&str>,
) -> Result<bool> {
    let resource = match &copy.schema {
        Some(schema) => resource::described(schema),
        None => cluster
            .crd(&copy.object.api)
            .await?
            .as_ref()
            .and_then(resource::served_by),
    };
    let Some(resource) = resource else {
        return Ok(false);
    };
    let object = cluster
        .get(&Ref::new(&resource, namespace, &copy.object.name))
        .await?;
    Ok(object.is_some_and(|object| copy.is_copy_of(&object)))
}
