//! Checks of a provider: its services, its Templates, its Exports and its Grants.

use k8s_openapi::api::coordination::v1::Lease;
use kbind_api::catalog::{Export, Isolation};
use kbind_api::conditions;
use kbind_api::iam::Grant;
use kbind_api::names::{annotation, label};
use kbind_api::templates::Template;
use kube::ResourceExt;

use super::Report;
use crate::cluster::Cluster;
use crate::consumer::Readiness;
use crate::failure::tolerate;
use crate::options::Side;
use crate::provider::publish::missing_pacto;
use crate::screen::text;

const WATCH: &[&str] = &["list", "watch"];
const ISSUER: &[(&[&str], &str)] = &[
    (&["list", "watch", "patch"], "grants.iam.kbind.io"),
    (WATCH, "namespaceclaims.iam.kbind.io"),
    (WATCH, "exports.catalog.kbind.io"),
    (WATCH, "customresourcedefinitions.apiextensions.k8s.io"),
    (&["create"], "namespaces"),
    (&["create"], "serviceaccounts"),
    (
        &["escalate", "bind"],
        "clusterroles.rbac.authorization.k8s.io",
    ),
];
const GATEWAY: &[(&[&str], &str)] = &[
    (
        &["list", "watch", "create", "delete"],
        "grants.iam.kbind.io",
    ),
    (WATCH, "exports.catalog.kbind.io"),
    (WATCH, "leases.coordination.k8s.io"),
];

pub async fn check(report: &mut Report, cluster: &Cluster) {
    report.begin("Provider");
    if !super::crds(
        report,
        cluster,
        Side::Provider,
        "Install the provider's Helm chart",
    )
    .await
    {
        return;
    }
    let advice = "`helm upgrade` of the provider's chart restores its RBAC.";
    super::service(report, cluster, "kbind-issuer", ISSUER, advice).await;
    super::service(report, cluster, "kbind-gateway", GATEWAY, advice).await;
    for name in [
        "kbind-templates",
        "kbind-secretgen",
        "kbind-packages",
        "kbind-contracts",
        kbind_api::tunnel::SERVER,
    ] {
        super::optional(report, cluster, name).await;
    }

    templates(report, cluster).await;
    report.begin("Exports");
    if let Some(exports) = report.attempt(cluster.list_as::<Export>(None, "").await) {
        if exports.is_empty() {
            report.warn(
                "Nothing is on offer",
                "Offer a CRD with `kbind admin publish CRD`, or apply a Template.",
            );
        }
        for export in exports {
            let name = export.name_any();
            if let Some(missing) = missing_pacto(cluster, &export).await {
                report.warn(
                    missing,
                    format!("Create it, or correct spec.contractRef of the Export {name}."),
                );
            }
            match Readiness::of(
                &export.metadata,
                &export.status.unwrap_or_default().conditions,
            ) {
                Readiness { ready: true, .. } => report.pass(format!("{name} is Ready")),
                Readiness { message, .. } => report.fail(
                    format!("{name} is not Ready: {message}"),
                    format!("See `kubectl describe export {name}`."),
                ),
            }
        }
    }

    report.begin("Grants");
    let Some(grants) = report.attempt(cluster.list_as::<Grant>(None, "").await) else {
        return;
    };
    let ready = grants.iter().filter(|grant| grant.is_ready()).count();
    report.pass(format!(
        "{ready} of {} Ready",
        text::count(grants.len(), "Grant")
    ));
    old_konnectors(report, cluster, &grants).await;
    for grant in grants {
        let name = grant.name_any();
        let (found, describe) = (
            grant.status.unwrap_or_default().conditions,
            format!("See `kubectl describe grant {name}`."),
        );
        let readiness = Readiness::of(&grant.metadata, &found);
        if grant.spec.awaits_approval() {
            report.warn(
                format!("{name} waits for approval"),
                format!("Review it with `kbind admin approve {name}`."),
            );
        } else if !readiness.ready {
            report.fail(
                format!("{name} is not Ready: {}", readiness.message),
                &describe,
            );
        }
        let notable = conditions::GRANT_WARNINGS;
        for condition in found
            .iter()
            .filter(|c| c.status == "True" && notable.contains(&c.type_.as_str()))
        {
            report.warn(
                format!("{name} is {}: {}", condition.type_, condition.message),
                &describe,
            );
        }
    }
}

/// A Template that is not Ready may have no Export that could say so.
async fn templates(report: &mut Report, cluster: &Cluster) {
    let listed = tolerate(&[404], cluster.list_as::<Template>(None, "").await);
    let templates = report.attempt(listed).flatten().unwrap_or_default();
    if !templates.is_empty() {
        report.begin("Templates");
    }
    for template in templates {
        let name = template.name_any();
        let conditions = template.status.unwrap_or_default().conditions;
        let Readiness { ready, message, .. } = Readiness::of(&template.metadata, &conditions);
        let describe = format!("See `kubectl describe template {name}`.");
        if template.metadata.deletion_timestamp.is_some() {
            report.warn(
                format!("{name} is being deleted, and takes no new orders"),
                describe,
            );
        } else if ready {
            report.pass(format!("{name} is Ready"));
        } else {
            report.fail(format!("{name} is not Ready: {message}"), describe);
        }
    }
}

/// Names the Grants whose Secrets stop syncing with an issuer that opens them by name. Such an issuer
/// says so itself, so this is for the time before its upgrade.
async fn old_konnectors(report: &mut Report, cluster: &Cluster, grants: &[Grant]) {
    let selector = format!("{}=true", label::MANAGED);
    let Some(mut leases) = report.attempt(cluster.list_as::<Lease>(None, &selector).await) else {
        return;
    };
    leases.retain(|lease| !lease.annotations().contains_key(annotation::READS_BY_NAME));
    for grant in grants {
        let (name, status) = (grant.name_any(), grant.status.clone().unwrap_or_default());
        let is_its = |lease: &Lease| {
            let connection = lease.annotations().get(annotation::CONNECTION);
            let is_anothers = |other: &Grant| other.metadata.name.as_ref() == connection;
            lease.metadata.namespace == status.namespace
                && (connection == Some(&name) || !grants.iter().any(is_anothers))
        };
        if grant.isolation() == Some(Isolation::Tenant)
            && !grant.spec.terms().binding_rules().is_empty()
            && !conditions::is_true(&status.conditions, conditions::KONNECTOR_OUTDATED)
            && leases.iter().any(is_its)
        {
            report.warn(
                format!("{name} has a konnector that cannot read Secrets by name"),
                format!(
                    "Ask {} to upgrade it before you upgrade the provider.",
                    grant.spec.holder().subject
                ),
            );
        }
    }
}
