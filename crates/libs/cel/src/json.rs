//! Between JSON and CEL values.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value as Json, json};

use crate::value::timestamp::Timestamp;
use crate::value::{Map, duration};
use crate::{Fault, Value, type_name};

pub fn from_json(json: &Json) -> Value {
    from_typed(json, &Json::Null)
}

/// An object of the cluster. `schema` is that of its kind, or null if none is at hand.
pub fn from_object(object: &Json, group: &str, kind: &str, schema: &Json) -> Value {
    let time = json!({"format": "date-time"});
    let bytes = json!({"additionalProperties": {"format": "byte"}});
    let metadata = json!({"properties": {"creationTimestamp": time, "deletionTimestamp": time}});
    let Json::Object(fields) = object else {
        return from_json(object);
    };
    map_of(fields, |name| match (group, kind, name) {
        (_, _, "metadata") => &metadata,
        ("", "Secret", "data") | ("", "ConfigMap", "binaryData") => &bytes,
        _ => &schema["properties"][name],
    })
}

/// `json` with the types that the OpenAPI `schema` gives it.
pub fn from_typed(json: &Json, schema: &Json) -> Value {
    let written = match json {
        Json::Null => return Value::Null,
        Json::Bool(flag) => return Value::Bool(*flag),
        Json::Array(items) => {
            let schema = &schema["items"];
            let items = items.iter().map(|item| from_typed(item, schema));
            return Value::List(Arc::new(items.collect()));
        }
        Json::Object(fields) => {
            let (named, others) = (&schema["properties"], &schema["additionalProperties"]);
            return map_of(fields, |name| named.get(name).unwrap_or(others));
        }
        Json::Number(number) => match number.as_i64() {
            Some(whole) => Value::Int(whole),
            None => number.as_f64().map_or(Value::Null, Value::Double),
        },
        Json::String(text) => text.as_str().into(),
    };
    let typed = match (json, schema["type"].as_str(), schema["format"].as_str()) {
        (Json::Number(number), Some("number"), _) => number.as_f64().map(Value::Double),
        (Json::Number(_), Some("integer"), _) => return as_int(&written).unwrap_or(written),
        (Json::String(text), _, Some("byte")) => {
            let bytes = BASE64_STANDARD.decode(text).ok();
            bytes.map(|bytes| Value::Bytes(bytes.into()))
        }
        (Json::String(text), _, Some("duration")) => duration::parse(text).map(Value::Duration),
        (Json::String(text), _, Some("date-time")) => Timestamp::parse(text).map(Value::Timestamp),
        (Json::String(text), _, Some("date")) => {
            Timestamp::parse(&format!("{text}T00:00:00Z")).map(Value::Timestamp)
        }
        _ => None,
    };
    match typed {
        Some(typed) => Value::field(typed, written),
        None => written,
    }
}

/// The little of `schema` that changes a value's type, or null if nothing does.
pub fn types_in(schema: &Json) -> Json {
    let formats = ["byte", "duration", "date", "date-time"];
    if schema["type"] == "number" || formats.iter().any(|format| schema["format"] == *format) {
        return json!({"type": schema["type"], "format": schema["format"]});
    }
    let Json::Object(keywords) = schema else {
        return Json::Null;
    };
    let reduce = |(name, inner): (&String, &Json)| (name.clone(), types_in(inner));
    let kept = keywords.iter().filter_map(|entry| match entry.0.as_str() {
        "items" | "additionalProperties" => Some(reduce(entry)),
        "properties" => {
            let named = entry.1.as_object()?.iter().map(reduce);
            Some((entry.0.clone(), unless_empty(named)))
        }
        _ => None,
    });
    unless_empty(kept)
}

fn unless_empty(fields: impl Iterator<Item = (String, Json)>) -> Json {
    let fields: serde_json::Map<_, _> = fields.filter(|(_, field)| !field.is_null()).collect();
    if fields.is_empty() {
        return Json::Null;
    }
    fields.into()
}

fn map_of<'a>(fields: &serde_json::Map<String, Json>, schema: impl Fn(&str) -> &'a Json) -> Value {
    let entries = fields.iter();
    let entries = entries.map(|(name, v)| (name.as_str().into(), from_typed(v, schema(name))));
    Value::Map(Map::of_distinct(entries.collect()))
}

pub(crate) fn as_int(number: &Value) -> Option<Value> {
    number.as_whole()?.try_into().ok().map(Value::Int)
}

/// `None` for an empty optional, which leaves its field or item out.
///
/// `value` must have been weighed, which bounds its size and depth.
pub fn to_json(value: &Value) -> Result<Option<Json>, Fault> {
    Ok(Some(match value.written() {
        Value::Null => Json::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Int(number) => (*number).into(),
        Value::Uint(number) => (*number).into(),
        // The API server gives 2.0 back as 2, which must not look like a change.
        Value::Double(number) if number.is_finite() => match as_int(value) {
            Some(Value::Int(whole)) => whole.into(),
            _ => (*number).into(),
        },
        Value::String(text) => (**text).into(),
        Value::Bytes(bytes) => BASE64_STANDARD.encode(bytes).into(),
        Value::Timestamp(time) => time.in_manifest().into(),
        Value::Duration(nanos) => duration::in_manifest(*nanos).into(),
        Value::List(items) => {
            let items = items.iter().filter_map(|item| to_json(item).transpose());
            Json::Array(items.collect::<Result<_, _>>()?)
        }
        Value::Map(map) => {
            let mut fields = serde_json::Map::new();
            for (key, field) in map.entries() {
                let name = match to_json(key)?.unwrap_or_default() {
                    Json::String(name) => name,
                    other => other.to_string(),
                };
                fields.extend(to_json(field)?.map(|field| (name, field)));
            }
            fields.sort_keys();
            Json::Object(fields)
        }
        Value::Optional(content) => return content.as_deref().map_or(Ok(None), to_json),
        other => {
            let problem = format!("this {} cannot be written as JSON", type_name(other));
            return Err(Fault::Failed(problem));
        }
    }))
}
