//! A form for any schema. What is required or already has a value is drawn at once, and the rest
//! when it is opened. The script only gathers the text of the controls; `manifest` gives it types.

use askama::Template;
use serde_json::{Value, json};

use super::{
    fields::{plain, properties, step, type_name},
    text,
};

/// Optional fields that are shown before the rest is folded away.
const UNFOLDED: usize = 6;
/// Below this, even what is required waits to be opened.
const MAX_EAGER_DEPTH: usize = 12;

/// Which control edits a schema's values.
#[derive(Clone, Copy, PartialEq)]
pub enum Control {
    Object,
    List,
    Map,
    Choice,
    Line,
    /// For a value whose shape the schema does not give.
    Yaml,
}

impl Control {
    pub fn of(schema: &Value) -> Self {
        match schema["type"].as_str() {
            _ if is_int_or_string(schema) => Self::Line,
            Some("object")
                if schema["x-kubernetes-preserve-unknown-fields"] == true
                    || schema["x-kubernetes-embedded-resource"] == true =>
            {
                Self::Yaml
            }
            Some("object") if schema["additionalProperties"].is_object() => Self::Map,
            Some("object") if schema["additionalProperties"] == true => Self::Yaml,
            Some("object") => Self::Object,
            Some("array") => Self::List,
            Some("boolean") => Self::Choice,
            Some(_) if schema["enum"].is_array() => Self::Choice,
            Some(_) => Self::Line,
            None => Self::Yaml,
        }
    }
}

pub fn is_int_or_string(schema: &Value) -> bool {
    schema["x-kubernetes-int-or-string"] == true
}

/// The number that is written exactly so, which `010` and `+1` are not.
pub fn number(text: &str) -> Option<i64> {
    text.parse()
        .ok()
        .filter(|number: &i64| number.to_string() == text)
}

/// The schema of what a person writes: no status, and the metadata that matters.
pub fn writable(mut schema: Value, namespaced: bool) -> Value {
    let text_map = json!({"type": "object", "additionalProperties": {"type": "string"}});
    let label = json!({"type": "string", "maxLength": 63, "pattern": "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$"});
    let mut metadata = json!({"type": "object", "required": ["name"], "properties": {
        "name": {"type": "string", "maxLength": 253, "pattern": r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$", "description": "Lower-case letters, digits, dashes and dots."},
        "labels": {"type": "object", "additionalProperties": label},
        "annotations": text_map,
    }});
    if namespaced {
        metadata["properties"]["namespace"] = json!({
            "type": "string", "maxLength": 63, "pattern": "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$",
            "description": "A namespace of your own cluster. Without one, kubectl uses its current namespace.",
        });
    }
    let mut fields = schema["properties"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    fields.retain(|name, _| !["apiVersion", "kind", "status"].contains(&name.as_str()));
    fields.insert("metadata".to_owned(), metadata);
    let listed = schema["required"].take();
    let listed = listed
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    let required: Vec<_> = listed
        .chain(["metadata", "spec"])
        .filter(|name| fields.contains_key(*name))
        .collect();
    json!({"type": "object", "required": required, "properties": fields})
}

#[derive(Template)]
#[template(path = "parts/form_field.html")]
struct Field<'a> {
    /// Empty for an entry of a list or a map.
    name: &'a str,
    control: Control,
    kind: String,
    required: bool,
    help: String,
    pointer: &'a str,
    value: &'a str,
    default: Option<String>,
    choices: Vec<String>,
    /// Any string but the object's own name may have several lines.
    has_lines: bool,
    /// `Some` where an empty value may mean something, with whether it is set.
    empty: Option<bool>,
    /// The fields or entries inside, unless they wait to be opened.
    inside: Option<String>,
}

#[derive(Template)]
#[template(path = "parts/form_object.html")]
struct Object {
    shown: Vec<String>,
    folded: Vec<String>,
    /// `Some` where `{}` may mean something, with whether it is set.
    empty: Option<bool>,
}

#[derive(Template)]
#[template(path = "parts/form_entry.html")]
struct Entry<'a> {
    /// `None` in a list.
    key: Option<&'a str>,
    field: String,
}

/// `value` as a form gives it: with text at its leaves, and a map as a list of pairs.
pub fn as_input(schema: &Value, value: &Value) -> askama::Result<Value> {
    let fields = value.as_object().into_iter().flatten();
    match (Control::of(schema), value) {
        (_, Value::Null) => Ok(Value::Null),
        (Control::Object, _) => fields
            .map(|(name, value)| Ok((name, as_input(&schema["properties"][name], value)?)))
            .collect(),
        (Control::Map, _) => fields
            .map(|(key, value)| {
                Ok(json!([
                    key,
                    as_input(&schema["additionalProperties"], value)?
                ]))
            })
            .collect(),
        (Control::List, _) => value
            .as_array()
            .into_iter()
            .flatten()
            .map(|item| as_input(&schema["items"], item))
            .collect(),
        (Control::Yaml, _) => kbind_bundle::yaml::to_string(value)
            .map(Value::from)
            .map_err(askama::Error::custom),
        // Without its quotes it would come back as a number.
        (_, Value::String(text)) if is_int_or_string(schema) && number(text).is_some() => {
            Ok(value.to_string().into())
        }
        _ => Ok(plain(value).into()),
    }
}

/// The inside of the object at `pointer`, or a new entry for the list or map there. `value` is
/// [input](as_input).
pub fn part(root: &Value, pointer: &str, value: &Value) -> askama::Result<String> {
    let schema = root.pointer(pointer).unwrap_or(&Value::Null);
    match Control::of(schema) {
        Control::List => entry(schema, pointer, None, &Value::Null, 0),
        Control::Map => entry(schema, pointer, Some(""), &Value::Null, 0),
        _ => object(schema, pointer, value, true, 0),
    }
}

fn object(
    schema: &Value,
    pointer: &str,
    value: &Value,
    optional: bool,
    depth: usize,
) -> askama::Result<String> {
    let mut all = properties(schema);
    // What is set comes before what is not, and single values before groups.
    all.sort_by_key(|(name, schema, required)| {
        let is_group = matches!(
            Control::of(schema),
            Control::Object | Control::List | Control::Map
        );
        (!required, value[name].is_null(), is_group)
    });
    let wanted = all
        .iter()
        .filter(|(name, _, required)| *required || !value[name].is_null())
        .count();
    let cut = if all.len() <= wanted + UNFOLDED {
        all.len()
    } else {
        wanted.max(UNFOLDED)
    };
    let may_be_empty =
        optional && !pointer.is_empty() && !all.iter().any(|(.., required)| *required);
    let fields = all.into_iter().map(|(name, schema, required)| {
        field(
            name,
            schema,
            &step(pointer, name),
            &value[name],
            required,
            depth + 1,
        )
    });
    let mut shown = fields.collect::<askama::Result<Vec<_>>>()?;
    let folded = shown.split_off(cut);
    Object {
        shown,
        folded,
        empty: may_be_empty.then(|| *value == json!({})),
    }
    .render()
}

fn entry(
    schema: &Value,
    pointer: &str,
    key: Option<&str>,
    value: &Value,
    depth: usize,
) -> askama::Result<String> {
    let next = if key.is_some() {
        "additionalProperties"
    } else {
        "items"
    };
    Entry {
        key,
        field: field(
            "",
            &schema[next],
            &format!("{pointer}/{next}"),
            value,
            true,
            depth + 1,
        )?,
    }
    .render()
}

fn field(
    name: &str,
    schema: &Value,
    pointer: &str,
    value: &Value,
    required: bool,
    depth: usize,
) -> askama::Result<String> {
    let control = Control::of(schema);
    let eager = !value.is_null() || (required && depth <= MAX_EAGER_DEPTH);
    let inside = match control {
        Control::Object if eager => Some(object(
            schema,
            pointer,
            value,
            !required || name.is_empty(),
            depth,
        )?),
        Control::List if eager => Some(
            value
                .as_array()
                .into_iter()
                .flatten()
                .map(|item| entry(schema, pointer, None, item, depth))
                .collect::<askama::Result<_>>()?,
        ),
        Control::Map if eager => Some(
            value
                .as_array()
                .into_iter()
                .flatten()
                .map(|pair| entry(schema, pointer, pair[0].as_str(), &pair[1], depth))
                .collect::<askama::Result<_>>()?,
        ),
        _ => None,
    };
    let is_text = schema["type"] == "string";
    let is_empty = [json!(""), json!([]), json!({})].contains(value);
    let is_name = matches!(
        pointer.strip_prefix("/properties/metadata/properties/"),
        Some("name" | "namespace")
    );
    let may_be_empty = match control {
        Control::List | Control::Map => true,
        Control::Line | Control::Choice => {
            is_text && !is_name && (is_empty || required || schema.get("default").is_some())
        }
        Control::Object | Control::Yaml => false,
    };
    let choices = schema["enum"]
        .as_array()
        .cloned()
        .unwrap_or_else(|| vec![true.into(), false.into()]);
    Field {
        name,
        control,
        kind: type_name(schema),
        required: required && !name.is_empty(),
        help: if name.is_empty() {
            String::new()
        } else {
            text::shorten(schema["description"].as_str().unwrap_or_default(), 180)
        },
        pointer,
        value: value.as_str().unwrap_or_default(),
        default: schema.get("default").map(plain),
        choices: choices
            .iter()
            .filter(|choice| !choice.is_null())
            .map(plain)
            .filter(|choice| !choice.is_empty())
            .collect(),
        has_lines: is_text && !is_name,
        empty: may_be_empty.then_some(is_empty),
        inside,
    }
    .render()
}
