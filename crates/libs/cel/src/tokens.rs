//! Cuts an expression into words, signs and literals.

use crate::Value;

/// Each before those that it begins with.
const SIGNS: [&str; 24] = [
    "==", "!=", "<=", ">=", "&&", "||", "<", ">", "!", "+", "-", "*", "/", "%", "?", ":", ".", ",",
    "(", ")", "[", "]", "{", "}",
];

#[derive(Clone, Debug, PartialEq)]
pub enum Token<'a> {
    Word(&'a str),
    /// A field's name in backticks.
    Quoted(&'a str),
    Sign(&'a str),
    /// An int without its sign, which decides whether it is in range.
    Digits(u64),
    Literal(Value),
    End,
}

/// The tokens, each with its offset. The last is [`Token::End`].
pub fn split(source: &str) -> Result<Vec<(usize, Token<'_>)>, (usize, &'static str)> {
    let mut tokens = Vec::new();
    let mut rest = source.trim_ascii_start();
    while !rest.is_empty() {
        let at = source.len() - rest.len();
        if rest.starts_with("//") {
            rest = rest.trim_start_matches(|c| c != '\n');
        } else {
            tokens.push((at, token(&mut rest).map_err(|problem| (at, problem))?));
        }
        rest = rest.trim_ascii_start();
    }
    tokens.push((source.len(), Token::End));
    Ok(tokens)
}

fn take<'a>(rest: &mut &'a str, belongs: impl Fn(char) -> bool) -> &'a str {
    let (taken, after) = rest.split_at(rest.find(|c| !belongs(c)).unwrap_or(rest.len()));
    *rest = after;
    taken
}

fn skip(rest: &mut &str, prefix: &str) -> bool {
    let after = rest.strip_prefix(prefix);
    *rest = after.unwrap_or(rest);
    after.is_some()
}

fn is_digit(c: char) -> bool {
    c.is_ascii_digit()
}

fn token<'a>(rest: &mut &'a str) -> Result<Token<'a>, &'static str> {
    if rest.strip_prefix('.').unwrap_or(rest).starts_with(is_digit) {
        return number(rest).ok_or("the number is out of range");
    }
    let word = take(rest, |c| c.is_ascii_alphanumeric() || c == '_');
    let prefix = word.to_ascii_lowercase();
    if rest.starts_with(['"', '\'']) && ["", "r", "b", "br"].contains(&prefix.as_str()) {
        return text(rest, prefix.contains('r'), prefix.contains('b')).map(Token::Literal);
    }
    if !word.is_empty() {
        return Ok(Token::Word(word));
    }
    if skip(rest, "`") {
        let name = take(rest, |c| c.is_ascii_alphanumeric() || "_.-/ ".contains(c));
        let is_closed = skip(rest, "`") && !name.is_empty();
        return is_closed
            .then_some(Token::Quoted(name))
            .ok_or("a ` is never closed");
    }
    let sign = SIGNS.into_iter().find(|sign| skip(rest, sign));
    sign.map(Token::Sign).ok_or("this character has no meaning")
}

fn number(rest: &mut &str) -> Option<Token<'static>> {
    let start = *rest;
    let whole = if skip(rest, "0x") {
        u64::from_str_radix(take(rest, |c| c.is_ascii_hexdigit()), 16)
    } else {
        let digits = take(rest, is_digit);
        for marks in [&["."][..], &["e", "e+", "e-", "E", "E+", "E-"]] {
            let mut parts = marks.iter().filter_map(|mark| rest.strip_prefix(mark));
            if let Some(part) = parts.find(|part| part.starts_with(is_digit)) {
                *rest = part.trim_start_matches(is_digit);
            }
        }
        let written = &start[..start.len() - rest.len()];
        if written != digits {
            let double = written.parse().ok().filter(|d: &f64| d.is_finite())?;
            return Some(Token::Literal(Value::Double(double)));
        }
        digits.parse()
    };
    Some(if skip(rest, "u") || skip(rest, "U") {
        Token::Literal(Value::Uint(whole.ok()?))
    } else {
        Token::Digits(whole.ok()?)
    })
}

fn text(rest: &mut &str, is_raw: bool, is_bytes: bool) -> Result<Value, &'static str> {
    const UNCLOSED: &str = "the string is never closed";
    const ESCAPE: &str = r"the string has an unknown escape; write \\ for a backslash";
    let mut quotes = ["\"\"\"", "'''", "\"", "'"].into_iter();
    let quote = quotes.find(|quote| skip(rest, quote)).ok_or(UNCLOSED)?;
    let mut content = Vec::new();
    while !skip(rest, quote) {
        let mut next = rest.chars().next().ok_or(UNCLOSED)?;
        *rest = &rest[next.len_utf8()..];
        if quote.len() == 1 && matches!(next, '\n' | '\r') {
            return Err(UNCLOSED);
        }
        if next == '\\' && !is_raw {
            if is_bytes && rest.starts_with(['u', 'U']) {
                return Err(ESCAPE);
            }
            next = escape(rest).ok_or(ESCAPE)?;
            if is_bytes {
                content.extend(u8::try_from(next));
                continue;
            }
        }
        content.extend(next.encode_utf8(&mut [0; 4]).bytes());
    }
    Ok(if is_bytes {
        Value::Bytes(content.into())
    } else {
        String::from_utf8_lossy(&content).as_ref().into()
    })
}

/// The character that is meant by what follows a backslash.
fn escape(rest: &mut &str) -> Option<char> {
    let first = rest.chars().next()?;
    let (digits, radix) = match first {
        'x' | 'X' => (1..3, 16),
        'u' => (1..5, 16),
        'U' => (1..9, 16),
        '0'..='3' => (0..3, 8),
        _ => {
            let at = "abfnrtv\\'\"`?".find(first)?;
            *rest = &rest[1..];
            return Some(b"\x07\x08\x0c\n\r\t\x0b\\'\"`?"[at].into());
        }
    };
    let code = rest.get(digits.clone()).filter(|c| !c.starts_with('+'))?;
    *rest = &rest[digits.end..];
    char::from_u32(u32::from_str_radix(code, radix).ok()?)
}
