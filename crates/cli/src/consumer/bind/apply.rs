//! Putting a bundle into a cluster, and seeing it through to Ready.

use std::time::Duration;

use kbind_api::conditions::Reason;
use kbind_api::core::Connection;
use kbind_api::gateway::BindResponse;
use kbind_api::names::manager;
use kbind_bundle::{Bundle, rbac};
use serde_json::Value;

use super::shared;
use crate::cluster::{Cluster, Ref, Workload};
use crate::consumer::status::command_for;
use crate::consumer::{Bound, Konnector, Readiness, SEE_CHECK, Setup, ensure_same_provider};
use crate::failure::{Failure, Result};
use crate::screen;
use crate::wait::{self, Poll};

/// Waiting does not mend these, and none is left over from credentials that were just replaced.
const FINAL: [Reason; 8] = [
    Reason::NamespaceNotAllowed,
    Reason::ConsumerIDInUse,
    Reason::CRDExists,
    Reason::InvalidAPI,
    Reason::ClusterScopedAPI,
    Reason::InvalidSelector,
    Reason::Superseded,
    Reason::Suspended,
];

/// The namespaces that may use the Connection of this name now, and must not be shut out.
pub fn neighbours(setup: &Setup, name: &str) -> Vec<String> {
    match setup.connection(name).map(|it| &it.spec.allowed_namespaces) {
        Some(allowed) if !allowed.is_empty() => allowed.clone(),
        _ => setup
            .bindings_of(name)
            .filter_map(|it| it.at.namespace())
            .map(str::to_owned)
            .collect(),
    }
}

/// Fails if the bundle does not fit the cluster. `answer` says where it leads.
pub async fn check(
    cluster: &Cluster,
    setup: &Setup,
    bundle: &Bundle,
    answer: &BindResponse,
) -> Result<()> {
    let spec = bundle.connection();
    ensure_same_provider(cluster, &spec.kubeconfig_secret_ref, bundle, answer).await?;
    for (is_needed, field, what) in [
        (spec.gateway.is_some(), "gateway", "credentials that expire"),
        (
            !bundle.terms().services.is_empty(),
            "tunnelURL",
            "the tunnel",
        ),
    ] {
        if is_needed && !shared::connections_have(field, cluster).await? {
            return Err(Failure::new(format!(
                "the konnector of the context {} is too old for {what}",
                cluster.context
            ))
            .next(
                "Upgrade it with `kbind connect` or its Helm chart, and run this command again.",
            ));
        }
    }
    let at = Ref::in_manifest(&bundle.binding());
    if let Some(other) = setup
        .bindings
        .iter()
        .find(|b| b.at == at && b.connection() != bundle.name())
    {
        return Err(Failure::new(format!(
            "{at} exists, and uses the Connection {}",
            other.connection()
        ))
        .next("Bind with another --consumer-id, or `kbind unbind` it first."));
    }
    Ok(())
}

/// Applies each object, says what changed, and gives the binding's place.
pub async fn bundle(cluster: &Cluster, setup: &Setup, bundle: &Bundle) -> Result<Ref> {
    let (mut objects, at) = (bundle.objects(), Ref::in_manifest(&bundle.binding()));
    // A konnector from before the tunnel would refuse the field.
    let had_services = setup
        .bindings
        .iter()
        .any(|it| it.at == at && !it.spec.services.is_empty());
    // An apply cannot remove what kubectl once wrote, and a rule that the review no longer shows must go.
    for binding in objects.iter_mut().filter(|it| Ref::in_manifest(it) == at) {
        for rules in ["relatedResources", "services"] {
            if binding["spec"][rules].is_null() && (rules != "services" || had_services) {
                binding["spec"][rules] = Value::Array(Vec::new());
            }
        }
    }
    for object in &objects {
        let at = Ref::in_manifest(object);
        let before = cluster.get(&at).await?;
        // A role that is being deleted stays in force for as long as its binding does.
        let is_role = rbac::KINDS.iter().any(|kind| object["kind"] == *kind);
        let is_deleting = |before: &Value| !before["metadata"]["deletionTimestamp"].is_null();
        if before.as_ref().is_some_and(is_deleting) && !is_role {
            return Err(Failure::new(format!("{at} is being deleted"))
                .next("Run this again when it is gone; `kbind status` shows what it waits for."));
        }
        let after = cluster.apply(&at, object, manager::CLI).await?;
        match before.map(|before| changes(&before, &after)) {
            None => screen::done(&format!("Created {at}")),
            Some(changes) if changes.is_empty() => screen::note(&format!("{at} is unchanged")),
            Some(changes) => screen::done(&format!("Changed {} of {at}", changes.join(", "))),
        }
    }
    if had_services && bundle.terms().services.is_empty() {
        let roles = crate::consumer::rbac::existing(cluster, Some(&at)).await?;
        for role in roles.iter().filter(|it| it.name().ends_with(":tunnel")) {
            cluster.delete(role, None).await?;
            screen::done(&format!("Removed {role}"));
        }
    }
    let name = bundle.name();
    if at.namespace().is_some()
        && setup
            .bindings_of(name)
            .any(|b| b.at.namespace().is_none() && b.at.name() == name)
    {
        screen::warn(&format!(
            "The ClusterBinding still covers every namespace. To end that, run `kbind unbind {name}`"
        ));
    }
    Ok(at)
}

/// The names of the fields that differ. Values are not shown: one of them is a token.
fn changes(before: &Value, after: &Value) -> Vec<String> {
    let unset = |value: &Value| value.is_null() || value.as_array().is_some_and(Vec::is_empty);
    let mut changed = Vec::new();
    for part in ["spec", "data"] {
        let (old, new) = (&before[part], &after[part]);
        let keys = [old, new]
            .into_iter()
            .filter_map(Value::as_object)
            .flat_map(serde_json::Map::keys);
        changed.extend(
            keys.filter(|key| old[key] != new[key] && !(unset(&old[key]) && unset(&new[key])))
                .cloned(),
        );
    }
    let lists = ["rules", "subjects"].into_iter();
    changed.extend(
        lists
            .filter(|key| before[key] != after[key])
            .map(str::to_owned),
    );
    changed.sort();
    changed.dedup();
    changed
}

pub async fn until_ready(cluster: &Cluster, at: &Ref, timeout: Duration) -> Result<()> {
    wait::until(&at.to_string(), timeout, SEE_CHECK, async || {
        let (Some(connection), Some(binding)) = (
            cluster.get_as::<Connection>(None, at.name()).await?,
            Bound::read(cluster, at).await?,
        ) else {
            return Err(Failure::new("the bundle was deleted meanwhile").next(SEE_CHECK));
        };
        let (connectivity, sync) = (Readiness::connection(&connection), binding.readiness());
        if sync.ready && connectivity.ready {
            return Ok(Poll::Done(()));
        }
        if let Some(stuck) = [&connectivity, &sync]
            .into_iter()
            .find(|v| FINAL.iter().any(|reason| v.is(*reason)))
        {
            let next = command_for(&stuck.reason, &binding.arguments());
            return Err(Failure::new(format!(
                "the bundle is applied, but does not sync: {}",
                stuck.message
            ))
            .next(next.unwrap_or_else(|| "`kbind status` shows the state of each API.".into())));
        }
        if connectivity.observed {
            return Ok(Poll::Pending(if connectivity.ready {
                sync.message
            } else {
                connectivity.message
            }));
        }
        Ok(Poll::Pending(
            match Workload::find(cluster, Konnector::NAME).await {
                Ok(Some(konnector)) => format!(
                    "the konnector has not reported; {}",
                    konnector.state(cluster).await
                ),
                _ => "the konnector has not reported".into(),
            },
        ))
    })
    .await
}
