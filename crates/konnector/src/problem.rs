//! Words the failures of calls as the problems that conditions and Events show.

use std::fmt::Display;

use kbind_api::api_name::why_invalid;
use kbind_api::conditions::Reason;
use kbind_client::{Class, Failure};
use kbind_controller::Problem;

pub fn unreadable(what: impl Display) -> Problem {
    let message = format!(
        "the konnector cannot read {what}, so nothing that depends on it is synced or deleted; remove any value that this release does not know, or upgrade the konnector"
    );
    Problem::new(Reason::Unreadable, message)
}

/// Why this name can never be bound.
pub fn invalid_api(name: &str) -> Option<Problem> {
    why_invalid(name).map(|why| Problem::new(Reason::InvalidAPI, why))
}

/// A call to this cluster failed. `what` completes "cannot".
pub fn local(what: impl Display, failure: &Failure) -> Problem {
    let (reason, next) = match failure.class() {
        Class::Denied => (
            Reason::Forbidden,
            "; `kbind rbac | kubectl apply -f -` gives the konnector the rights that its bindings need",
        ),
        _ => (Reason::Pending, ""),
    };
    Problem {
        reason,
        message: format!("cannot {what} in this cluster: {failure}{next}"),
        is_transient: failure.is_conflict(),
    }
}

/// A call to the provider failed. `what` completes "cannot".
pub fn remote(what: impl Display, failure: &Failure) -> Problem {
    let (reason, next) = match failure.class() {
        Class::Unauthorized => (
            Reason::Unauthorized,
            "; the credentials were revoked, rotated or have expired, so apply a new bundle unless the Connection has a gateway",
        ),
        Class::Denied => (Reason::Forbidden, "; ask the provider for that right"),
        Class::Unavailable => (Reason::ProviderUnreachable, ""),
        // A proxy answers 404 too, when the API server behind it is gone.
        Class::NotFound if failure.status().is_none() => (Reason::ProviderUnreachable, ""),
        Class::NotFound | Class::Conflict | Class::Invalid | Class::Refused => {
            (Reason::Refused, "")
        }
    };
    Problem {
        reason,
        message: format!("cannot {what} at the provider: {failure}{next}"),
        is_transient: failure.is_conflict(),
    }
}

/// Whether the problem is that someone else's object is in the way.
pub fn is_conflict(problem: &Problem) -> bool {
    matches!(
        problem.reason,
        Reason::ForeignObjectExists | Reason::OwnedByAnother | Reason::OriginMismatch
    )
}
