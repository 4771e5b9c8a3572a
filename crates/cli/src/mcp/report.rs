//! An instance, as an agent is told of it.

use kbind_api::conditions::{OBJECT_SYNCED, READY};
use kbind_api::core::{Direction, RelatedKind};
use kbind_api::names::annotation::CONFLICT;
use kbind_jsonpath::Template;
use serde::Serialize;
use serde_json::{Value, json};

use super::service::Service;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum State {
    /// The provider has not reported on these values yet.
    Pending,
    NotReady,
    Ready,
    /// It has a status, but no Ready condition to judge it by.
    Reported,
    /// kbind cannot bring it to the provider.
    NotSynced,
    Deleting,
}

impl State {
    /// The state, and the message that explains it.
    pub fn of(object: &Value) -> (Self, Option<&str>) {
        let (metadata, status) = (&object["metadata"], &object["status"]);
        let conditions = || status["conditions"].as_array().into_iter().flatten();
        let condition = |name| conditions().find(|condition| condition["type"] == name);
        let is_old = |report: &Value| {
            report["observedGeneration"]
                .as_i64()
                .is_some_and(|seen| Some(seen) < metadata["generation"].as_i64())
        };
        let unsynced = condition(OBJECT_SYNCED).filter(|c| c["status"] == "False" && !is_old(c));
        let (state, message) = match (unsynced, condition(READY)) {
            _ if metadata["deletionTimestamp"].is_string() => (Self::Deleting, &Value::Null),
            (Some(unsynced), _) => (Self::NotSynced, &unsynced["message"]),
            _ if metadata["annotations"][CONFLICT].is_string() => {
                (Self::NotSynced, &metadata["annotations"][CONFLICT])
            }
            (_, ready) if is_old(status) || ready.is_some_and(is_old) => {
                (Self::Pending, &Value::Null)
            }
            (_, Some(ready)) if ready["status"] == "True" => (Self::Ready, &ready["message"]),
            (_, Some(ready)) => (Self::NotReady, &ready["message"]),
            _ if status.as_object().is_some_and(|status| !status.is_empty()) => {
                (Self::Reported, &Value::Null)
            }
            _ => (Self::Pending, &Value::Null),
        };
        (
            state,
            message.as_str().filter(|message| !message.is_empty()),
        )
    }

    /// Whether waiting is likely to change it.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Pending | Self::NotReady | Self::Deleting)
    }
}

/// One row of a list.
pub fn summary(service: &Service, object: &Value) -> Value {
    let (metadata, (state, message)) = (&object["metadata"], State::of(object));
    without_nulls(json!({
        "template": service.detail.export.name,
        "kind": service.api.kind,
        "namespace": metadata["namespace"],
        "name": metadata["name"],
        "createdAt": metadata["creationTimestamp"],
        "state": state,
        "message": message,
    }))
}

pub fn whole(service: &Service, object: &Value) -> Value {
    let mut report = summary(service, object);
    report["values"] = service.values(object);
    report["status"] = object["status"].clone();
    for (key, kind) in [
        ("secrets", RelatedKind::Secrets),
        ("configMaps", RelatedKind::ConfigMaps),
    ] {
        let names = delivered(service, kind, object);
        if !names.is_empty() {
            report[key] = names.into();
        }
    }
    without_nulls(report)
}

/// The names under which the service delivers for this object, once it has something.
fn delivered(service: &Service, kind: RelatedKind, object: &Value) -> Vec<String> {
    let rules = service.detail.related_rules.iter();
    let rules =
        rules.filter(|rule| rule.resource == kind && rule.direction == Direction::FromProvider);
    let mut names = Vec::new();
    for selector in rules.filter_map(|rule| rule.selector.as_ref()) {
        names.extend(selector.names.clone());
        let references = selector
            .references
            .iter()
            .filter(|reference| reference.api == service.api.name);
        let templates = references.filter_map(|reference| Template::parse(&reference.name).ok());
        names.extend(templates.flat_map(|template| template.expand(object).unwrap_or_default()));
    }
    names
}

pub fn without_nulls(mut answer: Value) -> Value {
    if let Some(fields) = answer.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    answer
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_is_ready_only_as_of_its_current_values() {
        let ready =
            |status, seen| json!({"type": "Ready", "status": status, "observedGeneration": seen});
        let refused = json!({"type": OBJECT_SYNCED, "status": "False"});
        for (status, expected) in [
            (json!(null), State::Pending),
            (json!({"phase": "Up"}), State::Reported),
            (
                json!({"phase": "Up", "observedGeneration": 1}),
                State::Pending,
            ),
            (json!({"conditions": [ready("True", 1)]}), State::Pending),
            (json!({"conditions": [ready("False", 2)]}), State::NotReady),
            (json!({"conditions": [ready("True", 2)]}), State::Ready),
            (
                json!({"conditions": [ready("True", 2), refused]}),
                State::NotSynced,
            ),
        ] {
            let object = json!({"metadata": {"generation": 2}, "status": status});
            assert_eq!(State::of(&object).0, expected, "{status}");
        }
    }
}
