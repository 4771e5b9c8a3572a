//! Why a reconcile did not succeed.

use kbind_client::Failure;

/// No message holds a Secret's value.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The object itself is wrong.
    #[error("{0}")]
    Invalid(String),
    /// Something that it needs is absent or unusable.
    #[error("{0}")]
    Missing(String),
    /// Something that it needs is on its way.
    #[error("{0}")]
    Waiting(String),
    #[error(
        "a Secret of this name exists and does not belong to this object, so it is left alone: \
         delete that Secret, or choose another name"
    )]
    Foreign,
    #[error(
        "something else keeps changing or deleting the Secret, which is repaired less and less \
         often: stop that writer"
    )]
    Contested,
    /// Something exists, but is too large or too deep.
    #[error("{0}")]
    Unreadable(String),
    /// A call failed, and the server's own words would quote a Secret.
    #[error("{message}")]
    Redacted {
        reason: &'static str,
        message: String,
    },
    #[error("cannot {step}: {failure}")]
    Call { step: String, failure: Failure },
    #[error("cannot generate the value: {0}")]
    Generate(String),
}

impl Error {
    /// For `map_err` on a call to the API server.
    pub fn call(step: impl Into<String>) -> impl FnOnce(Failure) -> Self {
        let step = step.into();
        |failure| Self::Call { step, failure }
    }

    /// For `map_err` on a cryptographic library.
    pub fn generate(error: impl std::fmt::Display) -> Self {
        Self::Generate(error.to_string())
    }

    pub fn reason(&self) -> &'static str {
        match self {
            Self::Invalid(_) => "InvalidSpec",
            Self::Missing(_) | Self::Waiting(_) => "Pending",
            Self::Foreign => "ForeignObjectExists",
            Self::Contested => "Contested",
            Self::Redacted { reason, .. } => reason,
            Self::Call { failure, .. } if failure.is_denied() => "Forbidden",
            Self::Call { .. } | Self::Generate(_) | Self::Unreadable(_) => "Refused",
        }
    }

    /// Whether time alone may mend it. For the rest, a watch brings the next reconcile.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Call { failure, .. } => failure.is_retryable(),
            Self::Generate(_) | Self::Redacted { .. } => true,
            _ => false,
        }
    }

    /// Whether another writer was merely faster, which is not worth reporting.
    pub fn is_race(&self) -> bool {
        matches!(self, Self::Call { failure, .. } if failure.is_conflict())
    }
}
