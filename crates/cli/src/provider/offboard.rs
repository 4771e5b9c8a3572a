//! `admin offboard`: ends what one person has, and lists what they could still have.

use clap::Args;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kbind_api::iam::Grant;
use kbind_api::iam::offboarding::{login_caveat, person};
use kbind_api::logouts::{CONFIG_MAP, Logouts};
use kube::ResourceExt;
use serde_json::json;

use super::SEE_CHECK;
use crate::cluster::{Cluster, Ref};
use crate::failure::{Failure, Result};
use crate::options::{Consent, Global};
use crate::screen::{self, Page, Tone};
use crate::wait::{self, Poll};

const GATEWAY: &str = "app.kubernetes.io/name=kbind-gateway";

#[derive(Args)]
pub struct Offboard {
    /// The person, as `kubectl get grants` and `kbind whoami` show them
    #[arg(value_parser = person)]
    subject: String,
    #[command(flatten)]
    consent: Consent,
}

impl Offboard {
    pub async fn run(self, global: &Global) -> Result<()> {
        let (cluster, subject) = (super::connect(global).await?, &self.subject);
        let registers = registers(&cluster).await?;
        let grants = cluster.list_as::<Grant>(None, "").await?;
        let is_own = |grant: &&Grant| grant.spec.holder().subject == *subject;
        let own: Vec<_> = grants.iter().filter(is_own).collect();

        let mut page = Page::data();
        page.heading("Ends").item(
            "  ",
            Tone::Dim,
            &format!("Every login that a gateway has given {subject}"),
        );
        for grant in &own {
            let line = format!("Grant {}, whose data is kept", grant.name_any());
            page.item("  ", Tone::Dim, &line);
        }
        page.gap().print()?;
        if own.is_empty() {
            screen::warn(&format!(
                "{subject} has no Grant of their own. If you expected one, check the spelling"
            ));
        }
        if !self.consent.ask("Off-board them?")? {
            return remainder(subject, &grants);
        }

        for register in registers {
            let mut logouts = Logouts::default();
            logouts.end_all(subject, Timestamp::now().as_second());
            let patch = json!({"data": logouts.0});
            cluster.patch(&Ref::to(&register), &patch).await?;
        }
        screen::done("Ended the logins that the gateways have given them");
        // They may have bound while the question was open.
        let grants = cluster.list_as::<Grant>(None, "").await?;
        for grant in &grants {
            withdraw_offers(&cluster, grant, subject).await?;
        }
        for grant in grants.iter().filter(is_own) {
            let at = Ref::to(grant);
            cluster.delete(&at, grant.metadata.uid.as_deref()).await?;
        }
        for at in grants.iter().filter(is_own).map(Ref::to) {
            wait::until("access to end", global.timeout, SEE_CHECK, async || {
                let left = cluster.get(&at).await?;
                Ok(left.map_or(Poll::Done(()), |_| {
                    Poll::Pending(format!("{at} is being removed"))
                }))
            })
            .await?;
            screen::done(&format!("Revoked {at}"));
        }
        remainder(subject, &grants)
    }
}

/// The ConfigMap of each gateway's ended logins.
async fn registers(cluster: &Cluster) -> Result<Vec<ConfigMap>> {
    let mut maps = cluster.list_as::<ConfigMap>(None, GATEWAY).await?;
    maps.retain(|map| map.name_any() == CONFIG_MAP);
    if maps.is_empty() {
        return Err(Failure::new(format!(
            "the context {} has no ConfigMap {CONFIG_MAP} with the label {GATEWAY}, so no login can be ended",
            cluster.context
        ))
        .next("Upgrade the provider's Helm chart, which makes it."));
    }
    Ok(maps)
}

async fn withdraw_offers(cluster: &Cluster, grant: &Grant, subject: &str) -> Result<()> {
    let mut without = grant.clone();
    if !without.withdraw_offers(subject) {
        return Ok(());
    }
    let mut marks = json!({});
    for (key, old) in grant.annotations() {
        let new = without.annotations().get(key);
        if new != Some(old) {
            marks[key] = json!(new);
        }
    }
    // Without the version, a code that was spent meanwhile would be good again.
    let metadata = json!({"annotations": marks, "resourceVersion": grant.resource_version()});
    let withdrawn = cluster
        .patch(&Ref::to(grant), &json!({"metadata": metadata}))
        .await;
    withdrawn.map_err(|failure| failure.next("Run this command again."))
}

/// Lists what the person could still have.
fn remainder(subject: &str, grants: &[Grant]) -> Result<()> {
    let rows = grants.iter().flat_map(|grant| grant.remainders(subject));
    let rows: Vec<_> = rows
        .map(|it| [it.grant, it.team, it.what.to_owned(), it.remedy])
        .collect();
    if rows.is_empty() {
        screen::done("They hold no credentials of a team");
    } else {
        let header = ["GRANT", "TEAM", "THEY HAVE", "A MEMBER ENDS THAT WITH"];
        let mut page = Page::data();
        page.heading("Could still have").table("  ", header, rows);
        page.gap().print()?;
    }
    screen::warn(login_caveat(subject));
    Ok(())
}
