//! Takes back all that a Grant was given: its rights, then its account and tokens, then its
//! finalizer. It goes by names and live lists, because the caches lack what Go kbind made and what
//! has lost its labels. Every call can be repeated.

use futures::future::join_all;
use futures::{StreamExt, stream};
use kbind_api::names::{self, finalizer, label};
use kbind_client::watch::Query;
use kbind_client::{Failure, Object, Target};

use super::delete::delete_any_version;
use super::limits::IN_FLIGHT;
use crate::caches::Caches;
use crate::kind::Kind;
use crate::rights::{cluster_role, related_role, tenant_role};
use crate::step::Effect;

pub async fn revoke(
    caches: &Caches,
    target: &Target,
    home: Option<&str>,
) -> Result<Effect, Failure> {
    let grant = &*target.key.name;
    let named = |kind: Kind, namespace: &str, name: &str| {
        let query = caches.writer(kind).api.query(namespace);
        Some((kind, query.fields(format!("metadata.name={name}"))))
    };
    let at_home = |kind| named(kind, home?, grant);

    // A deleted token works for some seconds more; a deleted binding does not. Without its role,
    // the bindings in tenant namespaces open nothing, however many they are.
    let rights = [
        named(Kind::ClusterRoleBinding, "", &cluster_role(grant)),
        named(Kind::ClusterRole, "", &tenant_role(grant)),
        at_home(Kind::RoleBinding),
        named(Kind::RoleBinding, "", &related_role(grant)),
    ];
    let ended = join_all(rights.into_iter().flatten().map(|set| delete(caches, set))).await;

    let tokens = home.map(|home| {
        let selector = format!("{}={}", label::GRANT, names::fit(grant, names::MAX_LABEL));
        let query = caches.writer(Kind::Secret).api.query(home);
        (Kind::Secret, query.labels(selector))
    });
    let rest = [
        named(Kind::RoleBinding, "", &tenant_role(grant)),
        named(Kind::ClusterRole, "", &cluster_role(grant)),
        at_home(Kind::Role),
        named(Kind::Role, "", &related_role(grant)),
        at_home(Kind::ServiceAccount),
        tokens,
    ];
    // One refusal spares nothing else: without its account, a binding that stays opens nothing.
    let removed = join_all(rest.into_iter().flatten().map(|set| delete(caches, set))).await;
    ended
        .into_iter()
        .chain(removed)
        .collect::<Result<(), _>>()?;

    // It is read as an `Object`, because a Grant that cannot be parsed must be revoked too.
    let grants = &caches.grants.api;
    let live = grants.get::<Object>(&target.key).await?;
    let Some(live) = live.filter(|live| *live.uid == *target.uid) else {
        return Ok(Effect::Missed);
    };
    grants
        .remove_finalizer::<Object>(&live, finalizer::GRANT)
        .await?;
    Ok(Effect::Changed)
}

/// Deletes what a live list shows, each by its UID: a delete that is given up may land after the
/// Grant has been issued again.
async fn delete(caches: &Caches, (kind, query): (Kind, Query)) -> Result<(), Failure> {
    let writer = caches.writer(kind);
    let found = match writer.api.list::<Object>(&query.metadata_only()).await {
        // The issuer has no rights in that home namespace yet. A token dies with its account, and
        // Kubernetes then deletes its Secret.
        Err(failure) if kind == Kind::Secret && failure.is_denied() => Vec::new(),
        listed => listed?,
    };
    let deletions = stream::iter(found).map(|object| async move {
        match delete_any_version(writer, &Target::from(&object)).await {
            Err(failure) if failure.is_missing_namespace() => Ok(()),
            outcome => outcome.map(drop),
        }
    });
    let outcomes: Vec<_> = deletions.buffer_unordered(IN_FLIGHT).collect().await;
    outcomes.into_iter().collect()
}
