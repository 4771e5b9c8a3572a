//! The end of a binding: its objects first, then its related copies, then its claims.

use kbind_api::conditions::Reason;
use kbind_client::Item;
use kbind_controller::Problem;

use super::claims::{all_have_drained, without_copies};
use crate::changes::Mark;
use crate::queues::{Queues, add};
use crate::routing::{Mode, drains};
use crate::snapshot::{Bound, BoundApi, Snapshot};

const WAY_OUT: &str = "to stop waiting and keep everything, set spec.deletionPolicy: Orphan";

/// What a deleted binding still waits for.
pub fn blocker(snapshot: &Snapshot, queues: &Queues, bound: &Bound<'_>) -> Option<Problem> {
    let waiting = |message: String| {
        let way_out = if drains(bound.binding) {
            format!("; {WAY_OUT}")
        } else {
            String::new()
        };
        Some(Problem::new(
            Reason::DrainingObjects,
            format!("{message}{way_out}"),
        ))
    };
    if bound.mode == Mode::Suspended
        && (!bound.is_drained() || !bound.binding.spec.related_resources.is_empty())
    {
        return waiting(
            "nothing is deleted while spec.suspend is set, here or on the Connection".to_owned(),
        );
    }
    if let Some(api) = bound.apis.iter().find(|api| !api.is_released()) {
        return waiting(objects(api));
    }
    // The place says where at the provider its copies are. A binding with none has never written any.
    let state = bound.connection.filter(|state| {
        state.place.is_some() && matches!(bound.mode, Mode::Drain | Mode::Paused)
    })?;
    let related = snapshot.related.counts(bound.binding.uid());
    // Rules that were removed may have left copies, unless the provider is not there to be asked.
    let has_related = !bound.binding.spec.related_resources.is_empty()
        || bound
            .eligibility
            .problem()
            .is_none_or(|problem| problem.is_transient);
    if has_related && !related.is_drained {
        let failure = related.objects.failure.as_ref().map(|(_, problem)| problem);
        let cause = bound
            .eligibility
            .problem()
            .or(related.problem.as_ref())
            .or(failure);
        return waiting(format!(
            "waiting for its related copies to go{}",
            because(cause)
        ));
    }

    // Should the provider die meanwhile, the binding stops draining and leaves its claims.
    let claims = state.claims().filter(|_| bound.mode == Mode::Drain)?;
    // This comes first because it spares each departing binding a look at all the others.
    if !claims.may_grow() && (claims.is_release_refused.get() || claims.namespaces().is_empty()) {
        return None;
    }
    if !all_have_drained(snapshot, &state.name) {
        return None;
    }
    if let Some(until) = claims.may_land_until() {
        let changes = &snapshot.context.changes;
        changes.at(Mark::Progress(bound.binding.key()), until);
    }
    if !claims.may_grow() {
        let releasable = without_copies(snapshot, &state.name, claims.namespaces());
        if releasable.is_empty() {
            return None;
        }
        add(&queues.claims, &state.name);
    }
    waiting("releasing its NamespaceClaims".to_owned())
}

fn because(cause: Option<&Problem>) -> String {
    cause
        .filter(|problem| !problem.is_transient)
        .map(|problem| format!(": {}", problem.message))
        .unwrap_or_default()
}

fn objects(api: &BoundApi<'_>) -> String {
    let name = api.name;
    let Some((counts, first)) = api
        .counts
        .as_ref()
        .and_then(|counts| Some((counts, counts.remaining.first()?)))
    else {
        return format!(
            "waiting for the objects of {name}{}",
            because(api.problem())
        );
    };
    let cause = api
        .problem()
        .or(counts.failure.as_ref().map(|(_, problem)| problem));
    let cause = match cause {
        None if api.route.mode == Mode::Drain => {
            ", which a finalizer at the provider may hold".to_owned()
        }
        _ => because(cause),
    };
    format!(
        "waiting for {} of {name}, such as {first}{cause}",
        counts.remaining.len()
    )
}
