//! The ClusterBinding that `autoBind` keeps.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kbind_api::core::{Binding, DeletionPolicy, NamespaceMapping, PullPolicy};
use kbind_api::names::{annotation, label};
use kbind_client::{Item, Key, Object};
use serde_json::{Value, json};

use crate::crd;
use crate::manager::Snapshot;
use crate::problem;
use crate::provider::ConnectionState;
use crate::routing::{has_connection_as_owner, is_connection, lists};

pub fn reconcile(snapshot: &Snapshot<'_>, state: &ConnectionState) {
    let (context, key) = (snapshot.context, Key::cluster(state.name()));
    let (cache, resource) = (
        context.caches.bindings(&key).clone(),
        super::resource(&context.client, &key),
    );
    if state.unreadable || context.caches.binding_kind(&key).is_unreadable(&key) {
        return;
    }
    let existing = cache.get(&key).present();
    if existing.as_ref().is_some_and(|binding| {
        !is_automatic(binding, state) || binding.metadata.deletion_timestamp.is_some()
    }) {
        return;
    }
    let wanted = state.object.spec.auto_bind && state.object.metadata.deletion_timestamp.is_none();
    let mut gained = bindable(snapshot, state);
    gained.retain(|api| existing.as_ref().is_none_or(|binding| !lists(binding, api)));
    let listed = existing
        .iter()
        .flat_map(|binding| &binding.spec.apis)
        .map(|api| api.name.as_str());
    let apis: Vec<_> = listed
        .chain(gained.iter().copied())
        .map(|name| json!({"name": name}))
        .collect();
    let job = format!("autoBind of Connection {key}");

    match existing {
        // Go kbind's has the default policy, and nobody asked for its objects to be deleted.
        Some(binding) if binding.spec.deletion_policy != DeletionPolicy::Orphan => {
            context.patch(
                &cache,
                resource,
                &binding,
                json!({"spec": {"deletionPolicy": "Orphan"}}),
            );
        }
        Some(binding) if !wanted => {
            context
                .jobs
                .ask(job, Arc::clone(&binding).version(), async move {
                    let deleted = resource.delete::<Object>(&*binding).await;
                    deleted.map(drop).map_err(|failure| {
                        problem::local(format!("delete ClusterBinding {key}"), &failure)
                    })
                });
        }
        // It was restored from a backup, or made by Go kbind or an earlier release.
        Some(binding) if !is_marked(&binding, state) => {
            let owners = binding.metadata.owner_references.as_deref();
            let patch = json!({"metadata": marks(state, owners.unwrap_or_default())});
            context.patch(&cache, resource, &binding, patch);
        }
        _ if !wanted || gained.is_empty() || state.object.spec.suspend => {}
        Some(binding) => context.patch(&cache, resource, &binding, json!({"spec": {"apis": apis}})),
        None if state.leaving => {}
        None => {
            let mut metadata = marks(state, &[]);
            metadata["name"] = state.name().into();
            let binding = json!({
                "metadata": metadata,
                "spec": {"connectionRef": {"name": key.name}, "apis": apis, "deletionPolicy": "Orphan"},
            });
            context.jobs.ask(job, "create", async move {
                let created = resource.create("", &binding).await;
                cache.observe(created.map_err(|failure| {
                    problem::local(format!("create ClusterBinding {key}"), &failure)
                })?);
                Ok(())
            });
        }
    }
}

/// A restore drops the owner, and Go kbind's has no annotation.
fn is_automatic(binding: &Binding, state: &ConnectionState) -> bool {
    is_annotated(binding, state) || has_connection_as_owner(binding)
}

fn is_annotated(binding: &Binding, state: &ConnectionState) -> bool {
    let marks = binding.metadata.annotations.as_ref();
    marks
        .and_then(|marks| marks.get(annotation::CONNECTION))
        .is_some_and(|name| name == state.name())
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
        "annotations": {annotation::CONNECTION: state.name()},
        "ownerReferences": owners,
    })
}

/// The exports that a ClusterBinding would not be refused.
fn bindable<'a>(snapshot: &Snapshot<'_>, state: &'a ConnectionState) -> Vec<&'a str> {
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
                || snapshot
                    .context
                    .caches
                    .crd(&api.name)
                    .is_none_or(|crd| crd::is_ours(&crd))
        })
        .map(|api| api.name.as_str())
        .collect()
}
