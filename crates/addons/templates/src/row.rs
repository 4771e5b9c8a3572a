//! An object of any kind, kept as compact JSON beside the few fields that every reconcile needs.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use jiff::Timestamp;
use kbind_api::templates::{FINALIZER, GROUP, JOB_FINALIZER, MANAGER, TEMPLATE_LABEL, annotation};
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::origin::Origin;
use crate::weight;

/// These two stand in for a top-level field that is not read.
pub const TOO_DEEP: &str = "nests deeper than 127 levels";
const TOO_MANY: &str = "has more than 20,000 values";
/// No mark of ours is longer.
const MAX_MARK: usize = 1024;

static CACHE: Semaphore = Semaphore::const_new(weight::CACHE);

type Fields = BTreeMap<String, Box<RawValue>>;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Fields")]
pub struct Row {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub version: u64,
    pub created: Timestamp,
    /// When its deletion was asked for.
    pub deleted: Option<Timestamp>,
    /// Those of its finalizers that bear on us.
    finalizers: Vec<&'static str>,
    /// Its controller, if that is an Instance or an object of a published API.
    pub owner: Option<Owner>,
    pub has_controller: bool,
    /// The Template that it is kept for.
    pub template: Option<String>,
    /// The id of its resource in that Template's graph.
    pub resource: Option<String>,
    pub origin: Option<Origin>,
    pub applied_hash: Option<String>,
    /// A digest of which fields we own, if any. Whoever changes one of them takes it from us.
    pub our_fields: Option<u64>,
    /// The entries of `managedFields` that share our label, as that of a backup tool does.
    pub co_owners: Vec<usize>,
    /// Whether it was created with our finalizer, as from a backup.
    pub is_restored: bool,
    pub weight: usize,
    /// `None` if the cache had no room for it.
    body: Option<Arc<RawValue>>,
    _room: Option<Arc<SemaphorePermit<'static>>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    controller: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata<'a> {
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
    creation_timestamp: Option<String>,
    deletion_timestamp: Option<String>,
    finalizers: Vec<String>,
    owner_references: Vec<Owner>,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    #[serde(borrow)]
    managed_fields: Vec<Managed<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Managed<'a> {
    manager: String,
    operation: String,
    time: Option<String>,
    #[serde(borrow)]
    fields_v1: Option<&'a RawValue>,
}

impl Managed<'_> {
    fn is_our(&self, operation: &str) -> bool {
        self.manager == MANAGER && self.operation == operation
    }

    fn owns(&self, field: &str) -> bool {
        self.fields_v1.is_some_and(|all| all.get().contains(field))
    }
}

fn time(text: Option<&str>) -> Option<Timestamp> {
    text.map(|text| text.parse().unwrap_or_default())
}

impl TryFrom<Fields> for Row {
    type Error = serde_json::Error;

    fn try_from(mut fields: Fields) -> Result<Self, Self::Error> {
        let raw = fields.remove("metadata");
        let raw = raw.as_deref().map_or("{}", RawValue::get);
        let mut metadata: Metadata = serde_json::from_str(raw)?;
        let mut kept: BTreeMap<String, &RawValue> = serde_json::from_str(raw)?;
        kept.remove("managedFields");
        fields.insert("metadata".to_owned(), to_raw_value(&kept)?);
        let weight = fields.values().map(|field| weight::of(field.get())).sum();
        if weight > weight::LIGHT && has_too_many_values(&fields) {
            fields.insert("spec".to_owned(), to_raw_value(TOO_MANY)?);
        }

        let managed = &metadata.managed_fields;
        let ours = managed.iter().find(|entry| entry.is_our("Apply"));
        let our_fields = ours.and_then(|entry| entry.fields_v1).map(|owned| {
            let mut hasher = DefaultHasher::new();
            owned.get().hash(&mut hasher);
            hasher.finish()
        });
        let label = format!("\"f:{TEMPLATE_LABEL}\"");
        let co_owners = (0..managed.len())
            .filter(|&index| !managed[index].is_our("Apply") && managed[index].owns(&label));
        let created = time(metadata.creation_timestamp.as_deref());
        let we_held = managed.iter().any(|entry| {
            entry.is_our("Update")
                && entry.owns(FINALIZER)
                && time(entry.time.as_deref()) >= created
        });
        let mut finalizers = vec![FINALIZER, JOB_FINALIZER, "orphan"];
        finalizers.retain(|known| metadata.finalizers.iter().any(|name| name == known));
        let mut owners = metadata.owner_references.into_iter();
        let controller = owners.find(|owner| owner.controller == Some(true));
        let is_ours = |owner: &Owner| {
            let parts = [&owner.api_version, &owner.kind, &owner.name, &owner.uid];
            owner.api_version.split('/').next() == Some(GROUP)
                && parts.iter().all(|part| part.len() <= MAX_MARK)
        };
        let mut mark = |name| {
            metadata
                .annotations
                .remove(name)
                .filter(|m| m.len() <= MAX_MARK)
        };
        Ok(Self {
            resource: mark(annotation::RESOURCE),
            origin: mark(annotation::ORIGIN).and_then(|json| serde_json::from_str(&json).ok()),
            applied_hash: mark(annotation::APPLIED_HASH),
            namespace: metadata.namespace,
            name: metadata.name,
            uid: metadata.uid,
            version: metadata.resource_version.parse().unwrap_or_default(),
            created: created.unwrap_or_default(),
            deleted: time(metadata.deletion_timestamp.as_deref()),
            is_restored: finalizers.contains(&FINALIZER) && !managed.is_empty() && !we_held,
            finalizers,
            has_controller: controller.is_some(),
            owner: controller.filter(is_ours),
            template: metadata.labels.remove(TEMPLATE_LABEL),
            our_fields,
            co_owners: co_owners.collect(),
            weight,
            body: Some(to_raw_value(&fields)?.into()),
            _room: None,
        })
    }
}

/// Whether these are the fields of an instance whose spec is past the limit.
fn has_too_many_values(fields: &Fields) -> bool {
    let text = |name: &str| fields.get(name).map_or("", |raw| raw.get());
    text("apiVersion").starts_with(&format!("\"{GROUP}/"))
        && text("kind") != "\"Template\""
        && weight::values(text("spec")) > weight::MAX_VALUES
}

/// Why `field`, at the top of [`Row::json`], was not read.
pub fn unread(field: &Value) -> Option<&'static str> {
    [TOO_DEEP, TOO_MANY].into_iter().find(|why| field == why)
}

impl Row {
    /// All of it but its managed fields, if it [is whole](Self::is_whole). An item of a list may
    /// lack `apiVersion` and `kind`. See also [`unread`].
    pub fn json(&self) -> Value {
        let body = self.body.as_deref().map_or("{}", RawValue::get);
        serde_json::from_str(body).unwrap_or_else(|_| {
            let fields: Fields = serde_json::from_str(body).unwrap_or_default();
            let read = |raw: &RawValue| serde_json::from_str(raw.get()).unwrap_or(json!(TOO_DEEP));
            fields
                .into_iter()
                .map(|(name, raw)| (name, read(&raw)))
                .collect()
        })
    }

    pub fn is_whole(&self) -> bool {
        self.body.is_some()
    }

    /// As much of it as the cache has room for.
    pub fn bounded(&self) -> Self {
        let size = self
            .body
            .as_ref()
            .and_then(|body| body.get().len().try_into().ok());
        let size = size.filter(|size| *size <= weight::MAX_CACHED);
        let room = size.and_then(|size| CACHE.try_acquire_many(size).ok());
        Self {
            body: self.body.clone().filter(|_| room.is_some()),
            _room: room.map(Arc::new),
            ..self.clone()
        }
    }

    pub fn is_deleting(&self) -> bool {
        self.deleted.is_some()
    }

    pub fn belongs_to(&self, owner: &Self) -> bool {
        self.owner
            .as_ref()
            .is_some_and(|ours| ours.uid == owner.uid)
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.contains(&name)
    }

    /// For an object that is being deleted: whether its children are not, or no longer, ours to
    /// delete, as after `kubectl delete --cascade=orphan`.
    pub fn leaves_children(&self) -> bool {
        self.has_finalizer("orphan") || !self.has_finalizer(FINALIZER)
    }

    /// Whether it was ordered after `template` was deleted.
    pub fn is_late_for(&self, template: &Self) -> bool {
        !self.has_finalizer(FINALIZER) && template.deleted.is_some_and(|at| self.created >= at)
    }
}
