//! Renews, takes over or removes one Connection's Lease at its provider.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use kbind_api::core::ExportedApi;
use kbind_controller::{Outcome, Requeue, Retry};
use serde_json::json;
use tokio::time::Instant;

use super::execute::POLL;
use crate::changes::Mark;
use crate::provider::{Beat, Claims, ConnectionState, Heartbeat, Report};
use crate::snapshot::{SharedSnapshot, Snapshot};

enum Step {
    Renew(Beat),
    /// Take the consumer ID from this cluster.
    TakeOver(String),
    /// Remove the Lease, unless it still fences copies of these APIs.
    Remove(Vec<ExportedApi>),
}

pub async fn reconcile(shared: &SharedSnapshot, name: Arc<str>) -> Outcome {
    let plan = |snapshot: &Snapshot| plan(snapshot, snapshot.connection(&name)?);
    let Some((heartbeat, step)) = shared.read(plan).await else {
        return Ok(Requeue::OnChange);
    };
    let outcome = match step {
        Step::Renew(beat) => heartbeat.beat(beat).await,
        Step::TakeOver(from) => heartbeat.take_over(&from).await,
        Step::Remove(apis) => heartbeat.remove(&apis).await,
    };
    shared.context.changes.now(Mark::Connection(name.clone()));
    outcome?;
    // A step that is still needed has not had its effect, so it backs off like one that has failed.
    match shared.read(plan).await {
        Some(_) => Err(Retry::default()),
        None => Ok(Requeue::OnChange),
    }
}

fn plan(snapshot: &Snapshot, state: &ConnectionState) -> Option<(Rc<Heartbeat>, Step)> {
    let heartbeat = state
        .heartbeat()
        .filter(|_| !snapshot.may_remove_finalizer(state))?;
    let step = if let Some(holder) = &state.fenced_by {
        let is_asked = state.take_over() == Some(holder) && !state.object.spec.suspend;
        is_asked.then(|| Step::TakeOver(holder.clone()))?
    } else if state.leaving && !snapshot.bindings.any_uses(&state.name) {
        // Which copies the Lease fences cannot be told before exports and claims are known.
        let claims = state.claims().and_then(Claims::problem);
        let mut unknown = state.offers.as_ref().err().into_iter().chain(&claims);
        let is_due = !heartbeat.is_removed() && !unknown.any(|problem| problem.is_transient);
        is_due.then(|| Step::Remove(state.exported_apis()))?
    } else {
        if state.just_taken_over {
            let changes = &snapshot.context.changes;
            changes.at(Mark::Lease(state.name.clone()), Instant::now() + POLL);
        }
        let apis = snapshot.bindings.apis_of(&state.name);
        let hashes: BTreeMap<_, _> = apis
            .filter_map(|api| Some((api, snapshot.crd(api)?.hash.as_ref()?)))
            .collect();
        let report = Report {
            schemas: json!(hashes).to_string(),
            not_syncing: snapshot.bindings.why_not_syncing(&state.name),
        };
        Step::Renew(heartbeat.next_beat(report, snapshot.has_taken_back(state))?)
    };
    Some((heartbeat.clone(), step))
}
