//! `clusters` and `instances`: what the provider holds for the caller.

use std::collections::BTreeSet;

use clap::Args;
use kbind_api::gateway::{
    Catalog, Clusters, GrantInfo, Instance, Instances, RetainedInstances, names_subject, paths,
};
use serde_json::json;

use crate::account;
use crate::failure::{Result, tolerate};
use crate::options::{self, Global, Output};
use crate::screen::{self, table, text};

pub async fn clusters(output: &Output, global: &Global) -> Result<()> {
    let answer: Clusters = account::session(global)?.get(paths::CLUSTERS).await?;
    if let Some(format) = output.format {
        return screen::data(format, &answer);
    }
    let bindings = answer
        .clusters
        .iter()
        .flat_map(|cluster| cluster.bindings.iter().map(move |b| (cluster, b)));
    let rows = bindings.map(|(cluster, binding)| {
        let outdated = if binding.apis.iter().any(|api| api.schema_outdated) {
            ", old schema"
        } else {
            ""
        };
        [
            binding
                .consumer_id
                .clone()
                .unwrap_or_else(|| cluster.uid.clone()),
            binding.export.clone(),
            binding.identity.clone().unwrap_or_default(),
            match &binding.not_syncing {
                _ if !binding.live => format!("Silent{outdated}"),
                Some(reason) => format!("Live, not Ready ({reason}){outdated}"),
                None => format!("Live{outdated}"),
            },
            binding
                .apis
                .iter()
                .map(|api| api.synced_count)
                .sum::<usize>()
                .to_string(),
            format!("{} ago", text::age(binding.last_heartbeat)),
        ]
    });
    let pending = answer.pending.iter().map(|grant| {
        let identity = grant.identity.clone().unwrap_or_default();
        [
            String::new(),
            grant.export.clone(),
            identity,
            "Never connected".into(),
            String::new(),
            String::new(),
        ]
    });
    let header = [
        "CLUSTER",
        "EXPORT",
        "OWNER",
        "STATE",
        "OBJECTS",
        "HEARTBEAT",
    ];
    table(
        header,
        rows.chain(pending).collect(),
        "None of your clusters has bound a service. See `kbind catalog`",
    )
}

#[derive(Args)]
pub struct ListInstances {
    /// The service; by default all that you have bound, and what revoked Grants have left
    #[arg(value_parser = options::name)]
    export: Option<String>,
    /// The same, as a flag
    #[arg(long = "export", value_name = "EXPORT", value_parser = options::name, conflicts_with = "export")]
    flagged: Option<String>,
    /// Only those of this owner: a team, a person's name, or a whole subject
    #[arg(long)]
    owner: Option<String>,
    #[command(flatten)]
    output: Output,
}

impl ListInstances {
    pub async fn run(mut self, global: &Global) -> Result<()> {
        self.export = self.export.or(self.flagged);
        let gateway = account::session(global)?;
        let grants = tolerate(&[404], gateway.grants().await)?;
        let Catalog { exports, .. } = gateway.get(paths::CATALOG).await?;
        let names: BTreeSet<_> = match (&self.export, &grants) {
            (Some(name), _) => [name.clone()].into(),
            (None, Some(grants)) => grants.iter().map(|grant| grant.export.clone()).collect(),
            (None, None) => exports.iter().map(|export| export.name.clone()).collect(),
        };
        let mut all: Vec<Instances> = Vec::new();
        for name in &names {
            match tolerate(&[404], gateway.get(&paths::instances(name)).await)? {
                None if self.export.is_some() => return Err(gateway.no_such_export(name, &exports)),
                found => all.extend(found),
            }
        }
        let retained: RetainedInstances =
            tolerate(&[404], gateway.get(paths::RETAINED).await)?.unwrap_or_default();
        let retained = retained.instances.iter().filter_map(|instance| {
            let offers = exports
                .iter()
                .filter(|export| export.apis.contains(&instance.api));
            let mut offers = offers.map(|export| &export.name);
            match &self.export {
                Some(name) => offers
                    .find(|offer| *offer == name)
                    .map(|name| (Some(name), instance)),
                None => Some((offers.next(), instance)),
            }
        });
        let instances = all
            .iter()
            .flat_map(|of| {
                of.instances
                    .iter()
                    .map(|instance| (Some(&of.export), instance))
            })
            .chain(retained)
            .filter(|(_, it)| {
                self.owner
                    .iter()
                    .all(|owner| is_of(it, owner, grants.as_deref()))
            });
        if let Some(format) = self.output.format {
            let with_export = |(export, instance)| {
                let mut instance = json!(instance);
                instance["export"] = json!(export);
                instance
            };
            return screen::data(
                format,
                &json!({"instances": instances.map(with_export).collect::<Vec<_>>()}),
            );
        }
        let rows = instances.map(|(_, instance)| row(instance));
        let header = [
            "CLUSTER",
            "NAMESPACE",
            "NAME",
            "API",
            "STATE",
            "AGE",
            "KEPT UNTIL",
        ];
        table(
            header,
            rows.collect(),
            "The provider holds no objects of yours",
        )
    }
}

fn is_of(instance: &Instance, owner: &str, grants: Option<&[GrantInfo]>) -> bool {
    let mut grants = grants.into_iter().flatten();
    match grants.find(|grant| instance.grant.as_ref() == Some(&grant.name)) {
        Some(grant) => grant.is_of(owner),
        None => instance.identity.iter().any(|it| names_subject(owner, it)),
    }
}

fn row(instance: &Instance) -> [String; 7] {
    let until = instance.deletion.as_ref().and_then(|it| it.until);
    [
        instance
            .consumer_id
            .clone()
            .or(instance.cluster_uid.clone())
            .unwrap_or_default(),
        instance
            .consumer_namespace
            .clone()
            .or(instance.namespace.clone())
            .unwrap_or_default(),
        instance.name.clone(),
        instance.api.clone(),
        instance
            .retained
            .then(|| "Retained".to_owned())
            .or(instance.state.clone())
            .or(instance.direction.clone())
            .unwrap_or_default(),
        text::age(instance.created_at),
        until.map(text::time).unwrap_or_default(),
    ]
}
