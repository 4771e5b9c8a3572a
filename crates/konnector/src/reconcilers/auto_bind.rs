//! The ClusterBinding that `autoBind` keeps under its Connection's name.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kbind_api::core::{Binding, DeletionPolicy, NamespaceMapping, PullPolicy};
use kbind_api::names::{annotation, label};
use kbind_client::{Item, Key};
use kbind_controller::Retry;
use serde_json::{Value, json};

use crate::caches::Caches;
use crate::changes::Mark;
use crate::provider::ConnectionState;
use crate::routing::{has_connection_as_owner, is_connection, lists};
use crate::snapshot::{SharedSnapshot, Snapshot};
use crate::{crd, problem};

enum Step {
    Create(Value),
    Patch(Arc<Binding>, Value),
    Delete(Arc<Binding>),
}

/// Takes one step. After a patch, it queues the Connection for the next.
pub async fn reconcile(shared: &SharedSnapshot, key: &Key) -> Result<(), Retry> {
    let (caches, own) = (&shared.context.caches, Mark::Connection(key.name.clone()));
    let plan = |snapshot: &Snapshot| plan(caches, snapshot.connection(&key.name)?, key);
    let writer = &caches.cluster_bindings.writer;
    let (verb, written) = match shared.read_own(&own, plan).await {
        None => return Ok(()),
        Some(Step::Create(binding)) => ("create", writer.create("", &binding).await.map(drop)),
        Some(Step::Patch(seen, patch)) => {
            let patched = writer.patch(&*seen, patch).await;
            // This reconcile takes in the mark below, so that queues nothing. A patch that has
            // changed nothing is not repeated at once.
            if patched
                .as_ref()
                .is_ok_and(|it| it.version() != seen.version())
            {
                shared.queues.connections.enqueue(key.clone());
            }
            ("update", patched.map(drop))
        }
        Some(Step::Delete(seen)) => ("delete", writer.delete(&*seen).await.map(drop)),
    };
    shared.context.changes.now(Mark::Binding(key.clone()));
    written
        .map_err(|failure| problem::local(format!("{verb} ClusterBinding {key}"), &failure).into())
}

fn plan(caches: &Caches, state: &ConnectionState, key: &Key) -> Option<Step> {
    if !state.in_shard || state.unreadable || caches.cluster_bindings.is_unreadable(key) {
        return None;
    }
    let existing = caches.cluster_bindings.get(key);
    if existing
        .as_ref()
        .is_some_and(|binding| !is_automatic(binding, state) || binding.is_deleting())
    {
        return None;
    }
    let is_wanted = state.object.spec.auto_bind && !state.leaving;
    let mut gained = bindable(caches, state);
    gained.retain(|api| existing.as_ref().is_none_or(|binding| !lists(binding, api)));
    let listed = existing.iter().flat_map(|binding| &binding.spec.apis);
    let apis: Vec<_> = listed
        .map(|api| api.name.as_str())
        .chain(gained.iter().copied())
        .map(|name| json!({"name": name}))
        .collect();

    Some(match existing {
        // Go kbind's has the default policy, and nobody asked for its objects to be deleted.
        Some(binding) if binding.spec.deletion_policy != DeletionPolicy::Orphan => {
            Step::Patch(binding, json!({"spec": {"deletionPolicy": "Orphan"}}))
        }
        Some(binding) if !is_wanted => Step::Delete(binding),
        // It was restored from a backup, or made by Go kbind or an earlier release.
        Some(binding) if !is_marked(&binding, state) => {
            let owners = binding.metadata.owner_references.as_deref();
            let patch = json!({"metadata": marks(state, owners.unwrap_or_default())});
            Step::Patch(binding, patch)
        }
        _ if !is_wanted || gained.is_empty() || state.object.spec.suspend => return None,
        Some(binding) => Step::Patch(binding, json!({"spec": {"apis": apis}})),
        None => {
            let mut metadata = marks(state, &[]);
            metadata["name"] = json!(key.name);
            Step::Create(json!({
                "metadata": metadata,
                "spec": {"connectionRef": {"name": key.name}, "apis": apis, "deletionPolicy": "Orphan"},
            }))
        }
    })
}

/// Either mark will do, because a restore drops the owner, and Go kbind sets no annotation.
fn is_automatic(binding: &Binding, state: &ConnectionState) -> bool {
    is_annotated(binding, state) || has_connection_as_owner(binding)
}

fn is_annotated(binding: &Binding, state: &ConnectionState) -> bool {
    let marks = binding.metadata.annotations.as_ref();
    marks
        .and_then(|marks| marks.get(annotation::CONNECTION))
        .is_some_and(|name| *name == *state.name)
}

fn is_marked(binding: &Binding, state: &ConnectionState) -> bool {
    let mut owners = binding.metadata.owner_references.iter().flatten();
    is_annotated(binding, state) && owners.any(|owner| owner.uid == state.object.uid())
}

/// The metadata that makes a ClusterBinding with these owners the Connection's.
fn marks(state: &ConnectionState, owners: &[OwnerReference]) -> Value {
    let mut owners = owners.to_vec();
    owners.retain(|owner| !is_connection(owner));
    let is_controlled = owners.iter().any(|owner| owner.controller == Some(true));
    let connection = kube::Resource::owner_ref(&*state.object, &());
    owners.extend(connection.map(|owner| OwnerReference {
        controller: Some(!is_controlled),
        ..owner
    }));
    json!({
        "labels": {label::MANAGED: "true"},
        "annotations": {annotation::CONNECTION: state.name},
        "ownerReferences": owners,
    })
}

/// The exports for which a ClusterBinding would not be refused.
fn bindable<'a>(caches: &Caches, state: &'a ConnectionState) -> Vec<&'a str> {
    let spec = &state.object.spec;
    let offers = state
        .offers
        .iter()
        .filter(|_| spec.auto_bind)
        .flat_map(|offers| offers.values());
    offers
        .map(|offer| &offer.api)
        .filter(|api| {
            api.scope == "Namespaced" || spec.namespace_mapping == NamespaceMapping::Identity
        })
        .filter(|api| {
            spec.schema.pull_policy == PullPolicy::None
                || caches.crd(&api.name).is_none_or(|crd| crd::is_ours(&crd))
        })
        .map(|api| api.name.as_str())
        .collect()
}
