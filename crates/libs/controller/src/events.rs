//! Kubernetes Events, which `kubectl describe` shows under their object.
//!
//! kube-runtime's `Recorder` is not used, because for six minutes it repeats the first message of
//! a reason in place of a new one.

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kbind_api::names;
use kbind_client::{Api, Failure, Item, Target};
use kbind_text::shorten;
use kube::Client;
use kube::api::ObjectMeta;
use serde::de::IgnoredAny;
use serde_json::json;

const MAX_MESSAGE: usize = 1024;

/// What happened.
#[derive(Clone, Copy, Debug)]
pub struct Note<'a> {
    pub warning: bool,
    pub reason: &'a str,
    pub message: &'a str,
}

impl<'a> Note<'a> {
    pub fn warning(reason: &'a str, message: &'a str) -> Self {
        Self {
            warning: true,
            reason,
            message,
        }
    }

    pub fn normal(reason: &'a str, message: &'a str) -> Self {
        Self {
            warning: false,
            reason,
            message,
        }
    }
}

/// Writes the Events of one service. A failure is only logged, since an Event never decides
/// anything.
#[derive(Clone)]
pub struct Recorder(Api);

impl Recorder {
    pub fn new(client: &Client, component: &'static str) -> Self {
        Self(Api::of::<Event>(client, component))
    }

    /// Writes a new Event about `object`.
    pub async fn publish(&self, object: ObjectReference, note: Note<'_>) {
        self.publish_once(object, &fastrand::u64(..).to_string(), note)
            .await;
    }

    /// Writes an Event, or brings up to date the one that the object has under this `key`.
    pub async fn publish_once(&self, object: ObjectReference, key: &str, note: Note<'_>) {
        self.write(&self.build(object, key, note)).await;
    }

    /// The Event that [`Self::publish_once`] would write, for a caller that has more to set.
    pub fn build(&self, object: ObjectReference, key: &str, note: Note<'_>) -> Event {
        let (now, component) = (Time(jiff::Timestamp::now()), self.0.manager());
        let uid = object.uid.as_deref().unwrap_or_default();
        let name = object.name.as_deref().unwrap_or_default();
        let name = format!("{name}.{}", names::digest(format!("{uid}\n{key}"), 16));
        // Kubernetes keeps the Events of cluster-scoped objects in `default`.
        let namespace = object.namespace.as_deref().unwrap_or("default");
        Event {
            metadata: ObjectMeta {
                name: Some(names::fit(&name, names::MAX_NAME)),
                namespace: Some(namespace.to_owned()),
                ..ObjectMeta::default()
            },
            involved_object: object,
            type_: Some(if note.warning { "Warning" } else { "Normal" }.to_owned()),
            reason: Some(note.reason.to_owned()),
            message: Some(shorten(note.message, MAX_MESSAGE).into_owned()),
            source: Some(EventSource {
                component: Some(component.to_owned()),
                host: None,
            }),
            reporting_component: Some(component.to_owned()),
            count: Some(1),
            first_timestamp: Some(now.clone()),
            last_timestamp: Some(now),
            ..Event::default()
        }
    }

    pub async fn write(&self, event: &Event) {
        let key = event.key();
        let mut outcome = self.0.create::<IgnoredAny>(&key.namespace, event).await;
        if outcome.as_ref().is_err_and(Failure::is_conflict) {
            let patch = json!({"count": event.count, "lastTimestamp": event.last_timestamp, "message": event.message});
            // With no UID, this is whichever Event has the name.
            outcome = self.0.patch(Target::from(event).any_version(), patch).await;
        }
        if let Some(failure) = outcome
            .err()
            .filter(|failure| !failure.is_terminating_namespace())
        {
            tracing::warn!(event = %key, reason = event.reason, "cannot write an Event: {failure}");
        }
    }
}
