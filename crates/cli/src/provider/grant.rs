//! `admin approve`, and finding a Grant.

use clap::Args;
use kbind_api::catalog::Isolation;
use kbind_api::conditions::Reason;
use kbind_api::iam::{Grant, Terms};
use kbind_bundle::review::{log_text, selector_text, service_text, verbs_text};
use kbind_client::Class;
use kube::ResourceExt;

use super::SEE_CHECK;
use crate::cluster::Cluster;
use crate::consumer::Readiness;
use crate::failure::{Failure, Result};
use crate::options::{self, Consent, Global};
use crate::screen::{self, Page, text};
use crate::wait::{self, Poll};

#[derive(Args)]
pub struct Approve {
    /// The Grant
    #[arg(value_parser = options::name)]
    grant: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

impl Approve {
    pub async fn run(self, global: &Global) -> Result<()> {
        let cluster = super::connect(global).await?;
        let Some(name) = &self.grant else {
            return list_waiting(&cluster).await;
        };
        let mut grant = find(&cluster, name).await?;
        if !grant.spec.awaits_approval() {
            screen::done(&format!("Grant {name} is already approved"));
            return Ok(());
        }
        let mut page = Page::data();
        page.fields(
            "",
            &[
                ("Grant", name.clone()),
                ("Subject", grant.spec.holder().subject.clone()),
                (
                    "Name",
                    grant.spec.holder().display_name.clone().unwrap_or_default(),
                ),
                (
                    "Cluster",
                    grant.spec.consumer_id.clone().unwrap_or_default(),
                ),
                (
                    "Asked by",
                    grant
                        .annotations()
                        .get(kbind_api::names::annotation::REQUESTED_BY)
                        .cloned()
                        .unwrap_or_default(),
                ),
                ("Export", grant.spec.export_name.clone()),
                (
                    "Isolation",
                    grant
                        .isolation()
                        .as_ref()
                        .map(Isolation::to_string)
                        .unwrap_or_default(),
                ),
            ],
        );
        if grant.spec.is_approved() {
            terms(page.heading("Has now"), &grant.spec.terms());
        }
        grant.spec.approve();
        terms(page.heading("Asks for"), &grant.spec.terms());
        page.gap().print()?;
        if !self.consent.ask("Approve it?")? {
            return Ok(());
        }
        // What is approved is what was shown, even if the tenant asks for more meanwhile.
        match cluster.replace_spec(&grant, &grant.spec).await {
            Err(failure) if failure.has_class(Class::Invalid) => {
                return Err(
                    Failure::new(format!("Grant {name} changed while you were asked"))
                        .next("Run the command again to review it."),
                );
            }
            outcome => outcome?,
        }
        until_ready(&cluster, name, global).await?;
        screen::done(&format!(
            "Approved {name}. The tenant now runs `kbind bind {}` again",
            grant.spec.export_name
        ));
        Ok(())
    }
}

fn terms(page: &mut Page, terms: &Terms) {
    let apis: Vec<_> = terms.apis.iter().map(|api| api.name.as_str()).collect();
    let mut fields = vec![("APIs", apis.join(", "))];
    for rule in terms.binding_rules() {
        let which = rule
            .selector
            .as_ref()
            .and_then(selector_text)
            .unwrap_or_else(|| "of any name".into());
        fields.push((
            "Related",
            format!("{}: {}s {which}", rule.direction, rule.resource.kind()),
        ));
    }
    fields.extend(
        terms
            .services
            .iter()
            .map(|rule| ("Reaches", service_text(rule))),
    );
    fields.extend(terms.logs.iter().map(|rule| ("Reads", log_text(rule))));
    fields.extend(verbs_text(&terms.verbs).map(|verbs| ("Calls", verbs)));
    let limits = terms.limits.unwrap_or_default();
    let bound =
        |limit: Option<u32>| limit.map_or("no limit".into(), |limit| format!("at most {limit}"));
    fields.extend([
        ("Namespaces", bound(limits.namespaces)),
        ("Objects in each", bound(limits.objects_per_namespace)),
        (
            "Retention",
            terms
                .retention
                .as_ref()
                .map_or("none".into(), ToString::to_string),
        ),
    ]);
    page.fields("  ", &fields);
}

async fn list_waiting(cluster: &Cluster) -> Result<()> {
    let mut grants = cluster.list_as::<Grant>(None, "").await?;
    grants.retain(|grant| grant.spec.awaits_approval());
    if grants.is_empty() {
        screen::done("No Grant waits for approval");
        return Ok(());
    }
    let rows = grants.into_iter().map(|grant| {
        let age = grant
            .creation_timestamp()
            .map(|at| text::age(at.0))
            .unwrap_or_default();
        let asks = if grant.spec.is_approved() {
            "more rights"
        } else {
            "access"
        };
        [
            grant.name_any(),
            grant.spec.holder().subject.clone(),
            grant.spec.consumer_id.unwrap_or_default(),
            asks.into(),
            age,
        ]
    });
    Page::data()
        .table("", ["GRANT", "SUBJECT", "CLUSTER", "ASKS FOR", "AGE"], rows)
        .print()?;
    screen::tip("Review one with `kbind admin approve GRANT`");
    Ok(())
}

pub async fn find(cluster: &Cluster, name: &str) -> Result<Grant> {
    if let Some(grant) = cluster.get_as(None, name).await? {
        return Ok(grant);
    }
    let names: Vec<_> = cluster
        .list_as::<Grant>(None, "")
        .await?
        .iter()
        .map(ResourceExt::name_any)
        .collect();
    Err(Failure::new(format!(
        "the context {} has no Grant {name}",
        cluster.context
    ))
    .suggest(name, names.iter().map(String::as_str))
    .next("`kubectl get grants` lists them."))
}

pub async fn until_ready(cluster: &Cluster, name: &str, global: &Global) -> Result<Grant> {
    wait::until("the issuer", global.timeout, SEE_CHECK, async || {
        let grant = find(cluster, name).await?;
        let readiness = Readiness::of(
            &grant.metadata,
            grant
                .status
                .as_ref()
                .map_or(&[], |status| &status.conditions),
        );
        if grant.is_ready() {
            Ok(Poll::Done(grant))
        } else if readiness.is(Reason::Pending) {
            Ok(Poll::Pending(readiness.message))
        } else {
            Err(
                Failure::new(format!("Grant {name} is not Ready: {}", readiness.message))
                    .next(format!("`kubectl describe grant {name}` shows more.")),
            )
        }
    })
    .await
}
