//! `grants transfer`: handing a tenant to a team.

use std::time::Duration;

use clap::Args;
use kbind_api::core::{Connection, SecretKeyRef};
use kbind_api::duration;
use kbind_api::gateway::{BindResponse, GrantInfo, GrantState, Grants, Me, TransferRequest, paths};
use kbind_api::names::manager;

use crate::cluster::{Cluster, Ref};
use crate::consumer;
use crate::failure::{Failure, Result};
use crate::gateway::Gateway;
use crate::options::{Consent, Global};
use crate::screen::{self, Page, Tone, text};

#[derive(Args)]
pub struct Transfer {
    /// A Grant of the tenant, or its Export if you have only one Grant for that
    grant: String,
    /// The team that gets it. You must be in it, or be an admin
    #[arg(long, value_name = "TEAM")]
    group: String,
    /// How long the former owner's static tokens keep working
    #[arg(long, default_value = "1h", value_name = "DURATION", value_parser = duration::parse)]
    grace: Duration,
    #[command(flatten)]
    consent: Consent,
}

impl Transfer {
    pub async fn run(self, gateway: &Gateway, global: &Global) -> Result<()> {
        let (path, group) = (
            paths::transfer(&gateway.grant(&self.grant).await?.name),
            self.group.trim(),
        );
        let grace = u32::try_from(self.grace.as_secs()).unwrap_or(u32::MAX);
        let mut request = TransferRequest {
            group: group.to_owned(),
            grace_period_seconds: Some(grace),
            dry_run: true,
        };
        let Grants { mut grants, .. } = gateway.post(&path, &request).await?;
        grants.retain(|grant| grant.group.as_deref() != Some(group));
        if grants.is_empty() {
            screen::done(&format!("Team {group} has this tenant already"));
            return Ok(());
        }
        let me: Me = gateway.get(paths::ME).await?;
        let has_token =
            |it: &&GrantInfo| it.clusters.is_none() && it.state != GrantState::AwaitingApproval;
        let (mut page, mut tokens) = (Page::data(), Vec::new());
        page.heading(&format!("Goes to team {group}"));
        for grant in &grants {
            page.item(
                "  ",
                Tone::Dim,
                &format!("{} of {}", grant.name, grant.subject),
            );
        }
        let is_member = me.groups.iter().any(|it| it == group);
        if !is_member {
            let line = format!(
                "You are not in {group}, so its spelling cannot be checked. If it is wrong, transfer again before anyone binds for the right team"
            );
            page.item("  ", Tone::Warn, &line);
        }
        for grant in grants.iter().filter(has_token) {
            let place = if is_member {
                user_of(grant, global).await
            } else {
                None
            };
            let line = match &place {
                Some((cluster, _)) => format!(
                    "{} gets a new token, which goes into the context {}",
                    grant.name, cluster.context
                ),
                None => format!(
                    "{} gets a new token. Its sync stops in {}, unless a member runs `kbind bind {}` against its cluster by then",
                    grant.name,
                    text::span(grace.into()),
                    grant.export
                ),
            };
            page.item("  ", Tone::Warn, &line);
            tokens.extend(place.map(|place| (grant, place)));
        }
        page.gap().print()?;
        if !self
            .consent
            .ask("Transfer it? All names and data stay as they are.")?
        {
            return Ok(());
        }
        request.dry_run = false;
        gateway.post::<Grants>(&path, &request).await?;
        screen::done(&format!(
            "Transferred {} to team {group}",
            text::count(grants.len(), "Grant")
        ));
        for (grant, (cluster, at)) in tokens {
            let again = format!(
                "The transfer is made: `kbind bind {}` puts the new token into the cluster.",
                grant.export
            );
            store_token(gateway, grant, &cluster, &at)
                .await
                .map_err(|it| it.next(again))?;
            screen::done(&format!(
                "Put the new token of {} into the context {}. The old one stops working in {}",
                grant.name,
                cluster.context,
                text::span(grace.into())
            ));
        }
        list_keys(&grants)
    }
}

/// The current cluster and the place of the Grant's Secret there, if it can take the new token. A
/// transfer needs no cluster, so any failure only means that it cannot.
async fn user_of(grant: &GrantInfo, global: &Global) -> Option<(Cluster, SecretKeyRef)> {
    let cluster = Cluster::connect(global).await.ok()?;
    let connection = cluster
        .get_as::<Connection>(None, &grant.name)
        .await
        .ok()??;
    let at = connection.spec.kubeconfig_secret_ref;
    consumer::ensure_may_write(&cluster, &at).await.ok()?;
    Some((cluster, at))
}

async fn store_token(
    gateway: &Gateway,
    grant: &GrantInfo,
    cluster: &Cluster,
    at: &SecretKeyRef,
) -> Result<()> {
    let answer: BindResponse = gateway
        .post(&paths::pickup(&grant.name), &serde_json::json!({}))
        .await?;
    let bundle = gateway.pick_up(&answer, false).await?;
    consumer::ensure_same_provider(cluster, at, &bundle, &answer).await?;
    let secret = bundle
        .secret(at)
        .ok_or_else(|| Failure::new("the bundle has no Secret"))?;
    cluster
        .apply(&Ref::to(&secret), &secret, manager::CLI)
        .await
        .map(drop)
}

fn list_keys(grants: &[GrantInfo]) -> Result<()> {
    let keys = grants.iter().flat_map(|grant| {
        grant.clusters.iter().flatten().map(|key| {
            let remove = format!("kbind clusters remove {} {}", grant.name, key.public_key);
            [key.added_by.clone().unwrap_or_default(), remove]
        })
    });
    let keys: Vec<_> = keys.collect();
    if keys.is_empty() {
        return Ok(());
    }
    let mut page = Page::data();
    page.heading("These clusters keep their access");
    page.table("  ", ["ENROLLED BY", "TO END THAT"], keys)
        .print()
}
