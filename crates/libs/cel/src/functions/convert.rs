//! Conversions between the basic types.

use super::{Answer, Budget, OUT_OF_RANGE, Refusal, Value as V, int, type_name, uint};
use crate::value::duration;

pub const NAMES: &str = "dyn type bool int uint double string bytes";

const NOT_A_NUMBER: Refusal = Refusal::Because("it is not such a number");

pub fn call(name: &str, operands: &[V], budget: &mut Budget) -> Answer {
    let [value] = operands else {
        return Err(Refusal::Types);
    };
    let truncated = |number: f64| V::Double(number.trunc()).as_whole().ok_or(OUT_OF_RANGE);
    Ok(match (name, value) {
        ("dyn", _)
        | ("bool", V::Bool(_))
        | ("int", V::Int(_))
        | ("uint", V::Uint(_))
        | ("string", V::String(_))
        | ("bytes", V::Bytes(_)) => value.clone(),
        ("type", _) => V::Type(type_name(value)),
        ("bool", V::String(text)) => match &**text {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => V::Bool(true),
            "0" | "f" | "F" | "false" | "False" | "FALSE" => V::Bool(false),
            _ => return Err(Refusal::Because("it is neither true nor false")),
        },
        ("int", V::Uint(number)) => int(*number)?,
        // CEL leaves out both ends of the range.
        ("int", V::Double(number)) if truncated(*number)? == i64::MIN.into() => {
            return Err(OUT_OF_RANGE);
        }
        ("int", V::Double(number)) => int(truncated(*number)?)?,
        ("int", V::String(text)) => V::Int(text.parse().or(Err(NOT_A_NUMBER))?),
        ("int", V::Duration(nanos)) => V::Int(*nanos),
        ("int", V::Timestamp(time)) => V::Int(time.seconds),
        ("uint", V::Int(number)) => uint(*number)?,
        ("uint", V::Double(number)) => uint(truncated(number.floor())?)?,
        ("uint", V::String(text)) if text.starts_with('+') => return Err(NOT_A_NUMBER),
        ("uint", V::String(text)) => V::Uint(text.parse().or(Err(NOT_A_NUMBER))?),
        ("double", V::String(text)) => match text.parse::<f64>().or(Err(NOT_A_NUMBER))? {
            number if number.is_infinite() && !text.contains(['i', 'I']) => {
                return Err(OUT_OF_RANGE);
            }
            number => V::Double(number),
        },
        ("double", _) => V::Double(value.as_double().ok_or(Refusal::Types)?),
        ("bytes", V::String(text)) => budget.bytes(text.as_bytes())?,
        ("string", _) => budget.text(&string(value)?)?,
        _ => return Err(Refusal::Types),
    })
}

/// What `string(value)` gives.
pub fn string(value: &V) -> Result<String, Refusal> {
    if let V::Bytes(bytes) = value.typed() {
        let text = str::from_utf8(bytes).or(Err(Refusal::Because("it is not UTF-8")))?;
        return Ok(text.to_owned());
    }
    Ok(match value.written() {
        V::String(text) => text.to_string(),
        V::Bool(flag) => flag.to_string(),
        V::Int(number) => number.to_string(),
        V::Uint(number) => number.to_string(),
        V::Double(number) if number.is_nan() => "NaN".to_owned(),
        V::Double(number) if number.is_infinite() => {
            if *number > 0.0 { "+Inf" } else { "-Inf" }.to_owned()
        }
        V::Double(number) => {
            let is_plain = *number == 0.0 || (1e-4..1e6).contains(&number.abs());
            if is_plain || matches!(value, V::Field(_)) {
                number.to_string()
            } else {
                with_full_exponent(&format!("{number:e}"))
            }
        }
        V::Duration(nanos) => duration::in_seconds(*nanos),
        V::Timestamp(time) => time.to_string(),
        V::Ip(address) => address.to_string(),
        V::Cidr(network) => network.to_string(),
        _ => return Err(Refusal::Types),
    })
}

/// `1e6` as `1e+06`.
pub fn with_full_exponent(number: &str) -> String {
    let (digits, exponent) = number.split_once('e').unwrap_or((number, "0"));
    format!("{digits}e{:+03}", exponent.parse().unwrap_or(0))
}
