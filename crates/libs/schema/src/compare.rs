//! Classes the differences between two definitions.
//!
//! A change is breaking when an object or a client that worked before may be refused, lose a field or
//! mean something else. What cannot be proved harmless, such as an edited pattern, is breaking.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::Change;
use crate::definition::Definition;

const BREAKING: bool = true;
const HARMLESS: bool = false;
const KEEPS_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";

impl Definition {
    /// Every change from this definition to `new`, breaking ones first.
    pub fn changes_to(&self, new: &Self) -> Vec<Change> {
        let (old, new) = (
            self.clone().without_descriptions(),
            new.clone().without_descriptions(),
        );
        let mut changes = definitions(&old, &new);
        changes.sort_by_key(|change| !change.breaking);
        changes
    }
}

/// The title of a field that a Template's CRD keeps only for earlier revisions. Consumers must take
/// the loss of its default at once, or it would come back in place of a value that they remove.
pub const RETIRED: &str = "Deprecated field";

fn definitions(old: &Definition, new: &Definition) -> Vec<Change> {
    let mut found = Findings::default();
    for (what, old, new) in [
        ("group", &old.group, &new.group),
        ("scope", &old.scope, &new.scope),
    ] {
        if old != new {
            found.note("", BREAKING, format!("{what} changed from {old} to {new}"));
        }
    }
    for name in keys(&old.names, &new.names) {
        let breaking = matches!(name, "kind" | "listKind" | "plural");
        found.differ("", breaking, name, &old.names[name], &new.names[name]);
    }
    for name in old
        .versions
        .keys()
        .chain(new.versions.keys())
        .collect::<BTreeSet<_>>()
    {
        found.version.clone_from(name);
        match (old.versions.get(name), new.versions.get(name)) {
            (Some(old), Some(new)) => {
                found.subresources(&old.subresources, &new.subresources);
                found.node("", &old.schema, &new.schema);
            }
            (Some(_), None) => found.note("", BREAKING, "version removed"),
            (None, _) => found.note("", HARMLESS, "version added"),
        }
    }
    found.changes
}

#[derive(Default)]
struct Findings {
    version: String,
    changes: Vec<Change>,
}

impl Findings {
    fn note(&mut self, path: &str, breaking: bool, description: impl Into<String>) {
        self.changes.push(Change {
            version: self.version.clone(),
            path: printable(path),
            description: printable(&description.into()),
            breaking,
        });
    }

    /// Notes that a keyword was added, removed or changed, if it was.
    fn differ(&mut self, path: &str, breaking: bool, what: &str, old: &Value, new: &Value) {
        let description = match (old, new) {
            _ if old == new => return,
            (Value::Null, _) => format!("{what} {} added", brief(new)),
            (_, Value::Null) => format!("{what} {} removed", brief(old)),
            _ => format!("{what} changed from {} to {}", brief(old), brief(new)),
        };
        self.note(path, breaking, description);
    }

    fn subresources(&mut self, old: &Value, new: &Value) {
        for name in keys(old, new) {
            match (&old[name], &new[name]) {
                // With a status subresource, a write to the object no longer changes its status.
                (Value::Null, _) => {
                    self.note("", name == "status", format!("{name} subresource added"));
                }
                (_, Value::Null) => self.note("", BREAKING, format!("{name} subresource removed")),
                (old, new) => {
                    for key in keys(old, new) {
                        self.differ("", !old[key].is_null(), key, &old[key], &new[key]);
                    }
                }
            }
        }
    }

    fn node(&mut self, path: &str, old: &Value, new: &Value) {
        if old == new {
            return;
        }
        let (was, is) = (type_of(old), type_of(new));
        if was != is {
            // Whatever else differs follows from this.
            return self.note(path, BREAKING, format!("type changed from {was} to {is}"));
        }
        for keyword in keys(old, new) {
            if keyword == "default" && new["title"] == RETIRED && new[keyword].is_null() {
                self.differ(path, HARMLESS, keyword, &old[keyword], &Value::Null);
                continue;
            }
            // A field that could have only one value has never been changed.
            if keyword == "x-kubernetes-validations"
                && list(&old["enum"]).len() == 1
                && rules(&new[keyword]) == ["self == oldSelf"]
            {
                self.differ(path, HARMLESS, "rule", &old[keyword], &new[keyword]);
                continue;
            }
            self.keyword(path, keyword, &old[keyword], &new[keyword]);
        }
        self.fields(path, old, new);
    }

    fn keyword(&mut self, path: &str, keyword: &str, old: &Value, new: &Value) {
        if old == new {
            return;
        }
        let number = |value: &Value, unset: f64| value.as_f64().unwrap_or(unset);
        let breaking = match keyword {
            "properties" | "required" | "type" => return,
            "items" => return self.node(&format!("{path}[]"), old, new),
            "additionalProperties" if old.is_object() && new.is_object() => {
                return self.node(&format!("{path}.*"), old, new);
            }
            "enum" if old.is_array() && new.is_array() => {
                return self.set(path, "allowed value", &list(old), &list(new), BREAKING);
            }
            "x-kubernetes-validations" => {
                return self.set(path, "rule", &rules(old), &rules(new), HARMLESS);
            }
            // Value constraints that spell out int-or-string once more.
            "anyOf"
                if [old, new]
                    .iter()
                    .all(|v| v.is_null() || **v == int_or_string()) =>
            {
                return;
            }
            // It only says that no controller has seen the object yet.
            "default" if matches!(path, ".status" | ".status.observedGeneration") => {
                !(old.is_null()
                    && (*new == -1 || *new == serde_json::json!({"observedGeneration": -1})))
            }
            "title" | "example" | "externalDocs" => HARMLESS,
            "maximum" | "maxLength" | "maxItems" | "maxProperties" => {
                number(new, f64::INFINITY) < number(old, f64::INFINITY)
            }
            "minimum" => number(new, f64::NEG_INFINITY) > number(old, f64::NEG_INFINITY),
            "minLength" | "minItems" | "minProperties" => number(new, 0.0) > number(old, 0.0),
            "nullable" | KEEPS_UNKNOWN => new.is_null(),
            "additionalProperties" => !(old.is_null() || *old == false),
            "format" => !(new.is_null() || *new == "int64" || *new == "double"),
            "x-kubernetes-list-type" => {
                !(new.is_null() || *new == "atomic") || !(old.is_null() || *old == "atomic")
            }
            "x-kubernetes-map-type" => (*old == "atomic") != (*new == "atomic"),
            "enum" | "pattern" | "multipleOf" | "exclusiveMinimum" | "exclusiveMaximum"
            | "uniqueItems" | "allOf" | "anyOf" | "oneOf" | "not" => !new.is_null(),
            _ => BREAKING,
        };
        self.differ(
            path,
            breaking,
            keyword.trim_start_matches("x-kubernetes-"),
            old,
            new,
        );
    }

    /// Notes each member that left or joined. Exactly one of the two directions breaks.
    fn set(
        &mut self,
        path: &str,
        what: &str,
        old: &[&Value],
        new: &[&Value],
        leaving_breaks: bool,
    ) {
        for gone in old.iter().filter(|value| !new.contains(value)) {
            self.differ(path, leaving_breaks, what, gone, &Value::Null);
        }
        for added in new.iter().filter(|value| !old.contains(value)) {
            self.differ(path, !leaving_breaks, what, &Value::Null, added);
        }
    }

    fn fields(&mut self, parent: &str, old: &Value, new: &Value) {
        let (old_required, new_required) = (list(&old["required"]), list(&new["required"]));
        let mut names = keys(&old["properties"], &new["properties"]);
        names.extend(
            old_required
                .iter()
                .chain(&new_required)
                .filter_map(|name| name.as_str()),
        );
        for name in names {
            let path = format!("{parent}.{name}");
            let (before, after) = (&old["properties"][name], &new["properties"][name]);
            let was_required = old_required.iter().any(|required| *required == name);
            let is_required = new_required.iter().any(|required| *required == name);
            // The API server fills in a default before it checks for required fields.
            let must_be_given = is_required && after["default"].is_null();
            match (before.is_null(), after.is_null()) {
                // Every object has these, whether or not its schema says so.
                (true, false) | (false, true)
                    if parent.is_empty() && is_bare_envelope(name, before, after) => {}
                (false, true) => self.note(&path, BREAKING, "field removed"),
                (true, false) if must_be_given => {
                    self.note(&path, BREAKING, "required field added");
                }
                (true, false) if old[KEEPS_UNKNOWN] == true && type_of(after) != "any" => {
                    self.note(&path, BREAKING, "field added where any value was allowed");
                }
                (true, false) => self.note(&path, HARMLESS, "field added"),
                _ => {
                    match (was_required, is_required) {
                        (false, true) => self.note(&path, must_be_given, "field is now required"),
                        (true, false) => self.note(&path, HARMLESS, "field is now optional"),
                        _ => {}
                    }
                    self.node(&path, before, after);
                }
            }
        }
    }
}

fn is_bare_envelope(name: &str, before: &Value, after: &Value) -> bool {
    let only_a_type = |schema: &Value| schema.as_object().is_none_or(|node| node.len() <= 1);
    matches!(name, "apiVersion" | "kind" | "metadata") && only_a_type(before) && only_a_type(after)
}

fn int_or_string() -> Value {
    serde_json::json!([{"type": "integer"}, {"type": "string"}])
}

pub fn type_of(schema: &Value) -> &str {
    if schema["x-kubernetes-int-or-string"] == true {
        return "integer or string";
    }
    schema["type"].as_str().unwrap_or("any")
}

fn keys<'a>(old: &'a Value, new: &'a Value) -> BTreeSet<&'a str> {
    [old, new]
        .into_iter()
        .filter_map(Value::as_object)
        .flat_map(|map| map.keys())
        .map(String::as_str)
        .collect()
}

fn list(value: &Value) -> Vec<&Value> {
    value.as_array().into_iter().flatten().collect()
}

/// The expressions alone: a rule's message does not decide what it allows.
fn rules(value: &Value) -> Vec<&Value> {
    list(value).into_iter().map(|rule| &rule["rule"]).collect()
}

fn brief(value: &Value) -> String {
    const LIMIT: usize = 80;
    let text = value.to_string();
    match text.char_indices().nth(LIMIT) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text,
    }
}

/// Field names are the CRD author's text, and end up in terminals.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}
