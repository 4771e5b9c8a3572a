//! The bound on evaluation: steps for time, and bytes for memory. It never looks at a clock, so
//! the same values always pass or always fail. What can outgrow its operands is paid for first.

use std::collections::BTreeMap;
use std::sync::Arc;

use regex_automata::nfa::thompson::NFA;

use crate::value::Map;
use crate::{Fault, Value};

const STEPS: (usize, &str) = (2_000_000, "2 million steps");
const BYTES: (usize, &str) = (32 << 20, "32 MiB of values");
/// Deeper values would overflow the stack of whatever walks them.
const DEPTH: (usize, &str) = (120, "120 levels in a value");
/// The room that a value takes without its content.
pub const VALUE: usize = 32;
/// The room that a JSON object takes without its fields.
const OBJECT: usize = 256;
/// Reading this much text counts as a step.
const TEXT_PER_STEP: usize = 32;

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

    /// Pays for sorting. Four comparisons count as a step.
    pub(crate) fn sort<'a>(&mut self, keys: impl Iterator<Item = &'a Value>) -> Result<(), Fault> {
        let (count, text) = keys.fold((0_usize, 0), |(n, text), k| (n + 1, text + k.text_size()));
        let rounds = count.checked_ilog2().unwrap_or_default() as usize;
        self.steps(count + (count + text / TEXT_PER_STEP) * rounds / 4)
    }

    /// Pays for memory. None is given back.
    pub fn spend(&mut self, bytes: usize) -> Result<(), Fault> {
        self.bytes = self.bytes.saturating_add(bytes);
        self.check(self.bytes, BYTES)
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

    /// Pays for `value` as JSON, and gives that size. Shared parts count each time that they occur.
    pub fn weigh(&mut self, value: &Value) -> Result<usize, Fault> {
        let before = self.bytes;
        self.spend(VALUE + value.text_size())?;
        self.inside(|budget| match value {
            Value::List(items) => items.iter().try_for_each(|v| budget.weigh(v).map(drop)),
            Value::Map(map) => {
                budget.spend(OBJECT)?;
                let mut parts = map.entries().iter().flat_map(|(key, item)| [key, item]);
                parts.try_for_each(|part| budget.weigh(part).map(drop))
            }
            Value::Optional(Some(inner)) => budget.weigh(inner).map(drop),
            _ => Ok(()),
        })?;
        Ok(self.bytes - before)
    }

    pub(crate) fn text(&mut self, text: &str) -> Result<Value, Fault> {
        self.spend(VALUE + text.len())?;
        Ok(text.into())
    }

    pub(crate) fn bytes(&mut self, bytes: &[u8]) -> Result<Value, Fault> {
        self.spend(VALUE + bytes.len())?;
        Ok(Value::Bytes(bytes.into()))
    }

    pub(crate) fn list(&mut self, items: impl IntoIterator<Item = Value>) -> Result<Value, Fault> {
        self.spend(VALUE)?;
        let items = items.into_iter().map(|v| self.spend(VALUE).map(|()| v));
        let mut items: Vec<_> = items.collect::<Result<_, _>>()?;
        items.shrink_to_fit();
        Ok(Value::List(Arc::new(items)))
    }

    pub(crate) fn texts<'a>(
        &mut self,
        texts: impl IntoIterator<Item = &'a str>,
    ) -> Result<Value, Fault> {
        let texts = texts.into_iter().map(|text| self.text(text));
        let texts: Vec<_> = texts.collect::<Result<_, _>>()?;
        self.list(texts)
    }

    pub(crate) fn map(&mut self, entries: Vec<(Value, Value)>) -> Result<Value, Fault> {
        self.spend(VALUE + entries.len() * 2 * VALUE)?;
        self.sort(entries.iter().map(|(key, _)| key))?;
        Map::new(entries).map(Value::Map)
    }
}
