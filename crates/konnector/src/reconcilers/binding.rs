//! Reconciles one Binding or ClusterBinding: its finalizer and its status.

use kbind_api::core::BindingStatus;
use kbind_api::names::finalizer::CLEANUP;
use kbind_client::{Item, Key};
use kbind_controller::{Outcome, Requeue};

use super::execute::{POLL, Report, Step, execute};
use super::{stranded, unbind};
use crate::changes::Mark;
use crate::queues::Queues;
use crate::routing::Mode;
use crate::snapshot::{Bound, SharedSnapshot, Snapshot};
use crate::status;

pub async fn reconcile(shared: &SharedSnapshot, key: Key) -> Outcome {
    let own = Mark::Binding(key.clone());
    let observe = |snapshot: &Snapshot| {
        let bound = snapshot.bound(&key)?;
        (bound.is_in_shard() && !bound.entry.unreadable).then(|| {
            (
                bound.binding.clone(),
                plan(snapshot, &shared.queues, &bound),
            )
        })
    };
    let writer = &shared.context.caches.binding_kind(&key).writer;
    execute(writer, async || shared.read_own(&own, observe).await).await
}

fn plan(snapshot: &Snapshot, queues: &Queues, bound: &Bound<'_>) -> Step<BindingStatus> {
    let binding = bound.binding;
    let (note, requeue) = if binding.is_deleting() {
        let Some(blocker) = unbind::blocker(snapshot, queues, bound) else {
            return Step::RemoveFinalizer;
        };
        (Some(blocker), Requeue::After(POLL))
    } else if binding.has_finalizer(CLEANUP) {
        (stranded::request(queues, bound), Requeue::OnChange)
    } else {
        return Step::AddFinalizer;
    };
    let (status, is_transient) = status::of_binding(snapshot, bound, note.as_ref());
    let blank = BindingStatus::default();
    let shown = binding.status.as_ref().unwrap_or(&blank);
    let report = Report {
        status,
        shown,
        shown_conditions: &shown.conditions,
        generation: binding.metadata.generation,
        is_transient,
        is_suspended: bound.mode == Mode::Suspended,
    };
    report.into_step(&bound.entry.transient_since, requeue)
}
