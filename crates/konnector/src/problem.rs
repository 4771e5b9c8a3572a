//! What stands in the way of something, as a condition or an Event will say it.

use std::fmt::Display;

use kbind_api::conditions::{Reason, Setter};
use kbind_client::Failure;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub reason: Reason,
    /// The object, the cause and the next step.
    pub message: String,
    /// It passes by itself in a moment, like a list that is under way. Status keeps what it said
    /// before, so that a restart writes nothing.
    pub settling: bool,
}

impl Problem {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
            settling: false,
        }
    }

    pub fn settling(message: impl Into<String>) -> Self {
        Self {
            settling: true,
            ..Self::new(Reason::Pending, message)
        }
    }

    pub fn unreadable(what: impl Display) -> Self {
        let message = format!(
            "the konnector cannot read {what}, so nothing that depends on it is synced or deleted; remove any value that this release does not know, or upgrade the konnector"
        );
        Self::new(Reason::Unreadable, message)
    }

    /// A call to this cluster failed. `what` completes "cannot".
    pub fn local(what: impl Display, failure: &Failure) -> Self {
        if failure.is_denied() {
            let message = format!(
                "cannot {what} in this cluster: {failure}; see the chart's rbac.boundResourceGroups"
            );
            return Self::new(Reason::Forbidden, message);
        }
        let message = format!("cannot {what} in this cluster: {failure}");
        Self {
            settling: failure.is_conflict(),
            ..Self::new(Reason::Pending, message)
        }
    }

    /// A call to the provider failed. `what` completes "cannot".
    pub fn remote(what: impl Display, failure: &Failure) -> Self {
        let (reason, next) = match failure.code() {
            Some(401) => (
                Reason::Unauthorized,
                "; the credentials were revoked, rotated or have expired, so apply a new bundle",
            ),
            Some(403) if failure.is_denied() => {
                (Reason::Forbidden, "; ask the provider for that right")
            }
            Some(400..=428) if failure.status().is_some() => (Reason::Refused, ""),
            _ => (Reason::ProviderUnreachable, ""),
        };
        let message = format!("cannot {what} at the provider: {failure}{next}");
        Self {
            settling: failure.is_conflict(),
            ..Self::new(reason, message)
        }
    }

    pub fn is_conflict(&self) -> bool {
        matches!(
            self.reason,
            Reason::ForeignObjectExists | Reason::OwnedByAnother | Reason::OriginMismatch
        )
    }
}

/// Sets a condition that is true unless there is a problem.
pub fn verdict(setter: &mut Setter<'_>, type_: &str, problem: Option<&Problem>, otherwise: &str) {
    match problem {
        Some(problem) => setter.set(type_, false, problem.reason, &problem.message),
        None => setter.set(type_, true, Reason::AsExpected, otherwise),
    }
}
