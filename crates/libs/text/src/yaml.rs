//! Reads YAML and JSON files as kubectl does, however an editor saved them.

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::granit_parser::ErrorKind;
use serde_saphyr::{DuplicateKeyPolicy, ExternalMessageSource, alias_limits, budget, options};

/// The largest file that is read.
pub const MAX_BYTES: usize = 32 << 20;
/// The deepest nesting that is read.
pub const MAX_DEPTH: usize = 120;
/// The stack that a thread needs to read a file of that depth. The main thread has as much.
pub const STACK: usize = 8 << 20;
/// What aliases may add to a file. A few hundred bytes of them can stand for gigabytes.
const MAX_ALIASED: usize = 20_000;
const MAX_ALIASED_BYTES: usize = 4 << 20;
const MAX_VALUES: usize = 4_000_000;
const MAX_DOCUMENTS: usize = 10_000;

/// Why a file cannot be read. It never quotes the file, which may hold credentials.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it is larger than {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("it is not text in UTF-8 or UTF-16")]
    Encoding,
    #[error("it is not valid YAML or JSON: {cause} (line {line}, column {column})")]
    Syntax {
        cause: String,
        line: u64,
        column: u64,
    },
    #[error("it nests deeper than {MAX_DEPTH} levels")]
    TooDeep,
    #[error("its YAML aliases expand to more than {MAX_ALIASED} values or {} MiB", MAX_ALIASED_BYTES >> 20)]
    Aliases,
    #[error("it holds more than {MAX_VALUES} values or {MAX_DOCUMENTS} documents")]
    TooMany,
}

/// The text of a file in UTF-8 or UTF-16, without its byte order mark.
pub fn text(bytes: &[u8]) -> Result<String, Error> {
    if bytes.len() > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed).then(|| text.into()).ok_or(Error::Encoding)
}

/// Every document of a file that is not empty. As in kubectl, `no` is false, `0644` is octal, and
/// the last of two equal keys counts.
pub fn documents(bytes: &[u8]) -> Result<Vec<Value>, Error> {
    let mut documents = typed::<Value>(bytes)?;
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

/// [`documents`], read into a type that keeps less, or that keeps the order of keys.
pub fn typed<T: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<T>, Error> {
    read(bytes, false)
}

/// [`documents`] by the rules of YAML 1.2, for a file that is not meant for Kubernetes: `no` and
/// `on` are text, and a key may not be repeated.
pub fn strict_documents(bytes: &[u8]) -> Result<Vec<Value>, Error> {
    let mut documents = read::<Value>(bytes, true)?;
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

fn read<T: DeserializeOwned>(bytes: &[u8], is_strict: bool) -> Result<Vec<T>, Error> {
    let text = text(bytes)?;
    // JSON is not quite YAML: it may be indented by tabs, and have surrogate escapes.
    if text.trim_start().starts_with('{')
        && let Ok(documents) = serde_json::Deserializer::from_str(&text)
            .into_iter()
            .collect()
    {
        return Ok(documents);
    }
    let options = options! {
        budget: budget! {
            max_depth: MAX_DEPTH,
            max_documents: MAX_DOCUMENTS,
            max_nodes: MAX_VALUES,
            max_events: 2 * MAX_VALUES,
            max_total_scalar_bytes: 2 * text.len() + MAX_ALIASED_BYTES,
            max_recorded_anchor_events: 4 * MAX_ALIASED,
            max_recorded_anchor_bytes: 2 * MAX_ALIASED_BYTES,
            // The limits above are exact, and this guess refuses one anchor that is used often.
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: alias_limits! { max_total_replayed_events: MAX_ALIASED },
        duplicate_keys: if is_strict { DuplicateKeyPolicy::Error } else { DuplicateKeyPolicy::LastWins },
        strict_booleans: is_strict,
        legacy_octal_numbers: true,
        strict_indentation: false,
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(&text, options).map_err(|error| explain(&error, &text))
}

fn explain(error: &serde_saphyr::Error, text: &str) -> Error {
    use serde_saphyr::Error as Parser;
    let at = error.location();
    let (line, column) = at.map_or((1, 1), |at| (at.line(), at.column()));
    let cause = match error {
        Parser::AliasError { error, .. } => return explain(error, text),
        Parser::AliasReplayLimitExceeded { .. } | Parser::AliasReplayStackDepthExceeded { .. } => {
            return Error::Aliases;
        }
        Parser::Budget { breach, .. } => {
            return match breach {
                BudgetBreach::Depth { .. } => Error::TooDeep,
                BudgetBreach::Nodes { .. }
                | BudgetBreach::Events { .. }
                | BudgetBreach::Documents { .. } => Error::TooMany,
                _ => Error::Aliases,
            };
        }
        Parser::ExternalMessage { source, .. } => match &**source {
            ExternalMessageSource::Parser(error) => match error.kind() {
                ErrorKind::RecursionLimitExceeded => return Error::TooDeep,
                _ => error.info(),
            },
            _ => "it breaks a rule of YAML".to_owned(),
        },
        Parser::DuplicateMappingKey { .. } => "a key is given twice".to_owned(),
        Parser::UnknownAnchor { .. } => "an alias names no anchor".to_owned(),
        Parser::MergeValueNotMapOrSeqOfMaps { .. } => "`<<` is given no map".to_owned(),
        // These messages quote the value.
        _ => "a key or a value has no form in JSON".to_owned(),
    };
    // The parser may trip over these one line early or late, and then blames something else.
    let near = (1..).zip(text.lines());
    let mut near = near.filter(|(number, _)| line.abs_diff(*number) <= 1);
    match near.find_map(|(number, text)| Some((number, pasted(text)?))) {
        Some((line, cause)) => Error::Syntax {
            cause: cause.to_owned(),
            line,
            column: 1,
        },
        None => Error::Syntax {
            cause,
            line,
            column,
        },
    }
}

/// What an editor, a web page or a merge has left in a line.
fn pasted(line: &str) -> Option<&'static str> {
    let starts = |marks: &[&str]| {
        marks
            .iter()
            .any(|mark| line.trim_start_matches(' ').starts_with(mark))
    };
    if starts(&["\t"]) {
        Some("a line is indented with a tab; use spaces")
    } else if starts(&["\u{a0}"]) || line.contains(":\u{a0}") {
        Some("a line has non-breaking spaces; use plain ones")
    } else if starts(&["```", "~~~"]) {
        Some("it has a Markdown code fence; remove those lines")
    } else if starts(&["<<<<<<<", "=======", ">>>>>>>"]) {
        Some("it has the marks of a merge conflict")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn scalars_are_read_as_kubectl_reads_them() {
        let read = documents(b"---\na: no\nb: 0644\nc: '0644'\nd: 1\nd: 9007199254740993\n---\n");
        let expected = json!({"a": false, "b": 420, "c": "0644", "d": 9_007_199_254_740_993_u64});
        assert_eq!(read, Ok(vec![expected]));
    }

    #[test]
    fn windows_encodings_and_tabbed_json_are_read() {
        let yaml = "\u{feff}a: é\r\n";
        let little: Vec<u8> = yaml.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = yaml.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [
            yaml.as_bytes(),
            &little,
            &big,
            "{\n\t\"a\": \"é\"\n}".as_bytes(),
        ] {
            assert_eq!(documents(bytes), Ok(vec![json!({"a": "é"})]));
        }
    }

    #[test]
    fn an_error_gives_the_line_and_none_of_the_text() {
        let error = documents(b"a: 1\ntoken: s3cret: [\n").unwrap_err();
        assert!(matches!(error, Error::Syntax { line: 2, .. }), "{error}");
        assert!(!error.to_string().contains("s3cret"), "{error}");
    }

    #[test]
    fn an_error_names_its_cause() {
        let indented: Vec<_> = (0..200).map(|depth| " ".repeat(depth) + "a:\n").collect();
        for (file, cause) in [
            ("a:\n\tb: 1\n", "a tab; use spaces (line 2"),
            ("a:\n  b: 1\n\tc: 2\n", "a tab; use spaces (line 3"),
            ("```yaml\na: 1\n```\n", "Markdown code fence"),
            ("a: 1\n```\n", "Markdown code fence"),
            ("~~~\na: 1\n~~~\n", "Markdown code fence"),
            ("a: 1\n<<<<<<< HEAD\nb: 1\n", "merge conflict"),
            ("a: \"b\n", "quote"),
            ("a: *b\n", "anchor"),
            (
                "a:\u{a0}b\nc: d\n",
                "non-breaking spaces; use plain ones (line 1",
            ),
            (&"[".repeat(100_000), "deeper than 120"),
            (&indented.concat(), "deeper than 120"),
            (&"---\na: 1\n".repeat(10_001), "10000 documents"),
        ] {
            let (bytes, thread) = (file.to_owned(), std::thread::Builder::new());
            let thread = thread.stack_size(STACK);
            let read = thread.spawn(move || documents(bytes.as_bytes())).unwrap();
            let error = read.join().unwrap().unwrap_err().to_string();
            assert!(error.contains(cause), "{file:.40}: {error}");
        }
    }

    #[test]
    fn aliases_add_only_so_much() {
        let uses = |anchor: usize, count| vec![format!("*a{anchor}"); count].join(",");
        let levels = (1..10).map(|n| format!("a{n}: &a{n} [{}]\n", uses(n - 1, 9)));
        let deep = format!("a0: &a0 x\n{}", levels.collect::<String>());
        let wide = format!("a: &a0 {}\nb: [{}]", "x".repeat(100_000), uses(0, 100));
        for bomb in [deep, wide] {
            assert_eq!(documents(bomb.as_bytes()).err(), Some(Error::Aliases));
        }
        let modest = format!("a: &a0 {{b: c}}\nd: [{}]", uses(0, 1000));
        assert_eq!(documents(modest.as_bytes()).unwrap()[0]["d"][999]["b"], "c");
    }
}
