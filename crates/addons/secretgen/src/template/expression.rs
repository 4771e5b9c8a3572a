//! `$(…)`: kubectl's JSONPath, in parentheses.

use kbind_jsonpath::Template;
use serde_json::Value;

use crate::error::Error;
use crate::secret::MAX_SIZE;

/// Expands texts over one set of inputs, within one budget.
pub struct Expander<'a> {
    inputs: &'a Value,
    /// Twice a Secret's size, since `data` is expanded as base64.
    bytes_left: usize,
    expressions_left: usize,
}

const MAX_EXPRESSIONS: usize = 1000;

impl<'a> Expander<'a> {
    pub fn over(inputs: &'a Value) -> Self {
        Self {
            inputs,
            bytes_left: 2 * MAX_SIZE,
            expressions_left: MAX_EXPRESSIONS,
        }
    }

    /// `text` with each expression replaced. What an input holds is never expanded in turn.
    pub fn expand(&mut self, field: &str, mut text: &str) -> Result<String, Error> {
        let invalid = |why: &str| Error::Invalid(format!("{field}: {why}"));
        let mut out = String::new();
        while let Some((head, tail)) = text.split_once("$(") {
            out.push_str(head);
            let end = closing(tail).ok_or_else(|| invalid("a $( is never closed"))?;
            let path = &tail[..end];
            text = &tail[end + 1..];
            self.expressions_left = (self.expressions_left.checked_sub(1)).ok_or_else(|| {
                invalid(&format!(
                    "the template has more than {MAX_EXPRESSIONS} expressions"
                ))
            })?;
            let template = Template::parse(&format!("{{{path}}}"))
                .map_err(|error| invalid(&error.to_string()))?;
            let missing = |why: &str| Error::Missing(format!("{field}: $({path}): {why}"));
            let values = match template.values(self.inputs) {
                Ok(values) if values.len() == 0 => return Err(missing("nothing matches")),
                Ok(values) => values,
                Err(error @ kbind_jsonpath::Error::TooLarge) => {
                    return Err(invalid(&error.to_string()));
                }
                Err(error) => return Err(missing(&error.to_string())),
            };
            for (index, value) in values.enumerate() {
                self.bytes_left =
                    (self.bytes_left.checked_sub(value.len() + 1)).ok_or_else(|| {
                        invalid("the result is larger than the 1 MiB that a Secret holds")
                    })?;
                out.push_str(if index == 0 { "" } else { " " });
                out.push_str(&value);
            }
        }
        Ok(out + text)
    }
}

/// Where the parenthesis that is open before `text` closes.
fn closing(text: &str) -> Option<usize> {
    let (mut depth, mut quote) = (0_usize, None);
    let mut characters = text.char_indices();
    while let Some((at, character)) = characters.next() {
        match (character, quote) {
            ('\\', _) => drop(characters.next()),
            (_, Some(open)) if character == open => quote = None,
            ('"' | '\'', None) => quote = Some(character),
            ('(', None) => depth += 1,
            (')', None) if depth == 0 => return Some(at),
            (')', None) => depth -= 1,
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn expand(text: &str) -> Result<String, String> {
        let inputs = json!({"my-db": {
            "ports": [{"name": "a)", "port": 1}, {"name": "b", "port": 2}],
            "data": {"tls.crt": "$(.my-db)", "empty": "", "large": "x".repeat(900_000)},
        }});
        Expander::over(&inputs)
            .expand("f", text)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn expressions_end_at_their_own_parenthesis_and_results_stay_text() {
        for (text, expected) in [
            (r#"{a}:$(.my-db.ports[?(@.name=="a)")].port))"#, "{a}:1)"),
            ("$(.my-db.ports[*].port)$(.my-db.data.empty)$$", "1 2$$"),
            (r"$(.my-db.data.tls\.crt)", "$(.my-db)"),
            (r#"$("$(")date)"#, "$(date)"),
        ] {
            assert_eq!(expand(text).as_deref(), Ok(expected));
        }
        assert_eq!(expand("$(.my-db.data.large)").unwrap().len(), 900_000);
    }

    #[test]
    fn what_is_missing_or_unbounded_fails_with_its_place() {
        for (text, words) in [
            (
                "$(.my-db.data.nope)",
                "f: $(.my-db.data.nope): .nope is not set",
            ),
            (r#"$(.my-db.ports[?(@.name=="c")].port)"#, "nothing matches"),
            ("$(.my-db", "never closed"),
            ("$(date)", "needs a leading dot"),
            (&"$(.my-db.data.large)".repeat(3), "larger than"),
            (&"$(.my-db.data.empty)".repeat(1001), "more than 1000"),
        ] {
            let message = expand(text).unwrap_err();
            assert!(message.contains(words), "{message}");
        }
    }
}
