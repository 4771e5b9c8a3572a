//! What admins have denied or revoked, kept for tenants who were not looking.

use std::cmp::Reverse;

use jiff::{SignedDuration, Timestamp};
use kbind_api::gateway::{Refusal, RefusalKind};
use kbind_api::iam::Grant;
use kbind_service::Service;
use kube::ResourceExt;
use serde_json::json;

use crate::cache::Caches;
use crate::error::{Error, Result};
use crate::login::Caller;
use crate::record::{Data, Record};

const CONFIG_MAP: &str = "kbind-gateway-refusals";
const KEPT: SignedDuration = SignedDuration::from_hours(30 * 24);
/// With the longest reasons, these still fit into a ConfigMap.
const MAX_KEPT: usize = 400;
const MAX_REASON_BYTES: usize = 500;

pub struct Refusals(Record<Vec<Refusal>>);

/// The newest first.
fn read(data: Data) -> Vec<Refusal> {
    let parsed = data
        .into_values()
        .filter_map(|json| serde_json::from_str(&json).ok());
    let mut all: Vec<Refusal> = parsed.collect();
    all.sort_by_key(|it| Reverse(it.at));
    all
}

fn is_recent(refusal: &Refusal) -> bool {
    Timestamp::now().duration_since(refusal.at) < KEPT
}

pub fn check_reason(reason: &str) -> Result<()> {
    if reason.len() > MAX_REASON_BYTES {
        return Err(Error::bad_request(
            "a reason may have at most 500 bytes; nothing was changed",
        ));
    }
    Ok(())
}

impl Refusals {
    pub fn watch(service: &Service) -> Self {
        Self(Record::watch(service, CONFIG_MAP, false, read))
    }

    /// Those of the caller and their teams, unless they have asked again since.
    pub fn of(&self, caches: &Caches, caller: &Caller) -> Vec<Refusal> {
        let all = self.0.maps.cache.last_read(&self.0.key).unwrap_or_default();
        let stands = |refusal: &&Refusal| {
            let grant = caches.grants.get(&refusal.grant).ok().flatten();
            match grant.filter(|it| it.metadata.deletion_timestamp.is_none()) {
                Some(grant) => {
                    refusal.kind == RefusalKind::WideningDenied && !grant.spec.awaits_approval()
                }
                None => true,
            }
        };
        let own = all
            .iter()
            .filter(|it| caller.owns(&it.subject) && is_recent(it));
        own.filter(stands).cloned().collect()
    }

    /// The admin's decision stands in any case, so this fails only if their words are lost.
    pub async fn note(&self, grant: &Grant, kind: RefusalKind, reason: &str) -> Result<()> {
        let refusal = Refusal {
            grant: grant.name_any(),
            export: grant.spec.export_name.clone(),
            subject: grant.spec.holder().subject.clone(),
            consumer_id: grant.spec.consumer_id.clone(),
            kind,
            reason: reason.split_whitespace().collect::<Vec<_>>().join(" "),
            at: Timestamp::now(),
        };
        match self.replace(&refusal.grant, Some(&refusal)).await {
            Err(error) if refusal.reason.is_empty() => {
                tracing::warn!("{}", error.message);
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Forgets the refusal of this Grant, if there is one and it is the caller's.
    pub async fn dismiss(&self, caller: &Caller, grant: &str) -> Result<()> {
        let all = self.0.maps.cache.last_read(&self.0.key).unwrap_or_default();
        if all
            .iter()
            .any(|it| it.grant == grant && caller.owns(&it.subject))
        {
            self.replace(grant, None).await?;
        }
        Ok(())
    }

    async fn replace(&self, grant: &str, refusal: Option<&Refusal>) -> Result<()> {
        let edited = self.0.edit(|data| {
            let others = read(data)
                .into_iter()
                .filter(|it| it.grant != grant && is_recent(it));
            let all = refusal.cloned().into_iter().chain(others).take(MAX_KEPT);
            all.map(|it| (it.grant.clone(), json!(it).to_string()))
                .collect()
        });
        let what = "record that for the tenant, although it is done";
        edited
            .await
            .map_err(|failure| Error::cluster(what, &failure))
    }
}
