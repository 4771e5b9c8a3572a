//! Bindings. The [`eligibility`] says what each of their APIs may do, and [`route`] makes that the routes
//! which the syncers follow. [`Bound`] gathers how far those have come, for the [`report`], for
//! [`unbind`] and for what [`settle`]s stranded copies.
//!
//! A ClusterBinding is read into the type [`Binding`], with no namespace.

pub mod auto;
mod bound;
mod eligibility;
mod report;
mod settle;
mod unbind;

pub use bound::Bound;
pub use eligibility::eligibility;
use kbind_api::core::{Binding, ClusterBinding};
use kbind_client::{Api, Item, Key};
use kube::Client;
pub use unbind::release_claims;

use crate::manager::Snapshot;
use crate::store::resources;

/// Asks for the writes that one binding needs.
pub fn reconcile(snapshot: &Snapshot<'_>, bound: &Bound<'_>, all: &[Bound<'_>]) {
    let (context, binding) = (snapshot.context, bound.binding);
    if context
        .caches
        .binding_kind(&binding.key())
        .is_unreadable(&binding.key())
    {
        return;
    }
    let (cache, resource) = (
        context.caches.bindings(&binding.key()),
        resource(&context.client, &binding.key()),
    );
    let note = if binding.metadata.deletion_timestamp.is_some() {
        let Some(blocker) = unbind::blocker(snapshot, bound, all) else {
            context.set_finalizer(cache, resource, binding, false);
            return;
        };
        Some(blocker)
    } else if context.set_finalizer(cache, resource.clone(), binding, true) {
        settle::ask(snapshot, bound)
    } else {
        return;
    };
    let (status, transient) = report::status(snapshot, bound, note.as_ref());
    let shown = binding.status.clone().unwrap_or_default();
    let suspended = bound.mode == crate::routing::Mode::Suspended;
    if !(transient && context.keeps_status(&**binding, &shown.conditions, suspended))
        && status != shown
    {
        context.write_status(cache, resource, binding, &status);
    }
}

/// The resource of the binding at `key`.
pub fn resource(client: &Client, key: &Key) -> Api {
    if key.namespace.is_empty() {
        resources::of::<ClusterBinding>(client)
    } else {
        resources::of::<Binding>(client)
    }
}

/// How a message names the binding at `key`.
pub fn title(key: &Key) -> String {
    let kind = if key.namespace.is_empty() {
        "ClusterBinding"
    } else {
        "Binding"
    };
    format!("{kind} {key}")
}
