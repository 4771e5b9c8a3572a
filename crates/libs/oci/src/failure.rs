//! Why a call to a server has failed, for a caller that must tell an outage from a refusal.

use crate::Error;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{error}")]
pub struct Failure {
    pub cause: Cause,
    error: Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The server gave no answer, or said that it cannot answer now.
    Unavailable,
    Denied,
    Missing,
    TooLarge,
    /// It answered with something that cannot be used.
    Invalid,
}

impl Failure {
    pub(crate) fn new(cause: Cause, error: Error) -> Self {
        Self { cause, error }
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
