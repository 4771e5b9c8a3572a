//! JSONPath templates in kubectl's dialect, such as `{.metadata.name}-app`.
//!
//! Text is parsed once into a [`Template`], which is then evaluated over any number of objects.
//! Both steps are bounded, because templates and objects may come from different parties.
//!
//! Where kubectl's answer is an accident, ours differs: a map's values come in key order, an empty
//! list does not hide the lists after it, and a null or an index past the end counts as missing.

mod eval;
mod parse;

use std::borrow::Cow;

use serde_json::Value;

/// The longest template, in bytes.
pub const MAX_TEMPLATE: usize = 1024;
/// How deep ranges, unions and filters may nest.
pub const MAX_DEPTH: usize = 8;
/// The most values that one evaluation may visit.
pub const MAX_STEPS: usize = 100_000;
/// The most text that one evaluation may produce, in bytes.
pub const MAX_OUTPUT: usize = 64 * 1024;

/// Why a template cannot be parsed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem} at character {position} of the JSONPath template")]
pub struct ParseError {
    problem: String,
    position: usize,
}

/// Why a template gives nothing for an object.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The object lacks a field or an item. For an optional field this is no fault.
    #[error("{0} is not set")]
    Missing(String),
    /// The template does not fit the object's shape.
    #[error("{0}")]
    Mismatch(&'static str),
    /// The evaluation passed [`MAX_STEPS`] or [`MAX_OUTPUT`].
    #[error(
        "the template visits more than {MAX_STEPS} values or gives more than {MAX_OUTPUT} bytes"
    )]
    TooLarge,
}

/// A parsed template.
#[derive(Clone, Debug, PartialEq)]
pub struct Template(Vec<Part>);

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Text(String),
    Path(Path),
    Range(Path, Vec<Part>),
}

type Path = Vec<Step>;

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Field(String),
    Children,
    Descendants,
    Index(i64),
    Slice {
        start: Option<i64>,
        end: Option<i64>,
        stride: usize,
    },
    Union(Vec<Path>),
    Exists(Path),
    Compare(Operand, Comparison, Operand),
}

#[derive(Clone, Debug, PartialEq)]
enum Operand {
    Path(Path),
    Literal(Value),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Template {
    /// Parses `text`. Text outside braces stands for itself.
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        parse::template(text).map(Self)
    }

    /// What `kubectl -o jsonpath` prints: the results of one expression are joined by spaces.
    pub fn render(&self, object: &Value) -> Result<String, Error> {
        eval::Evaluation::default().render(&self.0, object)
    }

    /// Each result on its own, for a caller that must tell no result from an empty one. Texts are
    /// made one at a time and [`MAX_OUTPUT`] does not apply: the caller keeps its own budget.
    pub fn values<'a>(
        &'a self,
        object: &'a Value,
    ) -> Result<impl ExactSizeIterator<Item = Cow<'a, str>>, Error> {
        let mut found = Vec::new();
        eval::Evaluation::default().collect(&self.0, object, &mut found)?;
        Ok(found.into_iter().map(|piece| match piece {
            eval::Piece::Text(text) => text.into(),
            eval::Piece::Value(value) => eval::text_of(value),
        }))
    }

    /// Every distinct text that the template stands for, in order: one for each result of an
    /// expression and each turn of a range, so `{.refs[*].name}-tls` gives `a-tls` and `b-tls`.
    /// Each is trimmed. What is missing or empty gives no text, so the error is never `Missing`.
    pub fn expand(&self, object: &Value) -> Result<Vec<String>, Error> {
        let texts = eval::Evaluation::default().expand(&self.0, object)?;
        let mut seen = std::collections::HashSet::new();
        let trimmed = texts.iter().map(|text| text.trim());
        Ok(trimmed
            .filter(|text| !text.is_empty() && seen.insert(*text))
            .map(str::to_owned)
            .collect())
    }

    /// Whether each result has a letter or digit of the template's own, which no object can choose.
    pub fn has_fixed_text(&self) -> bool {
        fn has_text(parts: &[Part]) -> bool {
            parts.iter().any(|part| match part {
                Part::Text(text) => text.contains(char::is_alphanumeric),
                Part::Path(_) => false,
                Part::Range(_, inner) => has_text(inner),
            })
        }
        has_text(&self.0)
    }

    /// Whether the result can depend on that top-level field. True when in doubt.
    pub fn may_read(&self, field: &str) -> bool {
        fn starts_at(path: &Path, field: &str) -> bool {
            match path.first() {
                Some(Step::Field(name)) => name == field,
                Some(Step::Union(paths)) => paths.iter().any(|path| starts_at(path, field)),
                _ => true,
            }
        }
        // No path leads upwards: inside a range or a filter, `$` too is the current value.
        self.0.iter().any(|part| match part {
            Part::Text(_) => false,
            Part::Path(path) | Part::Range(path, _) => starts_at(path, field),
        })
    }
}
