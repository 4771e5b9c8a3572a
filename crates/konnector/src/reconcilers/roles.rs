//! Keeps our finalizer on the role that a bundle gives the konnector, and on its binding, so that
//! the bundle's objects can be deleted in any order.

use k8s_openapi::api::rbac::v1::PolicyRule;
use kbind_api::names::BUNDLE_ROLES;
use kbind_api::names::finalizer::CLEANUP;
use kbind_client::{Item, Key, Object};
use kbind_controller::{Attempt, Outcome, Requeue, Retry};

use crate::snapshot::{SharedSnapshot, Snapshot};
use crate::{crd, problem};

/// How often the end of a role is put off for the removal of its CRDs, which is about 15 s.
const PATIENCE: u32 = 6;

pub async fn reconcile(shared: &SharedSnapshot, key: Key, attempt: Attempt) -> Outcome {
    let caches = &shared.context.caches;
    let (cluster_wide, namespaced) = caches.roles.split_at(2);
    let writers = if key.namespace.is_empty() {
        cluster_wide
    } else {
        namespaced
    };
    let Some(binding) = key
        .name
        .strip_prefix(BUNDLE_ROLES)
        .map(|name| key.with_name(name))
    else {
        return Ok(Requeue::OnChange);
    };
    let role = caches.roles[0].cache.last_read(&key);
    let observe = |snapshot: &Snapshot| {
        let is_bound = caches.binding_kind(&binding).get(&binding).is_some();
        (
            is_bound,
            role.is_some_and(|role| may_remove_a_crd(snapshot, &role)),
        )
    };
    let (is_bound, is_in_use) = shared.read(observe).await;
    if !is_bound && is_in_use && attempt.failures < PATIENCE {
        return Err(Retry::default());
    }
    for writer in writers {
        let Some(seen) = writer.cache.last_read(&key) else {
            continue;
        };
        let written = match (is_bound, seen.is_deleting()) {
            (true, true) => continue,
            (true, false) => writer.add_finalizer(&*seen, CLEANUP).await,
            (false, _) => writer.remove_finalizer(&*seen, CLEANUP).await,
        };
        written.map_err(|failure| problem::local(format!("update the role {key}"), &failure))?;
    }
    Ok(Requeue::OnChange)
}

/// Before a CRD that nothing binds is removed, the role has to show that it has no objects.
fn may_remove_a_crd(snapshot: &Snapshot, role: &Object) -> bool {
    let rules: Vec<PolicyRule> = role.parse_field("rules").unwrap_or_default();
    let mut apis = rules.iter().filter_map(|rule| {
        let (plural, group) = (
            rule.resources.as_ref()?.first()?,
            rule.api_groups.as_ref()?.first()?,
        );
        Some(format!("{plural}.{group}"))
    });
    apis.any(|api| {
        let crd = snapshot.context.caches.crd(&api);
        crd.is_some_and(|crd| crd::is_ours(&crd) && !crd.is_deleting())
            && snapshot.bindings.of_api(&api).next().is_none()
            && snapshot
                .syncers
                .get(&api)
                .is_none_or(|syncer| syncer.is_empty())
    })
}
