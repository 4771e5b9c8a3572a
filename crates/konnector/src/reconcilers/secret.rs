//! Keeps our finalizer on each Secret that a Connection uses, until the last such Connection goes.

use k8s_openapi::api::core::v1::Secret;
use kbind_api::names::finalizer::CLEANUP;
use kbind_client::{Item, Key};
use kbind_controller::{Lookup, Outcome, Requeue};

use super::execute::{POLL, Step, execute};
use crate::snapshot::{SharedSnapshot, Snapshot};

pub async fn reconcile(shared: &SharedSnapshot, key: Key) -> Outcome {
    let secrets = &shared.context.caches.secrets;
    let observe = |snapshot: &Snapshot| {
        let secret = secrets.cache.get(&key).present()?;
        let step = plan(snapshot, &secret);
        Some((secret, step))
    };
    execute(secrets, async || shared.read(observe).await).await
}

fn plan(snapshot: &Snapshot, secret: &Secret) -> Step<()> {
    let (context, key) = (&snapshot.context, secret.key());
    let users = || snapshot.users_of(&key);
    let namespace_ends = match context.caches.namespace(&context.namespace) {
        Lookup::Present(namespace) => namespace.is_deleting(),
        Lookup::Absent => true,
        Lookup::Unknown | Lookup::Unreadable => false,
    };
    // Another shard's Connection with no bindings does not say when its Lease is gone.
    let is_done_with = secret.is_deleting()
        && users().any(|state| state.in_shard)
        && users().all(|state| snapshot.is_finished(state));
    // The renewal of a token makes it again.
    let is_replaceable = secret.is_deleting()
        && users().all(|state| state.object.spec.gateway.is_some() && !state.leaving);
    if namespace_ends || users().next().is_none() || is_done_with || is_replaceable {
        Step::RemoveFinalizer
    } else if secret.is_deleting() {
        Step::Report(None, Requeue::After(POLL))
    } else if secret.has_finalizer(CLEANUP) {
        Step::Report(None, Requeue::OnChange)
    } else {
        Step::AddFinalizer
    }
}
