//! `admin reissue`: brings the Grants of an Export to the terms that it has now.

use clap::Args;
use kbind_api::catalog::Export;
use kbind_api::iam::Grant;
use kbind_api::iam::reissue::Standing;
use kbind_client::Class;
use kube::ResourceExt;

use super::SEE_CHECK;
use crate::cluster::{Cluster, Ref};
use crate::failure::{Failure, Result};
use crate::options::{self, Consent, Global};
use crate::screen::{self, Page, Tone, text};
use crate::wait::{self, Poll};

#[derive(Args)]
pub struct Reissue {
    /// The Export
    #[arg(value_parser = options::name)]
    export: String,
    /// Also revoke the Grants whose owner the Export no longer admits; their data is kept
    #[arg(long)]
    revoke_withdrawn: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Reissue {
    pub async fn run(self, global: &Global) -> Result<()> {
        let (cluster, name) = (super::connect(global).await?, &self.export);
        let export = ready_export(&cluster, name).await?;
        let mut grants = cluster.list_as::<Grant>(None, "").await?;
        grants
            .retain(|it| it.spec.export_name == *name && it.metadata.deletion_timestamp.is_none());
        let (mut page, mut behind, mut withdrawn) = (Page::data(), Vec::new(), Vec::new());
        for grant in &grants {
            let title = format!("{} of {}", grant.name_any(), grant.spec.holder().subject);
            match grant.standing(&export) {
                Standing::Current => {}
                Standing::Behind(changes) => {
                    page.heading(&title).fields("  ", &changes);
                    behind.push(grant);
                }
                Standing::Withdrawn => {
                    let (tone, fate) = if self.revoke_withdrawn {
                        withdrawn.push(grant);
                        (Tone::Bad, "is revoked, and its data is kept")
                    } else {
                        (
                            Tone::Warn,
                            "is left as it is; --revoke-withdrawn revokes it",
                        )
                    };
                    let line = format!("The Export no longer admits its owner, so it {fate}");
                    page.heading(&title).item("  ", tone, &line);
                }
                Standing::OtherIsolation => {
                    let line = "It has another isolation, which only a new Grant can change";
                    page.heading(&title).item("  ", Tone::Warn, line);
                }
            }
        }
        page.gap().print()?;
        if behind.is_empty() && withdrawn.is_empty() {
            screen::done(&format!(
                "Nothing to reissue among {}",
                text::count(grants.len(), "Grant")
            ));
            return Ok(());
        }
        let (reissued, revoked) = (text::count(behind.len(), "Grant"), withdrawn.len());
        if !self
            .consent
            .ask(&format!("Reissue {reissued}, and revoke {revoked}?"))?
        {
            return Ok(());
        }
        for grant in &behind {
            let mut new = Grant::clone(grant);
            new.reissue(&export);
            cluster
                .replace_spec(*grant, &new.spec)
                .await
                .map_err(|failure| {
                    if failure.has_class(Class::Invalid) {
                        Failure::new(format!(
                            "Grant {} changed while you were asked",
                            grant.name_any()
                        ))
                        .next("Run the command again for the rest.")
                    } else {
                        failure
                    }
                })?;
        }
        for grant in &withdrawn {
            cluster
                .delete(&Ref::to(*grant), grant.metadata.uid.as_deref())
                .await?;
        }
        wait::until("the issuer", global.timeout, SEE_CHECK, async || {
            let now = cluster.list_as::<Grant>(None, "").await?;
            let is_among =
                |grant: &Grant, all: &[&Grant]| all.iter().any(|it| it.uid() == grant.uid());
            let open = now.iter().find(|it| {
                is_among(it, &withdrawn)
                    || (is_among(it, &behind) && it.spec.is_approved() && !it.is_ready())
            });
            Ok(open.map_or(Poll::Done(()), |it| {
                Poll::Pending(format!("Grant {} is not done", it.name_any()))
            }))
        })
        .await?;
        screen::done(&format!("Reissued {reissued}, and revoked {revoked}"));
        screen::note(
            "If the APIs, the related resources or the Services changed, each tenant's `kbind status` now asks for a new bundle",
        );
        Ok(())
    }
}

async fn ready_export(cluster: &Cluster, name: &str) -> Result<Export> {
    let exports = cluster.list_as::<Export>(None, "").await?;
    let names: Vec<_> = exports.iter().map(ResourceExt::name_any).collect();
    match exports.into_iter().find(|export| export.name_any() == name) {
        Some(export) if export.is_ready() => Ok(export),
        Some(_) => Err(Failure::new(format!("the Export {name} is not Ready"))
            .next(format!("`kubectl describe export {name}` says why."))),
        None => Err(Failure::new(format!(
            "the context {} has no Export {name}",
            cluster.context
        ))
        .suggest(name, names.iter().map(String::as_str))
        .next("`kubectl get exports` lists them.")),
    }
}
