//! The functions on durations.

use super::{Answer, Budget, Refusal, Value as V};
use crate::value::duration::{HOUR, MILLISECOND, MINUTE, SECOND, parse};

pub const NAMES: &str = "duration getHours getMinutes getSeconds getMilliseconds";

pub fn call(name: &str, operands: &[V], budget: &mut Budget) -> Answer {
    Ok(match (name, operands) {
        ("duration", [V::Duration(nanos)]) => V::Duration(*nanos),
        ("duration", [V::String(text)]) => {
            budget.steps(text.len() / 2)?;
            let problem = "it is not a duration such as 1h30m, of at most 292 years";
            V::Duration(parse(text).ok_or(Refusal::Because(problem))?)
        }
        ("getHours", [V::Duration(nanos)]) => V::Int(nanos / HOUR),
        ("getMinutes", [V::Duration(nanos)]) => V::Int(nanos / MINUTE),
        ("getSeconds", [V::Duration(nanos)]) => V::Int(nanos / SECOND),
        ("getMilliseconds", [V::Duration(nanos)]) => V::Int(nanos / MILLISECOND),
        _ => return Err(Refusal::Types),
    })
}
