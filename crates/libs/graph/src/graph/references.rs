//! Checks what expressions refer to, and finds the resources that each resource needs.

use std::collections::BTreeSet;

use kbind_schema::suggestion;
use serde_json::Value;

use super::Resource;
use crate::document::Text;
use crate::{FieldError, platform};

/// What expressions may refer to.
pub struct Known<'a> {
    pub ids: &'a BTreeSet<String>,
    pub schema: &'a Value,
}

impl Known<'_> {
    pub fn needs_of(&self, resource: &Resource) -> Result<BTreeSet<String>, FieldError> {
        let mut needs = BTreeSet::new();
        let mut variables = Vec::new();
        for text in &resource.include_when {
            needs.extend(self.ids_in(text, &[])?);
        }
        for (variable, list) in &resource.for_each {
            if self.ids.contains(variable) || variables.contains(&variable.as_str()) {
                let problem = format!("the name {variable} is taken");
                return Err(FieldError::new(&list.path, problem));
            }
            needs.extend(self.ids_in(list, &[])?);
            variables.push(variable.as_str());
        }
        for text in resource.body.texts() {
            needs.extend(self.ids_in(text, &variables)?);
        }
        let own = if resource.is_list {
            "each"
        } else {
            &resource.id
        };
        for text in &resource.ready_when {
            if let Some(other) = self.ids_in(text, &[own])?.first() {
                let problem = format!("readyWhen can read {own} and schema, but not {other}");
                return Err(FieldError::new(&text.path, problem));
            }
        }
        Ok(needs)
    }

    /// The ids that `text` refers to.
    pub fn ids_in(&self, text: &Text, variables: &[&str]) -> Result<BTreeSet<String>, FieldError> {
        let mut ids = BTreeSet::new();
        for reference in text.references() {
            match reference.variable.as_str() {
                name if variables.contains(&name) => {}
                "schema" => self
                    .check_field(&reference.fields)
                    .map_err(|problem| FieldError::new(&text.path, problem))?,
                id if self.ids.contains(id) => drop(ids.insert(id.to_owned())),
                _ if reference.is_type() => {}
                unknown => {
                    let names = self.ids.iter().map(String::as_str).chain(["schema"]);
                    let mut hint = suggestion(unknown, names.chain(variables.iter().copied()));
                    if hint.is_empty() && unknown.starts_with(char::is_uppercase) {
                        hint = format!(r#"; for a shell variable, write ${{"${{{unknown}}}"}}"#);
                    }
                    let problem = format!("there is no resource with the id {unknown}{hint}");
                    return Err(FieldError::new(&text.path, problem));
                }
            }
        }
        Ok(ids)
    }

    /// A misspelt field would otherwise be waited for for ever.
    fn check_field(&self, fields: &[String]) -> Result<(), String> {
        let (mut node, mut path) = (self.schema, "schema.spec".to_owned());
        let fields = match fields.split_first() {
            Some((first, rest)) if first == "spec" => rest,
            Some((first, _)) if !["metadata", "kind", "apiVersion"].contains(&first.as_str()) => {
                return Err(format!("schema has spec and metadata, but no {first}"));
            }
            _ => return Ok(()),
        };
        if fields
            .first()
            .is_some_and(|field| platform::is_reserved(field))
        {
            return Ok(());
        }
        for field in fields {
            let is_open = node["x-kubernetes-preserve-unknown-fields"] == true
                || node
                    .get("additionalProperties")
                    .is_some_and(|more| more != false);
            node = match node["properties"].get(field) {
                Some(inner) => inner,
                None if is_open => return Ok(()),
                None => {
                    let declared = node["properties"].as_object().into_iter().flatten();
                    let hint = suggestion(field, declared.map(|(name, _)| name.as_str()));
                    return Err(format!("spec.schema declares no {path}.{field}{hint}"));
                }
            };
            path = format!("{path}.{field}");
        }
        Ok(())
    }
}
