//! CEL's own conformance tests, from `reference/cel-spec` in `KBIND_FIXTURES`.

use kbind_cel::{Expression, Scope, Value, from_json};
use kbind_e2e::{Result, fixtures};
use regex::Regex;

/// A message in protobuf's text format, or one of its scalars.
#[derive(Debug, Default)]
struct Proto {
    fields: Vec<(String, Proto)>,
    scalar: Vec<u8>,
}

impl Proto {
    fn parse(text: &str) -> Self {
        let token = r#"#.*|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\[[^\]]*\]|[\w.+-]+|[{}]"#;
        let token = Regex::new(token).expect("a pattern");
        let tokens = token.find_iter(text).map(|found| found.as_str());
        let tokens: Vec<_> = tokens.filter(|token| !token.starts_with('#')).collect();
        Self::message(&mut tokens.into_iter().peekable())
    }

    fn message(tokens: &mut std::iter::Peekable<std::vec::IntoIter<&str>>) -> Self {
        let mut message = Self::default();
        while let Some(name) = tokens.next().filter(|token| *token != "}") {
            let mut value = Self::default();
            match tokens.next_if(|token| !token.starts_with(['"', '\''])) {
                Some("{") => value = Self::message(tokens),
                Some(word) => value.scalar = word.into(),
                None => {
                    while let Some(part) = tokens.next_if(|token| token.starts_with(['"', '\''])) {
                        value.scalar.extend(unescape(&part[1..part.len() - 1]));
                    }
                }
            }
            message.fields.push((name.to_owned(), value));
        }
        message
    }

    fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Self> {
        let named = self.fields.iter().filter(move |(known, _)| known == name);
        named.map(|(_, value)| value)
    }

    fn one<'a>(&'a self, name: &'a str) -> &'a Self {
        self.all(name).next().expect(name)
    }

    fn has(&self, name: &str) -> bool {
        self.all(name).next().is_some()
    }

    fn mentions(&self, name: &str) -> bool {
        self.has(name) || self.fields.iter().any(|(_, value)| value.mentions(name))
    }

    fn text(&self) -> &str {
        str::from_utf8(&self.scalar).expect("text")
    }

    /// The kind of a `cel.expr.Value`, and its content.
    fn content(&self) -> (&str, &Self) {
        (&self.fields[0].0, &self.fields[0].1)
    }

    fn value(&self) -> Value {
        match self.content() {
            ("uint64_value", number) => Value::Uint(number.text().parse().expect("a uint")),
            ("bytes_value", bytes) => Value::Bytes(bytes.scalar.as_slice().into()),
            _ => from_json(&self.json()),
        }
    }

    fn json(&self) -> serde_json::Value {
        match self.content() {
            ("string_value", text) => text.text().into(),
            ("null_value", _) => serde_json::Value::Null,
            ("list_value", list) => list.all("values").map(Self::json).collect(),
            ("map_value", map) => map
                .all("entries")
                .map(|e| (e.one("key").content().1.text(), e.one("value").json()))
                .collect(),
            (_, other) => other.text().parse().expect("a number or a bool"),
        }
    }

    /// Whether `value` is this one, of the same type too.
    fn is(&self, value: &Value) -> bool {
        let (kind, content) = self.content();
        match (kind, value) {
            ("null_value", Value::Null) => true,
            ("bool_value", Value::Bool(flag)) => content.text().parse() == Ok(*flag),
            ("int64_value", Value::Int(number)) => content.text().parse() == Ok(*number),
            ("uint64_value", Value::Uint(number)) => content.text().parse() == Ok(*number),
            ("double_value", Value::Double(number)) => {
                content.text().parse().map(f64::to_bits) == Ok(number.to_bits())
            }
            ("string_value", Value::String(text)) => content.scalar == text.as_bytes(),
            ("bytes_value", Value::Bytes(bytes)) => content.scalar == **bytes,
            ("type_value", Value::Type(name)) => content.text() == *name,
            ("list_value", Value::List(items)) => {
                let mut pairs = content.all("values").zip(items.iter());
                content.fields.len() == items.len() && pairs.all(|(one, item)| one.is(item))
            }
            ("map_value", Value::Map(map)) => {
                let is_there = |wanted: &Self| {
                    let mut entries = map.entries().iter();
                    entries.any(|(k, v)| wanted.one("key").is(k) && wanted.one("value").is(v))
                };
                content.fields.len() == map.entries().len() && content.all("entries").all(is_there)
            }
            _ => false,
        }
    }
}

fn unescape(text: &str) -> Vec<u8> {
    let escape = r"\\(?:[0-7]{1,3}|x[[:xdigit:]]{1,2}|u[[:xdigit:]]{4}|U[[:xdigit:]]{8}|.)";
    if !text.contains('\\') {
        return text.into();
    }
    let escape = regex::bytes::Regex::new(escape).expect("a pattern");
    let replaced = escape.replace_all(text.as_bytes(), |found: &regex::bytes::Captures| {
        let code = str::from_utf8(&found[0][1..]).expect("text");
        match code.as_bytes()[0] {
            b'0'..=b'7' => vec![u8::from_str_radix(code, 8).expect("a byte")],
            b'x' => vec![u8::from_str_radix(&code[1..], 16).expect("a byte")],
            b'u' | b'U' => {
                let point = u32::from_str_radix(&code[1..], 16).expect("a number");
                let character = char::from_u32(point).expect("a character");
                character.to_string().into_bytes()
            }
            other => vec![
                "abtnvfr"
                    .find(code)
                    .map_or(other, |at| b"\x07\x08\t\n\x0b\x0c\r"[at]),
            ],
        }
    });
    replaced.into_owned()
}

/// What is wrong with the evaluator's answer to `case`.
fn complaint(case: &Proto) -> Option<String> {
    let source = case.one("expr").text();
    let parsed = if case.has("disable_check") {
        Expression::parse_unchecked(source)
    } else {
        Expression::parse(source)
    };
    let expression = match parsed {
        Ok(expression) => expression,
        Err(problem) => return Some(format!("{source}: {problem}")),
    };
    let mut scope = Scope::default();
    for binding in case.all("bindings") {
        let value = binding.one("value").one("value").value();
        scope.define(binding.one("key").text(), value);
    }
    let outcome = expression.evaluate(&mut scope);
    let is_right = match (&outcome, case.all("value").next()) {
        _ if case.has("eval_error") => outcome.is_err(),
        (Ok(value), Some(expected)) => expected.is(value),
        _ => matches!(outcome, Ok(Value::Bool(true))),
    };
    (!is_right).then(|| format!("{source}: {outcome:?}"))
}

#[test]
fn every_case_that_needs_no_protobuf_message_passes() -> Result<()> {
    let Some(fixtures) = fixtures()? else {
        return Ok(());
    };
    // A case needs a message if it builds one, as in `Name{…}`, or is given one.
    let builds_message = Regex::new(r"\b[A-Z]\w*\{")?;
    let (mut ran, mut left_out, mut complaints) = (0, 0, Vec::new());
    for file in std::fs::read_dir(fixtures.join("reference/cel-spec"))? {
        let file = Proto::parse(&std::fs::read_to_string(file?.path())?);
        for case in file.all("section").flat_map(|section| section.all("test")) {
            if builds_message.is_match(case.one("expr").text()) || case.mentions("object_value") {
                left_out += 1;
            } else {
                ran += 1;
                complaints.extend(complaint(case));
            }
        }
    }
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
    assert_eq!((ran, left_out), (1410, 87));
    Ok(())
}
