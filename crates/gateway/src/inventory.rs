//! Who uses what. A Grant, the Leases in its home namespace and the objects in its reach make a
//! [`Usage`], and every list that a caller sees is drawn from the usages that they oversee.

mod instances;
mod related;
mod retained;

use std::{collections::BTreeMap, sync::Arc};

pub use instances::instances;
use jiff::Timestamp;
use kbind_api::{
    catalog::Isolation,
    conditions::{GRANT_WARNINGS, READY, Reason},
    gateway::{
        Cluster, ClusterBindingInfo, Clusters, GrantInfo, GrantState, PendingGrant, SyncedApi,
    },
    iam::{Grant, Scope},
    names::annotation,
};
use kube::ResourceExt;
pub use retained::{Retained, retained};

use crate::{
    cache::{Caches, Heartbeat, Row},
    catalog,
    error::Result,
    login::Caller,
};

pub struct Usage {
    pub grant: Arc<Grant>,
    pub heartbeats: Vec<Arc<Heartbeat>>,
}

/// The usages of the caller and their teams; for an admin, everyone's.
pub fn usages(caches: &Caches, caller: &Caller) -> Result<Vec<Usage>> {
    let grants = caches.grants.all()?.into_iter();
    grants
        .filter(|grant| caller.oversees(&grant.spec.holder().subject))
        .map(|grant| Usage::of(caches, grant))
        .collect()
}

impl Usage {
    pub fn of(caches: &Caches, grant: Arc<Grant>) -> Result<Self> {
        let mut usage = Self {
            grant,
            heartbeats: Vec::new(),
        };
        if let Some(home) = usage.home() {
            let (name, created) = (usage.grant.name_any(), usage.created());
            let mut heartbeats = caches.heartbeats.list(home)?;
            // A Lease outlives a revocation, and says nothing of the next Grant of that name.
            heartbeats.retain(|beat| beat.connection == name && beat.renewed >= created);
            usage.heartbeats = heartbeats;
        }
        Ok(usage)
    }

    /// The tenant's home namespace. It counts only once the issuer has let the tenant in, because
    /// another tenant may have the same hash.
    pub fn home(&self) -> Option<&str> {
        let status = self
            .grant
            .status
            .as_ref()
            .filter(|status| status.service_account.is_some())?;
        status.namespace.as_deref()
    }

    fn created(&self) -> Timestamp {
        self.grant
            .creation_timestamp()
            .map(|time| time.0)
            .unwrap_or_default()
    }

    /// The copies of one API that are this tenant's.
    pub fn rows(&self, caches: &Caches, api: &str) -> Result<Vec<Arc<Row>>> {
        let (Some(home), Some(cache)) = (self.home(), caches.objects(api)) else {
            return Ok(Vec::new());
        };
        let scope = self.grant.status.as_ref().and_then(|status| status.scope);
        if self.grant.isolation() == Some(Isolation::Tenant) || scope == Some(Scope::Namespace) {
            return cache.of_tenant(home);
        }
        // A tenant can put any ID on its Lease, but these credentials can list every object anyway.
        let mut rows = cache.all()?;
        rows.retain(|row| self.heartbeat_of(row).is_some());
        Ok(rows)
    }

    fn heartbeat_of(&self, row: &Row) -> Option<&Arc<Heartbeat>> {
        self.heartbeats
            .iter()
            .find(|beat| row.consumer_id.as_ref() == Some(&beat.consumer_id))
    }

    pub fn info(&self, now: Timestamp) -> GrantInfo {
        let (grant, spec) = (&self.grant, &self.grant.spec);
        let state = if grant.metadata.deletion_timestamp.is_some() {
            GrantState::Revoking
        } else if !spec.is_approved() {
            GrantState::AwaitingApproval
        } else if grant.is_ready() {
            GrantState::Ready
        } else {
            GrantState::Issuing
        };
        let conditions = grant.status.iter().flat_map(|status| &status.conditions);
        let warnings = conditions.filter(|condition| match condition.type_.as_str() {
            READY => {
                state == GrantState::Issuing
                    && condition.status == "False"
                    && condition.observed_generation == grant.metadata.generation
                    && condition.reason != Reason::Pending.as_str()
            }
            other => GRANT_WARNINGS.contains(&other) && condition.status == "True",
        });
        let mut live = self.heartbeats.iter().filter(|beat| beat.is_live(now));
        GrantInfo {
            not_syncing: live.find_map(|beat| beat.not_syncing.clone()),
            suspended: state == GrantState::AwaitingApproval && grant.is_suspended(),
            requested_by: grant.annotations().get(annotation::REQUESTED_BY).cloned(),
            name: grant.name_any(),
            export: spec.export_name.clone(),
            subject: spec.holder().subject.clone(),
            identity: spec.holder().display_name.clone(),
            group: spec.holder().team().map(str::to_owned),
            consumer_id: spec.consumer_id.clone(),
            namespace: self.home().map(str::to_owned),
            apis: spec.apis.iter().map(|api| api.name.clone()).collect(),
            state,
            clusters: grant.uses_keys().then(|| spec.clusters.clone()),
            awaiting_approval: state != GrantState::Revoking && spec.awaits_approval(),
            warnings: warnings
                .map(|condition| (condition.type_.clone(), condition.message.clone()))
                .collect(),
            created_at: self.created(),
            last_heartbeat: self.heartbeats.iter().map(|beat| beat.renewed).max(),
            live: self.heartbeats.iter().any(|beat| beat.is_live(now)),
        }
    }

    fn binding(
        &self,
        caches: &Caches,
        beat: &Heartbeat,
        now: Timestamp,
    ) -> Result<ClusterBindingInfo> {
        let spec = &self.grant.spec;
        let apis = spec.apis.iter().map(|api| {
            // One API that cannot be listed must not hide every heartbeat.
            let rows = self.rows(caches, &api.name).unwrap_or_default();
            Ok(SyncedApi {
                name: api.name.clone(),
                synced_count: rows
                    .iter()
                    .filter(|row| row.consumer_id.as_ref() == Some(&beat.consumer_id))
                    .count(),
                schema_outdated: behind(caches, beat, &api.name)?.is_some(),
            })
        });
        Ok(ClusterBindingInfo {
            grant: self.grant.name_any(),
            export: spec.export_name.clone(),
            identity: spec.holder().display_name.clone(),
            subject: Some(spec.holder().subject.clone()),
            consumer_id: spec.consumer_id.clone(),
            boundary_namespace: self.home().map(str::to_owned),
            last_heartbeat: beat.renewed,
            live: beat.is_live(now),
            not_syncing: beat.not_syncing.clone(),
            apis: apis.collect::<Result<_>>()?,
        })
    }
}

/// The revision of an API that a cluster uses and the newest one, if they differ.
pub fn behind(caches: &Caches, beat: &Heartbeat, api: &str) -> Result<Option<(i64, i64)>> {
    let revisions = catalog::revisions(caches, api)?;
    let used = revisions
        .iter()
        .find(|revision| beat.uses(api, &revision.crd_hash));
    let pair = used
        .zip(revisions.first())
        .map(|(used, newest)| (used.revision, newest.revision));
    Ok(pair.filter(|(used, newest)| used != newest))
}

pub fn clusters(caches: &Caches, caller: &Caller) -> Result<Clusters> {
    let now = Timestamp::now();
    let (mut clusters, mut pending) = (BTreeMap::new(), Vec::new());
    for usage in usages(caches, caller)? {
        if usage.heartbeats.is_empty() {
            pending.push(PendingGrant {
                grant: usage.grant.name_any(),
                export: usage.grant.spec.export_name.clone(),
                identity: usage.grant.spec.holder().display_name.clone(),
                created_at: usage.created(),
            });
        }
        for beat in &usage.heartbeats {
            let binding = usage.binding(caches, beat, now)?;
            let cluster = clusters
                .entry(beat.cluster_uid.clone())
                .or_insert_with(|| Cluster {
                    uid: beat.cluster_uid.clone(),
                    last_heartbeat: beat.renewed,
                    live: false,
                    bindings: Vec::new(),
                });
            cluster.last_heartbeat = cluster.last_heartbeat.max(beat.renewed);
            cluster.live |= binding.live;
            cluster.bindings.push(binding);
        }
    }
    Ok(Clusters {
        clusters: clusters.into_values().collect(),
        pending,
    })
}
