//! `externalRef`: objects that an instance reads but does not own.
//!
//! They are read live, so that the cluster's Secrets are never all in memory. A watch of their
//! metadata only says when to read again.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kbind_client::{Api, Failure, Object};
use kube::core::Selector;
use serde_json::Value;

use crate::report::Verdict;
use crate::row::Row;
use crate::task::ObjectRef;
use crate::triggers::Triggers;

const MAX_SELECTED: usize = 100;
/// A page is this short because each object may take a megabyte.
const PAGE: usize = 8;

/// What `reference` names in the reader's namespace, or why the instance cannot go on. It stops
/// reading once the objects weigh more than `room`.
pub async fn read(
    triggers: &Triggers,
    reader: &ObjectRef,
    api: &Api,
    reference: &Value,
    room: usize,
) -> Result<Result<Vec<Row>, Verdict>, Failure> {
    let name = reference["metadata"]["name"].as_str();
    let kind = reference["kind"].as_str().unwrap_or_default();
    // The reader is noted before the read, so that no change falls between the two.
    triggers.add_reader(reader, &api.name(), name);
    if let Some(name) = name {
        return Ok(
            match api.get::<Object>(&reader.key.with_name(name)).await? {
                Some(object) => Ok(vec![object.into()]),
                None => Err(Verdict::pending(format!(
                    "waiting for {kind} {name} to exist"
                ))),
            },
        );
    }
    let Some(selector) = selector(&reference["metadata"]["selector"]) else {
        let message = format!("the selector for {kind} is not a valid label selector");
        return Ok(Err(Verdict::broken(message)));
    };
    let query = api.query(&reader.key.namespace).labels(selector);
    let (mut found, mut from) = (Vec::new(), String::new());
    loop {
        let (page, next) = api.list_page::<Object>(&query, PAGE, &from).await?;
        found.extend(page.into_iter().map(Row::from));
        if found.len() > MAX_SELECTED {
            let message =
                format!("the selector for {kind} matches more than {MAX_SELECTED} objects");
            return Ok(Err(Verdict::broken(message)));
        }
        let fits = found.iter().map(|object| object.weight).sum::<usize>() <= room;
        if !fits || next.is_empty() {
            return Ok(Ok(found));
        }
        from = next;
    }
}

/// A label selector as a query. A value that could be read as more than one is refused.
fn selector(json: &Value) -> Option<String> {
    fn is_plain(json: &Value) -> bool {
        let word = |text: &str| {
            text.chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
        };
        match json {
            Value::String(text) => word(text),
            Value::Array(items) => items.iter().all(is_plain),
            Value::Object(fields) => fields
                .iter()
                .all(|(key, field)| word(key) && is_plain(field)),
            _ => false,
        }
    }
    // A misspelt key would select everything.
    let mut keys = json.as_object()?.keys();
    if !is_plain(json) || !keys.all(|key| key == "matchLabels" || key == "matchExpressions") {
        return None;
    }
    let selector: LabelSelector = serde_json::from_value(json.clone()).ok()?;
    Some(Selector::try_from(selector).ok()?.to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_cannot_add_to_a_selector() {
        let with = |value: &str| selector(&json!({"matchLabels": {"team": value}}));
        assert_eq!(with("a").as_deref(), Some("team=a"));
        assert_eq!(with("a,other=b"), None);
        assert_eq!(selector(&json!({"team": "a"})), None);
    }
}
