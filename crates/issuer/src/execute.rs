//! Writes a plan's steps, and waits until the cache shows them.

use std::time::Duration;

use futures::{StreamExt, stream};
use http::Method;
use kbind_api::conditions::Reason;
use kbind_api::names::manager::ISSUER;
use kbind_client::Failure;
use kbind_client::backoff::Backoff;
use kbind_client::rest;
use kbind_controller::events::{Note, Recorder};
use kube::Client;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::attempts::{Attempts, RETRY};
use crate::object::{Id, Kind, Object, fields};
use crate::step::{Action, Event, Failures, Step};
use crate::{Context, exported, metrics, tenant};

/// A pass stays this short so that a revocation never waits long behind it.
const STEPS_PER_RECONCILE: usize = 32;
pub const IN_FLIGHT: usize = 8;
const CACHE_DEADLINE: Duration = Duration::from_secs(2);

/// Runs one controller's plans.
pub struct Executor {
    attempts: Attempts,
    /// For a cache that does not show our writes.
    backoff: Backoff,
}

impl Default for Executor {
    fn default() -> Self {
        Self {
            attempts: Attempts::default(),
            backoff: RETRY,
        }
    }
}

impl Executor {
    pub fn failures(&self) -> Failures {
        self.attempts.failures()
    }

    /// Takes the first steps, and says when to plan again; `None` when all is done.
    pub async fn run(&mut self, context: &Context, steps: Vec<Step>) -> Option<Duration> {
        let (mut steps, next) = self.attempts.schedule(steps);
        if steps.is_empty() {
            self.backoff.reset();
            return next.map(|next| next.saturating_duration_since(Instant::now()));
        }
        steps.truncate(STEPS_PER_RECONCILE);
        let mut outcomes = stream::iter(steps)
            .map(|step| async move { (write(context, &step).await, step) })
            .buffer_unordered(IN_FLIGHT);
        let (mut unseen, mut settled, mut has_failed) = (Vec::new(), Vec::new(), false);
        while let Some((outcome, step)) = outcomes.next().await {
            match outcome {
                // It changed nothing, as when a webhook undoes it.
                Ok(version) if version.is_some() && version == step.version => settled.push(step),
                Ok(_) => unseen.push(step),
                Err(failure) => {
                    self.attempts
                        .failed(&step, &failure, is_race(&step, &failure));
                    has_failed = true;
                }
            }
        }
        for step in unseen.iter().chain(&settled) {
            self.attempts.succeeded(step);
        }
        // The next plan counts namespaces against limits, so it must see these writes.
        let deadline = Instant::now() + CACHE_DEADLINE;
        loop {
            let shown = |step: &mut Step| context.cache.version(&step.id) != step.version;
            settled.extend(unseen.extract_if(.., shown));
            if unseen.is_empty() || Instant::now() >= deadline {
                break;
            }
            sleep(Duration::from_millis(3)).await;
        }
        for step in &settled {
            if let Some(fight) = self.attempts.settled(step) {
                announce(context, &fight).await;
            }
        }
        Some(if has_failed || !settled.is_empty() {
            Duration::ZERO
        } else {
            self.backoff.failed()
        })
    }
}

/// Whether the plan was merely out of date.
fn is_race(step: &Step, failure: &Failure) -> bool {
    let gone = step.version.is_some() && failure.is_absent(&step.id.kind.plural(), &step.id.name);
    gone || failure.is_conflict()
}

/// The `resourceVersion` that a write left its object with, where the answer says.
type Outcome = Result<Option<String>, Failure>;

/// Takes one step, with its log line, metric and Event.
pub async fn write(context: &Context, step: &Step) -> Outcome {
    let outcome = send(context, step).await;
    let verb = step.action.verb();
    let result = match &outcome {
        Ok(_) => "ok",
        Err(failure) if is_race(step, failure) => "conflict",
        Err(failure) => {
            tracing::warn!("cannot {verb} {}: {failure}", step.id);
            "error"
        }
    };
    tracing::debug!(result, "{verb} {}", step.id);
    metrics::WRITES
        .with_label_values(&[&step.id.kind.to_string(), result])
        .inc();
    if let (Ok(_), Some(event)) = (&outcome, &step.event) {
        announce(context, event).await;
    }
    outcome
}

/// Logs an Event and publishes it.
pub async fn announce(context: &Context, event: &Event) {
    let about = event.about.name.as_deref().unwrap_or_default();
    let warning = !matches!(
        event.reason,
        Reason::Issued | Reason::TokenRetired | Reason::AccessEnded | Reason::Reaped
    );
    if warning {
        tracing::warn!(reason = %event.reason, about, "{}", event.message);
    } else {
        tracing::info!(reason = %event.reason, about, "{}", event.message);
    }
    let note = Note {
        warning,
        reason: event.reason.as_str(),
        message: &event.message,
    };
    Recorder::new(&context.client, ISSUER)
        .publish(event.about.clone(), note)
        .await;
}

async fn send(context: &Context, step: &Step) -> Outcome {
    let (client, id) = (&context.client, &step.id);
    match &step.action {
        Action::Apply(object) => {
            let mut object = object.clone();
            // Others create these too. With version 1, the apply succeeds only as a create.
            if matches!(id.kind, Kind::Namespace | Kind::ConfigMap) {
                object["metadata"]["resourceVersion"] =
                    step.version.as_deref().unwrap_or("1").into();
                if let Some(uid) = &step.uid {
                    object["metadata"]["uid"] = uid.as_str().into();
                }
            }
            let url = format!("{}?fieldManager={ISSUER}&force=true", id.path());
            call(client, Method::PATCH, &url, rest::APPLY_PATCH, &object).await
        }
        Action::Create(object) => {
            call(client, Method::POST, &id.collection(), rest::JSON, object).await
        }
        Action::Merge(patch) => merge(client, step, "", patch.clone()).await,
        Action::Metadata(metadata) => merge(client, step, "", json!({"metadata": metadata})).await,
        Action::Status(status) => put_status(client, id, step.version.as_deref(), status).await,
        Action::Delete => {
            // Deleting these two is a verdict on the very state that was read.
            let version = step
                .version
                .as_ref()
                .filter(|_| matches!(id.kind, Kind::Namespace | Kind::Grant));
            let options = json!({"preconditions": {"uid": step.uid, "resourceVersion": version}});
            call(client, Method::DELETE, &id.path(), rest::JSON, &options).await
        }
        Action::FillQuota => fill_quota(context, id).await,
        Action::Revoke { home } => tenant::revoke(context, step, home.as_deref())
            .await
            .map(|()| None),
    }
}

#[derive(Deserialize)]
struct Answer {
    #[serde(default)]
    metadata: Version,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    resource_version: Option<String>,
}

pub async fn call(
    client: &Client,
    method: Method,
    url: &str,
    content_type: &str,
    body: &Value,
) -> Outcome {
    let body = body.to_string().into_bytes();
    let answer: Answer = rest::send(client, method, url, content_type, body).await?;
    Ok(answer.metadata.resource_version)
}

/// Sends a merge patch to the very state of the object that `step` rests on.
pub async fn merge(client: &Client, step: &Step, subresource: &str, mut patch: Value) -> Outcome {
    patch["metadata"]["resourceVersion"] = json!(step.version);
    let url = format!("{}{subresource}?fieldManager={ISSUER}", step.id.path());
    call(client, Method::PATCH, &url, rest::MERGE_PATCH, &patch).await
}

async fn put_status(client: &Client, id: &Id, version: Option<&str>, status: &Value) -> Outcome {
    let patch = json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
        {"op": "add", "path": "/status", "value": status},
    ]);
    let url = format!("{}/status?fieldManager={ISSUER}", id.path());
    call(client, Method::PATCH, &url, rest::JSON_PATCH, &patch).await
}

/// A quota is not enforced until its status has the limits, and refuses everything until its status
/// has the usage. For a new CRD the quota controller takes minutes to get there, so we count first.
async fn fill_quota(context: &Context, id: &Id) -> Outcome {
    let client = &context.client;
    let quota: Object = rest::get(client, &id.path()).await?;
    let body = quota.body();
    let hard = &body["spec"]["hard"];
    let mut used = json!({});
    for (key, _) in fields(hard) {
        let counted = &body["status"]["used"][key];
        used[key] = match key.strip_prefix("count/") {
            _ if !counted.is_null() => counted.clone(),
            Some(tenant::LEASES) => {
                let leases =
                    crate::object::collection("coordination.k8s.io/v1", "leases", &id.namespace);
                exported::count_at(client, leases).await?.to_string().into()
            }
            Some(tenant::CLAIMS) => {
                exported::count_at(client, Kind::NamespaceClaim.collection(&id.namespace))
                    .await?
                    .to_string()
                    .into()
            }
            Some(api) => exported::count(client, &context.cache, api, &id.namespace)
                .await?
                .to_string()
                .into(),
            None => continue,
        };
    }
    put_status(
        client,
        id,
        quota.metadata.resource_version.as_deref(),
        &json!({"hard": hard, "used": used}),
    )
    .await
}

/// Waits until `woken` or, if there is one, the end of `delay`.
pub async fn rest_until(woken: impl Future, delay: Option<Duration>) {
    match delay {
        Some(Duration::ZERO) => tokio::task::yield_now().await,
        Some(delay) => drop(tokio::time::timeout(delay, woken).await),
        None => drop(woken.await),
    }
}
