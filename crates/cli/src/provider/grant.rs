//! `admin bundle` and `admin approve`.

use std::path::PathBuf;

use clap::Args;
use k8s_openapi::api::core::v1::Secret;
use kbind_api::catalog::Isolation;
use kbind_api::conditions::Reason;
use kbind_api::iam::{Grant, Terms};
use kbind_bundle::review::selector_text;
use kbind_bundle::{Bundle, Credentials};
use kbind_client::Class;
use kube::ResourceExt;

use super::SEE_CHECK;
use crate::cluster::Cluster;
use crate::consumer::Readiness;
use crate::failure::{Failure, Result};
use crate::input;
use crate::options::{self, Consent, Global};
use crate::screen::{self, Format, Page, text};
use crate::wait::{self, Poll};

#[derive(Args)]
pub struct PrintBundle {
    /// The Grant
    #[arg(value_parser = options::name)]
    grant: String,
    /// The API server as consumers reach it; by default as you do
    #[arg(long, value_name = "URL", value_parser = https)]
    external_address: Option<String>,
    /// The CA of that address; by default the cluster's own
    #[arg(long, value_name = "FILE")]
    external_ca_file: Option<PathBuf>,
    /// The name in the certificate at that address, if it is not its host
    #[arg(long, value_name = "NAME")]
    external_tls_server_name: Option<String>,
    /// For a ClusterKey Grant: the gateway's URL, where its clusters get their tokens
    #[arg(long, value_name = "URL")]
    gateway_url: Option<url::Url>,
    /// The CA of that URL, if it is not a public one
    #[arg(long, value_name = "FILE", requires = "gateway_url")]
    gateway_ca_file: Option<PathBuf>,
    /// Sync only this consumer namespace, with a Binding in place of the ClusterBinding
    #[arg(short, long, value_parser = options::namespace)]
    namespace: Option<String>,
    /// Leave out the Secret with the token
    #[arg(long)]
    without_secret: bool,
    /// The format to print
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
}

fn https(text: &str) -> Result<String, &'static str> {
    let valid = url::Url::parse(text).is_ok_and(|url| url.scheme() == "https");
    valid.then(|| text.to_owned()).ok_or("use an https URL")
}

impl PrintBundle {
    fn print_for_keys(&self, grant: &Grant) -> Result<()> {
        let url = self.gateway_url.as_ref().ok_or_else(|| {
            Failure::new(format!(
                "the clusters of Grant {} get their tokens from the gateway",
                self.grant
            ))
            .next("Pass --gateway-url with the chart's externalURL.")
        })?;
        let ca = self
            .gateway_ca_file
            .as_deref()
            .map(input::certificates)
            .transpose()?;
        let ca = ca.map(|pem| String::from_utf8_lossy(&pem).into_owned());
        let bundle = Bundle::for_keys(grant, &url.origin().ascii_serialization(), ca);
        screen::manifest(
            self.output,
            &bundle.in_namespace(self.namespace.as_deref()).objects(),
        )
    }

    pub async fn run(self, global: &Global) -> Result<()> {
        let ca = self
            .external_ca_file
            .as_deref()
            .map(input::certificates)
            .transpose()?;
        let cluster = super::connect(global).await?;
        let name = &self.grant;
        if !find(&cluster, name).await?.spec.is_approved() {
            return Err(Failure::new(format!("Grant {name} is not approved"))
                .next(format!("Run `kbind admin approve {name}`.")));
        }
        let grant = until_ready(&cluster, name, global).await?;
        if grant.uses_keys() {
            return self.print_for_keys(&grant);
        }
        let status = grant.status.clone().unwrap_or_default();
        let secret = cluster
            .get_as::<Secret>(
                status.namespace.as_deref(),
                &status.token_secret.unwrap_or_default(),
            )
            .await?;
        let server = self.external_address.as_ref().unwrap_or(&cluster.server);
        let Some(mut credentials) =
            secret.and_then(|secret| Credentials::from_secret(server, &secret))
        else {
            return Err(Failure::new(format!(
                "the token Secret of Grant {name} is missing or empty"
            ))
            .next(SEE_CHECK));
        };
        credentials.ca = ca.unwrap_or(credentials.ca);
        credentials.tls_server_name = self.external_tls_server_name;
        let bundle = Bundle::new(&grant, &credentials)
            .map_err(|e| Failure::new(e.to_string()).next(SEE_CHECK))?;
        let bundle = bundle.in_namespace(self.namespace.as_deref());
        if self.without_secret {
            return screen::manifest(self.output, &bundle.without_secret().objects());
        }
        if self.external_address.is_none() {
            screen::note(&format!(
                "Consumers will connect to {server}. --external-address names another address"
            ));
        }
        screen::manifest(self.output, &bundle.objects())
    }
}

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
                ("Subject", grant.spec.identity.subject.clone()),
                (
                    "Name",
                    grant.spec.identity.display_name.clone().unwrap_or_default(),
                ),
                (
                    "Cluster",
                    grant.spec.consumer_id.clone().unwrap_or_default(),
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
            "Approved {name}. The tenant now runs `kbind export {}` again",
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
    let limits = terms.limits.unwrap_or_default();
    let bound =
        |limit: Option<u32>| limit.map_or("no limit".into(), |limit| format!("at most {limit}"));
    fields.extend([
        ("Namespaces", bound(limits.namespaces)),
        ("Objects in each", bound(limits.objects_per_namespace)),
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
            grant.spec.identity.subject,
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

async fn find(cluster: &Cluster, name: &str) -> Result<Grant> {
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

async fn until_ready(cluster: &Cluster, name: &str, global: &Global) -> Result<Grant> {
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
