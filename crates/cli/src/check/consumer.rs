//! Checks of a consumer: the konnector, and the way to each provider.

use std::collections::BTreeSet;

use kbind_api::core::Connection;
use kbind_client::Class;
use kbind_client::kubeconfig::{self, Allow};
use kube::ResourceExt;

use super::{Grade, Report};
use crate::account;
use crate::cluster::{Cluster, Ref};
use crate::consumer::status::renewal_failure;
use crate::consumer::{Bound, Konnector, Readiness, Setup, services, stored_kubeconfig};
use crate::failure::Result;
use crate::options::{Global, Side};
use crate::screen::text;

const EXPIRY_WARNING_SECONDS: i64 = 7 * 24 * 3600;
const RENEW: &str =
    "`kbind bind` gets new credentials; else ask the provider for a new kubeconfig.";

pub async fn check(report: &mut Report, cluster: &Cluster, global: &Global) {
    report.begin("Konnector");
    if !super::crds(
        report,
        cluster,
        Side::Consumer,
        "Install the konnector with `kbind connect`",
    )
    .await
    {
        return;
    }
    let Some(setup) = report.attempt(Setup::read(cluster, None).await) else {
        return;
    };
    let mut bound = BTreeSet::new();
    for binding in &setup.bindings {
        let place = binding
            .at
            .namespace()
            .map(|namespace| format!(" in {namespace}"));
        let apis = binding.spec.apis.iter().map(|api| api.name.as_str());
        let related = binding
            .spec
            .related_resources
            .iter()
            .map(|it| it.resource.plural());
        bound.extend(
            apis.chain(related)
                .map(|api| format!("{api}{}", place.as_deref().unwrap_or_default())),
        );
    }
    let own = [
        "connections.core.kbind.io",
        "clusterbindings.core.kbind.io",
        "bindings.core.kbind.io",
        "customresourcedefinitions.apiextensions.k8s.io",
    ];
    let own = own.map(|api| (&["list", "watch", "patch"][..], api));
    let bound = bound
        .iter()
        .map(|api| (&["list", "watch"][..], api.as_str()));
    let needs: Vec<_> = own.into_iter().chain(bound).collect();
    let advice = "`kbind rbac | kubectl apply -f -` gives it the rights of its bindings, and `kbind connect` or Helm its own.";
    super::service(report, cluster, Konnector::NAME, &needs, advice).await;
    for name in [
        "kbind-secretgen",
        "kbind-packages",
        "kbind-contracts",
        kbind_api::tunnel::AGENT,
    ] {
        super::optional(report, cluster, name).await;
    }
    let agent_is_down = services::agent_is_down(cluster).await;

    for connection in &setup.connections {
        report.begin(Ref::to(connection).to_string());
        let reached = reach(report, cluster, connection, global).await;
        report.attempt(reached);
        let name = connection.name_any();
        let connectivity = Readiness::connection(connection);
        if let Some(message) = renewal_failure(connection) {
            report.fail(message, "Mend that before the token expires.");
        }
        // One cause is one failure, not another for each binding that it stops.
        let cause = Some(connectivity.reason.clone()).filter(|_| !connectivity.ready);
        let bindings = setup
            .bindings_of(&name)
            .map(|binding| (binding.at.to_string(), binding.readiness()))
            .filter(|(_, readiness)| cause.as_ref() != Some(&readiness.reason));
        for (what, readiness) in [("The Connection".to_owned(), connectivity)]
            .into_iter()
            .chain(bindings)
        {
            if readiness.ready {
                report.pass(format!("{what} is Ready"));
            } else {
                report.fail(
                    format!("{what} is not Ready: {}", readiness.message),
                    "`kbind status` shows more.",
                );
            }
        }
        for binding in setup.bindings_of(&name).filter(|b| b.readiness().ready) {
            objects(report, binding, agent_is_down);
        }
    }
    for binding in setup
        .bindings
        .iter()
        .filter(|binding| setup.connection(binding.connection()).is_none())
    {
        report.begin(binding.at.to_string());
        report.fail(
            format!("Its Connection {} does not exist", binding.connection()),
            "Apply the whole bundle again.",
        );
    }
}

/// A binding stays Ready while single objects, Secrets or ConfigMaps are not synced, or Services
/// cannot be reached.
fn objects(report: &mut Report, binding: &Bound, agent_is_down: bool) {
    let next = format!("`kbind status {}` shows more.", binding.arguments());
    for api in binding.apis() {
        if api.conflict_count + api.failed_count > 0 {
            let reason = api.reason.as_deref().unwrap_or_default();
            let message = api.message.as_deref().unwrap_or_default();
            let at = &binding.at;
            report.fail(
                format!("{at} does not sync everything ({reason}): {message}"),
                &next,
            );
        }
    }
    for service in services::of(binding, agent_is_down) {
        let found = format!("{}: {}", binding.at, service.describe());
        if service.reachable {
            report.pass(found);
        } else {
            report.fail(
                found,
                "`kubectl describe` of the binding, and the tunnel agent's log, show more.",
            );
        }
    }
    if let Some(skipped) = binding.skipped() {
        report.warn(format!("{}: {skipped}", binding.at), "Narrow the selector.");
    }
}

/// Tries the Connection's own credentials from this machine, under the konnector's allowlist.
async fn reach(
    report: &mut Report,
    cluster: &Cluster,
    connection: &Connection,
    global: &Global,
) -> Result<()> {
    let at = &connection.spec.kubeconfig_secret_ref;
    let Some(bytes) = stored_kubeconfig(cluster, at).await? else {
        // The konnector writes it, and the Connection says why it has not.
        if connection.spec.gateway.is_some() {
            return Ok(());
        }
        report.fail(
            format!(
                "The Secret {}/{} is missing, or lacks the key {}",
                at.namespace, at.name, at.key
            ),
            RENEW,
        );
        return Ok(());
    };
    let config = match kubeconfig::parse(&bytes, Allow::default()) {
        Ok(config) => config,
        Err(error) => {
            report.warn(
                format!("Its credentials were not tried: {error}"),
                "If the Connection is not Ready, correct the Secret.",
            );
            return Ok(());
        }
    };
    match config
        .auth_info
        .token
        .as_ref()
        .and_then(account::seconds_left)
    {
        Some(left @ ..=0) => report.fail(
            format!(
                "Its token expired {} ago",
                text::span(left.saturating_neg())
            ),
            RENEW,
        ),
        Some(left @ ..EXPIRY_WARNING_SECONDS) if connection.spec.gateway.is_none() => {
            report.warn(format!("Its token expires in {}", text::span(left)), RENEW);
        }
        Some(left) => report.pass(format!("Its token expires in {}", text::span(left))),
        None => {}
    }
    let provider = Cluster::new("of its Secret".into(), config, global).await?;
    let server = &provider.server;
    // Unlike /version, discovery is closed to anonymous callers.
    match provider.groups().await {
        Ok(_) => report.pass(format!(
            "{server} has a valid certificate, and accepts its credentials"
        )),
        Err(failure) if failure.has_class(Class::Unauthorized) => {
            report.fail(format!("{server} no longer accepts its credentials"), RENEW);
        }
        Err(mut failure) => {
            failure.next = vec![
                "This was tried from your machine, whose network may differ from the konnector's."
                    .into(),
            ];
            let konnector_reaches_it = Readiness::connection(connection).ready;
            report.add(
                if konnector_reaches_it {
                    Grade::Warn
                } else {
                    Grade::Fail
                },
                failure,
            );
        }
    }
    Ok(())
}
