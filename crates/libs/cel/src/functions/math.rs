//! `math.*`.

use super::{Answer, Budget, OUT_OF_RANGE, Refusal, Value as V, int, lists};

pub const NAMES: &str = "math.greatest math.least math.abs math.sign math.ceil math.floor \
    math.round math.trunc math.sqrt math.isNaN math.isInf math.isFinite math.bitAnd math.bitOr \
    math.bitXor math.bitNot math.bitShiftLeft math.bitShiftRight";

pub fn call(name: &str, operands: &[V], budget: &mut Budget) -> Answer {
    let name = name.trim_start_matches("math.");
    Ok(match (name, operands) {
        ("greatest" | "least", _) => {
            let numbers = match operands {
                [V::List(items)] => items,
                _ => operands,
            };
            budget.steps(numbers.len())?;
            if numbers
                .iter()
                .any(|n| n.as_double().is_none_or(f64::is_nan))
            {
                return Err(Refusal::Because("one is not a number"));
            }
            lists::extreme(numbers, name == "greatest", budget)?
        }
        ("abs", [V::Int(number)]) => int(number.unsigned_abs())?,
        ("abs", [V::Uint(number)]) => V::Uint(*number),
        ("abs", [V::Double(number)]) => V::Double(number.abs()),
        ("sign", [V::Int(number)]) => V::Int(number.signum()),
        ("sign", [V::Uint(number)]) => V::Uint(1.min(*number)),
        ("sign", [V::Double(number)]) if *number == 0.0 => V::Double(0.0),
        ("sign", [V::Double(number)]) => V::Double(number.signum()),
        ("ceil", [V::Double(number)]) => V::Double(number.ceil()),
        ("floor", [V::Double(number)]) => V::Double(number.floor()),
        ("round", [V::Double(number)]) => V::Double(number.round()),
        ("trunc", [V::Double(number)]) => V::Double(number.trunc()),
        ("sqrt", [number]) => V::Double(number.as_double().ok_or(Refusal::Types)?.sqrt()),
        ("isNaN", [V::Double(number)]) => V::Bool(number.is_nan()),
        ("isInf", [V::Double(number)]) => V::Bool(number.is_infinite()),
        ("isFinite", [V::Double(number)]) => V::Bool(number.is_finite()),
        ("bitNot", [V::Int(bits)]) => V::Int(!bits),
        ("bitNot", [V::Uint(bits)]) => V::Uint(!bits),
        ("bitShiftLeft" | "bitShiftRight", [_, V::Int(..0)]) => return Err(OUT_OF_RANGE),
        (_, [V::Int(a), V::Int(b)]) => {
            V::Int(bitwise(name, a.cast_unsigned(), b.cast_unsigned())?.cast_signed())
        }
        ("bitShiftLeft" | "bitShiftRight", [V::Uint(a), V::Int(b)]) => {
            V::Uint(bitwise(name, *a, b.cast_unsigned())?)
        }
        (_, [V::Uint(a), V::Uint(b)]) => V::Uint(bitwise(name, *a, *b)?),
        _ => return Err(Refusal::Types),
    })
}

fn bitwise(name: &str, a: u64, b: u64) -> Result<u64, Refusal> {
    let places = u32::try_from(b).unwrap_or(u32::MAX);
    Ok(match name {
        "bitAnd" => a & b,
        "bitOr" => a | b,
        "bitXor" => a ^ b,
        "bitShiftLeft" => a.unbounded_shl(places),
        "bitShiftRight" => a.unbounded_shr(places),
        _ => return Err(Refusal::Types),
    })
}
