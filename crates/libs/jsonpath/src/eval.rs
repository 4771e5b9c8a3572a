//! Walks an object along parsed paths, within a budget.

use std::borrow::Cow;
use std::cmp::Ordering;

use serde_json::Value;

use crate::{Comparison, Error, MAX_OUTPUT, MAX_STEPS, Operand, Part, Step};

type Result<T> = std::result::Result<T, Error>;

/// A result that is not yet text.
pub enum Piece<'a> {
    Text(&'a str),
    Value(&'a Value),
}

#[derive(Default)]
pub struct Evaluation {
    steps: usize,
}

impl Evaluation {
    pub fn render(&mut self, parts: &[Part], object: &Value) -> Result<String> {
        let mut out = String::new();
        for part in parts {
            self.spend(1)?;
            match part {
                Part::Text(text) => append(&mut out, text)?,
                Part::Path(path) => {
                    for (at, value) in self.select(path, vec![object])?.into_iter().enumerate() {
                        append(&mut out, if at == 0 { "" } else { " " })?;
                        append(&mut out, &text_of(value))?;
                    }
                }
                Part::Range(path, body) => {
                    for item in self.select(path, vec![object])? {
                        append(&mut out, &self.render(body, item)?)?;
                    }
                }
            }
        }
        Ok(out)
    }

    pub fn collect<'a>(
        &mut self,
        parts: &'a [Part],
        object: &'a Value,
        found: &mut Vec<Piece<'a>>,
    ) -> Result<()> {
        for part in parts {
            self.spend(1)?;
            match part {
                Part::Text(text) => found.push(Piece::Text(text)),
                Part::Path(path) => {
                    found.extend(
                        self.select(path, vec![object])?
                            .into_iter()
                            .map(Piece::Value),
                    );
                }
                Part::Range(path, body) => {
                    for item in self.select(path, vec![object])? {
                        self.collect(body, item, found)?;
                    }
                }
            }
        }
        Ok(())
    }

    pub fn expand(&mut self, parts: &[Part], object: &Value) -> Result<Vec<String>> {
        let mut heads = vec![String::new()];
        for part in parts {
            let mut tails = Texts::default();
            match part {
                Part::Text(text) => tails.push(text.clone())?,
                Part::Path(path) => {
                    for value in self.select_present(path, object)? {
                        let text = text_of(value);
                        if !text.is_empty() {
                            tails.push(text.into_owned())?;
                        }
                    }
                }
                Part::Range(path, body) => {
                    for item in self.select_present(path, object)? {
                        for text in self.expand(body, item)? {
                            tails.push(text)?;
                        }
                    }
                }
            }
            self.spend(1 + heads.len().saturating_mul(tails.texts.len()))?;
            let mut joined = Texts::default();
            for head in &heads {
                for tail in &tails.texts {
                    joined.push(format!("{head}{tail}"))?;
                }
            }
            heads = joined.texts;
        }
        Ok(heads)
    }

    fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps = self.steps.saturating_add(steps);
        if self.steps > MAX_STEPS {
            Err(Error::TooLarge)
        } else {
            Ok(())
        }
    }

    fn select_present<'v>(&mut self, path: &[Step], value: &'v Value) -> Result<Vec<&'v Value>> {
        match self.select(path, vec![value]) {
            Err(Error::Missing(_)) => Ok(Vec::new()),
            other => other,
        }
    }

    fn select<'v>(&mut self, path: &[Step], mut values: Vec<&'v Value>) -> Result<Vec<&'v Value>> {
        for step in path {
            if values.is_empty() {
                break;
            }
            let mut next = Vec::new();
            if let Step::Union(choices) = step {
                for choice in choices {
                    match self.select(choice, values.clone()) {
                        Err(Error::Missing(_)) => {}
                        found => next.extend(found?),
                    }
                }
            } else {
                for value in values {
                    let before = next.len();
                    self.step(step, value, &mut next)?;
                    self.spend(1 + next.len() - before)?;
                }
            }
            next.retain(|value| !value.is_null());
            match step {
                Step::Field(name) if next.is_empty() => {
                    return Err(Error::Missing(format!(".{name}")));
                }
                Step::Index(at) if next.is_empty() => {
                    return Err(Error::Missing(format!("[{at}]")));
                }
                _ => values = next,
            }
        }
        Ok(values)
    }

    fn step<'v>(&mut self, step: &Step, value: &'v Value, out: &mut Vec<&'v Value>) -> Result<()> {
        let items = || {
            value
                .as_array()
                .ok_or(Error::Mismatch("[…] is applied to what is not a list"))
        };
        match step {
            Step::Field(name) => out.extend(value.get(name)),
            Step::Children => out.extend(children(value)),
            Step::Descendants => {
                let mut pending = vec![value];
                while let Some(value) = pending.pop() {
                    let below = children(value);
                    self.spend(below.len())?;
                    out.extend((!below.is_empty()).then_some(value));
                    pending.extend(below.into_iter().rev());
                }
            }
            Step::Index(at) => {
                let items = items()?;
                out.extend(offset(*at, items.len()).and_then(|at| items.get(at)));
            }
            Step::Slice { start, end, stride } => {
                let items = items()?;
                let bound = |at| offset(at, items.len()).unwrap_or(0);
                let (start, end) = (start.map_or(0, bound), end.map_or(items.len(), bound));
                out.extend(items.iter().take(end).skip(start).step_by(*stride));
            }
            Step::Exists(path) => {
                for item in items()? {
                    self.spend(1)?;
                    out.extend((!self.select_present(path, item)?.is_empty()).then_some(item));
                }
            }
            Step::Compare(left, comparison, right) => {
                for item in items()? {
                    self.spend(1)?;
                    let sides = self.operand(left, item)?.zip(self.operand(right, item)?);
                    if let Some((left, right)) = sides
                        && comparison.holds(order(left, right)?)
                    {
                        out.push(item);
                    }
                }
            }
            // `select` takes each choice over all values at once, which gives kubectl's order.
            Step::Union(_) => {}
        }
        Ok(())
    }

    fn operand<'v>(&mut self, operand: &'v Operand, item: &'v Value) -> Result<Option<&'v Value>> {
        match operand {
            Operand::Literal(value) => Ok(Some(value)),
            Operand::Path(path) => match self.select_present(path, item)?[..] {
                [] => Ok(None),
                [one] => Ok(Some(one)),
                _ => Err(Error::Mismatch("a filter compares several values at once")),
            },
        }
    }
}

/// A list of texts that stays within the output limit.
#[derive(Default)]
struct Texts {
    texts: Vec<String>,
    bytes: usize,
}

impl Texts {
    fn push(&mut self, text: String) -> Result<()> {
        self.bytes += text.len();
        self.texts.push(text);
        if self.bytes > MAX_OUTPUT {
            Err(Error::TooLarge)
        } else {
            Ok(())
        }
    }
}

fn append(out: &mut String, text: &str) -> Result<()> {
    if out.len() + text.len() > MAX_OUTPUT {
        return Err(Error::TooLarge);
    }
    out.push_str(text);
    Ok(())
}

pub fn text_of(value: &Value) -> Cow<'_, str> {
    value
        .as_str()
        .map_or_else(|| value.to_string().into(), Cow::from)
}

fn children(value: &Value) -> Vec<&Value> {
    match value {
        Value::Array(items) => items.iter().collect(),
        Value::Object(fields) => fields.values().collect(),
        _ => Vec::new(),
    }
}

/// A position from the front; a negative one counts from the back.
fn offset(at: i64, len: usize) -> Option<usize> {
    let distance = usize::try_from(at.unsigned_abs()).ok()?;
    if at < 0 {
        len.checked_sub(distance)
    } else {
        Some(distance)
    }
}

fn order(left: &Value, right: &Value) -> Result<Ordering> {
    match (left, right) {
        (Value::String(a), Value::String(b)) => Some(a.cmp(b)),
        (Value::Bool(a), Value::Bool(b)) => Some(a.cmp(b)),
        (Value::Number(a), Value::Number(b)) => match a.as_i64().zip(b.as_i64()) {
            Some((a, b)) => Some(a.cmp(&b)),
            None => a.as_f64().partial_cmp(&b.as_f64()),
        },
        _ => None,
    }
    .ok_or(Error::Mismatch(
        "a filter compares values of different types",
    ))
}

impl Comparison {
    fn holds(self, order: Ordering) -> bool {
        match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::AtMost => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::AtLeast => order.is_ge(),
        }
    }
}
