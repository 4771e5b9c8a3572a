//! What the caches keep of each object. Tenants can write many of these objects, and must not be
//! able to fill the issuer's memory through them. No token is kept either.

use kbind_api::iam::NamespaceClaim;
use kbind_api::iam::released::{MAX_REQUESTS, requested};
use kbind_api::names::{self, annotation, label, tenant_in};
use kbind_client::Object;
use kbind_client::object::{Json, Text};
use kube::Resource;
use serde_json::{Value, json};

use crate::kind::Kind;
use crate::token_secret::{self, TokenInfo};

/// The longest value that is kept of a label or an annotation that a tenant can write.
const MAX_VALUE: usize = 1024;
const MAX_OWNERS: usize = 4;

pub fn typed<K: Resource>(mut object: K) -> K {
    object.meta_mut().managed_fields = None;
    object
}

pub fn claim(claim: NamespaceClaim) -> NamespaceClaim {
    let mut claim = typed(claim);
    let metadata = &mut claim.metadata;
    (
        metadata.finalizers,
        metadata.owner_references,
        metadata.labels,
    ) = (None, None, None);
    if let Some(annotations) = &mut metadata.annotations {
        let mut room = 0..MAX_REQUESTS;
        annotations.retain(|key, value| {
            (key == annotation::CONNECTION && value.len() <= MAX_VALUE)
                || (requested(key, value).is_some() && room.next().is_some())
        });
    }
    claim
}

/// The heartbeat Lease of a konnector that cannot read Secrets and ConfigMaps by name.
#[derive(Clone, PartialEq)]
pub struct OldKonnector {
    pub lease: String,
    pub connection: Option<String>,
}

pub fn old_konnector(lease: &Object) -> Option<OldKonnector> {
    let connection = lease.annotations.get(annotation::CONNECTION);
    let is_old = lease.annotations.get(annotation::READS_BY_NAME).is_none();
    (is_old && tenant_in(lease.namespace()).is_some()).then(|| OldKonnector {
        lease: lease.name().to_owned(),
        connection: connection
            .filter(|name| name.len() <= MAX_VALUE)
            .map(str::to_owned),
    })
}

pub fn object(kind: Kind, mut object: Object) -> Object {
    // Only some answers have a kind, and an object must look the same however it was read.
    (object.api_version, object.kind, object.managed_fields) = Default::default();
    match kind {
        Kind::Namespace => {
            (object.body, object.status) = Default::default();
            // A `Shared` Grant lets its tenant create namespaces with other names.
            if tenant_in(object.name()).is_none() {
                keep_metadata(&mut object, &[]);
                object.owners = Box::default();
            }
        }
        Kind::Secret => {
            let info = json!(TokenInfo::read(&object));
            set_body(&mut object, token_secret::INFO_FIELD, &info);
        }
        Kind::ConfigMap => config_map(&mut object),
        Kind::ResourceQuota => quota(&mut object),
        _ => {}
    }
    object
}

/// It is enough to know that a resource has been counted, and the count changes all the time.
fn quota(quota: &mut Object) {
    if let Some(mut status) = quota.parse_status::<Value>() {
        let used = status.get_mut("used").and_then(Value::as_object_mut);
        for count in used.into_iter().flat_map(|used| used.values_mut()) {
            *count = "0".into();
        }
        quota.status = Some(Json::from(&status));
    }
}

/// Keeps what the issuer itself would write into the ConfigMap of an endpoint.
fn config_map(map: &mut Object) {
    let longest = 2 * names::MAX_NAME;
    let owners = map.owners.iter().filter(|owner| {
        let fields = [&owner.api_version, &owner.kind, &owner.name, &owner.uid];
        fields.iter().all(|field| field.len() <= longest)
    });
    map.owners = owners.take(MAX_OWNERS).cloned().collect();
    keep_metadata(
        map,
        &[
            label::ENDPOINT,
            annotation::ENDPOINT_OF,
            annotation::APPLIED_HASH,
        ],
    );
    let data: Value = map.parse_field("data").unwrap_or_default();
    let data = ["host", "port"].into_iter().filter_map(|key| {
        let value = data[key].as_str()?;
        Some((key, &value[..value.floor_char_boundary(longest)]))
    });
    set_body(map, "data", &data.collect());
}

/// Drops the finalizers, and every label and annotation but these.
fn keep_metadata(object: &mut Object, keys: &[&str]) {
    object.finalizers = Box::default();
    for pairs in [&mut object.labels, &mut object.annotations] {
        pairs.retain(|key, value| keys.contains(&key) && value.len() <= MAX_VALUE);
    }
}

fn set_body(object: &mut Object, field: &str, value: &Value) {
    object.body = Box::new([(Text::new(field), Json::from(value))]);
}
