//! Which values of a chart or a package tenants may set.

use serde_json::Value;

use super::probe::{Effect, Probe};
use super::values::{self, Leaf, nest};
use crate::failure::{Failure, Result};
use crate::screen::text::some_of;

/// The leaves at and below `path`. There is at least one.
fn under<'a>(leaves: &'a [Leaf], path: &str) -> Result<Vec<&'a Leaf>> {
    let found: Vec<_> = leaves.iter().filter(|leaf| leaf.is_under(path)).collect();
    if found.is_empty() {
        let names: Vec<_> = leaves.iter().map(Leaf::name).collect();
        return Err(Failure::new(format!("there is no value {path}"))
            .suggest(path, names.iter().map(String::as_str))
            .next(format!(
                "If it is only left unset, give it a default: --fields {path}=DEFAULT."
            )));
    }
    Ok(found)
}

/// Adds a leaf for each of `fields` that is written as `PATH=DEFAULT`, and gives the paths alone.
pub fn declare(leaves: &mut Vec<Leaf>, fields: &[String]) -> Vec<String> {
    let path = |field: &String| {
        let Some((path, text)) = field.split_once('=') else {
            return field.clone();
        };
        let scalar = text
            .parse::<Value>()
            .ok()
            .filter(|it| it.is_number() || it.is_boolean());
        let parts = path.split('.').map(Into::into).collect();
        leaves
            .retain(|leaf| !leaf.is_under(path) && !path.starts_with(&format!("{}.", leaf.name())));
        leaves.extend(values::leaves(
            &nest([(&parts, scalar.unwrap_or_else(|| text.into()))]),
            &Value::Null,
        ));
        path.to_owned()
    };
    fields.iter().map(path).collect()
}

/// The parts of a path that the provider gives. It may lead into a map that is empty by default, or
/// name a value that has no default.
pub fn path_of(leaves: &[Leaf], path: &str, remarks: &mut Vec<String>) -> Vec<String> {
    if let Some(leaf) = leaves.iter().find(|leaf| leaf.name() == path) {
        return leaf.path.clone();
    }
    let is_inside = leaves
        .iter()
        .any(|leaf| path.starts_with(&format!("{}.", leaf.name())));
    if !is_inside && under(leaves, path).is_err() {
        let names: Vec<_> = leaves.iter().map(Leaf::name).collect();
        remarks.push(format!(
            "{path} is not among the declared values{}",
            kbind_schema::suggestion(path, names.iter().map(String::as_str))
        ));
    }
    path.split('.').map(Into::into).collect()
}

/// The values of `--set`. One of the type string is taken as it is, and any other as YAML.
pub fn fixed(
    leaves: &[Leaf],
    assignments: &[(String, String)],
    remarks: &mut Vec<String>,
) -> Result<Value> {
    let mut values = Vec::new();
    for (path, text) in assignments {
        let value = if leaves
            .iter()
            .any(|leaf| leaf.name() == *path && leaf.kind() == "string")
        {
            text.as_str().into()
        } else {
            let documents = kbind_text::yaml::documents(format!("value: {text}").as_bytes());
            documents
                .map_err(|error| Failure::new(format!("--set {path}: {error}")))?
                .remove(0)["value"]
                .take()
        };
        values.push((path_of(leaves, path, remarks), value));
    }
    Ok(nest(
        values.iter().map(|(path, value)| (path, value.clone())),
    ))
}

/// Those that `fields` name, or else all that are found harmless. `taken` are the provider's own paths.
pub async fn choose<'a>(
    probe: &Probe<'_>,
    leaves: &'a [Leaf],
    fields: &[String],
    taken: &[&str],
    remarks: &mut Vec<String>,
) -> Result<Vec<&'a Leaf>> {
    let is_free =
        |leaf: &&Leaf| leaf.field().is_some() && !taken.iter().any(|path| leaf.is_under(path));
    let mut candidates: Vec<_> = leaves
        .iter()
        .filter(|leaf| fields.is_empty() && !leaf.may_be_password())
        .filter(is_free)
        .collect();
    for path in fields {
        let free: Vec<_> = under(leaves, path)?.into_iter().filter(is_free).collect();
        if taken.contains(&path.as_str()) {
            return Err(
                Failure::new(format!("{path} is both offered and set")).next(format!(
                    "To give it another default, write --fields {path}=DEFAULT."
                )),
            );
        } else if free.is_empty() {
            return Err(Failure::new(format!("{path} cannot be offered: it is no number, boolean, enum or plain word"))
                .next("Charts put values into unquoted YAML, so other text could change what they render."));
        }
        candidates.extend(free);
    }
    let (mut offered, mut left_out) = (Vec::new(), Vec::new());
    for (leaf, effect) in candidates.iter().zip(probe.effects(&candidates).await) {
        let name = leaf.name();
        match effect {
            Effect::Harmless => {}
            Effect::None if !fields.contains(&name) => continue,
            _ if !fields.contains(&name) => {
                left_out.push(name);
                continue;
            }
            Effect::Objects => {
                return Err(Failure::new(format!("{name} adds, removes or moves an object, which no tenant's value may"))
                    .next(format!("Choose it for everyone with --set {name}=VALUE, or make a Template for each choice.")));
            }
            Effect::Sensitive(field) => remarks.push(format!("With {name}, a tenant sets {field}.")),
            Effect::None => remarks.push(format!("{name} has no effect by itself.")),
            Effect::Fails => remarks.push(format!("Not every value of {name} renders. An enum in the Template's schema keeps tenants to those that do.")),
        }
        offered.push(*leaf);
    }
    if fields.is_empty() && probe.together(&offered).await > Effect::Harmless {
        return Err(
            Failure::new("the values are harmless one by one, and not all together")
                .next("Name the ones to offer with --fields."),
        );
    }
    if !left_out.is_empty() {
        let names = some_of(&left_out, 12, left_out.len());
        remarks.push(format!("These are not offered, since they change which objects there are or what those may do: {names}."));
    }
    Ok(offered)
}
