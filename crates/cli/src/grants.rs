//! `grants`: the caller's credentials, and rotating, transferring or revoking them.

mod rotate;
mod transfer;

use clap::{Args, Subcommand};
use kbind_api::gateway::{self as wire, GrantInfo, paths};

use self::rotate::Rotate;
use self::transfer::Transfer;
use crate::account;
use crate::failure::{Result, tolerate};
use crate::gateway::Gateway;
use crate::options::{self, Consent, Global, Output};
use crate::screen::{self, Page, table, text};
use crate::wait::{self, Poll};

#[derive(Args)]
pub struct Grants {
    #[command(subcommand)]
    action: Option<Action>,
    /// List only those of this owner: a team, a person's name, or a whole subject
    #[arg(long)]
    owner: Option<String>,
    /// List only those for this Export
    #[arg(long, value_parser = options::name)]
    export: Option<String>,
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
    /// Hand a Grant's tenant, with all of its Grants, to a team
    ///
    /// Every name and all data stay as they are. Static tokens are replaced, and the new ones are put
    /// into this cluster if it uses them.
    #[command(after_help = "Examples:
  kbind grants transfer postgres --group payments")]
    Transfer(Transfer),
    /// End a Grant's access; its data at the provider is kept
    #[command(after_help = "Examples:
  kbind grants revoke postgres-3f9a1c07be")]
    Revoke(Revoke),
    /// As an admin, deny a request for access or for wider rights
    #[command(after_help = "Examples:
  kbind grants deny postgres-3f9a1c07be --reason Duplicate")]
    Deny(Deny),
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
            Some(Action::Deny(deny)) => deny.run(&gateway).await,
            Some(Action::Transfer(transfer)) => transfer.run(&gateway, global).await,
            None => {
                let wire::Grants {
                    mut grants,
                    mut refusals,
                } = gateway.get(paths::GRANTS).await?;
                refusals.retain(|it| {
                    self.export.iter().all(|export| *export == it.export)
                        && self
                            .owner
                            .iter()
                            .all(|owner| wire::names_subject(owner, &it.subject))
                });
                let had_any = !grants.is_empty();
                grants.retain(|grant| {
                    self.export.iter().all(|export| *export == grant.export)
                        && self.owner.iter().all(|owner| grant.is_of(owner))
                });
                list(&wire::Grants { grants, refusals }, had_any, &self.output)
            }
        }
    }
}

fn list(all: &wire::Grants, had_any: bool, output: &Output) -> Result<()> {
    if let Some(format) = output.format {
        return screen::data(format, all);
    }
    let grants = &all.grants;
    let rows = grants.iter().map(|grant| {
        let asks = grant.awaiting_approval && grant.state != wire::GrantState::AwaitingApproval;
        [
            grant.name.clone(),
            grant.export.clone(),
            grant.consumer_id.clone().unwrap_or_default(),
            owner(grant),
            format!(
                "{}{}",
                if grant.suspended {
                    "Suspended".to_owned()
                } else {
                    format!("{:?}", grant.state)
                },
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
        if had_any {
            "No Grant matches"
        } else {
            "You hold no Grants. See `kbind catalog`"
        },
    )?;
    for grant in grants
        .iter()
        .filter(|grant| grant.state != wire::GrantState::AwaitingApproval)
    {
        for (condition, message) in &grant.warnings {
            screen::warn(&format!("{} ({condition}): {message}", grant.name));
        }
        if let Some(reason) = &grant.not_syncing {
            screen::warn(&format!(
                "{}: a binding in its cluster is not Ready ({reason}); `kbind status` there says why",
                grant.name
            ));
        }
    }
    for refusal in &all.refusals {
        screen::warn(&refusal.describe());
    }
    Ok(())
}

#[derive(Args)]
struct Why {
    /// An admin's reason, which the tenant is shown
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

impl Why {
    fn added_to(&self, path: String) -> String {
        match &self.reason {
            Some(reason) => format!("{path}?reason={}", kbind_client::rest::escape(reason)),
            None => path,
        }
    }
}

#[derive(Args)]
struct Deny {
    /// The Grant
    #[arg(value_parser = options::name)]
    grant: String,
    #[command(flatten)]
    why: Why,
    #[command(flatten)]
    consent: Consent,
}

impl Deny {
    async fn run(self, gateway: &Gateway) -> Result<()> {
        let grant = gateway.grant(&self.grant).await?;
        let question = format!(
            "Deny the request of {} for {}?",
            owner(&grant),
            grant.export
        );
        if self.consent.ask(&question)? {
            let path = self.why.added_to(paths::deny(&grant.name));
            gateway.post::<GrantInfo>(&path, &()).await?;
            screen::done(&format!("Denied {}", grant.name));
        }
        Ok(())
    }
}

#[derive(Args)]
struct Revoke {
    /// The Grant, or its Export if you have only one Grant for that
    grant: String,
    #[command(flatten)]
    why: Why,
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
        gateway
            .delete(&self.why.added_to(paths::grant(name)))
            .await?;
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
