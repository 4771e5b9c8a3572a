//! The functions on Kubernetes' quantities.

use std::sync::Arc;

use num_bigint::BigInt;

use super::{Answer, Budget, Refusal, VALUE, Value as V, comparison, int};
use crate::value::quantity::{MAX_DIGITS, Quantity};

pub const NAMES: &str = "quantity isQuantity isInteger asInteger asApproximateFloat sign add sub \
    compareTo isLessThan isGreaterThan";

pub fn call(name: &str, operands: &[V], budget: &mut Budget) -> Answer {
    budget.steps(4)?;
    let made = match (name, operands) {
        ("quantity" | "isQuantity", [V::String(text)]) => {
            budget.steps(text.len().min(MAX_DIGITS.into()))?;
            let parsed = Quantity::parse(text);
            budget.steps(parsed.as_ref().map_or(0, Quantity::size))?;
            if name == "isQuantity" {
                return Ok(V::Bool(parsed.is_some()));
            }
            parsed.ok_or(Refusal::Because("it is not a quantity such as 1.5Gi"))?
        }
        ("add" | "sub", [V::Quantity(a), V::Quantity(b)]) => a.add(b, name == "sub"),
        ("add" | "sub", [V::Quantity(a), V::Int(b)]) => {
            let b = Quantity {
                digits: (*b).into(),
                exponent: 0,
                is_compact: true,
            };
            a.add(&b, name == "sub")
        }
        (_, [V::Quantity(a), V::Quantity(b)]) => return comparison(name, a.compare(b, budget)?),
        (_, [V::Quantity(quantity)]) => {
            budget.steps(quantity.size())?;
            return match name {
                "isInteger" => Ok(V::Bool(quantity.as_integer().is_some())),
                "asInteger" => quantity.as_integer().map(V::Int).ok_or(Refusal::Because(
                    "Kubernetes does not take it for an integer; use asApproximateFloat",
                )),
                "asApproximateFloat" => Ok(V::Double(quantity.as_double())),
                "sign" => int(quantity.digits.cmp(&BigInt::ZERO) as i8),
                _ => Err(Refusal::Types),
            };
        }
        _ => return Err(Refusal::Types),
    };
    budget.steps(made.size())?;
    budget.spend(3 * VALUE + made.size() * 8)?;
    Ok(V::Quantity(Arc::new(made)))
}
