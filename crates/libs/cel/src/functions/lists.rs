//! Functions on lists, and on lists taken as sets.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use super::{
    Answer, Budget, Fault, OUT_OF_RANGE, Refusal, VALUE, Value as V, int, operators, position,
    type_name,
};
use crate::value::Key;

pub const NAMES: &str = "contains indexOf lastIndexOf first last min max sum isSorted sort \
    distinct flatten reverse slice lists.range lists.setAtIndex lists.insertAtIndex \
    lists.removeAtIndex sets.contains sets.equivalent sets.intersects";

pub fn call(name: &str, operands: &[V], budget: &mut Budget) -> Answer {
    let (items, arguments) = match (name, operands) {
        ("lists.range", [V::Int(length)]) => {
            let room = usize::try_from(*length).unwrap_or(0).saturating_mul(VALUE);
            budget.spend(room.saturating_add(VALUE))?;
            return Ok(V::List((0..*length).map(V::Int).collect::<Vec<_>>().into()));
        }
        (_, [V::List(items), arguments @ ..]) => (items.as_slice(), arguments),
        ("min" | "max", _) => return extreme(operands, name == "max", budget),
        _ => return Err(Refusal::Types),
    };
    let index = |found: Option<usize>| found.map_or(Ok(V::Int(-1)), int);
    Ok(match (name, arguments) {
        ("contains", [item]) => V::Bool(find(items.iter(), item, budget)?.is_some()),
        ("indexOf", [item]) => index(find(items.iter(), item, budget)?)?,
        ("lastIndexOf", [item]) => {
            index(find(items.iter().rev(), item, budget)?.map(|back| items.len() - 1 - back))?
        }
        ("first", []) => V::optional(items.first().cloned()),
        ("last", []) => V::optional(items.last().cloned()),
        ("min" | "max", []) => extreme(items, name == "max", budget)?,
        ("sum", []) => {
            budget.steps(items.len())?;
            let zero = match items.first().map(V::typed) {
                Some(V::Uint(_)) => V::Uint(0),
                Some(V::Duration(_)) => V::Duration(0),
                _ => V::Int(0),
            };
            let add = |sum, item| operators::arithmetic("+", &sum, item);
            items.iter().try_fold(zero, add)?
        }
        ("isSorted", []) => {
            let mut is_sorted = true;
            for two in items.windows(2) {
                is_sorted &= order(&two[0], &two[1], budget)?.is_le();
            }
            V::Bool(is_sorted)
        }
        ("sort", []) => {
            budget.spend(items.len() * VALUE)?;
            let pairs = items.iter().map(|item| (item.clone(), item.clone()));
            sort_by_second(pairs.collect(), budget)?
        }
        ("distinct", []) => {
            let (mut seen, mut distinct) = (Set::default(), Vec::new());
            for item in items {
                if !seen.contains(item, budget)? {
                    seen.insert(item, budget)?;
                    distinct.push(item.clone());
                }
            }
            budget.list(distinct)?
        }
        ("flatten", []) => call(name, &[operands[0].clone(), V::Int(1)], budget)?,
        ("flatten", [V::Int(depth)]) => {
            let mut flat = Vec::new();
            flatten(items, position(*depth, usize::MAX)?, &mut flat, budget)?;
            V::List(flat.into())
        }
        ("reverse", []) => budget.list(items.iter().rev().cloned())?,
        ("slice", [V::Int(start), V::Int(end)]) => {
            let part = items.get(position(*start, items.len())?..position(*end, items.len())?);
            budget.list(part.ok_or(OUT_OF_RANGE)?.iter().cloned())?
        }
        ("lists.setAtIndex" | "lists.insertAtIndex", [V::Int(at), _])
        | ("lists.removeAtIndex", [V::Int(at)]) => {
            let (head, tail) = items.split_at(position(*at, items.len())?);
            let tail = tail.get(usize::from(name != "lists.insertAtIndex")..);
            let parts = [head, &arguments[1..], tail.ok_or(OUT_OF_RANGE)?];
            budget.list(parts.into_iter().flatten().cloned())?
        }
        ("sets.contains", [V::List(others)]) => {
            V::Bool(count_among(others, items, budget)? == others.len())
        }
        ("sets.equivalent", [V::List(others)]) => V::Bool(
            count_among(others, items, budget)? == others.len()
                && count_among(items, others, budget)? == items.len(),
        ),
        ("sets.intersects", [V::List(others)]) => V::Bool(count_among(others, items, budget)? > 0),
        _ => return Err(Refusal::Types),
    })
}

pub fn find<'a>(
    items: impl Iterator<Item = &'a V>,
    wanted: &V,
    budget: &mut Budget,
) -> Result<Option<usize>, Fault> {
    for (index, item) in items.enumerate() {
        budget.steps(1)?;
        if item.equals(wanted, budget)? {
            return Ok(Some(index));
        }
    }
    Ok(None)
}

/// Here, not-a-number ties with every number.
fn order(a: &V, b: &V, budget: &mut Budget) -> Result<Ordering, Refusal> {
    budget.steps(1)?;
    budget.scan(a.text_size().min(b.text_size()))?;
    let tie = a.as_double().and(b.as_double()).map(|_| Ordering::Equal);
    let order = a.compare(b).or(tie);
    order.ok_or(Refusal::Because("the items have no order"))
}

/// The first of the greatest, or of the least.
pub fn extreme(items: &[V], is_greatest: bool, budget: &mut Budget) -> Answer {
    let mut best = items.first().ok_or(Refusal::Because("the list is empty"))?;
    for item in items {
        let order = order(item, best, budget)?;
        if order.is_ne() && order.is_gt() == is_greatest {
            best = item;
        }
    }
    Ok(best.clone())
}

/// The first of each pair, in the order of the second.
pub fn sort_by_second(mut pairs: Vec<(V, V)>, budget: &mut Budget) -> Result<V, Fault> {
    budget.sort(pairs.iter().map(|(_, key)| key))?;
    // Ints and doubles mix, so all are compared as doubles if one is.
    let is_double = |(_, key): &(V, V)| matches!(key.typed(), V::Double(_));
    if pairs.iter().any(is_double) {
        for (_, key) in &mut pairs {
            *key = key.as_double().map_or(V::Null, V::Double);
        }
    }
    let fits = |key: &V| type_name(key) == type_name(&pairs[0].1) && key.compare(key).is_some();
    if !pairs.iter().all(|(_, key)| fits(key)) {
        let problem = "to be sorted, values must be of one type that has an order";
        return Err(Fault::Failed(problem.to_owned()));
    }
    pairs.sort_by(|a, b| a.1.compare(&b.1).unwrap_or(Ordering::Equal));
    budget.list(pairs.into_iter().map(|(item, _)| item))
}

fn flatten(items: &[V], depth: usize, flat: &mut Vec<V>, budget: &mut Budget) -> Result<(), Fault> {
    budget.spend((items.len() + 1) * VALUE)?;
    for item in items {
        match item {
            V::List(inner) if depth > 0 => {
                budget.inside(|budget| flatten(inner, depth - 1, flat, budget))?;
            }
            _ => flat.push(item.clone()),
        }
    }
    Ok(())
}

/// How many of `items` are among `others`.
fn count_among(items: &[V], others: &[V], budget: &mut Budget) -> Result<usize, Fault> {
    let mut set = Set::default();
    for other in others {
        set.insert(other, budget)?;
    }
    let mut count = 0;
    for item in items {
        count += usize::from(set.contains(item, budget)?);
    }
    Ok(count)
}

/// Finds strings and ints at once, and other values by comparing them with each member.
#[derive(Default)]
struct Set<'a> {
    keys: BTreeSet<Key<'a>>,
    keyed: Vec<&'a V>,
    others: Vec<&'a V>,
}

impl<'a> Set<'a> {
    fn key(value: &'a V, budget: &mut Budget) -> Result<Option<Key<'a>>, Fault> {
        budget.steps(4)?;
        budget.scan(value.text_size())?;
        Ok(value.key().filter(|_| !matches!(value, V::Field(_))))
    }

    fn insert(&mut self, value: &'a V, budget: &mut Budget) -> Result<(), Fault> {
        budget.spend(2 * VALUE)?;
        match Self::key(value, budget)? {
            Some(key) => self.keyed.extend(self.keys.insert(key).then_some(value)),
            None => self.others.push(value),
        }
        Ok(())
    }

    fn contains(&self, value: &'a V, budget: &mut Budget) -> Result<bool, Fault> {
        let is_keyed = match Self::key(value, budget)? {
            Some(key) => self.keys.contains(&key),
            None => find(self.keyed.iter().copied(), value, budget)?.is_some(),
        };
        Ok(is_keyed || find(self.others.iter().copied(), value, budget)?.is_some())
    }
}
