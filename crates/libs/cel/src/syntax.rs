//! Parses tokens into a tree.

use std::sync::Arc;

use crate::Value;
use crate::functions::Function;
use crate::tokens::{self, Token};

/// These two bound the stack of the parser, and of all that walks the tree.
const MAX_BRACKETS: usize = 40;
const MAX_HEIGHT: usize = 100;
/// From the loosest to the tightest.
const BINARY: [&[&str]; 3] = [
    &["==", "!=", "<", "<=", ">", ">=", "in"],
    &["+", "-"],
    &["*", "/", "%"],
];

#[derive(Debug)]
pub struct Node {
    pub op: Op,
    pub operands: Vec<Node>,
    height: usize,
}

#[derive(Debug)]
pub enum Op {
    Literal(Value),
    /// A variable and the fields that are selected from it.
    Path(Arc<str>, Vec<Arc<str>>),
    Select(Arc<str>, Presence),
    Index(Presence),
    Has(Arc<str>),
    List(Vec<Presence>),
    /// Its operands are keys and values in turn.
    Map(Vec<Presence>),
    /// `&&` or `||`, with the value that decides it.
    Logic(bool),
    Conditional,
    Or,
    OrValue,
    /// All operands but the first see its variables.
    Macro(Macro, Vec<Arc<str>>),
    Call(Function),
}

/// Whether something is marked with `?`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Required,
    Optional,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Macro {
    Bind,
    OptMap,
    OptFlatMap,
    All,
    Exists,
    ExistsOne,
    Filter,
    TransformList,
    TransformMap,
    TransformMapEntry,
    SortBy,
}

impl Macro {
    /// The macro that a method with so many arguments is, and how many of them are variables.
    fn of(name: &str, arguments: usize) -> Option<(Self, usize)> {
        Some(match (name, arguments) {
            ("optMap", 2) => (Self::OptMap, 1),
            ("optFlatMap", 2) => (Self::OptFlatMap, 1),
            ("all", 2 | 3) => (Self::All, arguments - 1),
            ("exists", 2 | 3) => (Self::Exists, arguments - 1),
            ("existsOne" | "exists_one", 2 | 3) => (Self::ExistsOne, arguments - 1),
            ("filter", 2) => (Self::Filter, 1),
            ("map", 2 | 3) => (Self::TransformList, 1),
            ("transformList", 3 | 4) => (Self::TransformList, 2),
            ("transformMap", 3 | 4) => (Self::TransformMap, 2),
            ("transformMapEntry", 3 | 4) => (Self::TransformMapEntry, 2),
            ("sortBy", 2) => (Self::SortBy, 1),
            _ => return None,
        })
    }
}

type Parsed = Result<Node, String>;

impl Node {
    fn new(op: Op, operands: Vec<Self>) -> Parsed {
        let below = match &op {
            Op::Path(_, fields) => Some(fields.len()),
            _ => operands.iter().map(|operand| operand.height + 1).max(),
        };
        match below.unwrap_or_default() {
            height @ ..=MAX_HEIGHT => Ok(Self {
                op,
                operands,
                height,
            }),
            _ => Err(format!(
                "an expression nests at most {MAX_HEIGHT} operations"
            )),
        }
    }

    fn call(name: &str, operands: Vec<Self>) -> Parsed {
        Self::new(Op::Call(Function::named(name)), operands)
    }

    fn variable(&self) -> Option<&Arc<str>> {
        match &self.op {
            Op::Path(name, fields) if fields.is_empty() => Some(name),
            _ => None,
        }
    }

    fn select(self, field: &str, presence: Presence) -> Parsed {
        match self.op {
            Op::Path(name, mut fields) if presence == Presence::Required => {
                fields.push(field.into());
                Self::new(Op::Path(name, fields), Vec::new())
            }
            _ => Self::new(Op::Select(field.into(), presence), vec![self]),
        }
    }

    fn has(self) -> Parsed {
        let misuse = || "has takes a field, as in has(a.b)".to_owned();
        match self.op {
            Op::Select(field, Presence::Required) => Self::new(Op::Has(field), self.operands),
            Op::Path(name, mut fields) => {
                let field = fields.pop().ok_or_else(misuse)?;
                let operand = Self::new(Op::Path(name, fields), Vec::new())?;
                Self::new(Op::Has(field), vec![operand])
            }
            _ => Err(misuse()),
        }
    }

    fn method(self, name: &str, mut arguments: Vec<Self>) -> Parsed {
        let variables = |nodes: &[Self]| {
            let names = nodes.iter().map(|node| node.variable().cloned());
            let names = names.collect::<Option<Vec<_>>>();
            names
                .filter(|names| names.first() != names.get(1))
                .ok_or_else(|| format!("{name} needs a name of its own for each variable"))
        };
        // `base64.encode(x)` has no target, though `a.split(x)` has.
        let qualified = self.variable().map(|family| format!("{family}.{name}"));
        match qualified.as_deref() {
            Some("cel.bind") if arguments.len() == 3 => {
                let op = Op::Macro(Macro::Bind, variables(&arguments[..1])?);
                return Self::new(op, arguments.split_off(1));
            }
            Some(name) if Function::named(name).exists() => return Self::call(name, arguments),
            _ => {}
        }
        let op = match (Macro::of(name, arguments.len()), name, arguments.len()) {
            (Some((kind, count)), ..) => {
                let op = Op::Macro(kind, variables(&arguments[..count])?);
                arguments.drain(..count);
                op
            }
            (None, "or", 1) => Op::Or,
            (None, "orValue", 1) => Op::OrValue,
            _ => Op::Call(Function::named(name)),
        };
        arguments.insert(0, self);
        Self::new(op, arguments)
    }
}

pub fn parse(source: &str) -> Parsed {
    let tokens = tokens::split(source).map_err(|(at, problem)| invalid(source, at, problem))?;
    let mut parser = Parser {
        source,
        rest: &tokens,
        brackets: 0,
    };
    let tree = parser.expression()?;
    match parser.peek(0) {
        Token::End => Ok(tree),
        _ => Err(parser.expected("an operator")),
    }
}

fn invalid(source: &str, at: usize, problem: &str) -> String {
    let column = source[..at].chars().count() + 1;
    format!("it is not valid CEL at column {column}: {problem}")
}

struct Parser<'a> {
    source: &'a str,
    rest: &'a [(usize, Token<'a>)],
    brackets: usize,
}

impl<'a> Parser<'a> {
    fn peek(&self, ahead: usize) -> &'a Token<'a> {
        &self.rest[ahead.min(self.rest.len() - 1)].1
    }

    fn advance(&mut self) {
        self.rest = &self.rest[1..];
    }

    fn skip(&mut self, sign: &str) -> bool {
        let is_next = matches!(self.peek(0), Token::Sign(s) | Token::Word(s) if *s == sign);
        if is_next {
            self.advance();
        }
        is_next
    }

    fn expected(&self, what: &str) -> String {
        invalid(self.source, self.rest[0].0, &format!("expected {what}"))
    }

    fn require(&mut self, sign: &str) -> Result<(), String> {
        let found = self.skip(sign).then_some(());
        found.ok_or_else(|| self.expected(&format!("'{sign}'")))
    }

    fn presence(&mut self) -> Presence {
        if self.skip("?") {
            Presence::Optional
        } else {
            Presence::Required
        }
    }

    fn expression(&mut self) -> Parsed {
        self.brackets += 1;
        if self.brackets > MAX_BRACKETS {
            return Err(format!("it nests too deeply: over {MAX_BRACKETS} levels"));
        }
        let mut node = self.logic(true)?;
        if self.skip("?") {
            let yes = self.logic(true)?;
            self.require(":")?;
            node = Node::new(Op::Conditional, vec![node, yes, self.expression()?])?;
        }
        self.brackets -= 1;
        Ok(node)
    }

    fn logic(&mut self, is_or: bool) -> Parsed {
        let mut terms = Vec::new();
        while terms.is_empty() || self.skip(if is_or { "||" } else { "&&" }) {
            terms.push(if is_or {
                self.logic(false)
            } else {
                self.binary(0)
            }?);
        }
        if terms.len() == 1 {
            return Ok(terms.remove(0));
        }
        Node::new(Op::Logic(is_or), terms)
    }

    fn binary(&mut self, level: usize) -> Parsed {
        let Some(signs) = BINARY.get(level) else {
            return self.unary();
        };
        let mut node = self.binary(level + 1)?;
        while let Some(sign) = signs.iter().find(|sign| self.skip(sign)) {
            node = Node::call(sign, vec![node, self.binary(level + 1)?])?;
        }
        Ok(node)
    }

    fn unary(&mut self) -> Parsed {
        let is_not = *self.peek(0) == Token::Sign("!");
        let sign = if is_not { "!" } else { "-" };
        let mut is_odd = false;
        // The last minus before an int belongs to it.
        while (is_not || !matches!(self.peek(1), Token::Digits(_))) && self.skip(sign) {
            is_odd = !is_odd;
        }
        let node = self.member()?;
        if is_odd {
            return Node::call(sign, vec![node]);
        }
        Ok(node)
    }

    fn member(&mut self) -> Parsed {
        let mut node = self.primary()?;
        loop {
            node = if self.skip(".") {
                let presence = self.presence();
                let (Token::Word(name) | Token::Quoted(name)) = self.peek(0) else {
                    return Err(self.expected("the name of a field"));
                };
                self.advance();
                if presence == Presence::Required && self.skip("(") {
                    node.method(name, self.arguments()?)
                } else {
                    node.select(name, presence)
                }
            } else if self.skip("[") {
                let (presence, index) = (self.presence(), self.expression()?);
                self.require("]")?;
                Node::new(Op::Index(presence), vec![node, index])
            } else if matches!(node.op, Op::Path(..)) && self.skip("{") {
                Err("typed objects are not supported; write a map".to_owned())
            } else {
                return Ok(node);
            }?;
        }
    }

    fn arguments(&mut self) -> Result<Vec<Node>, String> {
        let mut arguments = Vec::new();
        while !self.skip(")") {
            if !arguments.is_empty() && !self.skip(",") {
                return Err(self.expected("',' or ')'"));
            }
            arguments.push(self.expression()?);
        }
        Ok(arguments)
    }

    /// The rest of a list or a map.
    fn collection(&mut self, close: &str) -> Parsed {
        let is_map = close == "}";
        let (mut marks, mut operands) = (Vec::new(), Vec::new());
        while !self.skip(close) {
            marks.push(self.presence());
            operands.push(self.expression()?);
            if is_map {
                self.require(":")?;
                operands.push(self.expression()?);
            }
            if !self.skip(",") {
                self.require(close)?;
                break;
            }
        }
        let op = if is_map { Op::Map } else { Op::List };
        Node::new(op(marks), operands)
    }

    fn primary(&mut self) -> Parsed {
        if self.skip("(") {
            let inner = self.expression()?;
            return self.require(")").map(|()| inner);
        }
        for (open, close) in [("[", "]"), ("{", "}")] {
            if self.skip(open) {
                return self.collection(close);
            }
        }
        let is_negative = matches!(self.peek(1), Token::Digits(_)) && self.skip("-");
        if matches!(self.peek(1), Token::Word(_)) {
            self.skip(".");
        }
        let literal = match self.peek(0) {
            Token::Literal(value) => value.clone(),
            Token::Digits(digits) => {
                let whole = i128::from(*digits) * if is_negative { -1 } else { 1 };
                let whole = whole.try_into();
                Value::Int(whole.map_err(|_| self.expected("a number that fits an int"))?)
            }
            Token::Word("true") => Value::Bool(true),
            Token::Word("false") => Value::Bool(false),
            Token::Word("null") => Value::Null,
            Token::Word(name) if *name != "in" => {
                self.advance();
                if !self.skip("(") {
                    return Node::new(Op::Path((*name).into(), Vec::new()), Vec::new());
                }
                let mut arguments = self.arguments()?;
                return match (*name, arguments.len()) {
                    ("has", 1) => arguments.remove(0).has(),
                    _ => Node::call(name, arguments),
                };
            }
            _ => return Err(self.expected("a value")),
        };
        self.advance();
        Node::new(Op::Literal(literal), Vec::new())
    }
}
