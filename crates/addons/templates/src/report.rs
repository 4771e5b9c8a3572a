//! The status of an instance, from how its reconcile ended.

use jiff::Timestamp;
use kbind_api::conditions::{Condition, READY, Reason, Setter};
use kbind_api::templates::InstanceStatus;
use kbind_api::templates::condition::{PRUNED, RESOURCES_READY, STALLED, UP_TO_DATE, VALID};
use kbind_client::{Class, Failure};
use kbind_controller::Retry;
use kbind_controller::apply::ApplyError;
use kbind_graph::{Blueprint, FieldError};
use serde_json::{Map, Value, json};

use crate::row::Row;

/// The phases are in order from best to worst. An instance shows the first verdict of the worst
/// phase that it met.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Ready,
    Pending,
    Failed,
    /// Failed before any resource was looked at.
    Invalid,
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub phase: Phase,
    pub reason: Reason,
    pub message: String,
    /// What has left the graph and still exists.
    pub pruning: Aside,
    /// Why it does not run the latest revision.
    pub lag: Aside,
}

/// A condition that does not bear on `Ready`, and is present only while it is false.
#[derive(Clone, Debug)]
pub enum Aside {
    /// This reconcile has not looked.
    Unknown,
    Done,
    Left(Reason, String),
}

impl Verdict {
    pub const READY: Self = Self {
        phase: Phase::Ready,
        reason: Reason::AsExpected,
        message: String::new(),
        pruning: Aside::Unknown,
        lag: Aside::Unknown,
    };

    pub fn new(phase: Phase, reason: Reason, message: impl Into<String>) -> Self {
        Self {
            phase,
            reason,
            message: message.into(),
            pruning: Aside::Unknown,
            lag: Aside::Unknown,
        }
    }

    pub fn pending(message: impl Into<String>) -> Self {
        Self::new(Phase::Pending, Reason::Pending, message)
    }

    pub fn broken(message: impl Into<String>) -> Self {
        Self::new(Phase::Failed, Reason::BackendError, message)
    }

    pub fn invalid(error: &FieldError) -> Self {
        Self::new(Phase::Invalid, Reason::InvalidValues, error.to_string())
    }

    pub fn too_late(template: &str) -> Self {
        let message = format!("the Template {template} is being deleted and takes no new orders");
        Self::new(Phase::Invalid, Reason::TemplateNotFound, message)
    }

    pub fn contested(what: &str) -> Self {
        let message = format!(
            "something else keeps changing or deleting {what}, so it is repaired less and less often; its managedFields name the other writer"
        );
        Self::new(Phase::Failed, Reason::Contested, message)
    }

    pub fn awaits_restore(what: &str) -> Self {
        Self::pending(format!(
            "this instance comes from a backup, and waits a moment for {what} to follow"
        ))
    }

    /// Why `what`, such as `Secret db`, is not in force. An API server that does not answer says
    /// nothing about the instance, so that is an error instead.
    pub fn refused(what: &str, error: ApplyError<Row>) -> Result<Self, Failure> {
        let failed = |reason, message| Self::new(Phase::Failed, reason, message);
        Ok(match error {
            ApplyError::Terminating => {
                Self::pending(format!("{what} is being deleted, and will be made again"))
            }
            ApplyError::Contested(_) => Self::contested(what),
            ApplyError::Unreadable => Self::broken(format!("{what} exists and cannot be read")),
            ApplyError::Taken(other) => match &other.owner {
                Some(owner) => failed(
                    Reason::OwnedByAnother,
                    format!(
                        "{what} belongs to {} {}; choose another name",
                        owner.kind, owner.name
                    ),
                ),
                None => failed(
                    Reason::ForeignObjectExists,
                    format!("{what} exists and is not this instance's; choose another name"),
                ),
            },
            ApplyError::Failed(failure) => {
                let message = format!("{what}: {failure}");
                match failure.class() {
                    _ if failure.is_inconclusive() => return Err(failure),
                    Class::Unauthorized => return Err(failure),
                    Class::Denied => failed(Reason::Forbidden, message),
                    // The quota controller has not counted a new namespace or kind yet.
                    Class::Refused if message.contains("status unknown for quota") => {
                        Self::pending(message)
                    }
                    Class::Refused
                        if failure.code() == Some(403) && message.contains("quota: ") =>
                    {
                        failed(Reason::QuotaExceeded, message)
                    }
                    _ if failure.is_rejection() => failed(Reason::Refused, message),
                    _ => Self::pending(message),
                }
            }
        })
    }

    /// The message stays out of the log: the API server may have quoted a whole manifest in it.
    pub fn retry(&self) -> Retry {
        Retry::new(format!("{}; its status says more", self.reason))
    }

    pub fn worsen(&mut self, other: Self) {
        if other.phase > self.phase {
            *self = other;
        }
    }

    /// The status that follows `object`'s present one. `fields` are those that the Template adds.
    pub fn status(
        &self,
        object: &Value,
        blueprint: Option<&Blueprint>,
        mut fields: Map<String, Value>,
    ) -> Value {
        let generation = object["metadata"]["generation"].as_i64();
        let InstanceStatus { mut conditions, .. } =
            serde_json::from_value(object["status"].clone()).unwrap_or_default();
        let is_ready = self.phase == Phase::Ready;
        let message = match (&self.pruning, &self.lag) {
            (Aside::Left(Reason::ResourceKept, why), _)
            | (_, Aside::Left(Reason::RevisionHeld, why))
                if is_ready =>
            {
                why
            }
            _ => &self.message,
        };
        let message = &kbind_text::shorten(message, 2048);
        let is_stalled = matches!(
            self.reason,
            Reason::InvalidValues | Reason::BackendError | Reason::Refused | Reason::Ended
        );
        drop_unless(&mut conditions, STALLED, is_stalled);
        let asides = [(PRUNED, &self.pruning), (UP_TO_DATE, &self.lag)];
        for (kind, aside) in asides {
            drop_unless(&mut conditions, kind, !matches!(aside, Aside::Done));
        }
        let mut setter = Setter::new(&mut conditions, generation, Timestamp::now());
        if self.phase == Phase::Invalid {
            setter.set(VALID, false, self.reason, message);
        } else {
            setter.set(VALID, true, Reason::AsExpected, "");
            setter.set(RESOURCES_READY, is_ready, self.reason, message);
        }
        setter.set(READY, is_ready, self.reason, message);
        if is_stalled {
            setter.set(STALLED, true, self.reason, message);
        }
        for (kind, aside) in asides {
            if let Aside::Left(reason, message) = aside {
                setter.set(kind, false, *reason, message);
            }
        }

        let phase = match self.phase {
            Phase::Ready => "Ready",
            Phase::Pending => "Pending",
            _ if self.reason == Reason::Ended => "Ended",
            Phase::Failed | Phase::Invalid => "Failed",
        };
        // A Template may report these two itself, but cannot hide a failure.
        for (name, ours) in [("phase", phase), ("message", message)] {
            if self.phase >= Phase::Failed || !fields.get(name).is_some_and(Value::is_string) {
                fields.remove(name);
                fields.extend((!ours.is_empty()).then(|| (name.to_owned(), ours.into())));
            }
        }
        let mut status = Value::Object(fields);
        status["conditions"] = json!(conditions);
        status["observedGeneration"] = json!(generation);
        // Unless the fields say which version it runs, that is the latest.
        if let Some(blueprint) = blueprint {
            status["template"] = blueprint.name.as_str().into();
            if status["templateVersion"].is_null() {
                status["templateVersion"] = blueprint.version.as_str().into();
            }
        }
        status
    }
}

/// Removes a condition that is present only while it `applies`.
pub fn drop_unless(conditions: &mut Vec<Condition>, kind: &str, applies: bool) {
    conditions.retain(|condition| applies || condition.type_ != kind);
}

/// What the Template added to `object`'s present status.
pub fn kept_fields(object: &Value) -> Map<String, Value> {
    let mut fields = object["status"].as_object().cloned().unwrap_or_default();
    fields.retain(|name, _| !matches!(name.as_str(), "phase" | "message"));
    fields
}

/// The condition of that type in any object's status.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    conditions
        .find(|c| c["type"] == kind)
        .unwrap_or(&Value::Null)
}
