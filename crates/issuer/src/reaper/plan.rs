//! From heartbeats and dates to the reaper's steps, with no client or clock.

use std::time::Duration;

use jiff::Timestamp;
use kbind_api::conditions::{self, READY, Reason, STALE, Setter};
use kbind_api::iam::Grant;
use kbind_api::names::{annotation, label};
use kbind_client::{Item, Object};
use kube::ResourceExt;

use super::heartbeat::Heartbeat;
use super::silence::Activity;
use crate::identity::Tenant;
use crate::kind::Kind;
use crate::settings::Reaper;
use crate::step::{Action, Step};

pub fn deletion(kind: Kind, object: &impl Item, message: &str) -> Step {
    Step::on(kind, object, Action::Delete).with_event(
        kind,
        object,
        Reason::Reaped,
        message.to_owned(),
    )
}

fn older_than(then: Timestamp, span: Duration, now: Timestamp) -> bool {
    Duration::try_from(now.duration_since(then)).is_ok_and(|age| age > span)
}

/// The next step for one Grant: its condition, then its annotation, then its deletion.
pub fn judge(
    grant: &Grant,
    heartbeats: &[&Heartbeat],
    now: Timestamp,
    activity: Activity,
    settings: &Reaper,
) -> Option<Step> {
    let old = grant
        .status
        .as_ref()
        .filter(|status| status.token_secret.is_some() || grant.uses_keys())?;
    if grant.metadata.deletion_timestamp.is_some() || !grant.spec.is_approved() {
        return None;
    }
    let newest = heartbeats.iter().filter_map(|heartbeat| heartbeat.at).max();
    // A Lease may be left from an earlier Grant of this name, so readiness counts beside it.
    let readiness = conditions::find(&old.conditions, READY)?;
    let ready = readiness.last_transition_time.0;
    let stale = activity != Activity::Active
        && older_than(newest.map_or(ready, |at| at.max(ready)), settings.ttl, now);
    if stale && activity == Activity::Unknown {
        return None;
    }
    // A consumer that the provider has locked out cannot show that it is there.
    let has_dead_token = old.token_replaced_at.as_ref().is_some_and(|replaced| {
        let mut times = heartbeats
            .iter()
            .map(|heartbeat| heartbeat.renewed.min(heartbeat.at).or(heartbeat.at));
        times.all(|at| at <= Some(replaced.0))
    });
    let is_locked_out = heartbeats.iter().any(|it| it.is_token_overdue);
    let is_unserved = [
        Reason::Pending,
        Reason::ProvisioningFailed,
        Reason::Contested,
    ]
    .iter()
    .any(|reason| readiness.reason == reason.as_str());

    let mut status = old.clone();
    let (reason, mut message) = match newest {
        _ if !stale => (Reason::AsExpected, String::new()),
        Some(at) => (
            Reason::LeaseExpired,
            format!("the last heartbeat was at {at:.0}"),
        ),
        None => (
            Reason::NoLease,
            format!("no konnector has sent a heartbeat since {ready:.0}"),
        ),
    };
    if stale && has_dead_token {
        message.push_str(
            "; its token was replaced, so it is not revoked before its tenant has bound again",
        );
    }
    if stale && is_locked_out {
        message.push_str("; the gateway had stopped giving it tokens, so it is not revoked");
    }
    Setter::new(&mut status.conditions, grant.metadata.generation, now)
        .set(STALE, stale, reason, &message);
    Step::status(Kind::Grant, grant, Some(old), &status).or_else(|| {
        if stale != grant.annotations().contains_key(annotation::STALE_SINCE) {
            let since = conditions::find(&status.conditions, STALE)
                .filter(|_| stale)
                .map(|c| &c.last_transition_time);

            return Some(Step::on(
                Kind::Grant,
                grant,
                Action::annotate(annotation::STALE_SINCE, &since),
            ));
        }
        (stale && settings.revoke && !has_dead_token && !is_locked_out && !is_unserved)
            .then(|| deletion(Kind::Grant, grant, &format!("revoked: {message}")))
    })
}

/// Whether a tenant namespace has been retained for longer than `span`.
pub fn is_long_retained(namespace: &Object, now: Timestamp, span: Duration) -> bool {
    let since = namespace
        .annotations
        .get(annotation::RETAINED_SINCE)
        .and_then(|since| since.parse().ok());
    // The namespace itself must be that old too, since a restore brings it back before its content.
    let created = namespace.created;
    // A home namespace has no record of APIs, and stays as the record of its tenant.
    namespace
        .annotations
        .get(annotation::GRANTED_APIS)
        .is_some()
        && namespace.labels.get(label::RETAINED).is_some()
        && Tenant::on(namespace).is_some()
        && !namespace.is_deleting()
        && since.is_some_and(|since| older_than(since, span, now))
        && created.is_some_and(|created| older_than(created, span, now))
}
