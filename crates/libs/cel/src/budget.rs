//! The bound on evaluation: steps for time, and bytes for memory. It never looks at a clock, so
//! the same values always pass or always fail. What can outgrow its operands is paid for first.

use std::collections::BTreeMap;
use std::sync::Arc;

use regex_automata::nfa::thompson::NFA;

use crate::Fault;

const STEPS: (usize, &str) = (2_000_000, "2 million steps");
const BYTES: (usize, &str) = (32 << 20, "32 MiB of values");
/// Deeper values would overflow the stack of whatever walks them.
const DEPTH: (usize, &str) = (120, "120 levels in a value");
/// The room that a value takes without its content.
pub const VALUE: usize = 32;
/// Reading this much text counts as a step.
pub const TEXT_PER_STEP: usize = 32;

#[derive(Debug, Default)]
pub struct Budget {
    steps: usize,
    bytes: usize,
    depth: usize,
    reached: Option<&'static str>,
    /// The regular expressions whose compilation has been paid for.
    pub(crate) patterns: BTreeMap<Arc<str>, NFA>,
}

impl Budget {
    /// Once this fails, it always does.
    fn check(&mut self, used: usize, (limit, name): (usize, &'static str)) -> Result<(), Fault> {
        if used > limit {
            self.reached.get_or_insert(name);
        }
        match self.reached {
            Some(name) => Err(Fault::TooCostly(name)),
            None => Ok(()),
        }
    }

    /// Leaves a small share, which is enough for nearly every instance.
    pub fn ration(&mut self) {
        self.steps = self.steps.max(STEPS.0 - STEPS.0 / 32);
        self.bytes = self.bytes.max(BYTES.0 - BYTES.0 / 32);
    }

    pub(crate) fn steps(&mut self, count: usize) -> Result<(), Fault> {
        self.steps = self.steps.saturating_add(count);
        self.check(self.steps, STEPS)
    }

    /// Pays for reading text.
    pub(crate) fn scan(&mut self, bytes: usize) -> Result<(), Fault> {
        self.steps(bytes / TEXT_PER_STEP)
    }

    /// Pays for memory. None is given back.
    pub fn spend(&mut self, bytes: usize) -> Result<(), Fault> {
        self.bytes = self.bytes.saturating_add(bytes);
        self.check(self.bytes, BYTES)
    }

    /// The bytes that have been paid for.
    pub(crate) fn spent(&self) -> usize {
        self.bytes
    }

    /// Runs `work` one level further inside a value.
    pub(crate) fn inside<T, E: From<Fault>>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        self.check(self.depth, DEPTH)?;
        self.depth += 1;
        let outcome = work(self);
        self.depth -= 1;
        outcome
    }
}
