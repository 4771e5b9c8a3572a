//! Text with `${…}` placeholders in it.

const OPEN: &str = "${";

/// What stands between the braces, which decides where a placeholder ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// A path, which ends at the first `}`.
    Path,
    /// A CEL expression, which may have braces and quoted strings of its own.
    Cel,
}

/// One stretch of a text. None but a placeholder is ever empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece<'a> {
    Literal(&'a str),
    /// What is between the braces, with its spaces.
    Placeholder(&'a str),
    /// The rest of the text, from a `${` that is never closed.
    Unclosed(&'a str),
}

/// Whether `text` is anything but a literal.
pub fn has_placeholder(text: &str) -> bool {
    text.contains(OPEN)
}

/// The pieces of `text`, in order.
pub fn scan(mut text: &str, syntax: Syntax) -> impl Iterator<Item = Piece<'_>> {
    std::iter::from_fn(move || {
        let (piece, rest) = match text.strip_prefix(OPEN) {
            None if text.is_empty() => return None,
            None => {
                let (literal, rest) = text.split_at(text.find(OPEN).unwrap_or(text.len()));
                (Piece::Literal(literal), rest)
            }
            Some(inside) => {
                let end = match syntax {
                    Syntax::Path => inside.find('}'),
                    Syntax::Cel => closing_brace(inside),
                };
                end.map_or((Piece::Unclosed(text), ""), |end| {
                    (Piece::Placeholder(&inside[..end]), &inside[end + 1..])
                })
            }
        };
        text = rest;
        Some(piece)
    })
}

/// Where the expression that begins `text` ends. Braces in CEL's own strings do not count.
fn closing_brace(text: &str) -> Option<usize> {
    let (mut depth, mut quote, mut escaped) = (0_usize, None, false);
    for (at, byte) in text.bytes().enumerate() {
        match (quote, byte) {
            (Some(_), _) if escaped => escaped = false,
            (Some(_), b'\\') => escaped = true,
            (Some(open), _) if open == byte => quote = None,
            (None, b'"' | b'\'') => quote = Some(byte),
            (None, b'{') => depth += 1,
            (None, b'}') if depth == 0 => return Some(at),
            (None, b'}') => depth -= 1,
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::Piece::{Literal, Placeholder, Unclosed};
    use super::*;

    #[test]
    fn the_syntax_decides_where_a_placeholder_ends() {
        let pieces = |text, syntax| scan(text, syntax).collect::<Vec<_>>();
        let text = r#"é${ {"}": 1} }${}$ ${a"#;
        assert_eq!(
            pieces(text, Syntax::Cel),
            [
                Literal("é"),
                Placeholder(r#" {"}": 1} "#),
                Placeholder(""),
                Literal("$ "),
                Unclosed("${a")
            ]
        );
        assert_eq!(
            pieces("${it's}}", Syntax::Path),
            [Placeholder("it's"), Literal("}")]
        );
        assert_eq!(pieces("${it's}}", Syntax::Cel), [Unclosed("${it's}}")]);
        assert_eq!(pieces("", Syntax::Cel), []);
    }
}
