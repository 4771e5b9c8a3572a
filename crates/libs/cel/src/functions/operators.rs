//! Comparisons, arithmetic, `in` and `size`.

use super::{Answer, Budget, OUT_OF_RANGE, Refusal, VALUE, Value as V, int, lists, uint};
use crate::json::as_int;

pub const NAMES: &str = "== != < <= > >= in + - * / % ! size";

pub fn call(name: &str, operands: &[V], budget: &mut Budget) -> Answer {
    Ok(match (name, operands) {
        ("==", [a, b]) => V::Bool(a.equals(b, budget)?),
        ("!=", [a, b]) => V::Bool(!a.equals(b, budget)?),
        ("<" | "<=" | ">" | ">=", [a, b]) => {
            let order = a.compare(b).ok_or(Refusal::Because("they have no order"))?;
            V::Bool(match name {
                "<" => order.is_lt(),
                "<=" => order.is_le(),
                ">" => order.is_gt(),
                _ => order.is_ge(),
            })
        }
        ("in", [item, V::List(items)]) => {
            V::Bool(lists::find(items.iter(), item, budget)?.is_some())
        }
        ("in", [key, V::Map(map)]) => V::Bool(map.get(key).is_some()),
        ("!", [V::Bool(flag)]) => V::Bool(!flag),
        ("-", [V::Int(number)]) => int(-i128::from(*number))?,
        ("-", [V::Double(number)]) => V::Double(-number),
        ("-", [field @ V::Field(_)]) => arithmetic("*", field, &V::Int(-1))?,
        ("size", [V::String(text)]) => int(text.chars().count())?,
        ("size", [V::Bytes(bytes)]) => int(bytes.len())?,
        ("size", [V::List(items)]) => int(items.len())?,
        ("size", [V::Map(map)]) => int(map.entries().len())?,
        ("+", [V::String(a), V::String(b)]) => {
            budget.spend(VALUE + a.len() + b.len())?;
            [&**a, &**b].concat().into()
        }
        ("+", [V::Bytes(a), V::Bytes(b)]) => {
            budget.spend(VALUE + a.len() + b.len())?;
            V::Bytes([&**a, &**b].concat().into())
        }
        ("+", [V::List(a), V::List(b)]) => budget.list(a.iter().chain(b.iter()).cloned())?,
        ("+" | "-" | "*" | "/" | "%", [a, b]) => arithmetic(name, a, b)?,
        _ => return Err(Refusal::Types),
    })
}

pub fn arithmetic(name: &str, left: &V, right: &V) -> Answer {
    match (name, left.typed(), right.typed()) {
        (_, V::Int(a), V::Int(b)) => int(whole(name, (*a).into(), (*b).into())?),
        (_, V::Uint(a), V::Uint(b)) => uint(whole(name, (*a).into(), (*b).into())?),
        ("+" | "-", V::Duration(a), V::Duration(b)) => {
            let nanos = whole(name, (*a).into(), (*b).into())?.try_into();
            nanos.map(V::Duration).or(Err(OUT_OF_RANGE))
        }
        // An int may meet a double: where no schema is at hand, 2.0 arrives as an int.
        ("+" | "-" | "*" | "/", V::Int(_) | V::Double(_), V::Int(_) | V::Double(_)) => {
            let numbers = left.as_double().zip(right.as_double());
            let (a, b) = numbers.ok_or(Refusal::Types)?;
            let result = V::Double(match name {
                "+" => a + b,
                "-" => a - b,
                "*" => a * b,
                _ => a / b,
            });
            // What is computed from a `number` field is written as one.
            if matches!(left, V::Field(_)) || matches!(right, V::Field(_)) {
                let written = as_int(&result).unwrap_or_else(|| result.clone());
                return Ok(V::field(result, written));
            }
            Ok(result)
        }
        _ => Err(Refusal::Types),
    }
}

fn whole(name: &str, a: i128, b: i128) -> Result<i128, Refusal> {
    let result = match name {
        "+" => a.checked_add(b),
        "-" => a.checked_sub(b),
        "*" => a.checked_mul(b),
        _ if b == 0 => return Err(Refusal::Because("division by zero")),
        _ if (a, b) == (i64::MIN.into(), -1) => None,
        "/" => Some(a / b),
        _ => Some(a % b),
    };
    result.ok_or(OUT_OF_RANGE)
}
