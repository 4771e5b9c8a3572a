//! From each Grant's [`heartbeat`]s and their [`silence`] to a [`plan`]: the condition `Stale`, and
//! then, if the admin has opted in, deletions.
//!
//! Every verdict rests on live lists. Silence counts only while the reaper could have seen a
//! heartbeat itself, so after its start or an outage it waits a full TTL. It must also have seen a
//! Grant's Leases stand still for that long.

mod heartbeat;
mod plan;
mod silence;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kbind_api::iam::Grant;
use kbind_api::names::label;
use kbind_client::untrusted::Untrusted;
use kbind_client::{Failure, Object, watch};
use kbind_controller::ALL_NAMESPACES;
use kube::ResourceExt;
use kube::api::ApiResource;
use tokio::time::{Instant, sleep};

use self::heartbeat::{Heartbeat, heartbeats_of};
use self::plan::{deletion, is_long_retained, judge};
use self::silence::{ApiUptime, Silence, Silences};
use crate::context::Context;
use crate::execute::write;
use crate::identity::{GrantOwner, Tenant, granted_apis, tenant_of};
use crate::kind::Kind;
use crate::step::{Action, Effect, Step};
use crate::{caches, exported, metrics};

pub async fn run(context: &Context) {
    let settings = &context.settings.reaper;
    if !settings.enabled {
        return;
    }
    let (mut uptime, mut silences) = (ApiUptime::default(), Silences::new());
    loop {
        sleep(settings.interval).await;
        let _timer = metrics::time_reconcile("reaper");
        if let Err(failure) = sweep(context, &mut uptime, &mut silences).await {
            tracing::warn!("the reaper cannot list, and will wait a full TTL again: {failure}");
            uptime = ApiUptime::default();
        }
    }
}

async fn sweep(
    context: &Context,
    uptime: &mut ApiUptime,
    silences: &mut Silences,
) -> Result<(), Failure> {
    let settings = &context.settings.reaper;
    let grants = &context.caches.grants;
    // The time is taken first, so that a slow list makes no heartbeat look older.
    let (now, began) = (Timestamp::now(), Instant::now());
    let all: Vec<Untrusted<Grant>> = grants.api.list(&grants.api.query(ALL_NAMESPACES)).await?;
    let all: Vec<_> = all.into_iter().filter_map(|grant| grant.object).collect();
    let mut heartbeats = Vec::new();
    let leases =
        caches::api(&context.client, &ApiResource::erase::<Lease>(&())).query(ALL_NAMESPACES);
    watch::list(&context.client, &leases, |lease: Object| {
        heartbeats.extend(Heartbeat::of(&lease));
    })
    .await?;
    let failed_at = grants
        .cache
        .status(ALL_NAMESPACES)
        .and_then(|status| status.failed_at);
    let may_act = uptime.answered(Instant::now(), failed_at, settings);
    let mut earlier = std::mem::take(silences);
    for grant in &all {
        let heartbeats = heartbeats_of(grant, &all, &heartbeats);
        let silence = Silence::after(earlier.remove(&grant.uid()), grant, &heartbeats);
        let activity = silence.activity(began, may_act, settings.ttl);
        silences.insert(grant.uid(), silence);
        let Some(step) = judge(grant, &heartbeats, now, activity, settings) else {
            continue;
        };
        if reap(context, &step).await && settings.delete_boundary {
            delete_boundary(context, grant).await?;
        }
    }
    if may_act && !settings.delete_empty_after.is_zero() {
        if !context.caches.knows_namespace_use() {
            tracing::warn!(
                "the reaper deletes no empty namespace until Grants, claims and namespaces can be watched"
            );
            return Ok(());
        }
        for namespace in context.caches.tenant_namespaces() {
            if is_long_retained(&namespace, now, settings.delete_empty_after)
                && is_empty(context, &namespace).await
            {
                let message = "deleted: it was retained and empty for --reaper-delete-empty-after";
                reap(context, &deletion(Kind::Namespace, &*namespace, message)).await;
            }
        }
    }
    Ok(())
}

/// Takes a step, and says whether that deleted something.
async fn reap(context: &Context, step: &Step) -> bool {
    let deleted =
        write(context, step).await == Ok(Effect::Changed) && step.action == Action::Delete;
    if deleted {
        metrics::REAPED
            .with_label_values(&[&step.id.kind.to_string()])
            .inc();
    }
    deleted
}

/// Deletes the namespaces of a reaped Grant's tenant, unless the tenant has another Grant.
async fn delete_boundary(context: &Context, reaped: &Grant) -> Result<(), Failure> {
    let tenant = Tenant::of_grant(reaped);
    let labels = format!("{}={}", label::IDENTITY, tenant_of(reaped));
    let (grant_api, namespace_api) = (
        &context.caches.grants.api,
        &context.caches.writer(Kind::Namespace).api,
    );
    let query = namespace_api.query("").labels(labels).metadata_only();
    // The tenant's reconciler is labelling these namespaces just now, which can fail a deletion.
    for _ in 0..5 {
        let grants: Vec<Object> = grant_api.list(&grant_api.query("")).await?;
        // A Grant whose tenant cannot be read may be this tenant's.
        let may_be_ours =
            |grant| GrantOwner::of(grant).is_none_or(|owner| owner.tenant() == tenant);
        if grants
            .iter()
            .any(|grant| grant.deleted.is_none() && may_be_ours(grant))
        {
            break;
        }
        let mut namespaces: Vec<Object> = namespace_api.list(&query).await?;
        namespaces.retain(|namespace| {
            Tenant::on(namespace) == Some(tenant) && namespace.deleted.is_none()
        });
        if namespaces.is_empty() {
            break;
        }
        for namespace in namespaces {
            let message = format!(
                "deleted with its tenant's last Grant, {}",
                reaped.name_any()
            );
            reap(context, &deletion(Kind::Namespace, &namespace, &message)).await;
        }
    }
    Ok(())
}

/// A list that fails shows nothing, so it counts as not empty.
async fn is_empty(context: &Context, namespace: &Object) -> bool {
    let Context { client, caches, .. } = context;
    for api in granted_apis(namespace) {
        if caches.count_live(client, api, namespace.name()).await != Ok(0) {
            return false;
        }
    }
    let volume_claims = ApiResource::erase::<PersistentVolumeClaim>(&());
    exported::count(client, &volume_claims, namespace.name()).await == Ok(0)
}
