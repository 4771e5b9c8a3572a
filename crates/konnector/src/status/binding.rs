//! A binding's status.

use kbind_api::conditions::{
    CONFLICTS, CONNECTED, PERMISSION_DENIED, READY, Reason, SYNCED, Setter,
};
use kbind_api::core::{self, BindingStatus, ObjectProblem};
use kbind_client::{Item, Key};
use kbind_controller::Problem;

use crate::caches::title;
use crate::objects::{LISTED_PROBLEMS, SyncCounts};
use crate::routing::{Eligibility, Mode};
use crate::snapshot::{Bound, BoundApi, Snapshot};

const LISTED_STRANDED: usize = 50;

/// The status to show, and whether it is still transient. `note` is what holds up the binding's
/// deletion, or its stranded copies.
pub fn of_binding(
    snapshot: &Snapshot,
    bound: &Bound<'_>,
    note: Option<&Problem>,
) -> (BindingStatus, bool) {
    let mut status = bound.binding.status.clone().unwrap_or_default();
    status.observed_generation = bound.binding.metadata.generation;
    let related = snapshot.related.counts(bound.binding.uid());
    let apis: Vec<_> = bound
        .apis
        .iter()
        .filter(|api| api.listed || !api.is_released())
        .collect();
    status.bound_apis = apis.iter().map(|api| entry(snapshot, bound, api)).collect();
    let all_counts = || {
        apis.iter()
            .filter_map(|api| Some((api.name, api.counts.as_deref()?)))
            .chain([("related resources", &related.objects)])
    };

    let suspended = (bound.mode == Mode::Suspended).then(|| suspension(bound));
    let unconnected = bound.eligibility.problem().or(suspended
        .as_ref()
        .filter(|_| bound.eligibility == Eligibility::Suspended));
    let stopped = apis
        .iter()
        .filter(|api| api.listed || api.is_forbidden())
        .find_map(|api| api.problem().cloned().or_else(|| superseded(api)));
    let stopped = suspended
        .clone()
        .or_else(|| unconnected.cloned())
        .or(stopped)
        .or_else(|| related.problem.clone());
    let refused = all_counts().find_map(|(name, counts)| {
        summary(name, counts.failed, "not synced", counts.failure.as_ref())
    });
    let conflict = all_counts().find_map(|(name, counts)| {
        summary(
            name,
            counts.conflicts,
            "in conflict",
            counts.conflict.as_ref(),
        )
    });
    let denial = stopped
        .clone()
        .filter(|problem| problem.reason == Reason::Forbidden);
    let denial = denial.or_else(|| {
        all_counts().find_map(|(name, counts)| Some(about(name, counts.denial.as_ref()?)))
    });
    let leaving = bound.binding.metadata.deletion_timestamp.is_some();
    let unsynced = stopped
        .as_ref()
        .or(note.filter(|_| !leaving))
        .or(refused.as_ref());
    let unready = note
        .filter(|_| leaving)
        .or(stopped.as_ref())
        .or(denial.as_ref());

    let mut setter = Setter::new(
        &mut status.conditions,
        bound.binding.metadata.generation,
        jiff::Timestamp::now(),
    );
    Problem::report(
        unconnected,
        &mut setter,
        CONNECTED,
        &format!("Connection {} is ready", bound.connection_name()),
    );
    match related.skipped.as_ref().filter(|_| unsynced.is_none()) {
        Some(skipped) => setter.set(SYNCED, true, skipped.reason, &skipped.message),
        None => Problem::report(
            unsynced,
            &mut setter,
            SYNCED,
            "the provider has refused nothing",
        ),
    }
    for (type_, problem, otherwise) in [
        (CONFLICTS, &conflict, "no object is in conflict"),
        (PERMISSION_DENIED, &denial, "no request was denied"),
    ] {
        let (reason, message) = problem
            .as_ref()
            .map_or((Reason::AsExpected, otherwise), |p| (p.reason, &p.message));
        setter.set(type_, problem.is_some(), reason, message);
    }
    Problem::report(unready, &mut setter, READY, "its APIs are being synced");
    super::notice::report(bound, &mut status);
    super::services::report(bound.binding, &mut status);

    let is_pending = |api: &&BoundApi<'_>| {
        let schema = snapshot
            .crd(api.name)
            .and_then(|schema| schema.problem.as_ref());
        api.counts.as_ref().is_some_and(|counts| !counts.is_settled)
            || api
                .problem()
                .into_iter()
                .chain(schema)
                .any(|problem| problem.is_transient)
    };
    let transient = apis.iter().any(is_pending)
        || !related.objects.is_settled
        || unready.is_some_and(|problem| problem.is_transient);
    (status, transient)
}

fn suspension(bound: &Bound<'_>) -> Problem {
    let whose = if bound.binding.spec.suspend {
        "this binding".to_owned()
    } else {
        format!("Connection {}", bound.connection_name())
    };
    Problem::new(
        Reason::Suspended,
        format!("{whose} has spec.suspend set; `kbind resume` lifts it"),
    )
}

fn superseded(api: &BoundApi<'_>) -> Option<Problem> {
    let other = api
        .outranked_by
        .filter(|other| other.connection != api.route.connection && api.route.mode == Mode::Sync)?;
    let message = format!(
        "the older {} sends new objects of {} through Connection {}; this binding syncs only those that it has already",
        title(&other.binding),
        api.name,
        other.connection,
    );
    Some(Problem::new(Reason::Superseded, message))
}

fn about(api: &str, (key, problem): &(Key, Problem)) -> Problem {
    Problem::new(problem.reason, format!("{api} {key}: {}", problem.message))
}

fn summary(api: &str, count: i32, state: &str, first: Option<&(Key, Problem)>) -> Option<Problem> {
    let mut problem = about(api, first?);
    if count > 1 {
        problem.message = format!("{count} are {state}, among them {}", problem.message);
    }
    Some(problem)
}

fn entry(snapshot: &Snapshot, bound: &Bound<'_>, api: &BoundApi<'_>) -> core::BoundApi {
    let (none, schema) = (
        SyncCounts::default(),
        snapshot
            .crd(api.name)
            .filter(|_| !matches!(api.eligibility, Eligibility::Refused(_))),
    );
    let counts = api.counts.as_deref().unwrap_or(&none);
    let related = snapshot.related.failures(bound.binding.uid(), api.name);
    let (conflicts, failed) = (
        counts.conflicts + related.conflicts,
        counts.failed + related.failed,
    );
    let (conflict, failure) = (
        counts.conflict.as_ref().or(related.conflict.as_ref()),
        counts.failure.as_ref().or(related.failure.as_ref()),
    );
    let followed =
        schema.filter(|schema| schema.follows.as_deref() == Some(bound.connection_name()));
    let removed = (!api.listed).then(|| {
        Problem::new(
            Reason::Pending,
            "it was removed from spec.apis, and its objects are being released",
        )
    });
    let problem = removed
        .or_else(|| (api.route.mode == Mode::Suspended).then(|| suspension(bound)))
        .or_else(|| api.problem().cloned())
        .or_else(|| superseded(api))
        .or_else(|| summary(api.name, failed, "not synced", failure))
        .or_else(|| summary(api.name, conflicts, "in conflict", conflict))
        .or_else(|| {
            followed.and_then(|schema| {
                schema
                    .problem
                    .clone()
                    .or_else(|| schema.held_problem(api.name))
            })
        });
    let covered = api
        .outranked_by
        .map(|other| format!("{} syncs these objects", title(&other.binding)));
    let compared = api.route.mode == Mode::Fenced
        && api.counts.is_some()
        && counts.unseen.is_none()
        && counts.unreached.is_none();
    let problems = counts.problems.iter().chain(&related.problems);
    let problems = problems
        .take(LISTED_PROBLEMS)
        .map(|(key, problem)| ObjectProblem {
            namespace: (!key.namespace.is_empty()).then(|| key.namespace.to_string()),
            name: key.name.to_string(),
            reason: problem.reason.to_string(),
            message: problem.message.clone(),
        });
    let deleted = counts.deleted.iter().take(LISTED_STRANDED);
    let deleted = deleted.map(|(key, until)| core::DeletedObject {
        name: key.to_string(),
        until: until.map(Into::into),
    });
    core::BoundApi {
        name: api.name.to_owned(),
        crd_hash: schema.and_then(|schema| schema.hash.clone()),
        synced_count: counts.synced,
        conflict_count: conflicts,
        failed_count: failed,
        stranded_count: counts.recovery.missing,
        stranded: counts
            .stranded
            .iter()
            .take(LISTED_STRANDED)
            .map(ToString::to_string)
            .collect(),
        deleted_count: counts.deleted.len().try_into().unwrap_or(i32::MAX),
        deleted: deleted.collect(),
        reason: Some(
            problem
                .as_ref()
                .map_or(Reason::AsExpected, |problem| problem.reason)
                .to_string(),
        ),
        message: problem.map(|problem| problem.message).or(covered),
        problems: problems.collect(),
        held_schema: followed.and_then(|schema| schema.held.clone()),
        recovery: compared.then_some(counts.recovery),
    }
}
