//! From checks to conditions and Events, and whether the status is worth a write.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kbind_api::conditions::{self, Setter};
use kbind_api::contracts::{CONTRACT_VALID, CheckSummary, Pacto, PactoStatus};
use kbind_controller::Recorder;
use kbind_controller::events::Note;
use kube::Resource;

use crate::checks::{self, Check};
use crate::load;

/// The API server keeps whole seconds.
pub fn now() -> Time {
    let now = Timestamp::now();
    Time(Timestamp::from_second(now.as_second()).unwrap_or(now))
}

/// Completes `status` from the checks. It gives `shown` back if only times would change and that is
/// younger than the interval, and says how long until that ends.
pub fn finish(
    pacto: &Pacto,
    shown: &PactoStatus,
    mut status: PactoStatus,
    checks: &[Check],
) -> (PactoStatus, Duration) {
    let (now, interval) = (now(), pacto.spec.interval());
    status.observed_generation = pacto.metadata.generation;
    status.resolution_policy = load::policy(pacto);
    status.contract_status = Some(checks::compliance(checks, pacto.spec.workload().is_some()));
    status.conditions = checks
        .iter()
        .filter_map(|it| conditions::find(&shown.conditions, it.condition).cloned())
        .collect();
    let mut setter = Setter::new(&mut status.conditions, status.observed_generation, now.0);
    let mut summary = CheckSummary::default();
    for check in checks {
        setter.set_foreign(check.condition, check.holds, &check.reason, &check.message);
        summary.total += 1;
        summary.passed += i32::from(check.holds == Some(true));
        summary.failed += i32::from(check.holds == Some(false));
    }
    status
        .conditions
        .sort_by_key(|it| checks.iter().position(|check| check.condition == it.type_));
    status.summary = Some(summary);
    let age = shown
        .last_reconciled_at
        .as_ref()
        .map(|it| Timestamp::now().duration_since(it.0).unsigned_abs());
    match age.filter(|age| *age < interval && timeless(shown) == timeless(&status)) {
        Some(age) => (shown.clone(), interval.saturating_sub(age)),
        None => (
            PactoStatus {
                last_reconciled_at: Some(now),
                ..status
            },
            interval,
        ),
    }
}

fn timeless(status: &PactoStatus) -> PactoStatus {
    let mut status = PactoStatus {
        last_reconciled_at: None,
        ..status.clone()
    };
    let probes = status
        .endpoints
        .iter_mut()
        .flat_map(|it| [&mut it.health, &mut it.metrics]);
    probes.flatten().for_each(|probed| probed.latency_ms = None);
    status
}

/// Writes an Event for each check that has begun to fail, or fails for a new reason.
pub async fn announce(recorder: &Recorder, pacto: &Pacto, shown: &PactoStatus, checks: &[Check]) {
    for check in checks.iter().filter(|it| it.holds == Some(false)) {
        let (old, is_contract) = (
            conditions::find(&shown.conditions, check.condition),
            check.condition == CONTRACT_VALID,
        );
        if old.is_some_and(|old| {
            old.reason == check.reason && (!is_contract || old.message == check.message)
        }) {
            continue;
        }
        let reason = if is_contract {
            "ContractInvalid"
        } else {
            "ValidationFailed"
        };
        let message = format!("{}: {}", check.condition, check.message);
        recorder
            .publish_once(
                pacto.object_ref(&()),
                check.condition,
                Note::warning(reason, &message),
            )
            .await;
    }
}
