//! The macros that go through a list or a map.

use std::sync::Arc;

use super::{Scope, Verdict, misfit};
use crate::budget::VALUE;
use crate::syntax::{Macro, Node};
use crate::{Fault, Value, functions};

/// `range.kind(variables…, [filter,] body)`.
pub fn run(
    scope: &mut Scope,
    kind: Macro,
    variables: &[Arc<str>],
    operands: &[Node],
) -> Result<Value, Fault> {
    let range = scope.evaluate(&operands[0])?;
    let body = &operands[operands.len() - 1];
    let filter = (operands.len() == 3).then(|| &operands[1]);
    let rounds = rounds(&range)?;
    let bound = |key: &Value, item: &Value| {
        let only_item =
            variables.len() == 1 && (kind == Macro::SortBy || matches!(range, Value::List(_)));
        let values = [if only_item { item } else { key }.clone(), item.clone()];
        variables.iter().cloned().zip(values)
    };
    if let Macro::All | Macro::Exists = kind {
        let decides = kind == Macro::Exists;
        let mut verdict = Verdict::new(decides);
        for (key, item) in rounds {
            let term = scope.with(bound(&key, item), |scope| scope.boolean(body));
            if verdict.is_decided_by(term)? {
                return Ok(Value::Bool(decides));
            }
        }
        return verdict.otherwise();
    }
    // What each round that counts began with, and what it made.
    let mut made = Vec::new();
    for (key, item) in rounds {
        let result = scope.with(bound(&key, item), |scope| match (kind, filter) {
            (Macro::Filter | Macro::ExistsOne, _) => {
                Ok(scope.boolean(body)?.then_some(Value::Null))
            }
            (_, Some(filter)) if !scope.boolean(filter)? => Ok(None),
            _ => scope.evaluate(body).map(Some),
        })?;
        if let Some(result) = result {
            scope.budget.spend(VALUE)?;
            let first = bound(&key, item).next().map_or(key, |(_, first)| first);
            made.push((first, result));
        }
    }
    gather(scope, kind, made)
}

fn gather(scope: &mut Scope, kind: Macro, made: Vec<(Value, Value)>) -> Result<Value, Fault> {
    let budget = &mut scope.budget;
    match kind {
        Macro::ExistsOne => Ok(Value::Bool(made.len() == 1)),
        Macro::Filter => budget.list(made.into_iter().map(|(item, _)| item)),
        Macro::TransformMap => budget.map(made),
        Macro::TransformMapEntry => {
            let mut entries = Vec::new();
            for (_, result) in &made {
                let Value::Map(map) = result else {
                    return Err(misfit("transformMapEntry needs a map", result));
                };
                budget.spend(map.entries().len() * 2 * VALUE)?;
                entries.extend_from_slice(map.entries());
            }
            budget.map(entries)
        }
        Macro::SortBy => functions::sort_by_second(made, budget),
        _ => budget.list(made.into_iter().map(|(_, result)| result)),
    }
}

type Rounds<'a> = Box<dyn Iterator<Item = (Value, &'a Value)> + 'a>;

/// A list's items with their indices, or a map's with their keys.
fn rounds(range: &Value) -> Result<Rounds<'_>, Fault> {
    match range {
        Value::List(items) => Ok(Box::new((0..).map(Value::Int).zip(items.iter()))),
        Value::Map(map) => Ok(Box::new(map.entries().iter().map(|(k, v)| (k.clone(), v)))),
        other => Err(misfit("a loop needs a list or a map", other)),
    }
}
