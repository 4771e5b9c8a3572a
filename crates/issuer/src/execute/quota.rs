//! From live counts to the status of a ResourceQuota.
//!
//! A quota is not enforced until its status has the limits, and refuses everything until its status
//! has the usage. For a new CRD the quota controller takes minutes to get there, so the issuer
//! counts the objects itself.

use std::collections::BTreeMap;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ResourceQuota, ResourceQuotaStatus};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kbind_client::{Failure, Key, Target};
use kube::api::ApiResource;

use crate::context::Context;
use crate::exported::{self, CLAIMS, LEASES};
use crate::kind::Kind;

/// The quota as it is now, and the status that puts it in force. It gives `None` if it has gone.
pub async fn counted_status(
    context: &Context,
    key: &Key,
) -> Result<Option<(Target, ResourceQuotaStatus)>, Failure> {
    let Context { client, caches, .. } = context;
    let quotas = &caches.writer(Kind::ResourceQuota).api;
    let Some(quota) = quotas.get::<ResourceQuota>(key).await? else {
        return Ok(None);
    };
    let (target, namespace) = (Target::from(&quota), &*key.namespace);
    let hard = quota.spec.and_then(|spec| spec.hard);
    let mut counted = quota
        .status
        .and_then(|status| status.used)
        .unwrap_or_default();
    let mut used = BTreeMap::new();
    for name in hard.iter().flat_map(BTreeMap::keys) {
        if let Some(count) = counted.remove(name) {
            used.insert(name.clone(), count);
            continue;
        }
        let count = match name.strip_prefix("count/") {
            Some(LEASES) => {
                exported::count(client, &ApiResource::erase::<Lease>(&()), namespace).await?
            }
            Some(CLAIMS) => {
                exported::count(client, &Kind::NamespaceClaim.resource(), namespace).await?
            }
            Some(api) => caches.count_live(client, api, namespace).await?,
            None => continue,
        };
        used.insert(name.clone(), Quantity(count.to_string()));
    }
    let used = Some(used);
    Ok(Some((target, ResourceQuotaStatus { hard, used })))
}
