//! `"…".format([…])`, as CEL's specification and kro have it.

use super::convert::{string, with_full_exponent};
use super::{Answer, Budget, Refusal, Value as V};

pub const NAMES: &str = "format";

const MAX_PRECISION: usize = 1000;
const MISFIT: Refusal = Refusal::Because("a clause does not fit its argument");

pub fn call(_: &str, operands: &[V], budget: &mut Budget) -> Answer {
    let [V::String(pattern), V::List(arguments)] = operands else {
        return Err(Refusal::Types);
    };
    budget.spend(pattern.len())?;
    let (mut result, mut rest, mut arguments) = (String::new(), &**pattern, arguments.iter());
    while let Some((literal, clause)) = rest.split_once('%') {
        budget.steps(1)?;
        result.push_str(literal);
        if let Some(after) = clause.strip_prefix('%') {
            result.push('%');
            rest = after;
            continue;
        }
        let (precision, clause) = precision(clause)?;
        let (verb, after) = clause.split_at_checked(1).ok_or(MISFIT)?;
        let argument = arguments.next();
        let argument = argument.ok_or(Refusal::Because("there are too few arguments"))?;
        if verb == "s" {
            result.push_str(&plain(argument, budget)?);
        } else {
            budget.spend(argument.text_size())?;
            let piece = numeric(verb, precision, argument).ok_or(MISFIT)?;
            budget.steps(if precision > 20 { precision } else { 0 })?;
            budget.spend(piece.len())?;
            result.push_str(&piece);
        }
        rest = after;
    }
    Ok((result + rest).into())
}

fn precision(clause: &str) -> Result<(usize, &str), Refusal> {
    let Some(digits) = clause.strip_prefix('.') else {
        return Ok((6, clause));
    };
    let rest = digits.trim_start_matches(|c: char| c.is_ascii_digit());
    match digits[..digits.len() - rest.len()].parse() {
        Ok(precision @ ..=MAX_PRECISION) => Ok((precision, rest)),
        _ => Err(Refusal::Because("a precision is 0 to 1000")),
    }
}

fn unbounded(number: f64) -> Option<String> {
    let name = number.to_string().replace("inf", "Infinity");
    (!number.is_finite()).then_some(name)
}

fn numeric(verb: &str, precision: usize, value: &V) -> Option<String> {
    let is_whole = matches!(value.written(), V::Int(_) | V::Uint(_));
    let whole = value.as_whole().filter(|_| is_whole);
    let sign = if whole < Some(0) { "-" } else { "" };
    let size = whole.map(i128::unsigned_abs);
    if let ("d" | "f" | "e", Some(name)) = (verb, value.as_double().and_then(unbounded)) {
        return Some(name);
    }
    Some(match (verb, value.typed()) {
        ("d", _) if is_whole => whole?.to_string(),
        ("d", V::Double(number)) => number.to_string(),
        ("f", _) => format!("{:.precision$}", value.as_double()?),
        ("e", _) => with_full_exponent(&format!("{:.precision$e}", value.as_double()?)),
        ("b", V::Bool(flag)) => u8::from(*flag).to_string(),
        ("b", _) => format!("{sign}{:b}", size?),
        ("o", _) => format!("{sign}{:o}", size?),
        ("x", V::String(text)) => hex::encode(&**text),
        ("x", V::Bytes(bytes)) => hex::encode(bytes),
        ("x", _) => format!("{sign}{:x}", size?),
        ("X", _) => numeric("x", precision, value)?.to_ascii_uppercase(),
        _ => return None,
    })
}

/// What `%s` gives.
fn plain(value: &V, budget: &mut Budget) -> Result<String, Refusal> {
    budget.steps(2)?;
    let text = budget.inside(|budget| {
        Ok::<_, Refusal>(match value {
            V::Null => "null".to_owned(),
            V::Type(name) => (*name).to_owned(),
            V::Double(number) => unbounded(*number).unwrap_or_else(|| number.to_string()),
            V::Timestamp(time) => time.in_utc().to_string(),
            V::List(items) => {
                let items = items.iter().map(|item| plain(item, budget));
                format!("[{}]", items.collect::<Result<Vec<_>, _>>()?.join(", "))
            }
            V::Map(map) => {
                let mut entries = Vec::new();
                for (key, item) in map.entries() {
                    entries.push([plain(key, budget)?, plain(item, budget)?]);
                }
                entries.sort();
                let entries: Vec<_> = entries.iter().map(|entry| entry.join(": ")).collect();
                format!("{{{}}}", entries.join(", "))
            }
            other => string(other)?,
        })
    })?;
    budget.spend(text.len() + size_of::<String>())?;
    Ok(text)
}
