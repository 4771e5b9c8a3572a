//! Why a sync has failed.

use std::fmt::Display;

use kbind_client::Failure;

/// The reason of a failed condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    InvalidSpec,
    InputMissing,
    AccountMissing,
    NoVersion,
    Downgrade,
    InvalidValues,
    FetchFailed,
    TemplateFailed,
    DeployFailed,
    Forbidden,
    Contested,
    TimedOut,
    /// Another writer came first. The sync is tried again, and nothing is reported.
    Conflict,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub reason: Reason,
    pub message: String,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Reason {
    pub fn because(self, message: impl Display) -> Error {
        Error {
            reason: self,
            message: message.to_string(),
        }
    }

    pub fn fail<T>(self, message: impl Display) -> Result<T> {
        Err(self.because(message))
    }
}

/// Words the failure of a call, whose purpose `step` completes "cannot …".
pub fn cannot(step: impl Display) -> impl Fn(Failure) -> Error {
    move |failure| {
        let reason = match &failure {
            failure if failure.is_conflict() => Reason::Conflict,
            failure if failure.is_denied() => Reason::Forbidden,
            _ => Reason::DeployFailed,
        };
        reason.because(format!("cannot {step}: {failure}"))
    }
}

/// The first few of `items`, for a message.
pub fn some_of(items: impl IntoIterator<Item: Display>) -> String {
    const SHOWN: usize = 5;
    let mut items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if let Some(more) = items.len().checked_sub(SHOWN).filter(|more| *more > 0) {
        items.splice(SHOWN.., [format!("and {more} more")]);
    }
    items.join("; ")
}
