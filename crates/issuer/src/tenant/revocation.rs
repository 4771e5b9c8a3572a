//! Takes back all that a Grant was given. It goes by names and live lists, not by the cache, which
//! lacks what Go kbind made and what has lost its labels. Every call can be repeated.

use futures::future::join_all;
use futures::{StreamExt, stream};
use http::Method;
use kbind_api::names::{self, finalizer, label};
use kbind_client::Failure;
use kbind_client::rest;
use kbind_client::untrusted::Untrusted;
use kbind_client::watch::{Query, list};
use kube::Client;
use serde_json::json;

use crate::Context;
use crate::execute::{IN_FLIGHT, call, merge};
use crate::object::{Id, Kind, Object};
use crate::rights::{cluster_role, tenant_role};
use crate::step::Step;

pub async fn revoke(context: &Context, step: &Step, home: Option<&str>) -> Result<(), Failure> {
    let (client, grant) = (&context.client, step.id.name.as_str());
    let named = |kind: Kind, namespace: &str, name: &str| {
        let query = Query {
            fields: format!("metadata.name={name}"),
            ..Query::new(kind.collection(namespace))
        };
        Some((kind, query))
    };
    let at_home = |kind| named(kind, home?, grant);

    // A deleted token works for some seconds more; a deleted binding does not. Without its role, the
    // bindings in tenant namespaces open nothing, however many they are.
    let rights = [
        named(Kind::ClusterRoleBinding, "", &cluster_role(grant)),
        named(Kind::ClusterRole, "", &tenant_role(grant)),
        at_home(Kind::RoleBinding),
    ];
    let ended = join_all(rights.into_iter().flatten().map(|set| delete(client, set))).await;

    let tokens = home.map(|home| {
        let query = Query {
            labels: format!("{}={}", label::GRANT, names::fit(grant, names::MAX_LABEL)),
            ..Query::new(Kind::Secret.collection(home))
        };
        (Kind::Secret, query)
    });
    let rest = [
        named(Kind::RoleBinding, "", &tenant_role(grant)),
        named(Kind::ClusterRole, "", &cluster_role(grant)),
        at_home(Kind::Role),
        at_home(Kind::ServiceAccount),
        tokens,
    ];
    // One refusal spares nothing else: without its account, a binding that stays opens nothing.
    let removed = join_all(rest.into_iter().flatten().map(|set| delete(client, set))).await;
    ended
        .into_iter()
        .chain(removed)
        .collect::<Result<(), _>>()?;

    let live: Untrusted<Object> = rest::get(client, &step.id.path()).await?;
    let live = live
        .object
        .ok_or_else(|| Failure::unanswered("its metadata cannot be read"))?;
    if live.metadata.uid != step.uid {
        return Ok(());
    }
    let mut finalizers = live.metadata.finalizers.unwrap_or_default();
    finalizers.retain(|name| name != finalizer::GRANT);
    let current = Step {
        version: live.metadata.resource_version,
        ..step.clone()
    };
    let patch = json!({"metadata": {"finalizers": finalizers}});
    merge(client, &current, "", patch).await.map(drop)
}

/// Deletes what a live list shows, each by its UID: a delete that is given up may land after the
/// Grant has been issued again.
async fn delete(client: &Client, (kind, mut query): (Kind, Query)) -> Result<(), Failure> {
    let mut found = Vec::new();
    query.metadata_only = true;
    match list(client, &query, |object: Object| found.push(object.metadata)).await {
        // We are not bound there (yet). A token dies with its account, and Kubernetes deletes it.
        Err(failure) if kind == Kind::Secret && failure.is_denied() => {}
        listed => drop(listed?),
    }
    let deletions = stream::iter(found).map(|metadata| async move {
        let id = Id::of(kind, &metadata);
        let options = json!({"preconditions": {"uid": metadata.uid}});
        match call(client, Method::DELETE, &id.path(), rest::JSON, &options).await {
            Err(failure)
                if failure.is_absent(&kind.plural(), &id.name)
                    || failure.is_missing_namespace() =>
            {
                Ok(())
            }
            outcome => outcome.map(drop),
        }
    });
    let outcomes: Vec<_> = deletions.buffer_unordered(IN_FLIGHT).collect().await;
    outcomes.into_iter().collect()
}
