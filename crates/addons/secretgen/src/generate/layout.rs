//! Where generated values go in their Secret.

use k8s_openapi::ByteString;
use kbind_api::secretgen::{Marks, Shape, Strings};

use crate::error::Error;
use crate::secret::{Content, MAX_SIZE};

/// One value for each variable, in the layout's order.
pub type Values<const N: usize> = [String; N];

/// More than any generated value takes.
const MAX_VALUE: usize = 16 << 10;

pub struct Layout<const N: usize> {
    type_: String,
    variables: [&'static str; N],
    texts: Strings,
    /// Those of `texts` that have a variable.
    pub keys: Vec<String>,
    pub marks: Marks,
}

impl<const N: usize> Layout<N> {
    /// A kind's own type and its (key, variable) pairs, with what `secretTemplate` overrides.
    pub fn new(
        type_: &str,
        keys: [(&str, &'static str); N],
        shape: Option<&Shape>,
    ) -> Result<Self, Error> {
        let mut shape = shape.cloned().unwrap_or_default();
        if shape.type_.is_empty() {
            type_.clone_into(&mut shape.type_);
        }
        if shape.string_data.is_empty() {
            shape.string_data = keys
                .map(|(key, name)| (key.to_owned(), format!("$({name})")))
                .into();
        }
        let mut layout = Self {
            type_: shape.type_,
            variables: keys.map(|(_, variable)| variable),
            texts: shape.string_data,
            keys: Vec::new(),
            marks: shape.metadata.unwrap_or_default(),
        };
        let mut uses = 0;
        for (key, text) in &layout.texts {
            let before = uses;
            layout.expand(text, |_| {
                uses += 1;
                ""
            });
            if uses > before {
                layout.keys.push(key.clone());
            }
        }
        let most = MAX_SIZE / MAX_VALUE;
        // A misspelt variable would otherwise become everybody's password.
        if !(1..=most).contains(&uses) {
            let names = layout
                .variables
                .map(|name| format!("$({name})"))
                .join(" or ");
            return Err(Error::Invalid(format!(
                "spec.secretTemplate.stringData must use {names} between 1 and {most} times, not {uses}"
            )));
        }
        Ok(layout)
    }

    pub fn fill(&self, values: &Values<N>) -> Content {
        let data = self.texts.iter().map(|(key, text)| {
            let text = self.expand(text, |index| &values[index]);
            (key.clone(), ByteString(text.into_bytes()))
        });
        Content {
            type_: self.type_.clone(),
            data: data.collect(),
            ..Content::default()
        }
    }

    /// As in a container's command, `$$` is `$` and an unknown variable stays as it is.
    fn expand<'v>(&self, mut text: &str, mut value: impl FnMut(usize) -> &'v str) -> String {
        let mut out = String::new();
        while let Some((head, tail)) = text.split_once('$') {
            out.push_str(head);
            let variable = self.variables.iter().enumerate().find_map(|(index, name)| {
                Some((
                    index,
                    tail.strip_prefix('(')?
                        .strip_prefix(name)?
                        .strip_prefix(')')?,
                ))
            });
            let (piece, rest) = match variable {
                Some((index, rest)) => (value(index), rest),
                None => ("$", tail.strip_prefix('$').unwrap_or(tail)),
            };
            out.push_str(piece);
            text = rest;
        }
        out + text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(text: &str) -> Result<String, Error> {
        let shape = Shape {
            string_data: [("key".to_owned(), text.to_owned())].into(),
            ..Shape::default()
        };
        let layout = Layout::new("Opaque", [("password", "value")], Some(&shape))?;
        let mut content = layout.fill(&["a$$(value)".to_owned()]);
        assert_eq!(content.data.len(), 1);
        Ok(String::from_utf8(content.data.remove("key").unwrap().0).unwrap())
    }

    #[test]
    fn a_variable_expands_once_and_other_dollars_are_text() {
        assert_eq!(
            filled("$$(value) $(date) $x $(value)$").unwrap(),
            "$(value) $(date) $x a$$(value)$"
        );
    }

    #[test]
    fn a_template_that_drops_the_value_or_would_not_fit_is_refused() {
        for text in ["$(vaule)", "$$(value)", &"$(value)".repeat(65)] {
            assert!(
                filled(text)
                    .unwrap_err()
                    .to_string()
                    .contains("must use $(value)")
            );
        }
    }
}
