//! `externalRef`: objects that an instance reads but does not own.
//!
//! They are read live, so that the cluster's Secrets are never all in memory. A watch of their
//! metadata only says when to read again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ListMeta};
use kbind_client::Failure;
use kbind_client::rest::{self, escape};
use kube::core::Selector;
use serde::Deserialize;
use serde_json::Value;

use crate::context::{Context, lock};
use crate::queue::ObjectKey;
use crate::report::Verdict;
use crate::row::Row;
use crate::store::Address;

const MAX_SELECTED: usize = 100;
/// Each object may have a megabyte.
const PAGE: usize = 8;

/// A resource's path, and an object's name or `None` for any.
type Interest = (String, Option<String>);

/// Who has read what since it last changed, by namespace.
#[derive(Default)]
pub struct Readers(Mutex<BTreeMap<String, BTreeSet<(Interest, ObjectKey)>>>);

impl Readers {
    fn add(&self, interest: Interest, reader: &ObjectKey) {
        let mut namespaces = lock(&self.0);
        let readers = namespaces.entry(reader.namespace.clone()).or_default();
        readers.insert((interest, reader.clone()));
    }

    /// Those who must read again because `changed` did, or, for `None`, because any may have.
    pub fn take(&self, resource: &str, changed: Option<&Row>) -> Vec<ObjectKey> {
        let is_hit = |((path, name), _): &(Interest, ObjectKey)| {
            path == resource
                && name
                    .as_ref()
                    .zip(changed)
                    .is_none_or(|(name, c)| *name == c.name)
        };
        let mut namespaces = lock(&self.0);
        let concerned: Vec<_> = match changed {
            Some(object) => namespaces.get_mut(&object.namespace).into_iter().collect(),
            None => namespaces.values_mut().collect(),
        };
        let hit = concerned
            .into_iter()
            .flat_map(|readers| readers.extract_if(.., is_hit));
        hit.map(|(_, reader)| reader).collect()
    }

    pub fn forget(&self, reader: &ObjectKey) {
        let mut namespaces = lock(&self.0);
        if let Some(readers) = namespaces.get_mut(&reader.namespace) {
            readers.retain(|(_, other)| other != reader);
            if readers.is_empty() {
                namespaces.remove(&reader.namespace);
            }
        }
    }
}

#[derive(Deserialize)]
struct Page {
    metadata: ListMeta,
    items: Vec<Row>,
}

/// What `reference` names in the reader's namespace, or why the instance cannot go on. It stops
/// reading once the objects weigh more than `room`.
pub async fn read(
    context: &Context,
    reader: &ObjectKey,
    address: &Address,
    reference: &Value,
    room: usize,
) -> Result<Result<Vec<Row>, Verdict>, Failure> {
    let name = reference["metadata"]["name"].as_str();
    let kind = reference["kind"].as_str().unwrap_or_default();
    // Before the read, so that no change falls between the two.
    context
        .readers
        .add((address.collection(""), name.map(str::to_owned)), reader);
    if let Some(name) = name {
        return match rest::get(&context.client, &address.path(&reader.namespace, name)).await {
            Ok(object) => Ok(Ok(vec![object])),
            Err(failure) if failure.is_absent(&address.plural, name) => Ok(Err(Verdict::pending(
                format!("waiting for {kind} {name} to exist"),
            ))),
            Err(failure) => Err(failure),
        };
    }
    let Some(selector) = selector(&reference["metadata"]["selector"]) else {
        let message = format!("the selector for {kind} is not a valid label selector");
        return Ok(Err(Verdict::broken(message)));
    };
    let collection = address.collection(&reader.namespace);
    let first = format!(
        "{collection}?limit={PAGE}&labelSelector={}",
        escape(&selector)
    );
    let (mut found, mut path) = (Vec::<Row>::new(), first.clone());
    loop {
        let Page { metadata, items } = rest::get(&context.client, &path).await?;
        found.extend(items);
        if found.len() > MAX_SELECTED {
            let message =
                format!("the selector for {kind} matches more than {MAX_SELECTED} objects");
            return Ok(Err(Verdict::broken(message)));
        }
        let fits = found.iter().map(|object| object.weight).sum::<usize>() <= room;
        match metadata.continue_.filter(|next| fits && !next.is_empty()) {
            Some(next) => path = format!("{first}&continue={}", escape(&next)),
            None => return Ok(Ok(found)),
        }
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
