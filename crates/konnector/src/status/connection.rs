//! A Connection's status.

use kbind_api::conditions::{
    CONNECTED, PERMISSION_DENIED, READY, Reason, SCHEMA_IN_SYNC, SECRET_VALID, Setter,
    TOKEN_RENEWED,
};
use kbind_api::core::ConnectionStatus;
use kbind_client::Item;
use kbind_controller::Problem;

use crate::caches::title;
use crate::provider::ConnectionState;
use crate::snapshot::Snapshot;

/// The status to show, and whether it is still transient.
pub fn of_connection(snapshot: &Snapshot, state: &ConnectionState) -> (ConnectionStatus, bool) {
    let mut status = state.object.status.clone().unwrap_or_default();
    status.observed_generation = state.object.metadata.generation;
    status.exported_apis = state.exported_apis();
    let mut connected = (Reason::AsExpected, "the provider answers".to_owned());
    let mut untried = false;
    if let Some((uid, heartbeat)) = state.provider_uid().zip(state.heartbeat()) {
        status.remote_cluster_uid = Some(uid.to_owned());
        status.local_cluster_uid = Some(snapshot.context.cluster.clone());
        status.consumer_id_holder.clone_from(&state.fenced_by);
        if let Some(source) = state.schema_source() {
            status.active_schema_source = Some(source.as_str().to_owned());
        }
        untried = heartbeat.is_untried() && state.problem.is_none() && !state.leaving;
        if let Some(refusal) = heartbeat.refusal() {
            connected = (
                refusal.reason,
                format!("the sync goes on without a heartbeat: {}", refusal.message),
            );
        }
    }

    let unexported = state.offers.as_ref().err();
    let schema = unexported
        .cloned()
        .or_else(|| snapshot.crd_problem(&state.name));
    let secret = snapshot.context.caches.secrets.cache.get(&state.secret());
    let secret_leaves = secret.present().is_some_and(|secret| secret.is_deleting());
    let waiting = (state.leaving || secret_leaves) && snapshot.bindings.any_uses(&state.name);
    let waiting = waiting.then(|| draining(snapshot, state));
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

    let has_gateway = state.object.spec.gateway.is_some();
    let key = snapshot.context.key.get().ok().filter(|_| has_gateway);
    status.public_key = key.map(|key| key.public().to_owned());
    status
        .conditions
        .retain(|it| has_gateway || it.type_ != TOKEN_RENEWED);

    let mut setter = Setter::new(
        &mut status.conditions,
        state.object.metadata.generation,
        jiff::Timestamp::now(),
    );
    report_credentials(state, secret_leaves, &mut setter);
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
    let denial = state.problem.iter().chain(&schema).find(|problem| {
        matches!(
            problem.reason,
            Reason::Forbidden | Reason::Unauthorized | Reason::KeyNotApproved
        )
    });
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

fn report_credentials(state: &ConnectionState, secret_leaves: bool, setter: &mut Setter) {
    Problem::report(
        state.secret_problem.as_ref(),
        setter,
        SECRET_VALID,
        if secret_leaves {
            "the kubeconfig is usable; its Secret is being deleted, and stays until this Connection is gone"
        } else {
            "the kubeconfig is usable"
        },
    );
    if state.object.spec.gateway.is_some() {
        let problem = state
            .renewal_problem
            .as_ref()
            .or(state.secret_problem.as_ref());
        Problem::report(
            problem,
            setter,
            TOKEN_RENEWED,
            "the token is renewed in time",
        );
    }
}

fn draining(snapshot: &Snapshot, state: &ConnectionState) -> Problem {
    let what = if state.leaving {
        "this Connection is being deleted, and keeps working until its bindings are gone".to_owned()
    } else {
        format!(
            "the Secret {} is being deleted, and keeps working until this Connection and its bindings are gone",
            state.secret()
        )
    };
    let bindings = snapshot.bindings.of_connection(&state.name);
    let bindings: Vec<_> = bindings.take(5).map(title).collect();
    let message = format!("{what}: {}", bindings.join(", "));
    Problem::new(Reason::DrainingBindings, message)
}
