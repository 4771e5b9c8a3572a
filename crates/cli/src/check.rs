//! `check`: a list of findings about one cluster. It writes nothing.

mod consumer;
mod provider;
mod report;

use clap::Args;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kbind_api::gateway::{Me, Provider, paths};
use kbind_api::names::DEFAULT_NAMESPACE;
use kube::ResourceExt;
use report::{Grade, Report};
use serde_json::json;

use crate::account;
use crate::cluster::{Cluster, Workload, decode};
use crate::failure::{Failure, Result};
use crate::options::{Global, Output, Side};
use crate::screen::{self, Step, text};

const OLDEST_MINOR: u32 = 30;

#[derive(Args)]
pub struct Check {
    /// What the cluster should be; by default what its CRDs show
    side: Option<Side>,
    #[command(flatten)]
    output: Output,
}

impl Check {
    pub async fn run(self, global: &Global) -> Result<()> {
        let cluster = Cluster::connect(global).await?;
        let step = Step::begin("Checking");
        let mut report = Report::default();
        report.begin(format!("Cluster {}", cluster.context));
        version(&mut report, &cluster).await?;
        for side in self.sides(&cluster).await? {
            match side {
                Side::Consumer => consumer::check(&mut report, &cluster, global).await,
                Side::Provider => provider::check(&mut report, &cluster).await,
            }
        }
        report.begin("Gateway");
        if let Err(failure) = gateway(&mut report, global).await {
            // Nothing that is bound depends on it.
            report.add(Grade::Warn, failure);
        }
        drop(step);

        match self.output.format {
            Some(format) => screen::data(format, &json!({"checks": report.findings}))?,
            None => report.print()?,
        }
        let count = |grade| {
            report
                .findings
                .iter()
                .filter(|finding| finding.result == grade)
                .count()
        };
        match (count(Grade::Fail), count(Grade::Warn)) {
            (0, 0) => screen::done("All checks passed"),
            (0, warnings) => screen::done(&format!(
                "No check failed, with {}",
                text::count(warnings, "warning")
            )),
            (failed, _) => {
                return Err(
                    Failure::new(format!("{} failed", text::count(failed, "check")))
                        .next("The next step is under each."),
                );
            }
        }
        Ok(())
    }

    async fn sides(&self, cluster: &Cluster) -> Result<Vec<Side>> {
        if let Some(side) = self.side {
            return Ok(vec![side]);
        }
        let groups = cluster.groups().await?;
        let serves = |name: &str| groups.iter().any(|group| group == name);
        Ok(match (serves("core.kbind.io"), serves("iam.kbind.io")) {
            (true, true) => vec![Side::Consumer, Side::Provider],
            (false, true) => vec![Side::Provider],
            (_, false) => vec![Side::Consumer],
        })
    }
}

async fn version(report: &mut Report, cluster: &Cluster) -> Result<()> {
    let version = cluster.version().await?;
    let found = format!("Kubernetes {} at {}", version.git_version, cluster.server);
    // Managed clusters say `30+`.
    match version.minor.trim_end_matches('+').parse::<u32>() {
        Ok(minor) if minor < OLDEST_MINOR => report.fail(
            found,
            format!("kbind needs 1.{OLDEST_MINOR} or later: upgrade the cluster."),
        ),
        _ => report.pass(found),
    }
    Ok(())
}

/// Whether the side's CRDs are all there.
async fn crds(report: &mut Report, cluster: &Cluster, side: Side, install: &str) -> bool {
    let (mut missing, mut different) = (Vec::new(), Vec::new());
    for ours in side.crds() {
        let live = cluster
            .crd(&ours.name_any())
            .await
            .and_then(|live| live.map(decode).transpose());
        match report.attempt(live) {
            None => return true,
            Some(None) => missing.push(ours.name_any()),
            Some(Some(live)) if !kbind_schema::compare(&live, &ours).is_empty() => {
                different.push(ours.name_any());
            }
            Some(Some(_)) => {}
        }
    }
    let version = env!("CARGO_PKG_VERSION");
    if !missing.is_empty() {
        report.fail(
            format!("CRDs are missing: {}", missing.join(", ")),
            format!("{install}, or choose another cluster with --context."),
        );
    } else if different.is_empty() {
        report.pass(format!("The CRDs are those of kbind {version}"));
    } else {
        let message = format!(
            "These CRDs differ from those of kbind {version}: {}",
            different.join(", ")
        );
        report.warn(
            message,
            "Upgrade whichever is older: this command, or what is installed.",
        );
    }
    missing.is_empty()
}

async fn pods(report: &mut Report, cluster: &Cluster, name: &str, workload: &Workload) {
    let state = format!(
        "{name} ({}): {}",
        workload.image(),
        workload.state(cluster).await
    );
    let next = format!(
        "`kubectl -n {} describe pods` shows why.",
        workload.namespace()
    );
    match workload.available() {
        0 => report.fail(state, next),
        _ if workload.is_rolled_out() => report.pass(state),
        _ => report.warn(state, next),
    }
}

/// Checks that an optional service runs, if it is switched on.
async fn optional(report: &mut Report, cluster: &Cluster, name: &str) {
    if let Ok(Some(workload)) = Workload::find(cluster, name).await {
        pods(report, cluster, name, &workload).await;
    }
}

/// Checks that a service runs, and that its account has these verbs on these `<plural>.<group>`.
async fn service(
    report: &mut Report,
    cluster: &Cluster,
    name: &str,
    needs: &[(&[&str], &str)],
    advice: &str,
) {
    let Some(workload) = report.attempt(Workload::find(cluster, name).await) else {
        return;
    };
    if let Some(workload) = &workload {
        pods(report, cluster, name, workload).await;
    } else if Workload::leads(cluster, name).await.unwrap_or(false) {
        report.pass(format!("{name} runs outside this cluster"));
    } else {
        report.warn(
            format!("{name} has no Deployment here"),
            "Unless it runs outside this cluster, install it.",
        );
    }

    let namespace = workload
        .as_ref()
        .map_or_else(|| DEFAULT_NAMESPACE.into(), Workload::namespace);
    let account = workload
        .as_ref()
        .and_then(Workload::account)
        .unwrap_or(name);
    let user = format!("system:serviceaccount:{namespace}:{account}");
    let groups = [
        "system:authenticated".to_owned(),
        "system:serviceaccounts".to_owned(),
        format!("system:serviceaccounts:{namespace}"),
    ];
    let mut denied = Vec::new();
    for (verbs, api) in needs {
        // A right that is needed in one namespace is written as `secrets in shop`.
        let (name, namespace) = api.split_once(" in ").unwrap_or((api, ""));
        let (resource, group) = name.split_once('.').unwrap_or((name, ""));
        for verb in *verbs {
            let review = SubjectAccessReview {
                spec: SubjectAccessReviewSpec {
                    user: Some(user.clone()),
                    groups: Some(groups.to_vec()),
                    resource_attributes: Some(ResourceAttributes {
                        verb: Some((*verb).to_owned()),
                        namespace: Some(namespace.to_owned()),
                        group: Some(group.to_owned()),
                        resource: Some(resource.to_owned()),
                        ..ResourceAttributes::default()
                    }),
                    ..SubjectAccessReviewSpec::default()
                },
                ..SubjectAccessReview::default()
            };
            let Some(answer) = report.attempt(cluster.create(&review).await) else {
                return;
            };
            if !answer.status.is_some_and(|status| status.allowed) {
                denied.push(format!("{verb} {api}"));
            }
        }
    }
    if denied.is_empty() {
        report.pass(format!("{name} has the rights that it needs"));
    } else {
        report.fail(
            format!("{user} may not {}", text::some_of(&denied, 6, denied.len())),
            advice,
        );
    }
}

async fn gateway(report: &mut Report, global: &Global) -> Result<()> {
    if !account::has_gateway(global)? {
        return Ok(());
    }
    let gateway = account::session(global)?;
    let provider: Provider = gateway.get(paths::PROVIDER).await?;
    let version = provider
        .version
        .map(|version| format!(", version {version}"))
        .unwrap_or_default();
    let found = format!("{} answers at {}{version}", provider.name, gateway.address);
    if gateway.address.is_exposed() {
        report.warn(
            format!("{found}, without TLS"),
            "Tokens cross the network in the clear: ask its admin for https.",
        );
    } else {
        report.pass(found);
    }
    let me: Me = gateway.get(paths::ME).await?;
    let left = gateway
        .token()
        .and_then(account::seconds_left)
        .map(|left| format!(", for {} more", text::span(left)));
    report.pass(format!(
        "Logged in as {}{}",
        me.display_name.unwrap_or(me.subject),
        left.unwrap_or_default()
    ));
    Ok(())
}
