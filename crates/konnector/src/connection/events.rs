//! Events on consumer objects.

use http::Method;
use k8s_openapi::api::core::v1::{Event, ObjectReference};
use kbind_api::names::manager;
use kbind_runtime::events::{self, Note};
use kbind_runtime::rest::{self, escape};
use kube::Client;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::store::Resource;

/// An Event of ours. Writing one with the same `key` again leaves one.
pub fn about(object: ObjectReference, key: &str, note: Note<'_>) -> Event {
    events::build(manager::KONNECTOR, object, key, note)
}

/// A failure is only logged: an Event never decides anything.
pub async fn write(client: &Client, event: &Event) {
    let resource = Resource::of::<Event>(client);
    let namespace = event.metadata.namespace.as_deref().unwrap_or_default();
    let mut outcome = resource.create::<IgnoredAny>(namespace, json!(event)).await;
    if outcome
        .as_ref()
        .is_err_and(kbind_runtime::failure::Failure::is_conflict)
    {
        let name = event.metadata.name.as_deref().unwrap_or_default();
        let url = format!("{}/{}", resource.query(namespace).path, escape(name));
        let patch = json!({"count": event.count, "lastTimestamp": event.last_timestamp, "message": event.message});
        outcome = rest::send(
            client,
            Method::PATCH,
            &url,
            rest::MERGE_PATCH,
            patch.to_string().into_bytes(),
        )
        .await;
    }
    if let Some(failure) = outcome
        .err()
        .filter(|failure| !failure.is_terminating_namespace())
    {
        tracing::warn!(namespace, "cannot write an Event: {failure}");
    }
}
