//! JSON with `${…}` in its strings: compiled once, and filled in for each instance.
//!
//! Only the Template's own text is ever parsed. What an expression gives is data.

use std::collections::BTreeSet;

use kbind_text::interpolation::{Piece, Syntax, has_placeholder, scan};
use serde_json::{Map, Value as Json};

use crate::{FieldError, Settings};
use kbind_cel::{Expression, Fault, Reference, Scope, Value, to_json, type_name};

#[derive(Debug)]
pub enum Document {
    /// Has no expression in it. With its size.
    Plain(Json, usize),
    Text(Text),
    List(Vec<Document>),
    Object(Vec<(String, Document)>),
}

/// A string with at least one expression or unknown setting in it.
#[derive(Debug)]
pub struct Text {
    pub path: String,
    source: String,
    parts: Vec<Part>,
    /// The settings that it uses and that have no value.
    pub unset: BTreeSet<String>,
}

#[derive(Debug)]
enum Part {
    Literal(String),
    Expression(Expression),
}

/// A fault, and the place in the Template where it arose.
pub type Located = (String, Fault);

impl Document {
    pub fn compile(json: &Json, path: &str, settings: &Settings) -> Result<Self, FieldError> {
        let compiled = match json {
            Json::String(source) if has_placeholder(source) => {
                return Text::compile(source, path, settings).map(Self::Text);
            }
            Json::Array(items) => {
                let items = items.iter().enumerate().map(|(index, item)| {
                    Self::compile(item, &format!("{path}[{index}]"), settings)
                });
                Self::List(items.collect::<Result<_, _>>()?)
            }
            Json::Object(fields) => {
                let fields = fields.iter().map(|(name, field)| {
                    let path = format!("{path}.{name}");
                    if has_placeholder(name) {
                        let problem = "a key cannot hold an expression; make the whole map one";
                        return Err(FieldError::new(path, problem));
                    }
                    Ok((name.clone(), Self::compile(field, &path, settings)?))
                });
                Self::Object(fields.collect::<Result<_, _>>()?)
            }
            _ => Self::List(Vec::new()),
        };
        if compiled.texts().is_empty() {
            return Ok(Self::Plain(json.clone(), json.to_string().len()));
        }
        Ok(compiled)
    }

    pub fn texts(&self) -> Vec<&Text> {
        match self {
            Self::Plain(..) => Vec::new(),
            Self::Text(text) => vec![text],
            Self::List(items) => items.iter().flat_map(Self::texts).collect(),
            Self::Object(fields) => fields.iter().flat_map(|(_, field)| field.texts()).collect(),
        }
    }

    /// The document with each expression replaced by its value; `None` if it is all left out.
    /// `recover` may put something else in the place of a string that has no value.
    pub fn fill(
        &self,
        scope: &mut Scope,
        recover: &mut impl FnMut(&Text, Fault) -> Result<Option<Json>, Fault>,
    ) -> Result<Option<Json>, Located> {
        match self {
            Self::Plain(json, size) => {
                // In memory, JSON takes several times the room of its text.
                let spent = scope.budget.spend(size * 4);
                spent.map_err(|fault| ("spec.backendConfig".to_owned(), fault))?;
                Ok(Some(json.clone()))
            }
            Self::Text(text) => text
                .value(scope)
                .and_then(|value| {
                    scope.budget.weigh(&value)?;
                    to_json(&value)
                })
                .or_else(|fault| recover(text, fault))
                .map_err(|fault| (text.path.clone(), fault)),
            Self::List(items) => {
                let items = items
                    .iter()
                    .filter_map(|item| item.fill(scope, recover).transpose());
                Ok(Some(Json::Array(items.collect::<Result<_, _>>()?)))
            }
            Self::Object(fields) => {
                let mut filled = Map::new();
                for (name, field) in fields {
                    filled.extend(field.fill(scope, recover)?.map(|json| (name.clone(), json)));
                }
                Ok(Some(Json::Object(filled)))
            }
        }
    }
}

impl Text {
    pub fn compile(source: &str, path: &str, settings: &Settings) -> Result<Self, FieldError> {
        let (settled, unset) = settings.substitute(source);
        let part = |piece| match piece {
            Piece::Literal(literal) => Ok(Part::Literal(literal.to_owned())),
            Piece::Placeholder(source) => Expression::parse(source.trim())
                .map(Part::Expression)
                .map_err(|problem| FieldError::new(path, format!("{}: {problem}", quote(source)))),
            Piece::Unclosed(_) => Err(FieldError::new(
                path,
                r#"a ${ is never closed; write ${"${"} for the text itself"#,
            )),
        };
        let parts = scan(&settled, Syntax::Cel)
            .map(part)
            .collect::<Result<_, _>>()?;
        Ok(Self {
            path: path.to_owned(),
            source: source.to_owned(),
            parts,
            unset,
        })
    }

    /// Compiles a string that must be one expression and nothing else.
    pub fn single(json: &Json, path: &str, settings: &Settings) -> Result<Self, FieldError> {
        let text = Self::compile(json.as_str().unwrap_or_default().trim(), path, settings)?;
        match text.parts.as_slice() {
            [Part::Expression(_)] => Ok(text),
            _ => Err(FieldError::new(path, "must be exactly one ${…} expression")),
        }
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn references(&self) -> impl Iterator<Item = &Reference> {
        self.parts.iter().flat_map(|part| match part {
            Part::Expression(expression) => Some(&expression.references).into_iter().flatten(),
            Part::Literal(_) => None.into_iter().flatten(),
        })
    }

    pub fn value(&self, scope: &mut Scope) -> Result<Value, Fault> {
        if let Some(setting) = self.unset.first() {
            return Err(Fault::Missing(format!("the provider's setting {setting}")));
        }
        if let [Part::Expression(only)] = self.parts.as_slice() {
            return only.evaluate(scope);
        }
        let mut joined = String::new();
        for part in &self.parts {
            let value;
            let piece = match part {
                Part::Literal(literal) => literal.as_str(),
                Part::Expression(expression) => {
                    value = expression.evaluate(scope)?;
                    let Value::String(piece) = value.written() else {
                        return Err(Fault::Failed(format!(
                            "{} is of type {}, but only a string can be part of one; use string(…)",
                            quote(&expression.source),
                            type_name(&value)
                        )));
                    };
                    piece
                }
            };
            scope.budget.spend(piece.len())?;
            joined.push_str(piece);
        }
        Ok(joined.into())
    }

    pub fn holds(&self, scope: &mut Scope) -> Result<bool, Located> {
        let outcome = self.value(scope).and_then(|value| {
            let misfit = || format!("must be a bool, not of type {}", type_name(&value));
            value.as_condition().ok_or_else(|| Fault::Failed(misfit()))
        });
        outcome.map_err(|fault| (self.path.clone(), fault))
    }
}

fn quote(expression: &str) -> String {
    let cut = expression.floor_char_boundary(80);
    let more = if cut < expression.len() { "…" } else { "" };
    format!("${{{}{more}}}", &expression[..cut])
}
