//! Operators and functions, on operands that are already evaluated. A method's target is its first.
//!
//! Reading an operand's text is paid for here. Each function pays for the rest of its work.

mod convert;
mod duration;
mod encoding;
mod format;
mod lists;
mod maps;
mod math;
mod names;
mod network;
mod operators;
mod optionals;
mod patterns;
mod quantity;
mod strings;
mod timestamp;
mod url;
mod versions;

pub use self::lists::sort_by_second;
use crate::budget::{Budget, VALUE};
use crate::{Fault, Value, type_name};

/// Why a call has no value.
pub enum Refusal {
    /// The function has no overload for these types.
    Types,
    /// It has, but not for these values.
    Because(&'static str),
    Fault(Fault),
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

const OUT_OF_RANGE: Refusal = Refusal::Because("out of range");

type Answer = Result<Value, Refusal>;
type Family = fn(&str, &[Value], &mut Budget) -> Answer;

const FAMILIES: [(&str, Family); 17] = [
    (operators::NAMES, operators::call),
    (convert::NAMES, convert::call),
    (optionals::NAMES, optionals::call),
    (strings::NAMES, strings::call),
    (format::NAMES, format::call),
    (patterns::NAMES, patterns::call),
    (lists::NAMES, lists::call),
    (maps::NAMES, maps::call),
    (math::NAMES, math::call),
    (duration::NAMES, duration::call),
    (timestamp::NAMES, timestamp::call),
    (quantity::NAMES, quantity::call),
    (versions::NAMES, versions::call),
    (network::NAMES, network::call),
    (url::NAMES, url::call),
    (names::NAMES, names::call),
    (encoding::NAMES, encoding::call),
];

#[derive(Debug)]
pub struct Function {
    pub name: String,
    /// Those that have a function of this name.
    families: Vec<Family>,
}

impl Function {
    pub fn named(name: &str) -> Self {
        let has_it = |names: &str| names.contains(name) && names.split(' ').any(|n| n == name);
        let families = FAMILIES.iter().filter(|(names, _)| has_it(names));
        Self {
            name: name.to_owned(),
            families: families.map(|(_, family)| *family).collect(),
        }
    }

    pub fn exists(&self) -> bool {
        !self.families.is_empty()
    }

    pub fn call(&self, operands: &[Value], budget: &mut Budget) -> Result<Value, Fault> {
        budget.scan(operands.iter().map(Value::text_size).sum())?;
        let mut answer = self.attempt(operands, budget);
        for view in [Value::typed, Value::written] {
            if matches!(answer, Err(Refusal::Types)) {
                let operands: Vec<_> = operands.iter().map(view).cloned().collect();
                answer = self.attempt(&operands, budget);
            }
        }
        let reason = match answer {
            Ok(value) => {
                if let Value::Optional(Some(_)) | Value::Field(_) = value {
                    budget.spend(VALUE)?;
                }
                return Ok(value);
            }
            Err(Refusal::Fault(fault)) => return Err(fault),
            Err(Refusal::Types) => String::new(),
            Err(Refusal::Because(reason)) => format!(": {reason}"),
        };
        budget.steps(8)?;
        let types: Vec<_> = operands.iter().map(type_name).collect();
        Err(Fault::Failed(format!(
            "{} cannot take these values ({}){reason}",
            self.name,
            types.join(", ")
        )))
    }

    fn attempt(&self, operands: &[Value], budget: &mut Budget) -> Answer {
        for family in &self.families {
            match family(&self.name, operands, budget) {
                Err(Refusal::Types) => {}
                answer => return answer,
            }
        }
        Err(Refusal::Types)
    }
}

fn int(number: impl TryInto<i64>) -> Answer {
    number.try_into().map(Value::Int).or(Err(OUT_OF_RANGE))
}

fn uint(number: impl TryInto<u64>) -> Answer {
    number.try_into().map(Value::Uint).or(Err(OUT_OF_RANGE))
}

/// A place in something of this length, its end included.
fn position(index: i64, length: usize) -> Result<usize, Refusal> {
    let index = usize::try_from(index).ok();
    index.filter(|index| *index <= length).ok_or(OUT_OF_RANGE)
}

/// The last, optional argument that says how many at most. A negative one means all.
fn at_most(rest: &[Value]) -> Result<usize, Refusal> {
    match rest {
        [] => Ok(usize::MAX),
        [Value::Int(count)] => Ok(usize::try_from(*count).unwrap_or(usize::MAX)),
        _ => Err(Refusal::Types),
    }
}

/// What `compareTo`, `isLessThan` or `isGreaterThan` makes of an order.
fn comparison(name: &str, order: std::cmp::Ordering) -> Answer {
    match name {
        "compareTo" => int(order as i8),
        "isLessThan" => Ok(Value::Bool(order.is_lt())),
        "isGreaterThan" => Ok(Value::Bool(order.is_gt())),
        _ => Err(Refusal::Types),
    }
}
