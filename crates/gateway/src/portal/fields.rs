//! The schema browser. One level is drawn at a time, so a schema of any size opens at once.
//!
//! A place in a schema is named by its JSON pointer.

use askama::Template;
use serde_json::Value;

use super::text;

const MAX_HITS: usize = 100;

pub fn step(pointer: &str, property: &str) -> String {
    format!(
        "{pointer}/properties/{}",
        property.replace('~', "~0").replace('/', "~1")
    )
}

/// An object's properties, and whether each is required. The required ones come first.
pub fn properties(schema: &Value) -> Vec<(&str, &Value, bool)> {
    let required = |name: &str| {
        schema["required"]
            .as_array()
            .is_some_and(|names| names.iter().any(|required| required == name))
    };
    let all = schema["properties"].as_object().into_iter().flatten();
    let mut all: Vec<_> = all
        .map(|(name, schema)| (name.as_str(), schema, required(name)))
        .collect();
    all.sort_by_key(|(.., required)| !required);
    all
}

/// What a list or a map holds, with the pointer's next part.
fn element(schema: &Value) -> Option<(&'static str, &Value)> {
    ["items", "additionalProperties"]
        .into_iter()
        .map(|key| (key, &schema[key]))
        .find(|(_, inner)| inner.is_object())
}

pub fn type_name(schema: &Value) -> String {
    match (element(schema), schema["type"].as_str()) {
        (Some(("items", inner)), _) => format!("[]{}", type_name(inner)),
        (Some((_, inner)), _) => format!("map[string]{}", type_name(inner)),
        _ if schema["x-kubernetes-int-or-string"] == true => "integer or string".to_owned(),
        (_, name) => name.unwrap_or("any").to_owned(),
    }
}

/// A value as one would type it.
pub fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        // Bounds come from the API server's types as floats.
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    }
}

/// Through lists and maps to the object inside, with its pointer and the marks for its path.
fn innermost(mut schema: &Value, mut pointer: String) -> (&Value, String, String) {
    let mut marks = String::new();
    while let Some((key, inner)) = element(schema) {
        marks += if key == "items" { "[]" } else { ".*" };
        (schema, pointer) = (inner, format!("{pointer}/{key}"));
    }
    (schema, pointer, marks)
}

struct Field {
    name: String,
    kind: String,
    required: bool,
    description: String,
    facts: Vec<(&'static str, String)>,
    /// Where its own fields are, if it has some.
    inside: Option<String>,
    /// Those fields, if they are shown from the start.
    opened: Option<String>,
}

impl Field {
    fn of(name: String, schema: &Value, required: bool, pointer: String) -> Self {
        let (inner, pointer, _) = innermost(schema, pointer);
        let limits = [
            ("default", "default"),
            ("format", "format"),
            ("minimum", "minimum"),
            ("maximum", "maximum"),
            ("minLength", "min length"),
            ("maxLength", "max length"),
            ("minItems", "min items"),
            ("maxItems", "max items"),
            ("pattern", "pattern"),
        ];
        let mut facts: Vec<_> = limits
            .into_iter()
            .filter_map(|(key, label)| Some((label, plain(schema.get(key)?))))
            .collect();
        facts.extend(inner["enum"].as_array().map(|values| {
            (
                "one of",
                values.iter().map(plain).collect::<Vec<_>>().join(", "),
            )
        }));
        let rules = schema["x-kubernetes-validations"]
            .as_array()
            .into_iter()
            .flatten();
        facts.extend(
            rules
                .filter_map(|rule| rule["message"].as_str().or(rule["rule"].as_str()))
                .map(|rule| ("rule", rule.to_owned())),
        );
        Self {
            name,
            kind: type_name(schema),
            required,
            description: unfold(schema["description"].as_str().unwrap_or_default()),
            facts,
            inside: inner["properties"]
                .as_object()
                .is_some_and(|fields| !fields.is_empty())
                .then_some(pointer),
            opened: None,
        }
    }
}

/// Descriptions come from comments that were folded for source code. Paragraphs and lists stay.
fn unfold(description: &str) -> String {
    let mut text = String::new();
    let mut after_blank = false;
    for line in description.lines().map(str::trim) {
        if !text.is_empty() && !line.is_empty() {
            text += match line {
                _ if after_blank => "\n\n",
                _ if line.starts_with("- ") || line.starts_with("* ") => "\n",
                _ => " ",
            };
        }
        text += line;
        after_blank = line.is_empty();
    }
    text
}

#[derive(Template)]
#[template(path = "parts/schema_fields.html")]
pub struct Fields {
    fields: Vec<Field>,
}

impl Fields {
    /// The fields of the object at `pointer`. At the top, `spec` is open.
    pub fn at(root: &Value, pointer: &str) -> Self {
        let standard =
            |name: &str| pointer.is_empty() && ["apiVersion", "kind", "metadata"].contains(&name);
        let fields = properties(root.pointer(pointer).unwrap_or(&Value::Null))
            .into_iter()
            .filter(|(name, ..)| !standard(name));
        let fields = fields.map(|(name, schema, required)| {
            let mut field = Field::of(name.to_owned(), schema, required, step(pointer, name));
            if pointer.is_empty() && name == "spec" {
                field.opened = field
                    .inside
                    .as_ref()
                    .and_then(|inside| Self::at(root, inside).render().ok());
            }
            field
        });
        Self {
            fields: fields.collect(),
        }
    }

    /// The fields whose paths have all words of `query`, shallow ones first.
    pub fn search(root: &Value, query: &str) -> Self {
        // Messages and the history write `.spec.roles[0].name` for `spec.roles[].name`.
        let mut is_index = false;
        let outside_index = |letter: &char| {
            is_index = *letter == '[' || (is_index && letter.is_ascii_digit());
            !(is_index && letter.is_ascii_digit())
        };
        let query: String = query.chars().filter(outside_index).collect();
        let mut fields = Vec::new();
        let mut queue = std::collections::VecDeque::from([(root, String::new(), String::new())]);
        while let Some((object, pointer, path)) =
            queue.pop_front().filter(|_| fields.len() < MAX_HITS)
        {
            for (name, schema, required) in properties(object) {
                let (path, pointer) = (format!("{path}{name}"), step(&pointer, name));
                if text::matches(&format!(".{path}"), &query) {
                    // What is inside would match too, and is one click away.
                    fields.push(Field::of(path, schema, required, pointer));
                } else {
                    let (inner, pointer, marks) = innermost(schema, pointer);
                    queue.push_back((inner, pointer, format!("{path}{marks}.")));
                }
            }
        }
        fields.truncate(MAX_HITS);
        Self { fields }
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    pub fn is_cut(&self) -> bool {
        self.fields.len() == MAX_HITS
    }
}
