//! The little that is kept of claims, Leases and CRDs.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    api::coordination::v1::Lease,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kbind_api::{iam::NamespaceClaim, names::annotation};
use kube::{
    ResourceExt,
    api::{ApiResource, ObjectMeta},
    core::{GroupVersionKind, Version},
};
use serde_json::Value;

/// Cuts a text that a tenant wrote, so that no tenant can make a cache large.
pub(super) fn short(text: &str) -> String {
    text[..text.floor_char_boundary(512)].to_owned()
}

/// Of a claim's metadata, which its tenant can fill with a megabyte, only the name stays.
pub fn claim(mut claim: NamespaceClaim) -> NamespaceClaim {
    claim.metadata = ObjectMeta {
        namespace: claim.metadata.namespace.take(),
        name: claim.metadata.name.take(),
        ..ObjectMeta::default()
    };
    if let Some(status) = &mut claim.status {
        status.related = None;
    }
    claim
}

/// This is more than the annotation of a konnector can hold.
const MAX_SCHEMAS: usize = 512;

fn fingerprint(api: &str, crd_hash: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one((api, crd_hash))
}

/// A konnector's Lease.
pub struct Heartbeat {
    pub connection: String,
    pub cluster_uid: String,
    pub consumer_id: String,
    pub renewed: Timestamp,
    /// Why one of its bindings is not Ready. An earlier konnector does not say.
    pub not_syncing: Option<String>,
    duration: SignedDuration,
    /// The fingerprint of each API with the `crdHash` in use.
    schemas: Box<[u64]>,
}

impl Heartbeat {
    pub fn of(lease: Lease) -> Option<Self> {
        let (annotations, spec) = (lease.metadata.annotations?, lease.spec?);
        let cluster_uid = short(&spec.holder_identity?);
        let schemas = annotations
            .get(annotation::SCHEMAS)
            .filter(|json| json.len() <= 32 << 10)
            .and_then(|json| serde_json::from_str::<BTreeMap<String, String>>(json).ok());
        Some(Self {
            connection: short(annotations.get(annotation::CONNECTION)?),
            consumer_id: short(
                annotations
                    .get(annotation::CONSUMER)
                    .unwrap_or(&cluster_uid),
            ),
            cluster_uid,
            not_syncing: annotations.get(annotation::NOT_SYNCING).map(|it| short(it)),
            // A clock that runs ahead must not keep a dead cluster live.
            renewed: spec
                .renew_time
                .or(spec.acquire_time)?
                .0
                .min(Timestamp::now()),
            duration: SignedDuration::from_secs(
                spec.lease_duration_seconds
                    .unwrap_or(60)
                    .clamp(1, 3600)
                    .into(),
            ),
            schemas: schemas
                .iter()
                .flatten()
                .take(MAX_SCHEMAS)
                .map(|(api, crd_hash)| fingerprint(api, crd_hash))
                .collect(),
        })
    }

    /// Whether the cluster has this schema of an API.
    pub fn uses(&self, api: &str, crd_hash: &str) -> bool {
        self.schemas.contains(&fingerprint(api, crd_hash))
    }

    pub fn is_live(&self, now: Timestamp) -> bool {
        now.duration_since(self.renewed) <= self.duration * 2
    }
}

/// An exported CRD, in the version that people should write.
pub struct Definition {
    pub name: String,
    pub resource: ApiResource,
    pub namespaced: bool,
    /// As JSON text, which is a tenth the size of a tree.
    schema: String,
}

impl Definition {
    pub fn of(crd: CustomResourceDefinition) -> Option<Self> {
        let (name, spec) = (crd.name_any(), crd.spec);
        // Where versions are converted by a webhook, consumers get the stored one alone.
        let by_webhook = spec
            .conversion
            .is_some_and(|conversion| conversion.strategy == "Webhook");
        let version = spec
            .versions
            .into_iter()
            .filter(|version| version.served)
            .max_by_key(|version| {
                (
                    by_webhook && version.storage,
                    version.deprecated != Some(true),
                    Version::parse(&version.name).priority(),
                )
            })?;
        let kind = GroupVersionKind::gvk(&spec.group, &version.name, &spec.names.kind);
        let schema = version
            .schema
            .and_then(|schema| schema.open_api_v3_schema)
            .unwrap_or_default();
        Some(Self {
            name,
            resource: ApiResource::from_gvk_with_plural(&kind, &spec.names.plural),
            namespaced: spec.scope == "Namespaced",
            schema: serde_json::to_string(&schema).ok()?,
        })
    }

    pub fn schema(&self) -> Value {
        serde_json::from_str(&self.schema).unwrap_or_default()
    }
}
