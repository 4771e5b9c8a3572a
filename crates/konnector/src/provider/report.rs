//! A Connection's writes: its Lease, its claims, its finalizer and its status.

use std::collections::BTreeMap;
use std::time::Duration;

use kbind_api::conditions::{
    CONNECTED, PERMISSION_DENIED, READY, Reason, SCHEMA_IN_SYNC, SECRET_VALID, Setter,
};
use kbind_api::core::{Connection, ConnectionStatus};
use kbind_api::names::annotation;
use kbind_controller::{Lookup, Problem};
use serde_json::json;
use tokio::time::Instant;

use super::session::Live;
use super::{ConnectionState, secret};
use crate::binding::{self, Bound};
use crate::manager::Snapshot;
use crate::store::resources;

/// How long a take-over waits for objects that stay pending.
const TAKE_BACK: Duration = Duration::from_mins(1);

pub fn reconcile(snapshot: &Snapshot<'_>, state: &ConnectionState, bindings: &[&Bound<'_>]) {
    let (context, connection) = (snapshot.context, &state.object);
    let (cache, resource) = (
        &context.caches.connections.cache,
        resources::of::<Connection>(&context.client),
    );
    let deleting = connection.metadata.deletion_timestamp.is_some();
    if deleting && (state.is_finished() || context.caches.is_uninstalling(&resource)) {
        context.set_finalizer(cache, resource, connection, false);
        return;
    }
    let taken_back = state
        .live
        .as_ref()
        .is_some_and(|live| keep_alive(snapshot, state, live, bindings));
    if state.unreadable {
        return;
    }
    if !deleting && !context.set_finalizer(cache, resource.clone(), connection, true) {
        return;
    }
    if taken_back && state.take_over().is_some() {
        return context.patch(
            cache,
            resource,
            connection,
            json!({"metadata": {"annotations": {annotation::TAKE_OVER: null}}}),
        );
    }

    let (status, transient) = status(snapshot, state);
    let shown = connection.status.clone().unwrap_or_default();
    // The sync waits for the pins.
    let pins = status.remote_cluster_uid != shown.remote_cluster_uid && state.is_ready();
    let suspended = connection.spec.suspend;
    if !(transient && !pins && context.keeps_status(&**connection, &shown.conditions, suspended))
        && status != shown
    {
        context.write_status(cache, resource, connection, &status);
    }
}

/// Asks for the writes at the provider. True once a take-over has done its work.
fn keep_alive(
    snapshot: &Snapshot<'_>,
    state: &ConnectionState,
    live: &Live,
    bindings: &[&Bound<'_>],
) -> bool {
    let context = snapshot.context;
    live.events.follow(context);
    if let Some(holder) = &state.fenced_by {
        if state.take_over() == Some(holder) && !state.object.spec.suspend {
            live.heartbeat.take_over(context, holder);
        }
        return false;
    }
    if state.leaving && state.bindings.is_empty() {
        // Which copies the Lease fences cannot be told before exports and claims are known.
        let claims = live
            .provider
            .claims
            .as_ref()
            .and_then(super::claims::Claims::problem);
        let unknown = state
            .offers
            .as_ref()
            .err()
            .into_iter()
            .chain(&claims)
            .any(|problem| problem.is_transient);
        if !live.heartbeat.has_parted() && !unknown {
            live.heartbeat.part(context, exported(state));
        }
        return false;
    }

    let since = state
        .taking_back
        .then(|| live.taking_back.get().unwrap_or_else(Instant::now));
    live.taking_back.set(since);
    let taken_back = since.is_some_and(|since| {
        state.is_ready()
            && bindings
                .iter()
                .all(|bound| bound.has_caught_up(since.elapsed() > TAKE_BACK))
    });
    let apis = bindings.iter().flat_map(|bound| &bound.apis);
    let schemas: BTreeMap<_, _> = apis
        .filter_map(|api| Some((api.name, snapshot.schemas.hash(api.name)?)))
        .collect();
    live.heartbeat.beat(context, &schemas, taken_back);

    if let Some(claims) = live
        .provider
        .claims
        .as_ref()
        .filter(|_| bindings.iter().any(|bound| bound.is_active()))
    {
        let mut unused = claims.namespaces();
        unused.retain(|namespace| matches!(context.caches.namespace(namespace), Lookup::Absent));
        binding::release_claims(snapshot, &live.provider, bindings, unused);
    }
    taken_back
}

fn exported(state: &ConnectionState) -> Vec<kbind_api::core::ExportedApi> {
    match &state.offers {
        Ok(offers) => offers.values().map(|offer| offer.api.clone()).collect(),
        Err(_) => state
            .object
            .status
            .iter()
            .flat_map(|status| status.exported_apis.clone())
            .collect(),
    }
}

/// The status to show, and whether it is still transient.
fn status(snapshot: &Snapshot<'_>, state: &ConnectionState) -> (ConnectionStatus, bool) {
    let mut status = state.object.status.clone().unwrap_or_default();
    status.observed_generation = state.object.metadata.generation;
    status.exported_apis = exported(state);
    let mut connected = (Reason::AsExpected, "the provider answers".to_owned());
    let mut untried = false;
    if let Some(live) = &state.live {
        status.remote_cluster_uid = Some(live.identity.uid.clone());
        status.local_cluster_uid = Some(snapshot.context.cluster.clone());
        status.consumer_id_holder.clone_from(&state.fenced_by);
        if let Some(source) = live.exports.active() {
            status.active_schema_source = Some(source.as_str().to_owned());
        }
        untried = live.heartbeat.is_untried() && state.problem.is_none() && !state.leaving;
        if let Some(refusal) = live.heartbeat.refusal() {
            connected = (
                refusal.reason,
                format!("the sync goes on without a heartbeat: {}", refusal.message),
            );
        }
    }

    let unexported = state.offers.as_ref().err();
    let schema = unexported
        .cloned()
        .or_else(|| snapshot.schemas.problem_of(state.name()));
    let secret_leaves = secret::find(snapshot.context, &state.object)
        .is_some_and(|secret| secret.metadata.deletion_timestamp.is_some());
    let waiting = (state.leaving || secret_leaves) && !state.bindings.is_empty();
    let waiting = waiting.then(|| draining(state));
    let suspended = state.object.spec.suspend.then(|| {
        Problem::new(
            Reason::Suspended,
            "spec.suspend is set; `kbind resume` lifts it",
        )
    });
    let unready = [
        waiting.as_ref(),
        state.problem.as_ref(),
        unexported,
        suspended.as_ref(),
    ]
    .into_iter()
    .flatten()
    .next();

    let mut setter = Setter::new(
        &mut status.conditions,
        state.object.metadata.generation,
        jiff::Timestamp::now(),
    );
    Problem::report(
        state.secret_problem.as_ref(),
        &mut setter,
        SECRET_VALID,
        if secret_leaves {
            "the kubeconfig is usable; its Secret is being deleted, and stays until this Connection is gone"
        } else {
            "the kubeconfig is usable"
        },
    );
    match &state.problem {
        Some(problem) => setter.set(CONNECTED, false, problem.reason, &problem.message),
        None => setter.set(CONNECTED, true, connected.0, &connected.1),
    }
    Problem::report(
        schema.as_ref(),
        &mut setter,
        SCHEMA_IN_SYNC,
        "the CRDs here are as the schema policy asks",
    );
    let denial = state
        .problem
        .iter()
        .chain(&schema)
        .find(|problem| matches!(problem.reason, Reason::Forbidden | Reason::Unauthorized));
    match denial {
        Some(denial) => setter.set(PERMISSION_DENIED, true, denial.reason, &denial.message),
        None => setter.set(
            PERMISSION_DENIED,
            false,
            Reason::AsExpected,
            "no request that it needs was denied",
        ),
    }
    Problem::report(
        unready,
        &mut setter,
        READY,
        "bindings can use this Connection",
    );
    let transient = untried
        || state
            .problem
            .iter()
            .chain(&schema)
            .any(|problem| problem.is_transient);
    (status, transient)
}

fn draining(state: &ConnectionState) -> Problem {
    let what = if state.leaving {
        "this Connection is being deleted, and keeps working until its bindings are gone".to_owned()
    } else {
        format!(
            "the Secret {} is being deleted, and keeps working until this Connection and its bindings are gone",
            secret::key(&state.object)
        )
    };
    let bindings: Vec<_> = state.bindings.iter().take(5).map(binding::title).collect();
    let message = format!("{what}: {}", bindings.join(", "));
    Problem::new(Reason::DrainingBindings, message)
}
