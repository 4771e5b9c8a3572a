//! Functions that make and open optionals. Those that may skip their argument are in the tree.

use super::{Answer, Budget, Refusal, Value as V};

pub const NAMES: &str = "optional.none optional.of optional.ofNonZeroValue optional.unwrap \
    unwrapOpt hasValue value omit";

pub fn call(name: &str, operands: &[V], budget: &mut Budget) -> Answer {
    Ok(match (name, operands) {
        ("optional.none" | "omit", []) => V::Optional(None),
        ("optional.of", [value]) => V::optional(Some(value.clone())),
        ("optional.ofNonZeroValue", [value]) => {
            V::optional((!is_zero(value)).then(|| value.clone()))
        }
        ("hasValue", [V::Optional(content)]) => V::Bool(content.is_some()),
        ("value", [V::Optional(content)]) => {
            let content = content.as_deref().cloned();
            content.ok_or(Refusal::Because("it has no value"))?
        }
        ("optional.unwrap" | "unwrapOpt", [V::List(items)]) => {
            budget.steps(items.len())?;
            let mut present = Vec::new();
            for item in items.iter() {
                let V::Optional(content) = item else {
                    return Err(Refusal::Because("an item is not an optional"));
                };
                present.extend(content.as_deref().cloned());
            }
            budget.list(present)?
        }
        _ => return Err(Refusal::Types),
    })
}

fn is_zero(value: &V) -> bool {
    match value.typed() {
        V::Null | V::Bool(false) | V::Duration(0) => true,
        V::String(_) | V::Bytes(_) => value.text_size() == 0,
        V::List(items) => items.is_empty(),
        V::Map(map) => map.entries().is_empty(),
        V::Timestamp(time) => time.is_earliest(),
        other => other.as_whole() == Some(0),
    }
}
