//! Text to parts and steps, by recursive descent.

use serde_json::Value;

use crate::{Comparison, MAX_DEPTH, MAX_TEMPLATE, Operand, ParseError, Part, Path, Step};

type Result<T> = std::result::Result<T, ParseError>;

pub fn template(text: &str) -> Result<Vec<Part>> {
    let mut parser = Parser {
        text,
        rest: text,
        depth: 0,
    };
    if text.len() > MAX_TEMPLATE {
        parser.rest = &text[text.floor_char_boundary(MAX_TEMPLATE)..];
        return parser.fail(format!("more than {MAX_TEMPLATE} bytes"));
    }
    parser.parts(false)
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn fail<T>(&self, problem: impl Into<String>) -> Result<T> {
        let position = self.text[..self.text.len() - self.rest.len()]
            .chars()
            .count()
            + 1;
        Err(ParseError {
            problem: problem.into(),
            position,
        })
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest
            .strip_prefix(token)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn take_while(&mut self, keep: impl Fn(char) -> bool) -> &'a str {
        let end = self.rest.find(|c| !keep(c)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(end);
        self.rest = rest;
        taken
    }

    fn skip_blanks(&mut self) {
        self.take_while(|c| c == ' ' || c == '\t');
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        self.skip_blanks();
        if self.eat(token) {
            return Ok(());
        }
        match self.rest.chars().next() {
            Some(found) => self.fail(format!("expected '{token}' but found {found:?}")),
            None => self.fail(format!("missing '{token}'")),
        }
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return self.fail(format!("more than {MAX_DEPTH} levels of nesting"));
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    fn parts(&mut self, in_range: bool) -> Result<Vec<Part>> {
        let mut parts = Vec::new();
        loop {
            let text = self.take_while(|c| c != '{');
            if !text.is_empty() {
                parts.push(Part::Text(text.to_owned()));
            }
            if !self.eat("{") {
                return if in_range {
                    self.fail("missing {end}")
                } else {
                    Ok(parts)
                };
            }
            self.skip_blanks();
            match self.take_while(char::is_alphabetic) {
                "end" if in_range => return self.expect("}").map(|()| parts),
                "end" => return self.fail("{end} without {range}"),
                "range" => {
                    let path = self.path()?;
                    self.expect("}")?;
                    parts.push(Part::Range(path, self.nested(|parser| parser.parts(true))?));
                }
                "" => {
                    parts.push(match self.quoted()? {
                        Some(text) => Part::Text(text),
                        None => Part::Path(self.path()?),
                    });
                    self.expect("}")?;
                }
                word => return self.fail(format!("{word:?} needs a leading dot")),
            }
        }
    }

    fn path(&mut self) -> Result<Path> {
        let mut path = Vec::new();
        self.skip_blanks();
        let _ = self.eat("$") || self.eat("@");
        loop {
            if self.eat("..") {
                path.push(Step::Descendants);
                if !self.rest.starts_with('[') {
                    path.push(self.field()?);
                }
            } else if self.eat(".") {
                path.push(self.field()?);
            } else if self.eat("[?(") {
                path.push(self.nested(Self::filter)?);
            } else if self.eat("[") {
                path.extend(self.nested(Self::subscripts)?);
            } else {
                return Ok(path);
            }
        }
    }

    fn field(&mut self) -> Result<Step> {
        if self.eat("*") {
            return Ok(Step::Children);
        }
        // Inside brackets, a name also ends where a comparison or the closing quote begins.
        let mut name = String::new();
        loop {
            name.push_str(
                self.take_while(|c| !c.is_whitespace() && !r#"\.,[]$@{}()=!<>'""#.contains(c)),
            );
            if !self.eat("\\") {
                break;
            }
            let mut chars = self.rest.chars();
            name.extend(chars.next());
            self.rest = chars.as_str();
        }
        if name.is_empty() {
            self.fail("expected a field name")
        } else {
            Ok(Step::Field(name))
        }
    }

    fn subscripts(&mut self) -> Result<Path> {
        let mut choices = Vec::new();
        loop {
            self.skip_blanks();
            choices.push(self.subscript()?);
            self.skip_blanks();
            if !self.eat(",") {
                break;
            }
        }
        self.expect("]")?;
        Ok(if choices.len() == 1 {
            choices.concat()
        } else {
            vec![Step::Union(choices)]
        })
    }

    fn subscript(&mut self) -> Result<Path> {
        if self.eat("'") {
            // As in kubectl, quotes do not protect a dot: ['a.b'] is .a.b, and ['a\.b'] one key.
            let mut path = vec![self.field()?];
            while self.eat(".") {
                path.push(self.field()?);
            }
            return self.expect("'").map(|()| path);
        }
        if self.eat("*") {
            return Ok(vec![Step::Slice {
                start: None,
                end: None,
                stride: 1,
            }]);
        }
        let start = self.integer()?;
        if !self.eat(":") {
            return match start {
                Some(index) => Ok(vec![Step::Index(index)]),
                None => self.fail("expected an index, a slice, * or a 'key'"),
            };
        }
        let end = self.integer()?;
        let stride = if self.eat(":") { self.integer()? } else { None };
        match usize::try_from(stride.unwrap_or(1)) {
            Ok(stride) if stride > 0 => Ok(vec![Step::Slice { start, end, stride }]),
            _ => self.fail("a slice's step must be above 0"),
        }
    }

    fn integer(&mut self) -> Result<Option<i64>> {
        match self.take_while(|c| c == '-' || c.is_ascii_digit()) {
            "" => Ok(None),
            digits => digits
                .parse()
                .map(Some)
                .or_else(|_| self.fail(format!("{digits} is no index"))),
        }
    }

    fn filter(&mut self) -> Result<Step> {
        let left = self.operand()?;
        self.skip_blanks();
        let comparison = match self.take_while(|c| "=!<>".contains(c)) {
            "" => None,
            "==" => Some(Comparison::Equal),
            "!=" => Some(Comparison::NotEqual),
            "<" => Some(Comparison::Less),
            "<=" => Some(Comparison::AtMost),
            ">" => Some(Comparison::Greater),
            ">=" => Some(Comparison::AtLeast),
            other => return self.fail(format!("{other} is no comparison")),
        };
        let step = match (left, comparison) {
            (left, Some(comparison)) => Step::Compare(left, comparison, self.operand()?),
            (Operand::Path(path), None) => Step::Exists(path),
            (Operand::Literal(_), None) => return self.fail("expected a comparison"),
        };
        self.expect(")]").map(|()| step)
    }

    fn operand(&mut self) -> Result<Operand> {
        self.skip_blanks();
        if let Some(text) = self.quoted()? {
            return Ok(Operand::Literal(text.into()));
        }
        if self.rest.starts_with(['@', '$', '.']) {
            return self.path().map(Operand::Path);
        }
        let word = self.take_while(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
        match serde_json::from_str(word) {
            Ok(literal @ (Value::Number(_) | Value::Bool(_))) => Ok(Operand::Literal(literal)),
            _ => self.fail("expected @, a quoted text, a number, true or false"),
        }
    }

    fn quoted(&mut self) -> Result<Option<String>> {
        let mut chars = self.rest.chars();
        let Some(quote @ ('"' | '\'')) = chars.next() else {
            return Ok(None);
        };
        let mut text = String::new();
        loop {
            match chars.next() {
                None => return self.fail("a quote is never closed"),
                Some(c) if c == quote => break,
                Some('\\') => text.push(match chars.next() {
                    Some('n') => '\n',
                    Some('r') => '\r',
                    Some('t') => '\t',
                    Some(c) if c == quote || c == '\\' => c,
                    _ => return self.fail("an unknown escape in the quote"),
                }),
                Some(c) => text.push(c),
            }
        }
        self.rest = chars.as_str();
        Ok(Some(text))
    }
}
