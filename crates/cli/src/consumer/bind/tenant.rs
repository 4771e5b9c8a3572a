//! As whom a cluster binds. Another answer than last time means other credentials and, for a
//! `Tenant` Export, empty namespaces, so what is in use always comes first, and then whoever has data.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Namespace;
use kbind_api::gateway::{GrantInfo, Me, Owner, Owners, paths};
use kbind_api::names;
use kbind_bundle::review::Terms;
use kbind_client::rest::escape;
use kube::ResourceExt;

use super::Bind;
use crate::cluster::Cluster;
use crate::consumer::Setup;
use crate::failure::{Failure, Result, tolerate};
use crate::gateway::Gateway;
use crate::{options, screen};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tenant {
    pub consumer_id: Option<String>,
    pub group: Option<String>,
    /// The Connection that this cluster already has as this tenant.
    pub connection: Option<String>,
}

impl Tenant {
    pub async fn choose(
        export: &Bind,
        offered: &Terms,
        gateway: &Gateway,
        cluster: &Cluster,
        setup: &Setup,
    ) -> Result<Self> {
        let me: Me = gateway.get(paths::ME).await?;
        let mut grants = tolerate(&[404], gateway.grants().await)?.unwrap_or_default();
        // An admin sees the Grants of others too.
        grants.retain(|grant| {
            grant
                .group
                .as_ref()
                .map_or(grant.subject == me.subject, |group| {
                    me.groups.contains(group)
                })
        });
        grants.retain(|grant| grant.export == export.name);
        let held = grants
            .iter()
            .filter(|grant| setup.connection(&grant.name).is_some())
            .map(|grant| Self {
                consumer_id: grant.consumer_id.clone(),
                group: grant.group.clone(),
                connection: Some(grant.name.clone()),
            });
        let fits = |given: &Option<String>, held: &Option<String>| given.is_none() || given == held;
        // After a transfer, a Connection's name no longer says whose it is.
        let mut named = connected(export, &me, setup);
        named.retain(|it| {
            !grants
                .iter()
                .any(|grant| it.connection.as_ref() == Some(&grant.name))
        });
        let in_use: BTreeSet<_> = held
            .chain(named)
            .filter(|tenant| {
                fits(&export.consumer_id, &tenant.consumer_id)
                    && fits(&export.group, &tenant.group)
                    && !(export.personal && tenant.group.is_some())
            })
            .collect();
        let in_use = Vec::from_iter(in_use);
        // Of several, the one that has only what the flags name is meant.
        let plainest = in_use.iter().find(|tenant| {
            tenant.group == export.group && tenant.consumer_id == export.consumer_id
        });
        match (&in_use[..], plainest) {
            ([tenant], _) | (_, Some(tenant)) => return Ok(tenant.clone()),
            ([], _) => {}
            _ => {
                return Err(Failure::new(format!(
                    "this cluster has bound {} {} times",
                    export.name,
                    in_use.len()
                ))
                .next(
                    "Say which you mean with --consumer-id, and --group or --personal; `kbind grants` lists them.",
                ));
            }
        }
        let consumer_id = match &export.consumer_id {
            None if offered.isolated => Some(name_cluster(export, cluster, setup, &grants).await?),
            given => given.clone(),
        };
        Self::new(export, gateway, &me, consumer_id).await
    }

    /// A tenant that no Connection stands for: as the flags say, unless only a team has data.
    pub async fn new(
        export: &Bind,
        gateway: &Gateway,
        me: &Me,
        consumer_id: Option<String>,
    ) -> Result<Self> {
        let mut tenant = Self {
            consumer_id,
            group: export.group.clone(),
            connection: None,
        };
        if export.personal || me.groups.is_empty() {
            return Ok(tenant);
        }
        let id = tenant.consumer_id.as_deref().unwrap_or_default();
        let path = format!("{}?consumerID={}", paths::owners(&export.name), escape(id));
        let owners = match gateway.get::<Owners>(&path).await {
            Ok(Owners { owners }) => owners,
            // Go kbind's gateway has no such route, and with --group this is only for a warning.
            Err(failure) if failure.is(404) || tenant.group.is_some() => Vec::new(),
            Err(failure) => {
                return Err(failure.next("Or say whose it is, with --group or --personal."));
            }
        };
        let mut teams = me
            .groups
            .iter()
            .filter(|group| !group.starts_with("system:"));
        if let Some(team) = teams
            .next()
            .filter(|_| owners.is_empty() && tenant.group.is_none())
        {
            screen::note(&format!(
                "This binds for you alone. If others rely on it, bind for a team such as {team} with --group, or run `kbind grants transfer` later"
            ));
        }
        if owners.is_empty() || owners.iter().any(|owner| owner.group == tenant.group) {
            return Ok(tenant);
        }
        let under = tenant
            .consumer_id
            .as_ref()
            .map(|id| format!(" under the name {id}"));
        let data: Vec<_> = owners.iter().map(describe_owner).collect();
        let data = format!(
            "{} of {}{}",
            data.join(" and "),
            export.name,
            under.unwrap_or_default()
        );
        match &tenant.group {
            Some(group) => screen::warn(&format!("Team {group} starts empty, while {data}")),
            None => tenant.group = offer(export, &owners, &data)?,
        }
        Ok(tenant)
    }
}

/// The tenants that this cluster's Connections stand for, which outlast a revoked Grant. A
/// Connection has its Grant's name, and that comes from the subject and the consumer ID.
fn connected(export: &Bind, me: &Me, setup: &Setup) -> Vec<Tenant> {
    let issuer = me.subject.split('#').next().unwrap_or_default();
    let teams = me.groups.iter();
    let teams = teams.map(|group| (Some(group), format!("group:{issuer}#{group}")));
    let connections = setup.connections.iter();
    let mut ids: BTreeSet<_> = connections.map(|c| &c.spec.consumer_id).collect();
    ids.insert(&export.consumer_id);
    let mut tenants = Vec::new();
    for (group, subject) in teams.chain([(None, me.subject.clone())]) {
        for id in &ids {
            let name = names::grant(&export.name, &names::tenant_hash(&subject, id.as_deref()));
            if setup.connection(&name).is_some() {
                tenants.push(Tenant {
                    consumer_id: (*id).clone(),
                    group: group.cloned(),
                    connection: Some(name),
                });
            }
        }
    }
    tenants
}

fn describe_owner(owner: &Owner) -> String {
    let who = match &owner.group {
        Some(group) => format!("team {group} has"),
        None => "you have".to_owned(),
    };
    let plural = if owner.objects == 1 { "" } else { "s" };
    format!("{who} {} object{plural}", owner.objects)
}

/// Asks which of the teams that have data is meant, if any.
fn offer(export: &Bind, owners: &[Owner], data: &str) -> Result<Option<String>> {
    let teams = owners.iter().filter_map(|owner| owner.group.as_ref());
    if !screen::is_interactive() || export.consent.yes {
        let failure = Failure::new(format!(
            "{data}, and binding for yourself would start empty"
        ));
        let failure = teams.fold(failure, |failure, team| {
            let is_word = team
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.:@/".contains(c));
            let word = if is_word {
                team.clone()
            } else {
                format!("'{}'", team.replace('\'', r"'\''"))
            };
            failure.next(format!("To get that data back, pass --group {word}"))
        });
        return Err(failure.next("To start empty, pass --personal."));
    }
    screen::warn(&format!("You would start empty, while {data}"));
    for team in teams {
        loop {
            let answer = screen::line(&format!("Bind for team {team}? [Y/n]"))?;
            match answer.to_lowercase().as_str() {
                "" | "y" | "yes" => return Ok(Some(team.clone())),
                "n" | "no" => break,
                _ => {}
            }
        }
    }
    Ok(None)
}

async fn name_cluster(
    export: &Bind,
    cluster: &Cluster,
    setup: &Setup,
    grants: &[GrantInfo],
) -> Result<String> {
    let in_use: BTreeSet<_> = setup
        .connections
        .iter()
        .filter_map(|c| c.spec.consumer_id.clone())
        .collect();
    let mut in_use: Vec<_> = in_use.into_iter().collect();
    if in_use.len() > 1 {
        return Err(Failure::new(format!(
            "this cluster goes by several names: {}",
            in_use.join(", ")
        ))
        .next("Choose one with --consumer-id."));
    }
    if let Some(id) = in_use.pop() {
        return Ok(id);
    }
    if screen::is_interactive() && !export.consent.yes && !export.consent.dry_run {
        let known: Vec<_> = grants
            .iter()
            .filter_map(|grant| grant.consumer_id.as_deref())
            .collect();
        screen::note("A rebuilt cluster gets its services back by its name");
        if !known.is_empty() {
            screen::note(&format!(
                "Your other clusters: {}. Reuse a name only to replace that cluster",
                known.join(", ")
            ));
        }
        loop {
            let answer = screen::line("Name this cluster, such as prod-eu [its UID]")?;
            match options::consumer_id(&answer) {
                Ok(id) => return Ok(id),
                Err(_) if answer.is_empty() => break,
                Err(why) => screen::warn(&why),
            }
        }
    }
    let system = cluster.get_as::<Namespace>(None, "kube-system").await?;
    system.and_then(|system| system.uid()).ok_or_else(|| {
        Failure::new("this cluster has no kube-system namespace to take a UID from")
            .next("Name it with --consumer-id.")
    })
}
