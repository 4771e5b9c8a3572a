//! Why a call to a registry has failed, for a caller that must tell an outage from a refusal.

use crate::Error;
use crate::web::Answer;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{error}")]
pub struct Failure {
    pub cause: Cause,
    error: Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The registry gave no answer, or said that it cannot answer now.
    Unavailable,
    Denied,
    Missing,
    TooLarge,
    /// It answered with something that cannot be used.
    Invalid,
}

impl Failure {
    pub(super) fn new(cause: Cause, error: Error) -> Self {
        Self { cause, error }
    }

    pub(super) fn unavailable(error: Error) -> Self {
        Self::new(Cause::Unavailable, error)
    }

    /// `answer` if it is a success. `action` goes on from "cannot".
    pub(super) fn check(answer: Answer, action: &str) -> Result<Answer, Self> {
        let cause = match answer.status.as_u16() {
            401 | 403 => Cause::Denied,
            404 => Cause::Missing,
            408 | 429 | 500.. => Cause::Unavailable,
            _ => Cause::Invalid,
        };
        answer
            .success(action)
            .map_err(|error| Self::new(cause, error))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(Cause::Invalid, error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}
