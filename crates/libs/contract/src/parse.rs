//! The first stage: the text of a pacto.yaml becomes a contract of the right form.
//!
//! As in Pacto's own tools, what keeps the file from being read into a contract at all is a
//! `PARSE_ERROR`, and any other fault of form is a `SCHEMA_VIOLATION`.

use std::sync::LazyLock;

use boon::{ErrorKind, Type, ValidationError};
use kbind_api::contracts::Issue;
use kbind_text::yaml;
use serde::Deserialize;
use serde_json::Value;

use crate::bundle::{Bundle, CONTRACT_FILE};
use crate::json_schema::{self, JsonSchema, join};
use crate::model::Contract;

/// A Pacto's status repeats the contract, and must fit into an object.
const MAX_BYTES: usize = 256 << 10;
/// An inline contract is validated in every reconcile, and each value may bring an error.
const MAX_VALUES: usize = 10_000;
const UNREADABLE: &str = "PARSE_ERROR";
const VIOLATION: &str = "SCHEMA_VIOLATION";

static FORMAT: LazyLock<(Value, JsonSchema)> = LazyLock::new(|| {
    let text = include_str!("format.yaml");
    let document = yaml::strict_documents(text.as_bytes())
        .expect("format.yaml is YAML")
        .remove(0);
    let schema = JsonSchema::compile(&Bundle::inline(""), "format", document.clone());
    (document, schema.expect("format.yaml is a schema"))
});

/// The contract, and the document that it was read from.
pub fn parse(bytes: &[u8]) -> Result<(Contract, Value), Vec<Issue>> {
    let unreadable = |why: &dyn std::fmt::Display| vec![Issue::new(UNREADABLE, CONTRACT_FILE, why)];
    let too_large = || unreadable(&format!("it is larger than {} KiB", MAX_BYTES >> 10));
    // In UTF-16 the same text takes twice the room.
    if bytes.len() > 2 * MAX_BYTES {
        return Err(too_large());
    }
    let documents = yaml::strict_documents(bytes).map_err(|error| unreadable(&error))?;
    let document = match <[Value; 1]>::try_from(documents) {
        Ok([document]) if document.to_string().len() > MAX_BYTES => return Err(too_large()),
        Ok([document]) if count(&document) > MAX_VALUES => {
            return Err(unreadable(&format!("it has more than {MAX_VALUES} values")));
        }
        Ok([document]) if document.is_object() => document,
        Ok(_) => {
            return Err(unreadable(
                &"it is no contract, which begins with pactoVersion and service",
            ));
        }
        Err(none) if none.is_empty() => return Err(unreadable(&"it is empty")),
        Err(_) => return Err(unreadable(&"it holds more than one YAML document")),
    };
    // The other fields of a later format would only bury this.
    if document["pactoVersion"]
        .as_str()
        .is_some_and(|it| !matches!(it, "1.0" | ""))
    {
        return Err(vec![Issue::new(
            VIOLATION,
            "pactoVersion",
            r#"only the format "1.0" is supported"#,
        )]);
    }
    let mut issues = Vec::new();
    FORMAT
        .1
        .check(&document, |error| issues.extend(explain(error, &document)));
    if issues.iter().any(|issue| issue.code == UNREADABLE) {
        issues.retain(|issue| issue.code == UNREADABLE);
    }
    if !issues.is_empty() {
        return Err(issues);
    }
    let contract = Contract::deserialize(&document).map_err(|error| unreadable(&error))?;
    Ok((contract, document))
}

fn count(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(count).sum(),
        Value::Object(fields) => fields.values().map(count).sum(),
        _ => 0,
    }
}

fn explain(error: &ValidationError, document: &Value) -> Vec<Issue> {
    let path = json_schema::path("", error);
    let pointer = error.schema_url.split_once('#').map_or("", |(_, it)| it);
    let rule = FORMAT.0.pointer(pointer).unwrap_or(&Value::Null);
    let is_vital = |path: &str| {
        matches!(
            path,
            "pactoVersion" | "service" | "service.name" | "service.version"
        )
    };
    let is_blank = document
        .pointer(&error.instance_location.to_string())
        .is_some_and(|it| it.is_null() || it == "");
    let one = |code, message: &str| vec![Issue::new(code, &path, message)];
    match (&error.kind, rule["title"].as_str()) {
        _ if is_blank && is_vital(&path) => one(UNREADABLE, &format!("{path} is required")),
        (ErrorKind::Required { want }, _) => {
            let missing = want.iter().map(|name| join(&path, name));
            let code = |path: &str| {
                if is_vital(path) {
                    UNREADABLE
                } else {
                    VIOLATION
                }
            };
            missing
                .map(|path| Issue::new(code(&path), &path, format!("{path} is required")))
                .collect()
        }
        (ErrorKind::AdditionalProperties { got }, _) => {
            let known = rule["properties"].as_object().into_iter().flatten();
            let known: Vec<_> = known.map(|(name, _)| name.as_str()).collect();
            let message = format!(
                "there is no such field; those here are {}",
                known.join(", ")
            );
            got.iter()
                .map(|name| Issue::new(UNREADABLE, join(&path, name), &message))
                .collect()
        }
        (
            ErrorKind::Type {
                got: Type::Null, ..
            },
            _,
        ) => one(VIOLATION, "it has no value; give it one or leave it out"),
        (ErrorKind::Type { got, want }, _)
            if want.contains(Type::String) && !matches!(got, Type::Array | Type::Object) =>
        {
            one(VIOLATION, "it must be text; put it in quotes")
        }
        (ErrorKind::Type { .. }, _) => one(UNREADABLE, &json_schema::message(error)),
        (ErrorKind::AnyOf | ErrorKind::OneOf(_) | ErrorKind::Not, Some(title)) => {
            one(VIOLATION, title)
        }
        _ => one(VIOLATION, &json_schema::message(error)),
    }
}
