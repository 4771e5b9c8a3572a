//! `grants`: the caller's credentials, and rotating or revoking them.

use std::time::Duration;

use clap::{Args, Subcommand};
use kbind_api::core::Connection;
use kbind_api::duration;
use kbind_api::gateway::{self as wire, GrantInfo, RotateRequest, paths};
use kbind_api::iam::clusters::parse_key;
use kbind_api::names::manager;
use serde_json::json;

use crate::cluster::{Cluster, Ref};
use crate::failure::{Failure, Result, tolerate};
use crate::gateway::Gateway;
use crate::options::{Consent, Global, Output};
use crate::screen::{self, Format, Page, Step, table, text};
use crate::wait::{self, Poll};
use crate::{account, consumer, keys};

#[derive(Args)]
pub struct Grants {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Action {
    /// Get a new token, and put it into this cluster
    ///
    /// A Grant with a static token moves to expiring ones for this cluster's key, where its Export
    /// allows that. Any other cluster that uses the Grant then needs an approval of its own.
    #[command(after_help = "Examples:
  kbind grants rotate postgres
  kbind grants rotate postgres --grace 24h -o yaml > secret.yaml")]
    Rotate(Rotate),
    /// End a Grant's access; its data at the provider is kept
    #[command(after_help = "Examples:
  kbind grants revoke postgres-3f9a1c07be")]
    Revoke(Revoke),
}

impl Grants {
    pub async fn run(self, global: &Global) -> Result<()> {
        let gateway = account::session(global)?;
        match self.action {
            Some(Action::Rotate(mut rotate)) => {
                rotate.output = rotate.output.or(self.output.format);
                rotate.run(&gateway, global).await
            }
            Some(Action::Revoke(revoke)) => revoke.run(&gateway, global).await,
            None => list(gateway.grants().await?, &self.output),
        }
    }
}

fn list(grants: Vec<GrantInfo>, output: &Output) -> Result<()> {
    if let Some(format) = output.format {
        return screen::data(format, &wire::Grants { grants });
    }
    let rows = grants.iter().map(|grant| {
        let asks = grant.awaiting_approval && grant.state != wire::GrantState::AwaitingApproval;
        [
            grant.name.clone(),
            grant.export.clone(),
            grant.consumer_id.clone().unwrap_or_default(),
            owner(grant),
            format!(
                "{:?}{}",
                grant.state,
                if asks {
                    ", more rights await approval"
                } else {
                    ""
                }
            ),
            grant
                .last_heartbeat
                .map(|at| format!("{} ago", text::age(at)))
                .unwrap_or_default(),
            text::age(grant.created_at),
        ]
    });
    let header = [
        "NAME",
        "EXPORT",
        "CLUSTER",
        "OWNER",
        "STATE",
        "HEARTBEAT",
        "AGE",
    ];
    table(
        header,
        rows.collect(),
        "You hold no Grants. See `kbind catalog`",
    )?;
    for grant in grants
        .iter()
        .filter(|grant| grant.state != wire::GrantState::AwaitingApproval)
    {
        for (condition, message) in &grant.warnings {
            screen::warn(&format!("{} ({condition}): {message}", grant.name));
        }
    }
    Ok(())
}

#[derive(Args)]
struct Rotate {
    /// The Grant, or its Export if you have only one Grant for that
    grant: String,
    /// How long the old token keeps working; 0s ends it at once
    #[arg(long, default_value = "1h", value_name = "DURATION", value_parser = duration::parse)]
    grace: Duration,
    /// Print the new Secret, and leave the cluster alone
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// With -o, move the Grant to this cluster key, and print a patch for its Connection
    #[arg(long, value_name = "KEY", value_parser = parse_key)]
    public_key: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

impl Rotate {
    async fn run(self, gateway: &Gateway, global: &Global) -> Result<()> {
        let name = gateway.grant(&self.grant).await?.name;
        // The request starts the expiry of the old token, so first check that the new one can be stored.
        let (mut place, mut public_key) = (None, self.public_key);
        if self.output.is_none() {
            let cluster = Cluster::connect(global).await?;
            let Some(connection) = cluster.get_as::<Connection>(None, &name).await? else {
                return Err(Failure::new(format!("the context {} has no Connection {name}", cluster.context))
                    .next("Choose the cluster that uses it with --context, or print the new Secret with -o yaml."));
            };
            let at = connection.spec.kubeconfig_secret_ref;
            consumer::ensure_may_write(&cluster, &at).await?;
            public_key = public_key.or(keys::published(&cluster, &at.namespace).await?);
            place = Some((cluster, at));
        }
        let grace = u32::try_from(self.grace.as_secs()).unwrap_or(u32::MAX);
        let ends = if grace == 0 {
            "at once".to_owned()
        } else {
            format!("in {}", text::span(grace.into()))
        };
        if self.consent.dry_run {
            screen::note(&format!(
                "Would give {name} a new token, and end the old one {ends}"
            ));
        }
        if !self.consent.ask(&format!(
            "Give {name} a new token? The old one stops working {ends}."
        ))? {
            return Ok(());
        }
        let step = Step::begin("Getting a new token");
        let request = RotateRequest {
            grace_period_seconds: Some(grace),
            namespace: None,
            public_key,
        };
        let answer = gateway.post(&paths::rotate(&name), &request).await?;
        let bundle = gateway.pick_up(&answer, false).await?;
        drop(step);
        // Only the token changes. New terms need the review of `kbind export`.
        let again = "The token was rotated: `kbind export` puts the new one into the cluster.";
        if let Some((cluster, at)) = &place {
            let same =
                consumer::ensure_same_provider(cluster, at, &bundle, answer.server.as_deref());
            same.await.map_err(|f| f.next(again))?;
        }
        if let Some(gateway) = &bundle.connection().gateway {
            let patch = json!({"spec": {"gateway": gateway}});
            if let Some((cluster, _)) = place {
                let at = Ref::of::<Connection>(None, &name);
                cluster
                    .patch(&at, &patch)
                    .await
                    .map_err(|f| f.next(again))?;
            } else {
                screen::data(self.output.unwrap_or(Format::Yaml), &patch)?;
                screen::note(&format!(
                    "Add this to the Connection {name}, unless it has it"
                ));
            }
            screen::done(&format!(
                "Approved clusters now get their tokens by themselves. The old token stops working {ends}"
            ));
            return Ok(());
        }
        let Some((cluster, at)) = place else {
            screen::manifest(self.output.unwrap_or(Format::Yaml), &bundle.objects()[..1])?;
            screen::done(&format!(
                "Rotated {name}. Apply this Secret: the old token stops working {ends}"
            ));
            return Ok(());
        };
        let secret = bundle
            .secret(&at)
            .ok_or_else(|| Failure::new("the bundle has no Secret").next(again))?;
        cluster
            .apply(&Ref::to(&secret), &secret, manager::CLI)
            .await
            .map_err(|failure| failure.next(again))?;
        screen::done(&format!(
            "Put the new token into the context {}. The old one stops working {ends}",
            cluster.context
        ));
        Ok(())
    }
}

#[derive(Args)]
struct Revoke {
    /// The Grant, or its Export if you have only one Grant for that
    grant: String,
    #[command(flatten)]
    consent: Consent,
}

impl Revoke {
    async fn run(self, gateway: &Gateway, global: &Global) -> Result<()> {
        let grant = gateway.grant(&self.grant).await?;
        let name = &grant.name;
        let heartbeat = grant
            .last_heartbeat
            .map_or("never".into(), |at| format!("{} ago", text::age(at)));
        Page::talk()
            .fields(
                "",
                &[
                    ("Grant", name.clone()),
                    ("Owner", owner(&grant)),
                    ("Cluster", grant.consumer_id.clone().unwrap_or_default()),
                    ("Heartbeat", heartbeat),
                ],
            )
            .gap()
            .say();
        if !self
            .consent
            .ask("Revoke it? Its clusters stop syncing; the data at the provider is kept.")?
        {
            return Ok(());
        }
        gateway.delete(&paths::grant(name)).await?;
        let next = "The provider's issuer may be down: tell its admin.";
        wait::until("access to end", global.timeout, next, async || {
            let left = tolerate(&[404], gateway.get::<GrantInfo>(&paths::grant(name)).await)?;
            Ok(left.map_or(Poll::Done(()), |_| {
                Poll::Pending("the Grant is being removed".into())
            }))
        })
        .await?;
        screen::done(&format!(
            "Revoked {name}. Binding {} again finds its data",
            grant.export
        ));
        Ok(())
    }
}

fn owner(grant: &GrantInfo) -> String {
    let person = || {
        grant
            .identity
            .clone()
            .unwrap_or_else(|| grant.subject.clone())
    };
    grant
        .group
        .as_ref()
        .map_or_else(person, |group| format!("team {group}"))
}
