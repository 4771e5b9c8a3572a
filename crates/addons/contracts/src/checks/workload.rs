//! The checks of a contract's `runtime` against a workload's spec.

use kbind_api::contracts::WorkloadKind::{CronJob, Deployment, Job, StatefulSet};
use kbind_contract::{Contract, Runtime, remote};

use super::Check;
use crate::observed::Workload;

pub fn all(contract: &Contract, workload: &Workload) -> Vec<Check> {
    let (Some(runtime), seen) = (&contract.runtime, &workload.runtime) else {
        return Vec::new();
    };
    let grace = runtime.lifecycle.graceful_shutdown_seconds.map(|seconds| {
        let seen = seen.termination_grace_period_seconds.map(|it| {
            (
                it == i64::from(seconds),
                format!("terminationGracePeriodSeconds is {it}"),
            )
        });
        compare(
            "GracefulShutdownMatch",
            "runtime.lifecycle.gracefulShutdownSeconds",
            &seconds.to_string(),
            seen.ok_or("the pods have no grace period"),
        )
    });
    let image = contract.service.image.as_ref().map(|image| {
        let seen = seen.container_images.first().map(|it| {
            (
                is_same_image(&image.r#ref, it),
                format!("the first container has {it}"),
            )
        });
        compare(
            "ImageMatch",
            "service.image.ref",
            &image.r#ref,
            seen.ok_or("the pods have no container"),
        )
    });
    let delay = runtime
        .health
        .as_ref()
        .and_then(|it| it.initial_delay_seconds)
        .map(|seconds| {
            let seen = seen.health_probe_initial_delay_seconds.map(|it| {
                (
                    it == seconds,
                    format!("the first container's probe waits {it} s"),
                )
            });
            compare(
                "HealthTimingMatch",
                "runtime.health.initialDelaySeconds",
                &seconds.to_string(),
                seen.ok_or("the first container has no readiness or liveness probe"),
            )
        });
    let strategy = runtime
        .lifecycle
        .upgrade_strategy
        .as_deref()
        .map(|declared| strategy(declared, workload));
    [
        Some(kind(runtime, workload)),
        Some(state(runtime, workload)),
        strategy,
        grace,
        image,
        delay,
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// `seen` says whether the workload agrees and what it has, or else what it lacks.
fn compare(
    condition: &'static str,
    path: &str,
    declared: &str,
    seen: Result<(bool, String), &str>,
) -> Check {
    let (holds, reason, seen) = match seen {
        Ok((true, seen)) => (true, "Match", seen),
        Ok((false, seen)) => (false, "Mismatch", seen),
        Err(lack) => (false, "Missing", lack.to_owned()),
    };
    let link = if holds { "and" } else { "but" };
    Check::new(
        condition,
        holds,
        reason,
        format!("{path} is {declared}, {link} {seen}"),
    )
}

fn kind(runtime: &Runtime, Workload { kind, .. }: &Workload) -> Check {
    let holds = matches!(
        (runtime.workload.as_str(), kind),
        ("service", Deployment | StatefulSet) | ("job", Job) | ("scheduled", CronJob)
    );
    compare(
        "WorkloadTypeMatch",
        "runtime.workload",
        &runtime.workload,
        Ok((holds, format!("the workload is a {kind:?}"))),
    )
}

fn state(runtime: &Runtime, workload: &Workload) -> Check {
    let (model, durability, has_claim) = (
        runtime.state.r#type.as_str(),
        runtime.state.persistence.durability.as_str(),
        workload.runtime.has_pvc,
    );
    let holds = (model != "stateful" || workload.kind == StatefulSet)
        && (durability != "persistent" || has_claim)
        && (model != "stateless" || !has_claim);
    let seen = format!(
        "the workload is a {:?} {} a PersistentVolumeClaim",
        workload.kind,
        if has_claim { "with" } else { "without" }
    );
    compare(
        "StateModelMatch",
        "runtime.state",
        &format!("{model} and {durability}"),
        Ok((holds, seen)),
    )
}

fn strategy(declared: &str, Workload { kind, runtime, .. }: &Workload) -> Check {
    const CONDITION: &str = "UpgradeStrategyMatch";
    let (field, seen) = match kind {
        Deployment => ("strategy", runtime.deployment_strategy.as_str()),
        StatefulSet => (
            "podManagementPolicy",
            runtime.pod_management_policy.as_str(),
        ),
        _ => {
            return Check::new(
                CONDITION,
                true,
                "Skipped",
                format!("a {kind:?} has no upgrade strategy"),
            );
        }
    };
    let holds = matches!(
        (declared, seen),
        ("rolling", "RollingUpdate") | ("recreate", "Recreate") | ("ordered", "OrderedReady")
    );
    compare(
        CONDITION,
        "runtime.lifecycle.upgradeStrategy",
        declared,
        Ok((holds, format!("the {kind:?}'s {field} is {seen}"))),
    )
}

/// A declared image without a tag or a digest stands for every one of its repository.
fn is_same_image(declared: &str, running: &str) -> bool {
    let (Ok(declared), Ok(running)) = (remote::reference(declared), remote::reference(running))
    else {
        return false;
    };
    let implied = running.digest.is_none().then_some("latest");
    declared.name() == running.name()
        && match (&declared.digest, declared.tag.as_deref()) {
            (Some(_), _) => declared.digest == running.digest,
            (None, Some(tag)) => running.tag.as_deref().or(implied) == Some(tag),
            (None, None) => true,
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn images_are_compared_in_full_and_a_port_is_no_tag() {
        let digest = kbind_oci::digest("");
        for (declared, running, is_same) in [
            ("redis:7", "docker.io/library/redis:7", true),
            ("redis", "redis:7", true),
            ("redis:latest", "redis", true),
            ("redis:7", "redis", false),
            ("redis:7", &format!("redis:7@{digest}"), true),
            ("redis:latest", &format!("redis@{digest}"), false),
            (&format!("redis@{digest}"), "redis:7", false),
            ("r.example.com:5000/app", "r.example.com:5000/app:2", true),
            ("r.example.com:5000/app", "r.example.com:5001/app", false),
            ("team/redis", "redis", false),
        ] {
            assert_eq!(
                is_same_image(declared, running),
                is_same,
                "{declared} {running}"
            );
        }
    }
}
