//! Functions on strings. Positions count characters.

use super::{Answer, Budget, OUT_OF_RANGE, Refusal, Value as V, at_most, int, position};

pub const NAMES: &str = "contains startsWith endsWith charAt indexOf lastIndexOf lowerAscii \
    upperAscii replace split substring trim reverse join strings.quote jsonpatch.escapeKey";

pub fn call(name: &str, operands: &[V], budget: &mut Budget) -> Answer {
    let (text, arguments) = match (name, operands) {
        ("join", [V::List(items)]) => return join(items, "", budget),
        ("join", [V::List(items), V::String(between)]) => return join(items, between, budget),
        (_, [V::String(text), arguments @ ..]) => (&**text, arguments),
        _ => return Err(Refusal::Types),
    };
    if arguments.is_empty() && name != "trim" {
        // These work on a copy.
        budget.spend(text.len())?;
    }
    Ok(match (name, arguments) {
        ("contains", [V::String(part)]) => V::Bool(text.contains(&**part)),
        ("startsWith", [V::String(part)]) => V::Bool(text.starts_with(&**part)),
        ("endsWith", [V::String(part)]) => V::Bool(text.ends_with(&**part)),
        ("charAt", [V::Int(at)]) => {
            let rest = &text[offset(text, *at)?..];
            budget.text(&rest[..rest.ceil_char_boundary(1)])?
        }
        ("indexOf" | "lastIndexOf", [V::String(part), V::Int(from)]) if part.is_empty() => {
            V::Int(*from)
        }
        ("indexOf", [V::String(part)]) => index(text, text.find(&**part))?,
        ("indexOf", [V::String(part), V::Int(from)]) => {
            let from = offset(text, *from)?;
            index(text, text[from..].find(&**part).map(|at| from + at))?
        }
        ("lastIndexOf", [V::String(part)]) => index(text, text.rfind(&**part))?,
        ("lastIndexOf", [V::String(part), V::Int(from)]) => {
            let from = offset(text, *from)?;
            let head = &text[..text.floor_char_boundary(from + part.len())];
            index(text, head.rfind(&**part).filter(|_| from < text.len()))?
        }
        ("lowerAscii", []) => budget.text(&text.to_ascii_lowercase())?,
        ("upperAscii", []) => budget.text(&text.to_ascii_uppercase())?,
        ("replace", [V::String(old), V::String(new), rest @ ..]) => {
            let count = text.matches(&**old).take(at_most(rest)?).count();
            budget.steps(count / 4)?;
            budget.spend((text.len() - count * old.len()) + count.saturating_mul(new.len()))?;
            text.replacen(&**old, new, count).into()
        }
        ("split", [V::String(between), rest @ ..]) if between.is_empty() => {
            let mut starts = text.char_indices().take(at_most(rest)?).peekable();
            budget.texts(std::iter::from_fn(|| {
                let (start, _) = starts.next()?;
                Some(&text[start..starts.peek().map_or(text.len(), |(end, _)| *end)])
            }))?
        }
        ("split", [V::String(between), rest @ ..]) => {
            budget.texts(text.splitn(at_most(rest)?, &**between))?
        }
        ("substring", [V::Int(start)]) => budget.text(&text[offset(text, *start)?..])?,
        ("substring", [V::Int(start), V::Int(end)]) => {
            let part = text.get(offset(text, *start)?..offset(text, *end)?);
            budget.text(part.ok_or(OUT_OF_RANGE)?)?
        }
        ("trim", []) => budget.text(text.trim())?,
        ("reverse", []) => budget.text(&text.chars().rev().collect::<String>())?,
        ("strings.quote", []) => budget.text(&quote(text))?,
        ("jsonpatch.escapeKey", []) => budget.text(&text.replace('~', "~0").replace('/', "~1"))?,
        _ => return Err(Refusal::Types),
    })
}

/// The byte at which the character with this index begins.
fn offset(text: &str, index: i64) -> Result<usize, Refusal> {
    let mut rest = text.chars();
    if let Some(last) = position(index, text.len())?.checked_sub(1) {
        rest.nth(last).ok_or(OUT_OF_RANGE)?;
    }
    Ok(text.len() - rest.as_str().len())
}

fn index(text: &str, offset: Option<usize>) -> Answer {
    offset.map_or(Ok(V::Int(-1)), |at| int(text[..at].chars().count()))
}

fn join(items: &[V], between: &str, budget: &mut Budget) -> Answer {
    budget.steps(items.len())?;
    let mut parts = Vec::new();
    for item in items {
        let V::String(part) = item.written() else {
            return Err(Refusal::Because("an item is not a string"));
        };
        budget.spend(part.len() + between.len())?;
        parts.push(&**part);
    }
    Ok(parts.join(between).into())
}

fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for next in text.chars() {
        match next {
            '\x07'..='\r' => quoted.extend(['\\', b"abtnvfr"[next as usize - 7].into()]),
            '\\' | '"' => quoted.extend(['\\', next]),
            _ => quoted.push(next),
        }
    }
    quoted + "\""
}
