//! What stands in the way of something, as a condition or an Event will say it.

use std::fmt;

use kbind_api::conditions::{Reason, Setter};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub reason: Reason,
    /// The object, the cause and the next step.
    pub message: String,
    /// It passes by itself in a moment, like a list that is under way. Status may keep what it said
    /// before, so that a restart writes nothing.
    pub is_transient: bool,
}

impl Problem {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
            is_transient: false,
        }
    }

    pub fn transient(message: impl Into<String>) -> Self {
        Self {
            is_transient: true,
            ..Self::new(Reason::Pending, message)
        }
    }

    /// Sets a condition that is true, with the message `otherwise`, unless there is a problem.
    pub fn report(problem: Option<&Self>, setter: &mut Setter<'_>, type_: &str, otherwise: &str) {
        match problem {
            Some(problem) => setter.set(type_, false, problem.reason, &problem.message),
            None => setter.set(type_, true, Reason::AsExpected, otherwise),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
