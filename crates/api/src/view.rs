//! An Export's `view`: which of an instance's values the portal and kubectl show, and as what.

use kbind_text::interpolation::{Piece, Syntax, has_placeholder, scan};
use serde::Deserialize;
use serde_json::Value;

use crate::catalog::Export;

/// More would not fit beside the columns that every list has.
const MAX_COLUMNS: usize = 4;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct View {
    pub columns: Vec<Cell>,
    pub detail: Vec<Group>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Group {
    pub title: String,
    pub fields: Vec<Cell>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Cell {
    #[serde(alias = "header")]
    pub label: String,
    path: String,
    value: String,
    /// `link`, `badge` or `code`. Any other is text.
    #[serde(rename = "type")]
    pub look: String,
}

impl View {
    pub fn of(export: &Export) -> serde_json::Result<Self> {
        let view = export.spec.view.as_ref().map(Self::deserialize);
        let mut view = view.transpose()?.unwrap_or_default();
        view.columns.truncate(MAX_COLUMNS);
        Ok(view)
    }
}

impl Cell {
    /// Reads what it can of a cell, for a caller that has nobody to report a malformed one to.
    pub fn lenient(cell: &Value) -> Self {
        let text = |key: &str| cell[key].as_str().map(str::to_owned);
        Self {
            label: text("header").or_else(|| text("label")).unwrap_or_default(),
            path: text("path").unwrap_or_default(),
            value: text("value").unwrap_or_default(),
            look: text("type").unwrap_or_default(),
        }
    }

    /// What the portal shows. Of a cell that has both, that is the `value` and not the `path`.
    fn pieces(&self) -> Vec<Piece<'_>> {
        if self.value.is_empty() {
            as_path(&self.path)
        } else {
            scan(&self.value, Syntax::Path).collect()
        }
    }

    /// The paths that [`Self::text`] asks for.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        paths(self.pieces())
    }

    /// `None` while a value is missing: half an address would mislead. A value is never expanded.
    pub fn text(&self, value_at: impl Fn(&str) -> Option<String>) -> Option<String> {
        let text = |piece| match piece {
            Piece::Literal(text) | Piece::Unclosed(text) => Some(text.to_owned()),
            Piece::Placeholder(path) => value_at(path.trim()),
        };
        self.pieces().into_iter().map(text).collect()
    }

    /// The JSONPath of a printer column. kubectl can show one field, so it shows the `path` if there
    /// is one, or else the only path in the `value`, without the text around it.
    pub fn json_path(&self) -> Option<String> {
        let source = if self.path.is_empty() {
            &self.value
        } else {
            &self.path
        };
        let [path] = paths(as_path(source)).collect::<Vec<_>>()[..] else {
            return None;
        };
        let (root, rest) = path.split_once('.')?;
        let root = match root {
            "meta" | "metadata" => "metadata",
            "spec" | "status" => root,
            _ => return None,
        };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-[]".contains(c);
        rest.chars()
            .all(is_plain)
            .then(|| format!(".{root}.{rest}"))
    }
}

/// Scans text in which a path may also stand bare, without `${…}` around it.
fn as_path(text: &str) -> Vec<Piece<'_>> {
    if has_placeholder(text) {
        scan(text, Syntax::Path).collect()
    } else {
        vec![Piece::Placeholder(text)]
    }
}

fn paths(pieces: Vec<Piece<'_>>) -> impl Iterator<Item = &str> {
    pieces.into_iter().filter_map(|piece| match piece {
        Piece::Placeholder(path) => Some(path.trim()),
        Piece::Literal(_) | Piece::Unclosed(_) => None,
    })
}

/// The value at a dotted path such as `status.urls[0]`, as text. `object` has `meta`, `spec` and
/// `status`.
pub fn value_at(object: &Value, path: &str) -> Option<String> {
    let mut steps = path.split(['.', '[', ']']).filter(|step| !step.is_empty());
    let root = steps.next()?;
    let first = object.get(if root == "metadata" { "meta" } else { root })?;
    let value = steps.try_fold(first, |value, step| match value {
        Value::Array(items) => items.get(step.parse::<usize>().ok()?),
        _ => value.get(step),
    })?;
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        other => Some(other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_cell_shows_whole_values_and_expands_none_of_them() {
        let object =
            json!({"spec": {"host": "${spec.port}", "port": 80, "on": false, "urls": ["a"]}});
        for (cell, expected) in [
            (json!({"path": "spec.port"}), Some("80")),
            (json!({"path": "spec.on"}), Some("false")),
            (json!({"path": "spec.urls[0]"}), Some("a")),
            (json!({"path": "spec.urls.1"}), None),
            (json!({}), None),
            (
                json!({"value": "https://${spec.host}:${ spec.port }/"}),
                Some("https://${spec.port}:80/"),
            ),
            (json!({"value": "https://${status.url}"}), None),
            (json!({"value": "a ${spec.port"}), Some("a ${spec.port")),
        ] {
            let text = Cell::deserialize(&cell)
                .unwrap()
                .text(|path| value_at(&object, path));
            assert_eq!(text.as_deref(), expected, "{cell}");
        }
    }

    #[test]
    fn the_portal_and_kubectl_read_every_spelling_of_a_cell() {
        let object = json!({"meta": {"name": "n"}, "spec": {"a": 1, "b": 2, "it's": 3}});
        for (cell, portal, kubectl) in [
            (json!({"path": " spec.a "}), "1", Some(".spec.a")),
            (json!({"path": "${spec.a}"}), "1", Some(".spec.a")),
            (json!({"path": "meta.name"}), "n", Some(".metadata.name")),
            (
                json!({"path": "metadata.name"}),
                "n",
                Some(".metadata.name"),
            ),
            (json!({"value": "x${ spec.a }y"}), "x1y", Some(".spec.a")),
            (json!({"value": "${spec.a}/${spec.b}"}), "1/2", None),
            (json!({"value": "${spec.it's}"}), "3", None),
            (json!({"value": "spec.a"}), "spec.a", Some(".spec.a")),
            (
                json!({"path": "spec.a", "value": "${spec.b}"}),
                "2",
                Some(".spec.a"),
            ),
        ] {
            for read in [Cell::deserialize(&cell).unwrap(), Cell::lenient(&cell)] {
                let text = read.text(|path| value_at(&object, path));
                assert_eq!(text.as_deref(), Some(portal), "{cell}");
                assert_eq!(read.json_path().as_deref(), kubectl, "{cell}");
            }
        }
    }

    #[test]
    fn a_malformed_cell_is_reported_and_still_gives_its_printer_column() {
        let cell =
            json!({"header": "A", "label": "B", "path": null, "value": "${spec.a}", "type": 1});
        assert!(Cell::deserialize(&cell).is_err());
        let read = Cell::lenient(&cell);
        assert_eq!(read.label, "A");
        assert_eq!(read.json_path().as_deref(), Some(".spec.a"));
    }
}
