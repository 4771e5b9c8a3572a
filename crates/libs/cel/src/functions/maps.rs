//! Functions on maps.

use super::{Answer, Budget, Fault, Refusal, Value as V};
use crate::value::Map;

pub const NAMES: &str = "contains merge deepMerge";

pub fn call(name: &str, operands: &[V], budget: &mut Budget) -> Answer {
    match (name, operands) {
        ("contains", [V::Map(map), key]) => Ok(V::Bool(map.get(key).is_some())),
        (_, [V::Map(base), V::Map(over)]) => Ok(merge(base, over, name == "deepMerge", budget)?),
        _ => Err(Refusal::Types),
    }
}

fn merge(base: &Map, over: &Map, is_deep: bool, budget: &mut Budget) -> Result<V, Fault> {
    budget.steps(base.entries().len() + over.entries().len())?;
    let kept = base.entries().iter();
    let kept = kept.filter(|(key, _)| over.get(key).is_none());
    let mut entries: Vec<_> = kept.cloned().collect();
    for (key, value) in over.entries() {
        let value = match (base.get(key), value) {
            (Some(V::Map(base)), V::Map(over)) if is_deep => {
                budget.inside(|budget| merge(base, over, true, budget))?
            }
            _ => value.clone(),
        };
        entries.push((key.clone(), value));
    }
    budget.map(entries)
}
