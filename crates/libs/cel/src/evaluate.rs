//! Walks an expression's tree: variables, fields and logic.

mod loops;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::budget::Budget;
use crate::syntax::{Macro, Node, Op, Presence};
use crate::value::Key;
use crate::{Fault, Value, type_name};

type Outcome = Result<Value, Fault>;

/// The variables that expressions see, and what they may still cost.
#[derive(Debug, Default)]
pub struct Scope {
    globals: BTreeMap<String, Option<Value>>,
    locals: Vec<(Arc<str>, Value)>,
    pub budget: Budget,
}

impl Scope {
    pub fn define(&mut self, name: &str, value: Value) {
        self.globals.insert(name.to_owned(), Some(value));
    }

    /// Announces a variable without a value yet, so that one named `list` is not taken for the type.
    pub fn declare(&mut self, name: &str) {
        self.globals.entry(name.to_owned()).or_default();
    }

    /// Runs `work` with more variables.
    pub fn with<T>(
        &mut self,
        variables: impl IntoIterator<Item = (impl Into<Arc<str>>, Value)>,
        work: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let outer = self.locals.len();
        for (name, value) in variables {
            self.locals.push((name.into(), value));
        }
        let outcome = work(self);
        self.locals.truncate(outer);
        outcome
    }

    pub(crate) fn evaluate(&mut self, node: &Node) -> Outcome {
        self.budget.steps(1)?;
        let operands = node.operands.as_slice();
        match &node.op {
            Op::Literal(value) => Ok(value.clone()),
            Op::Path(name, fields) => self.path(name, fields),
            Op::Select(field, presence) => {
                let of = self.evaluate(&operands[0])?;
                self.member(node, &of, &Value::String(field.clone()), *presence)
            }
            Op::Index(presence) => self.index(node, *presence),
            Op::Has(field) => self.has(&operands[0], field),
            Op::List(marks) => self.list(operands, marks),
            Op::Map(marks) => self.map(operands, marks),
            Op::Logic(decides) => {
                let mut verdict = Verdict::new(*decides);
                for term in operands {
                    if verdict.is_decided_by(self.boolean(term))? {
                        return Ok(Value::Bool(*decides));
                    }
                }
                verdict.otherwise()
            }
            Op::Conditional => {
                let branch = if self.boolean(&operands[0])? { 1 } else { 2 };
                self.evaluate(&operands[branch])
            }
            Op::Or | Op::OrValue => self.fall_back(node),
            Op::Macro(kind @ (Macro::Bind | Macro::OptMap | Macro::OptFlatMap), variables) => {
                self.bind(*kind, &variables[0], operands)
            }
            Op::Macro(kind, variables) => loops::run(self, *kind, variables, operands),
            Op::Call(function) => {
                let mut values = Vec::with_capacity(operands.len());
                for operand in operands {
                    values.push(self.evaluate(operand)?);
                }
                function.call(&values, &mut self.budget)
            }
        }
    }

    pub(crate) fn boolean(&mut self, node: &Node) -> Result<bool, Fault> {
        match self.evaluate(node)? {
            Value::Bool(flag) => Ok(flag),
            other => Err(misfit("a condition must be a bool", &other)),
        }
    }

    fn optional(&mut self, node: &Node) -> Result<Option<Value>, Fault> {
        match self.evaluate(node)? {
            Value::Optional(content) => Ok(content.as_deref().cloned()),
            other => Err(misfit("this needs an optional, such as a.?b", &other)),
        }
    }

    fn variable(&self, name: &str) -> Option<&Value> {
        match self.locals.iter().rfind(|(known, _)| **known == *name) {
            Some((_, value)) => Some(value),
            None => self.globals.get(name)?.as_ref(),
        }
    }

    /// Whether `node` only looks into a variable that has a value.
    fn reads_variable(&self, node: &Node) -> bool {
        match &node.op {
            Op::Path(name, _) => self.variable(name).is_some(),
            Op::Select(..) => self.reads_variable(&node.operands[0]),
            _ => false,
        }
    }

    fn missing(&mut self, what: String) -> Fault {
        let paid = self.budget.steps(what.len() / 4);
        paid.err().unwrap_or(Fault::Missing(what))
    }

    fn path(&mut self, name: &str, fields: &[Arc<str>]) -> Outcome {
        self.budget.steps(fields.len() / 2)?;
        let (mut value, used) = match self.variable(name) {
            Some(value) => (value.clone(), 0),
            None => self.qualified(name, fields)?,
        };
        for (index, field) in fields.iter().enumerate().skip(used) {
            let found = match &value {
                Value::Map(map) => map.at(Key::String(field)).cloned(),
                other => {
                    let found = lookup(other, &Value::String(field.clone()))?;
                    match other {
                        Value::Optional(_) => Some(Value::optional(found)),
                        _ => found,
                    }
                }
            };
            value = found.ok_or_else(|| self.missing(dotted(name, &fields[..=index])))?;
        }
        Ok(value)
    }

    /// A type, or a variable with dots in its name, and how many of `fields` belong to that name.
    fn qualified(&mut self, name: &str, fields: &[Arc<str>]) -> Result<(Value, usize), Fault> {
        if !self.globals.contains_key(name) {
            for used in (0..=fields.len()).rev() {
                let name = dotted(name, &fields[..used]);
                self.budget.steps(name.len())?;
                let value = self.variable(&name).cloned();
                if let Some(value) = value.or_else(|| Value::type_named(&name)) {
                    return Ok((value, used));
                }
            }
        }
        Err(self.missing(name.to_owned()))
    }

    fn index(&mut self, node: &Node, presence: Presence) -> Outcome {
        let of = self.evaluate(&node.operands[0])?;
        let index = self.evaluate(&node.operands[1])?;
        self.budget.scan(index.text_size())?;
        self.member(node, &of, &index, presence)
    }

    fn member(&mut self, node: &Node, of: &Value, index: &Value, presence: Presence) -> Outcome {
        let found = lookup(of, index)?;
        match (of, presence) {
            // In an object, null stands for a field that is not set. Elsewhere it has no members.
            (Value::Optional(Some(inner)), Presence::Required)
                if matches!(**inner, Value::Null) && !self.reads_variable(root(node)) =>
            {
                Err(Fault::Failed("null has no members".to_owned()))
            }
            (Value::Optional(_), _) | (_, Presence::Optional) => Ok(Value::optional(found)),
            _ => found.ok_or_else(|| self.missing(describe(node))),
        }
    }

    fn has(&mut self, operand: &Node, field: &Arc<str>) -> Outcome {
        let found = match self.evaluate(operand) {
            // `has(a.b.c)` is false, rather than "not yet", while `a.b` is missing.
            Err(Fault::Missing(_)) if self.reads_variable(operand) => None,
            of => lookup(&of?, &Value::String(field.clone()))?,
        };
        Ok(Value::Bool(found.is_some()))
    }

    fn element(&mut self, node: &Node, presence: Presence) -> Result<Option<Value>, Fault> {
        Ok(match (self.evaluate(node)?, presence) {
            (Value::Optional(content), Presence::Optional) => content.as_deref().cloned(),
            (value, _) => Some(value),
        })
    }

    fn list(&mut self, operands: &[Node], marks: &[Presence]) -> Outcome {
        let mut items = Vec::new();
        for (node, presence) in operands.iter().zip(marks) {
            items.extend(self.element(node, *presence)?);
        }
        self.budget.list(items)
    }

    fn map(&mut self, operands: &[Node], marks: &[Presence]) -> Outcome {
        let mut entries = Vec::new();
        for (entry, presence) in operands.chunks(2).zip(marks) {
            let key = self.evaluate(&entry[0])?;
            entries.extend(self.element(&entry[1], *presence)?.map(|v| (key, v)));
        }
        self.budget.map(entries)
    }

    /// `or` and `orValue`, which look at their argument only if they need it.
    fn fall_back(&mut self, node: &Node) -> Outcome {
        let (first, second) = (self.optional(&node.operands[0])?, &node.operands[1]);
        match (&node.op, first) {
            (Op::OrValue, Some(value)) => Ok(value),
            (Op::OrValue, None) => self.evaluate(second),
            (_, None) => self.optional(second).map(Value::optional),
            (_, first) => Ok(Value::optional(first)),
        }
    }

    fn bind(&mut self, kind: Macro, name: &Arc<str>, operands: &[Node]) -> Outcome {
        let value = match kind {
            Macro::Bind => Some(self.evaluate(&operands[0])?),
            _ => self.optional(&operands[0])?,
        };
        let Some(value) = value else {
            return Ok(Value::Optional(None));
        };
        self.with([(name.clone(), value)], |scope| match kind {
            Macro::Bind => scope.evaluate(&operands[1]),
            Macro::OptMap => Ok(Value::optional(Some(scope.evaluate(&operands[1])?))),
            _ => scope.optional(&operands[1]).map(Value::optional),
        })
    }
}

/// The state of `&&`, `||`, `all` or `exists`. Any term can decide, even if another has no value.
pub(crate) struct Verdict {
    decides: bool,
    fault: Option<Fault>,
}

impl Verdict {
    pub fn new(decides: bool) -> Self {
        Self {
            decides,
            fault: None,
        }
    }

    pub fn is_decided_by(&mut self, term: Result<bool, Fault>) -> Result<bool, Fault> {
        match term {
            Ok(flag) => Ok(flag == self.decides),
            Err(fault @ Fault::TooCostly(_)) => Err(fault),
            Err(fault) => {
                self.fault.get_or_insert(fault);
                Ok(false)
            }
        }
    }

    pub fn otherwise(self) -> Outcome {
        self.fault.map_or(Ok(Value::Bool(!self.decides)), Err)
    }
}

pub(crate) fn misfit(rule: &str, value: &Value) -> Fault {
    Fault::Failed(format!("{rule}, not a {}", type_name(value)))
}

/// A field of a map or an item of a list.
fn lookup(mut of: &Value, index: &Value) -> Result<Option<Value>, Fault> {
    while let Value::Optional(Some(inner)) = of {
        of = inner;
    }
    match (of, index.as_whole()) {
        (Value::Map(map), _) if index.key().is_some() || index.as_double().is_some() => {
            Ok(map.get(index).cloned())
        }
        (Value::List(items), Some(at)) => {
            let item = usize::try_from(at).ok().and_then(|at| items.get(at));
            Ok(item.cloned())
        }
        (Value::Null | Value::Optional(None), _) => Ok(None),
        _ => Err(Fault::Failed(format!(
            "a {} has no member that a {} names",
            type_name(of),
            type_name(index)
        ))),
    }
}

/// What a chain of fields and indices begins with.
fn root(node: &Node) -> &Node {
    match node.op {
        Op::Select(..) | Op::Index(_) => root(&node.operands[0]),
        _ => node,
    }
}

fn dotted(name: &str, fields: &[Arc<str>]) -> String {
    let join = |path: String, field: &Arc<str>| path + "." + field;
    fields.iter().fold(name.to_owned(), join)
}

/// A path as the Template spells it.
fn describe(node: &Node) -> String {
    match (&node.op, node.operands.as_slice()) {
        (Op::Path(name, fields), _) => dotted(name, fields),
        (Op::Select(field, _), [of]) => describe(of) + "." + field,
        (Op::Index(_), [of, index]) => format!("{}[{}]", describe(of), describe(index)),
        (Op::Literal(Value::Int(number)), _) => number.to_string(),
        (Op::Literal(Value::String(text)), _) => format!("{text:?}"),
        _ => "…".to_owned(),
    }
}
