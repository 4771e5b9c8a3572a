//! What it costs to make, sort and write out values.

use std::sync::Arc;

use super::{Map, Value};
use crate::Fault;
use crate::budget::{Budget, TEXT_PER_STEP, VALUE};

/// The room that a JSON object takes without its fields.
const OBJECT: usize = 256;

impl Budget {
    /// Pays for sorting. Four comparisons count as a step.
    pub(crate) fn sort<'a>(&mut self, keys: impl Iterator<Item = &'a Value>) -> Result<(), Fault> {
        let (count, text) = keys.fold((0_usize, 0), |(n, text), k| (n + 1, text + k.text_size()));
        let rounds = count.checked_ilog2().unwrap_or_default() as usize;
        self.steps(count + (count + text / TEXT_PER_STEP) * rounds / 4)
    }

    /// Pays for `value` as JSON, and gives that size. Shared parts count each time that they occur.
    pub fn weigh(&mut self, value: &Value) -> Result<usize, Fault> {
        let before = self.spent();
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
        Ok(self.spent() - before)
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
