//! Writes YAML that kubectl reads back exactly.
//!
//! kubectl reads YAML 1.1, where a bare `no` is false and a bare `0644` is 420, so such strings
//! are quoted. No control character is written unescaped, which makes the text safe to print.

use serde::Serialize;
use serde_json::Value;

/// A value has no YAML form.
#[derive(Debug, thiserror::Error)]
#[error("cannot write YAML: {0}")]
pub struct Error(String);

/// One document, with sorted keys as kubectl prints them.
pub fn to_string(value: &impl Serialize) -> Result<String, Error> {
    let value = serde_json::to_value(value).map_err(|e| Error(e.to_string()))?;
    // Folding would split long lines, which makes a change harder to read in Git.
    let options = serde_saphyr::ser_options! {
        folded_wrap_chars: usize::MAX / 2,
        prefer_block_scalars: !has_leading_tab(&value),
    };
    serde_saphyr::to_string_with_options(&value, options).map_err(|e| Error(e.to_string()))
}

/// kubectl refuses a block of lines whose text begins with a tab.
fn has_leading_tab(value: &Value) -> bool {
    match value {
        Value::String(text) => text.trim_start_matches(['\n', ' ']).starts_with('\t'),
        Value::Array(items) => items.iter().any(has_leading_tab),
        Value::Object(fields) => fields.values().any(has_leading_tab),
        _ => false,
    }
}

/// Several documents, parted by `---`.
pub fn to_documents<T: Serialize>(values: &[T]) -> Result<String, Error> {
    let documents: Result<Vec<_>, _> = values.iter().map(to_string).collect();
    Ok(documents?.join("---\n"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn strings_that_look_like_something_else_are_quoted() {
        for text in [
            "no", "y", "On", "0644", "1e3", "1_000", "0x1f", "1:30", "null", "~", "",
        ] {
            let yaml = to_string(&json!({text: text})).unwrap();
            assert_eq!(yaml, format!("\"{text}\": \"{text}\"\n"));
        }
    }

    #[test]
    fn plain_words_and_long_lines_stay_as_they_are() {
        let line = "word ".repeat(40) + "end";
        let yaml = to_documents(&[json!({"a": line}), json!({"b": [1, true]})]).unwrap();
        assert_eq!(yaml, format!("a: {line}\n---\nb:\n- 1\n- true\n"));
    }

    #[test]
    fn control_characters_are_escaped() {
        let yaml = to_string(&json!({"a\u{9b}": "\u{1b}[2J\nb\r"})).unwrap();
        assert!(!yaml.trim_end().contains(char::is_control), "{yaml:?}");
    }
}
