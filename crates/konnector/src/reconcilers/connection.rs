//! Reconciles one Connection: its finalizer, the end of a take-over, its status and `autoBind`.

use kbind_api::core::ConnectionStatus;
use kbind_api::names::annotation::TAKE_OVER;
use kbind_api::names::finalizer::CLEANUP;
use kbind_client::{Item, Key};
use kbind_controller::{Outcome, Requeue};
use serde_json::json;

use super::auto_bind;
use super::execute::{POLL, Report, Step, execute};
use crate::changes::Mark;
use crate::snapshot::{ConnectionEntry, SharedSnapshot, Snapshot};
use crate::status;

pub async fn reconcile(shared: &SharedSnapshot, key: Key) -> Outcome {
    // A ClusterBinding that cannot be written must not keep the Connection from saying how it is.
    let auto_bound = auto_bind::reconcile(shared, &key).await;
    let own = Mark::Connection(key.name.clone());
    let observe = |snapshot: &Snapshot| {
        let entry = snapshot.connection_entry(&key.name)?;
        let state = &entry.state;
        (state.in_shard && !state.unreadable).then(|| (state.object.clone(), plan(snapshot, entry)))
    };
    let writer = &shared.context.caches.connections.writer;
    let outcome = execute(writer, async || shared.read_own(&own, observe).await).await;
    auto_bound.and(outcome)
}

fn plan(snapshot: &Snapshot, entry: &ConnectionEntry) -> Step<ConnectionStatus> {
    let (state, connection) = (&entry.state, &entry.state.object);
    if snapshot.may_remove_finalizer(state) {
        return Step::RemoveFinalizer;
    }
    if !state.leaving && !connection.has_finalizer(CLEANUP) {
        return Step::AddFinalizer;
    }
    if state.take_over().is_some() && snapshot.has_taken_back(state) {
        return Step::Patch(json!({"metadata": {"annotations": {TAKE_OVER: null}}}));
    }
    let (status, is_transient) = status::of_connection(snapshot, state);
    let blank = ConnectionStatus::default();
    let shown = connection.status.as_ref().unwrap_or(&blank);
    // Nothing syncs until the status has pinned the clusters' identities.
    let pins = status.remote_cluster_uid != shown.remote_cluster_uid && state.is_ready();
    let report = Report {
        status,
        shown,
        shown_conditions: &shown.conditions,
        generation: connection.metadata.generation,
        is_transient: is_transient && !pins,
        is_suspended: connection.spec.suspend,
    };
    let requeue = Requeue::from((state.leaving || state.just_taken_over).then_some(POLL));
    report.into_step(&entry.transient_since, requeue)
}
