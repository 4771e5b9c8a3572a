//! Kubernetes objects as the issuer sees them ([`Object`]) and as it wants them ([`Manifest`]).

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::fmt;

use kbind_api::names::{self, annotation};
use kbind_client::rest::escape;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::{Map, Value, json};

/// The kinds that the issuer writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Namespace,
    ServiceAccount,
    Secret,
    ConfigMap,
    ResourceQuota,
    LimitRange,
    NetworkPolicy,
    Role,
    RoleBinding,
    ClusterRole,
    ClusterRoleBinding,
    Grant,
    NamespaceClaim,
    Export,
    SchemaRevision,
}

impl Kind {
    pub fn api_version(self) -> &'static str {
        match self {
            Self::NetworkPolicy => "networking.k8s.io/v1",
            Self::Role | Self::RoleBinding | Self::ClusterRole | Self::ClusterRoleBinding => {
                "rbac.authorization.k8s.io/v1"
            }
            Self::Grant | Self::NamespaceClaim => "iam.kbind.io/v1alpha1",
            Self::Export | Self::SchemaRevision => "catalog.kbind.io/v1alpha1",
            _ => "v1",
        }
    }

    pub fn plural(self) -> String {
        match self {
            Self::NetworkPolicy => "networkpolicies".to_owned(),
            _ => format!("{self}s").to_lowercase(),
        }
    }

    /// The path of its objects in a namespace, or in the whole cluster for `""`.
    pub fn collection(self, namespace: &str) -> String {
        collection(self.api_version(), &self.plural(), namespace)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

pub fn collection(api_version: &str, plural: &str, namespace: &str) -> String {
    let root = if api_version == "v1" { "api" } else { "apis" };
    match namespace {
        "" => format!("/{root}/{api_version}/{plural}"),
        _ => format!(
            "/{root}/{api_version}/namespaces/{}/{plural}",
            escape(namespace)
        ),
    }
}

/// Names one object. The namespace of a cluster-scoped one is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl Id {
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self {
            kind,
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }

    pub fn of(kind: Kind, metadata: &ObjectMeta) -> Self {
        let namespace = metadata.namespace.as_deref().unwrap_or_default();
        Self::new(
            kind,
            namespace,
            metadata.name.as_deref().unwrap_or_default(),
        )
    }

    pub fn collection(&self) -> String {
        self.kind.collection(&self.namespace)
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.collection(), escape(&self.name))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

/// An object of any kind, as read.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Object {
    pub metadata: ObjectMeta,
    #[serde(flatten)]
    body: Body,
}

/// JSON text, which takes a tenth of the memory of a `Value`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Value")]
struct Body(Box<str>);

impl From<Value> for Body {
    fn from(value: Value) -> Self {
        Self(value.to_string().into())
    }
}

impl Object {
    /// Every top-level field but `metadata`.
    pub fn body(&self) -> Value {
        serde_json::from_str(&self.body.0).unwrap_or_default()
    }

    pub fn edit_body(&mut self, edit: impl FnOnce(&mut Value)) {
        let mut body = self.body();
        edit(&mut body);
        self.body = body.into();
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        Some(self.metadata.labels.as_ref()?.get(key)?)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        Some(self.metadata.annotations.as_ref()?.get(key)?)
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Every API that was ever granted in this namespace.
    pub fn granted_apis(&self) -> impl Iterator<Item = &str> {
        self.annotation(annotation::GRANTED_APIS)
            .unwrap_or_default()
            .split_terminator(',')
    }
}

/// The fields of an object that the issuer sets.
#[derive(Clone, Debug)]
pub struct Manifest {
    pub id: Id,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// Labels and annotations that must go, unless they are set above.
    absent: Vec<(&'static str, String)>,
    /// The top-level fields, spelled as the API server stores them.
    body: Value,
}

impl Manifest {
    pub fn new(id: Id, body: Value) -> Self {
        Self {
            id,
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            absent: Vec::new(),
            body,
        }
    }

    #[must_use]
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }

    #[must_use]
    pub fn annotate(mut self, key: &str, value: &str) -> Self {
        self.annotations.insert(key.to_owned(), value.to_owned());
        self
    }

    /// Wants these keys gone from `section`, which is `labels` or `annotations`.
    #[must_use]
    pub fn without<'a>(
        mut self,
        section: &'static str,
        keys: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        self.absent
            .extend(keys.into_iter().map(|key| (section, key.to_owned())));
        self
    }

    /// Tells what was last applied, which is how a field that is no longer wanted gets noticed.
    fn hash(&self) -> String {
        names::digest(
            json!([self.labels, self.annotations, self.body]).to_string(),
            16,
        )
    }

    pub fn to_value(&self) -> Value {
        let mut value = self.body.clone();
        value["apiVersion"] = self.id.kind.api_version().into();
        value["kind"] = self.id.kind.to_string().into();
        let metadata = &mut value["metadata"];
        metadata["name"] = json!(self.id.name);
        metadata["labels"] = json!(self.labels);
        metadata["annotations"] = json!(self.annotations);
        metadata["annotations"][annotation::APPLIED_HASH] = self.hash().into();
        value
    }

    /// Whether applying this would change nothing.
    pub fn is_met_by(&self, live: &Object) -> bool {
        let body = live.body();
        let owner = self.body["metadata"]["ownerReferences"][0]["uid"].as_str();
        let mut owners = live.metadata.owner_references.iter().flatten();
        live.annotation(annotation::APPLIED_HASH) == Some(&self.hash())
            && owner.is_none_or(|uid| owners.any(|owner| owner.uid == uid))
            && self
                .labels
                .iter()
                .all(|(key, value)| live.label(key) == Some(value))
            && self
                .annotations
                .iter()
                .all(|(key, value)| live.annotation(key) == Some(value))
            && fields(&self.body).all(|(key, value)| key == "metadata" || covers(&body[key], value))
    }

    /// This as a merge patch, if `live` has keys that must go. An apply removes only what an apply of
    /// ours has set, and all of a restored object belongs to whoever restored it.
    pub fn removal(&self, live: &Object) -> Option<Value> {
        let mut patch = LazyCell::new(|| self.to_value());
        let mut removes = false;
        for (section, key) in &self.absent {
            let (has, wanted) = match *section {
                "labels" => (live.label(key), &self.labels),
                _ => (live.annotation(key), &self.annotations),
            };
            if has.is_some() && !wanted.contains_key(key) {
                patch["metadata"][section][key] = Value::Null;
                removes = true;
            }
        }
        if live.annotation(annotation::APPLIED_HASH) != Some(&self.hash()) {
            let body = live.body();
            for (key, _) in fields(&self.body).filter(|(key, _)| *key != "metadata") {
                removes |= unset_others(&mut patch[key], &body[key]);
            }
        }
        removes.then(|| patch.take())
    }

    /// Whether `live` differs in a field that cannot be changed.
    pub fn must_replace(&self, live: &Object) -> bool {
        self.body["roleRef"] != live.body()["roleRef"]
    }
}

pub fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flat_map(Map::iter)
}

/// Sets to null in `patch` each key that only `live` has, and says whether there was one.
fn unset_others(patch: &mut Value, live: &Value) -> bool {
    let Some(patch) = patch.as_object_mut() else {
        return false;
    };
    let mut found = false;
    for (key, value) in fields(live) {
        if let Some(inner) = patch.get_mut(key) {
            found |= unset_others(inner, value);
        } else {
            patch.insert(key.clone(), Value::Null);
            found = true;
        }
    }
    found
}

/// Others may add keys to a map; a list is ours as a whole.
fn covers(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(wanted) => wanted.iter().all(|(key, value)| covers(&live[key], value)),
        Value::Array(items) if items.is_empty() && live.is_null() => true,
        _ => live == wanted,
    }
}
