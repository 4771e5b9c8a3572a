//! The part of an object that crosses to the other cluster.

use std::collections::BTreeMap;

use kbind_api::carried::is_tool_metadata;
use kbind_api::names::{annotation, digest};
use kbind_client::object::{Json, Pairs};
use kbind_client::{Api, Object};
use serde::Serialize;
use serde_json::{Value, json};

use super::fields::covers;
use crate::options::Skip;
use crate::store::{LAST_APPLIED, ObjectExt};

impl Skip {
    fn skips(&self, key: &str, value: &str) -> bool {
        let is_listed = |prefix: &String| !prefix.is_empty() && key.starts_with(prefix);
        key == LAST_APPLIED || is_tool_metadata(key, value) || self.0.iter().any(is_listed)
    }

    fn carried<'a>(&self, pairs: &'a Pairs) -> BTreeMap<&'a str, &'a str> {
        pairs
            .iter()
            .filter(|(key, value)| !self.skips(key, value))
            .collect()
    }
}

pub struct Content<'a> {
    pub source: &'a Object,
    pub labels: BTreeMap<&'a str, &'a str>,
    pub annotations: BTreeMap<&'a str, &'a str>,
    /// `<hash of the body>-<hash of labels and annotations>`.
    pub hash: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Manifest<'a> {
    api_version: &'a str,
    kind: &'a str,
    metadata: &'a Value,
    #[serde(flatten)]
    body: BTreeMap<&'a str, &'a Json>,
}

/// How a copy compares with the content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Currency {
    Current,
    /// The source has changed since the copy was written.
    Outdated,
    /// Someone changed or removed a field that we sent.
    Drifted,
}

impl<'a> Content<'a> {
    pub fn of(source: &'a Object, skip: &Skip) -> Self {
        let (labels, annotations) = (
            skip.carried(&source.labels),
            skip.carried(&source.annotations),
        );
        // The API server writes keys in sorted order, so equal content has equal bytes.
        let body = digest(serde_json::to_vec(&source.body).unwrap_or_default(), 20);
        let metadata = digest(
            serde_json::to_vec(&(&labels, &annotations)).unwrap_or_default(),
            12,
        );
        Self {
            source,
            labels,
            annotations,
            hash: format!("{body}-{metadata}"),
        }
    }

    pub fn to_value(&self) -> Value {
        self.with_metadata(self.source.content_value())
    }

    /// [`Self::to_value`], unless a field nests too deep to be parsed.
    pub fn whole(&self) -> Option<Value> {
        let (value, is_whole) = self.source.parse_content();
        is_whole.then(|| self.with_metadata(value))
    }

    fn with_metadata(&self, mut value: Value) -> Value {
        value["metadata"] = json!({});
        for (name, map) in [("labels", &self.labels), ("annotations", &self.annotations)] {
            if !map.is_empty() {
                value["metadata"][name] = json!(map);
            }
        }
        value
    }

    /// The JSON text of an object with this body, byte for byte.
    pub fn manifest(&self, resource: &Api, metadata: &Value) -> serde_json::Result<String> {
        let body = self.source.body.iter();
        serde_json::to_string(&Manifest {
            api_version: &resource.resource().api_version,
            kind: &resource.resource().kind,
            metadata,
            body: body.map(|(name, value)| (&**name, value)).collect(),
        })
    }

    pub fn currency(&self, copy: &Object) -> Currency {
        if copy.annotations.get(annotation::CONTENT_HASH) != Some(&self.hash) {
            return Currency::Outdated;
        }
        let has = |pairs: &Pairs, sent: &BTreeMap<&str, &str>| {
            sent.iter()
                .all(|(key, value)| pairs.get(key) == Some(value))
        };
        let untouched = self.has_same_body(copy)
            && has(&copy.labels, &self.labels)
            && has(&copy.annotations, &self.annotations);
        let is_covered = |sent| covers(&sent, &copy.content_value(), copy.owned_value().as_ref());
        if untouched || self.whole().is_some_and(is_covered) {
            Currency::Current
        } else {
            Currency::Drifted
        }
    }

    pub fn has_same_body(&self, copy: &Object) -> bool {
        self.source
            .body
            .iter()
            .all(|(name, sent)| copy.field(name) == Some(sent.get()))
    }

    /// Whether this body is the last one sent. Labels and annotations move no generation.
    pub fn body_was_sent(&self, copy: &Object) -> bool {
        let sent = copy
            .annotations
            .get(annotation::CONTENT_HASH)
            .unwrap_or_default();
        sent.split('-').next() == self.hash.split('-').next()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::Skip;
    use crate::store::object_of;

    #[test]
    fn tracking_marks_stay_behind_and_do_not_move_the_hash() {
        let object =
            |labels| object_of(&json!({"metadata": {"name": "a", "labels": labels}, "spec": {}}));
        let marked = object(json!({
            "team": "a", "notkbind.io/x": "1", "app.kubernetes.io/managed-by": "Helm",
            "core.kbind.io/managed": "true", "kapp.k14s.io/app": "1", "corp.example/id": "7",
        }));
        let plain = object(json!({"team": "a", "notkbind.io/x": "1"}));
        let skip = Skip(vec!["corp.example/".into(), String::new()]);
        let content = Content::of(&marked, &skip);
        assert_eq!(
            content.labels.keys().copied().collect::<Vec<_>>(),
            ["notkbind.io/x", "team"]
        );
        assert_eq!(content.hash, Content::of(&plain, &skip).hash);
    }
}
