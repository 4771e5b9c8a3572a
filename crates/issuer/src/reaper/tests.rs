use std::time::Duration;

use jiff::Timestamp;
use kbind_api::iam::Grant;
use kbind_api::names;
use kbind_client::Object;
use serde_json::json;
use tokio::time::Instant;

use super::heartbeat::{Heartbeat, heartbeats_of};
use super::plan::judge;
use super::silence::{Activity, ApiUptime};
use crate::settings::Settings;
use crate::step::Action;

fn at(minute: i64) -> Timestamp {
    Timestamp::from_second(minute * 60).unwrap()
}

fn home() -> String {
    names::home_namespace(&names::tenant_hash("alice", None))
}

fn grant(name: &str) -> Grant {
    serde_json::from_value(json!({
            "metadata": {"name": name},
            "spec": {"identity": {"subject": "alice"}, "exportName": "e", "apis": []},
            "status": {"namespace": home(), "tokenSecret": "t", "conditions": [
                {"type": "Ready", "status": "True", "reason": "AsExpected", "message": "", "lastTransitionTime": at(0)}
            ]},
        }))
        .unwrap()
}

/// The reason of `Stale` on the Grant `a` after an hour, given one heartbeat.
fn verdict(namespace: &str, connection: &str, minute: i64, may_act: bool) -> Option<String> {
    let all = [grant("a"), grant("b")];
    let heartbeat = Heartbeat {
        is_token_overdue: false,
        namespace: namespace.to_owned(),
        connection: Some(connection.to_owned()),
        version: String::new(),
        at: Some(at(minute)),
        renewed: None,
    };
    let step = judge(
        &all[0],
        &heartbeats_of(&all[0], &all, &[heartbeat]),
        at(60),
        if may_act {
            Activity::Silent
        } else {
            Activity::Unknown
        },
        &Settings::of(&["--enable-reaper"]).reaper,
    )?;
    let Action::Status(status) = step.action else {
        panic!("the condition comes first")
    };
    status["conditions"][1]["reason"]
        .as_str()
        .map(str::to_owned)
}

#[test]
fn only_a_grants_own_heartbeats_keep_it_fresh() {
    assert_eq!(verdict(&home(), "a", 31, true).unwrap(), "AsExpected");
    assert_eq!(
        verdict(&home(), "named-by-hand", 31, true).unwrap(),
        "AsExpected"
    );
    assert_eq!(verdict(&home(), "a", 29, true).unwrap(), "LeaseExpired");
    assert_eq!(verdict(&home(), "b", 59, true).unwrap(), "NoLease");
    assert_eq!(
        verdict("kbind-0123456789", "a", 59, true).unwrap(),
        "NoLease"
    );
}

#[test]
fn nothing_is_marked_until_the_reaper_has_listened_for_a_ttl() {
    assert_eq!(verdict(&home(), "a", 0, false), None);
}

#[test]
fn a_failure_or_a_hang_starts_the_wait_again() {
    let (start, settings) = (Instant::now(), Settings::of(&["--enable-reaper"]).reaper);
    let first_to_act = |minutes: &mut dyn Iterator<Item = u64>, failed: Option<u64>| {
        let (mut uptime, at) = (ApiUptime::default(), |minute| {
            start + Duration::from_mins(minute)
        });
        minutes
            .filter(|now| uptime.answered(at(*now), failed.filter(|f| f < now).map(at), &settings))
            .min()
    };
    assert_eq!(first_to_act(&mut (0..99), None), Some(30));
    assert_eq!(first_to_act(&mut (0..99), Some(10)), Some(41));
    assert_eq!(first_to_act(&mut (0..10).chain(50..99), None), Some(80));
}

#[test]
fn a_consumers_wrong_clock_does_not_date_its_heartbeat() {
    let lease = json!({
        "metadata": {"namespace": home(), "name": "a", "managedFields": [{"time": at(50)}]},
        "spec": {"renewTime": "1970-01-01T00:01:00.000000Z"},
    });
    assert_eq!(
        Heartbeat::of(&Object::from_value(&lease).unwrap())
            .unwrap()
            .at,
        Some(at(50))
    );
}

#[test]
fn a_grant_with_keys_is_revoked_unless_the_gateway_had_locked_its_cluster_out() {
    for is_token_overdue in [false, true] {
        let mut grant = grant("a");
        grant.spec.credentials = Some(kbind_api::catalog::Credentials::ClusterKey);
        let status = grant.status.as_mut().unwrap();
        (status.token_secret, status.isolation) =
            (None, Some(kbind_api::catalog::Isolation::Tenant));
        grant.metadata.annotations = Some(
            [(
                kbind_api::names::annotation::STALE_SINCE.to_owned(),
                String::new(),
            )]
            .into(),
        );
        let heartbeat = Heartbeat {
            is_token_overdue,
            namespace: home(),
            connection: None,
            version: String::new(),
            at: Some(at(1)),
            renewed: None,
        };
        let settings = Settings::of(&["--enable-reaper", "--reaper-revoke"]).reaper;
        let step = |grant: &Grant| judge(grant, &[&heartbeat], at(60), Activity::Silent, &settings);
        let Some(Action::Status(status)) = step(&grant).map(|it| it.action) else {
            panic!("the condition comes first")
        };
        grant.status = serde_json::from_value(status).unwrap();
        let is_revoked = step(&grant).is_some_and(|it| matches!(it.action, Action::Delete));
        assert_eq!(is_revoked, !is_token_overdue);
    }
}
