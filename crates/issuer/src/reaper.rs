//! From heartbeats to `Stale`, and from there, if the admin has opted in, to deletions.
//!
//! Every verdict rests on live lists. Silence counts only while the reaper could have heard a
//! heartbeat itself: after its start or an outage it waits a full TTL. And it must have seen a
//! Grant's Leases stand still for that long, since a restore or a wrong clock makes their dates lie.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use kbind_api::conditions::{self, READY, Reason, STALE, Setter};
use kbind_api::iam::Grant;
use kbind_api::names::{self, annotation, label};
use kbind_client::Failure;
use kbind_client::untrusted::Untrusted;
use kbind_client::watch::{self, Query};
use kube::ResourceExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::cache::tenant_of;
use crate::execute::write;
use crate::object::{Kind, Object, collection};
use crate::settings::Reaper;
use crate::step::{Action, Step};
use crate::tenant::{Tenant, concerns_grant};
use crate::unreadable::Head;
use crate::{Context, exported, metrics};

pub async fn run(context: &Context) {
    let settings = &context.settings.reaper;
    if !settings.enabled {
        return;
    }
    let (mut uptime, mut silences) = (ApiUptime::default(), Silences::new());
    loop {
        sleep(settings.interval).await;
        let _timer = metrics::RECONCILE_SECONDS
            .with_label_values(&["reaper"])
            .start_timer();
        if let Err(failure) = sweep(context, &mut uptime, &mut silences).await {
            tracing::warn!("the reaper cannot list, and will wait a full TTL again: {failure}");
            uptime = ApiUptime::default();
        }
    }
}

/// The first and the last of an unbroken run of answers from the API server.
#[derive(Default)]
struct ApiUptime(Option<(Instant, Instant)>);

impl ApiUptime {
    /// Notes an answer, and says whether the run has lasted a TTL. A server that hangs breaks the
    /// run just as one that refuses does.
    fn answered(&mut self, now: Instant, last_failure: Option<Instant>, settings: &Reaper) -> bool {
        let unbroken = self.0.filter(|(first, last)| {
            now - *last <= settings.interval + settings.ttl / 2
                && last_failure.is_none_or(|at| at < *first)
        });
        let first = unbroken.map_or(now, |(first, _)| first);
        self.0 = Some((first, now));
        now - first >= settings.ttl
    }
}

async fn list<T: DeserializeOwned>(context: &Context, query: Query) -> Result<Vec<T>, Failure> {
    let mut items = Vec::new();
    watch::list(&context.client, &query, |item| items.push(item)).await?;
    Ok(items)
}

/// Since when a Grant and its Leases have stood still.
struct Silence {
    state: String,
    since: Instant,
    /// False while the reaper has seen no other state.
    follows_change: bool,
}

/// By the Grant's UID.
type Silences = HashMap<Option<String>, Silence>;

/// What the reaper has itself seen of a Grant's consumer within the last TTL.
#[derive(Clone, Copy, PartialEq)]
enum Activity {
    Active,
    Silent,
    /// It has not been listening for that long.
    Unknown,
}

impl Silence {
    fn after(earlier: Option<Self>, grant: &Grant, heartbeats: &[&Heartbeat]) -> Self {
        let versions: Vec<_> = heartbeats
            .iter()
            .map(|heartbeat| &heartbeat.version)
            .collect();
        let token = grant.status.as_ref().map(|status| &status.token_secret);
        let state = json!([grant.metadata.generation, token, versions]);
        let state = names::digest(state.to_string(), 16);
        match earlier {
            Some(earlier) if earlier.state == state => earlier,
            earlier => Self {
                state,
                since: Instant::now(),
                follows_change: earlier.is_some(),
            },
        }
    }

    fn activity(&self, now: Instant, may_act: bool, ttl: Duration) -> Activity {
        match now.saturating_duration_since(self.since) >= ttl {
            true if may_act => Activity::Silent,
            false if self.follows_change => Activity::Active,
            _ => Activity::Unknown,
        }
    }
}

async fn sweep(
    context: &Context,
    uptime: &mut ApiUptime,
    silences: &mut Silences,
) -> Result<(), Failure> {
    let settings = &context.settings.reaper;
    // Taken first, so that a slow list makes no heartbeat look older.
    let (now, began) = (Timestamp::now(), Instant::now());
    let all: Vec<Untrusted<Grant>> = list(context, Query::new(Kind::Grant.collection(""))).await?;
    let all: Vec<_> = all.into_iter().filter_map(|grant| grant.object).collect();
    let mut heartbeats = Vec::new();
    let leases = Query::new(collection("coordination.k8s.io/v1", "leases", ""));
    watch::list(&context.client, &leases, |lease: Lease| {
        heartbeats.extend(Heartbeat::of(lease));
    })
    .await?;
    let may_act = uptime.answered(
        Instant::now(),
        context.cache.grants.last_failure(),
        settings,
    );
    let mut earlier = std::mem::take(silences);
    for grant in &all {
        let heartbeats = heartbeats_of(grant, &all, &heartbeats);
        let silence = Silence::after(earlier.remove(&grant.uid()), grant, &heartbeats);
        let activity = silence.activity(began, may_act, settings.ttl);
        silences.insert(grant.uid(), silence);
        let Some(step) = judge(grant, &heartbeats, now, activity, settings) else {
            continue;
        };
        if reap(context, &step).await && settings.delete_boundary {
            delete_boundary(context, grant).await?;
        }
    }
    if may_act && !settings.delete_empty_after.is_zero() {
        for namespace in context.cache.objects(Kind::Namespace).under("kbind-") {
            if is_long_retained(&namespace, now, settings.delete_empty_after)
                && is_empty(context, &namespace).await
            {
                let message = "deleted: it was retained and empty for --reaper-delete-empty-after";
                reap(
                    context,
                    &deletion(Kind::Namespace, &namespace.metadata, message),
                )
                .await;
            }
        }
    }
    Ok(())
}

/// Takes a step, and says whether that deleted something.
async fn reap(context: &Context, step: &Step) -> bool {
    let deleted = write(context, step).await.is_ok() && step.action == Action::Delete;
    if deleted {
        metrics::REAPED
            .with_label_values(&[&step.id.kind.to_string()])
            .inc();
    }
    deleted
}

fn deletion(kind: Kind, metadata: &kube::api::ObjectMeta, message: &str) -> Step {
    Step::on(kind, metadata, Action::Delete).announcing(
        kind,
        metadata,
        Reason::Reaped,
        message.to_owned(),
    )
}

/// A Lease, read so loosely that none can be unreadable.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Lease {
    metadata: LeaseMetadata,
    spec: Dated,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LeaseMetadata {
    namespace: String,
    resource_version: String,
    annotations: HashMap<String, String>,
    managed_fields: Vec<Dated>,
}

#[derive(Default, Deserialize)]
struct Dated {
    #[serde(alias = "renewTime")]
    time: Option<String>,
}

impl Dated {
    fn at(&self) -> Option<Timestamp> {
        self.time.as_ref()?.parse().ok()
    }
}

struct Heartbeat {
    namespace: String,
    connection: Option<String>,
    version: String,
    /// By the API server's clock, if that is known.
    at: Option<Timestamp>,
    /// By the consumer's clock, which a restore does not move.
    renewed: Option<Timestamp>,
}

impl Heartbeat {
    fn of(Lease { mut metadata, spec }: Lease) -> Option<Self> {
        let written = metadata.managed_fields.iter().filter_map(Dated::at).max();
        let connection = metadata.annotations.remove(annotation::CONNECTION);
        metadata.namespace.starts_with("kbind-").then(|| Self {
            namespace: metadata.namespace,
            connection: connection.filter(|name| name.len() <= names::MAX_NAME),
            version: metadata.resource_version,
            at: written.or(spec.at()),
            renewed: spec.at(),
        })
    }
}

fn heartbeats_of<'a>(
    grant: &Grant,
    all: &[Grant],
    heartbeats: &'a [Heartbeat],
) -> Vec<&'a Heartbeat> {
    let (name, hash) = (grant.name_any(), tenant_of(grant));
    let home = names::home_namespace(&hash);
    let neighbours = all.iter().filter(|other| {
        let status = other.status.as_ref();
        status.is_some_and(|status| status.namespace.as_ref() == Some(&home))
    });
    let neighbours: Vec<_> = neighbours.map(ResourceExt::name_any).collect();
    let ours = heartbeats.iter().filter(|heartbeat| {
        heartbeat.namespace == home
            && concerns_grant(heartbeat.connection.as_deref(), &name, &neighbours, &hash)
    });
    ours.collect()
}

fn older_than(then: Timestamp, span: Duration, now: Timestamp) -> bool {
    Duration::try_from(now.duration_since(then)).is_ok_and(|age| age > span)
}

/// The next step for one Grant: its condition, then its annotation, then its deletion.
fn judge(
    grant: &Grant,
    heartbeats: &[&Heartbeat],
    now: Timestamp,
    activity: Activity,
    settings: &Reaper,
) -> Option<Step> {
    let old = grant
        .status
        .as_ref()
        .filter(|status| status.token_secret.is_some())?;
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
    Setter::new(&mut status.conditions, grant.metadata.generation, now)
        .set(STALE, stale, reason, &message);
    Step::status(Kind::Grant, &grant.metadata, Some(old), &status).or_else(|| {
        if stale != grant.annotations().contains_key(annotation::STALE_SINCE) {
            let since = conditions::find(&status.conditions, STALE)
                .filter(|_| stale)
                .map(|c| &c.last_transition_time);
            let note = json!({"annotations": {annotation::STALE_SINCE: since}});
            return Some(Step::on(
                Kind::Grant,
                &grant.metadata,
                Action::Metadata(note),
            ));
        }
        (stale && settings.revoke && !has_dead_token && !is_unserved)
            .then(|| deletion(Kind::Grant, &grant.metadata, &format!("revoked: {message}")))
    })
}

/// Deletes the namespaces of a reaped Grant's tenant, unless the tenant has another Grant.
async fn delete_boundary(context: &Context, reaped: &Grant) -> Result<(), Failure> {
    let tenant = Tenant::of_grant(reaped);
    let labels = format!("{}={}", label::IDENTITY, tenant_of(reaped));
    let query = Query {
        labels,
        metadata_only: true,
        ..Query::new(Kind::Namespace.collection(""))
    };
    // The tenant's own task is labelling these namespaces just now, which can fail a deletion.
    for _ in 0..5 {
        let grants: Vec<Head> = list(context, Query::new(Kind::Grant.collection(""))).await?;
        if grants.iter().any(|grant| {
            grant.tenant() == Some(tenant) && grant.metadata.deletion_timestamp.is_none()
        }) {
            break;
        }
        let mut namespaces: Vec<Object> = list(context, query.clone()).await?;
        namespaces
            .retain(|namespace| Tenant::on(namespace) == Some(tenant) && !namespace.is_deleting());
        if namespaces.is_empty() {
            break;
        }
        for namespace in namespaces {
            let message = format!(
                "deleted with its tenant's last Grant, {}",
                reaped.name_any()
            );
            reap(
                context,
                &deletion(Kind::Namespace, &namespace.metadata, &message),
            )
            .await;
        }
    }
    Ok(())
}

fn is_long_retained(namespace: &Object, now: Timestamp, span: Duration) -> bool {
    let since = namespace
        .annotation(annotation::RETAINED_SINCE)
        .and_then(|since| since.parse().ok());
    // A restore brings the mark back before the content.
    let created = namespace.metadata.creation_timestamp.as_ref();
    // A home namespace has no record of APIs, and stays as the record of its tenant.
    namespace.annotation(annotation::GRANTED_APIS).is_some()
        && namespace.label(label::RETAINED).is_some()
        && Tenant::on(namespace).is_some()
        && !namespace.is_deleting()
        && since.is_some_and(|since| older_than(since, span, now))
        && created.is_some_and(|created| older_than(created.0, span, now))
}

/// A list that fails shows nothing, so it counts as not empty.
async fn is_empty(context: &Context, namespace: &Object) -> bool {
    let Context { client, cache, .. } = context;
    for api in namespace.granted_apis() {
        if exported::count(client, cache, api, namespace.name()).await != Ok(0) {
            return false;
        }
    }
    exported::count_at(
        client,
        collection("v1", "persistentvolumeclaims", namespace.name()),
    )
    .await
        == Ok(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Settings;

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
                .filter(|now| {
                    uptime.answered(at(*now), failed.filter(|f| f < now).map(at), &settings)
                })
                .min()
        };
        assert_eq!(first_to_act(&mut (0..99), None), Some(30));
        assert_eq!(first_to_act(&mut (0..99), Some(10)), Some(41));
        assert_eq!(first_to_act(&mut (0..10).chain(50..99), None), Some(80));
    }

    #[test]
    fn a_consumers_wrong_clock_does_not_date_its_heartbeat() {
        let lease = json!({
            "metadata": {"namespace": home(), "managedFields": [{"time": at(50)}]},
            "spec": {"renewTime": "1970-01-01T00:01:00.000000Z"},
        });
        assert_eq!(
            Heartbeat::of(serde_json::from_value(lease).unwrap())
                .unwrap()
                .at,
            Some(at(50))
        );
    }
}
