//! Whether a live object is ready.

use kbind_api::packages::{DELETE_FAILED, RECONCILE_FAILED, RECONCILE_SUCCEEDED};
use serde_json::Value;

use super::config::WaitRule;
use super::manifest::{Place, text};

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Ready,
    Waiting(String),
    /// It is waited for, but what comes after it may start.
    Unblocking(String),
    Failed(String),
}

type Check = fn(&Value) -> Health;

/// The check of a kind. One that has none is ready at once.
pub fn check_of(place: &Place) -> Option<Check> {
    Some(match (place.group.as_str(), place.kind.as_str()) {
        ("apps", "Deployment") => deployment,
        ("apps", "StatefulSet") => stateful_set,
        ("apps", "DaemonSet") => daemon_set,
        ("batch", "Job") => job,
        ("", "Pod") => pod,
        ("", "Service") => service,
        ("apiregistration.k8s.io", "APIService") => |object| all_true(object, &["Available"]),
        _ if place.is_crd() => |object| all_true(object, &["Established", "NamesAccepted"]),
        _ if place.is_carvel() => carvel,
        _ => return None,
    })
}

pub fn by_rule(rule: &WaitRule, object: &Value) -> Health {
    if let Some(behind) = unobserved(object).filter(|_| rule.supports_observed_generation) {
        return behind;
    }
    let is_current = |found: &&Value| {
        found
            .get("observedGeneration")
            .is_none_or(|it| *it == object["metadata"]["generation"])
    };
    let matching = |verdict: &str| {
        let mut matchers = rule
            .condition_matchers
            .iter()
            .filter(|matcher| matcher[verdict] == true);
        matchers.find_map(|it| {
            condition(object, text(&it["type"]), text(&it["status"])).filter(is_current)
        })
    };
    match (
        matching("failure"),
        matching("success"),
        matching("unblockChanges"),
    ) {
        (Some(found), ..) => Health::Failed(cause(found)),
        (_, Some(_), _) => Health::Ready,
        (.., Some(found)) => Health::Unblocking(cause(found)),
        _ => Health::Waiting("no condition of its wait rule holds".into()),
    }
}

fn condition<'a>(object: &'a Value, kind: &str, status: &str) -> Option<&'a Value> {
    let mut conditions = object["status"]["conditions"].as_array()?.iter();
    conditions.find(|it| it["type"] == kind && it["status"] == status)
}

fn cause(condition: &Value) -> String {
    let words = ["message", "reason", "type"].map(|field| text(&condition[field]));
    words
        .into_iter()
        .find(|word| !word.is_empty())
        .unwrap_or_default()
        .to_owned()
}

fn all_true(object: &Value, kinds: &[&str]) -> Health {
    let missing = kinds
        .iter()
        .find(|kind| condition(object, kind, "True").is_none());
    missing.map_or(Health::Ready, |kind| {
        Health::Waiting(format!("it is not {kind}"))
    })
}

fn unobserved(object: &Value) -> Option<Health> {
    let is_behind = object["status"]["observedGeneration"] != object["metadata"]["generation"];
    is_behind.then(|| Health::Waiting("its controller has not seen it yet".into()))
}

fn count(object: &Value, field: &str) -> i64 {
    object["status"][field].as_i64().unwrap_or_default()
}

/// Ready if each `(have, need, word)` has enough.
fn enough(object: &Value, counts: &[(i64, i64, &str)]) -> Health {
    let short = counts.iter().find(|(have, need, _)| have < need);
    let short = short
        .map(|(have, need, word)| Health::Waiting(format!("{have} of {need} pods are {word}")));
    unobserved(object).or(short).unwrap_or(Health::Ready)
}

fn deployment(object: &Value) -> Health {
    if let Some(stuck) =
        condition(object, "Progressing", "False").filter(|_| unobserved(object).is_none())
    {
        return Health::Failed(cause(stuck));
    }
    let (desired, ready) = (
        object["spec"]["replicas"].as_i64().unwrap_or(1),
        count(object, "readyReplicas"),
    );
    let all = ready + count(object, "unavailableReplicas");
    match (
        enough(
            object,
            &[(ready, desired, "ready"), (ready, all, "available")],
        ),
        condition(object, "ReplicaFailure", "True"),
    ) {
        (Health::Waiting(_), Some(failure)) => Health::Waiting(cause(failure)),
        (health, _) => health,
    }
}

fn stateful_set(object: &Value) -> Health {
    let (spec, desired) = (
        &object["spec"],
        object["spec"]["replicas"].as_i64().unwrap_or(1),
    );
    let partition = spec["updateStrategy"]["rollingUpdate"]["partition"]
        .as_i64()
        .unwrap_or_default();
    let to_update = if spec["updateStrategy"]["type"] == "OnDelete" {
        0
    } else {
        desired - partition
    };
    let updated = (count(object, "updatedReplicas"), to_update, "updated");
    enough(
        object,
        &[
            updated,
            (count(object, "readyReplicas"), desired, "ready"),
            (desired, count(object, "replicas"), "wanted"),
        ],
    )
}

fn daemon_set(object: &Value) -> Health {
    let desired = count(object, "desiredNumberScheduled");
    let available = (
        desired - count(object, "numberUnavailable"),
        desired,
        "available",
    );
    enough(
        object,
        &[
            (count(object, "updatedNumberScheduled"), desired, "updated"),
            available,
        ],
    )
}

fn job(object: &Value) -> Health {
    condition(object, "Failed", "True").map_or_else(
        || all_true(object, &["Complete"]),
        |it| Health::Failed(cause(it)),
    )
}

fn pod(object: &Value) -> Health {
    match text(&object["status"]["phase"]) {
        "Succeeded" => Health::Ready,
        "Running" => all_true(object, &["PodScheduled", "Initialized", "Ready"]),
        phase @ ("Failed" | "Unknown") => Health::Failed(format!("its phase is {phase}")),
        _ => Health::Waiting("it is not running".into()),
    }
}

fn service(object: &Value) -> Health {
    let has_address = object["status"]["loadBalancer"]["ingress"].get(0).is_some();
    if object["spec"]["type"] == "LoadBalancer" && !has_address {
        return Health::Waiting("its load balancer has no address".into());
    }
    Health::Ready
}

fn carvel(object: &Value) -> Health {
    let failed = [RECONCILE_FAILED, DELETE_FAILED]
        .iter()
        .find_map(|kind| condition(object, kind, "True"));
    let failed = failed.map(|found| Health::Failed(cause(found)));
    match condition(object, RECONCILE_SUCCEEDED, "True") {
        _ if object["spec"]["paused"] == true => Health::Ready,
        Some(_) => unobserved(object).unwrap_or(Health::Ready),
        None => unobserved(object)
            .or(failed)
            .unwrap_or(Health::Waiting("it is reconciling".into())),
    }
}
