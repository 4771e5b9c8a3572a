//! The two ends of holding a Lease: taking it from another cluster, and removing it.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kbind_api::core::ExportedApi;
use kbind_api::names::{annotation, label};
use kbind_client::watch::Query;
use kbind_client::{Class, Failure, Item, Object};
use kbind_controller::{ALL_NAMESPACES, Problem};
use kube::ResourceExt;
use tokio::time::{sleep_until, timeout};

use super::Heartbeat;
use crate::problem;
use crate::provider::lineage::holder;
use crate::store::{CacheExt, resources};

/// A Lease that is not removed in so many attempts is left to expire.
const REMOVALS: u32 = 3;
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(15);

impl Heartbeat {
    /// Takes every Lease that `rival` holds under our consumer ID. The mark on each has its
    /// Connection take back its copies, even after a restart.
    pub async fn take_over(&self, rival: &str) -> Result<(), Problem> {
        let failed = |failure| problem::remote("take the Lease", &failure);
        let mut leases = self.leases.known_in(ALL_NAMESPACES);
        leases.retain(|lease| self.rival(lease) == Some(rival));
        let mut leases: Vec<_> = leases.into_iter().map(Arc::unwrap_or_clone).collect();
        let (key, lineage) = (&self.provider.lease, &self.provider.lineage);
        // A clone's Lease has this cluster's identity, and may be gone.
        if rival == self.provider.cluster {
            let own = self.resource.get::<Lease>(key).await.map_err(failed)?;
            let mut own = own.unwrap_or_default();
            own.metadata.namespace = Some(key.namespace.to_string());
            own.metadata.name = Some(key.name.to_string());
            leases.extend(self.siblings(|_| true).await?.unwrap_or_default());
            leases.extend(self.rival(&own).is_none().then_some(own));
        }
        for mut lease in leases {
            let marks = lease.annotations_mut();
            marks.insert(annotation::TAKEN_FROM.to_owned(), rival.to_owned());
            let is_own = lease.key() == *key;
            lineage.announce(&mut lease, true).await?;
            self.write(lease).await.map_err(failed)?;
            if is_own {
                lineage.trust();
            }
        }
        let connection = &*self.provider.name;
        tracing::info!(connection, from = rival, "took over the consumer ID");
        Ok(())
    }

    /// Whether a create that got no answer may still land.
    pub fn may_appear(&self) -> bool {
        self.unconfirmed.until().is_some()
    }

    pub fn is_removed(&self) -> bool {
        self.is_removed.get()
    }

    /// Removes the Lease, unless it still fences copies. Only a lost call is tried again.
    pub async fn remove(&self, apis: &[ExportedApi]) -> Result<(), Problem> {
        if let Some(until) = self.unconfirmed.until() {
            sleep_until(until).await;
        }
        let outcome = timeout(REMOVAL_TIMEOUT, self.delete_unless_needed(apis)).await;
        let outcome = outcome.unwrap_or_else(|_| Err(Failure::timed_out()));
        let is_lost = outcome
            .as_ref()
            .is_err_and(|failure| failure.outcome_unknown() || failure.is_conflict());
        self.removals.update(|count| count + 1);
        self.is_removed
            .set(!is_lost || self.removals.get() >= REMOVALS);
        self.renewed.take();
        let outcome = outcome.map_err(|it| problem::remote("remove the heartbeat Lease", &it));
        if let Some(problem) = outcome.as_ref().err().filter(|_| self.is_removed()) {
            tracing::warn!(connection = &*self.provider.name, "{problem}");
        }
        outcome
    }

    async fn delete_unless_needed(&self, apis: &[ExportedApi]) -> Result<(), Failure> {
        for api in apis.iter().filter(|_| self.provider.has_fence) {
            if self.has_copies(api).await? {
                return Ok(());
            }
        }
        let lease = self.resource.get::<Lease>(&self.provider.lease).await?;
        let (key, lineage) = (&self.provider.lease, &self.provider.lineage);
        if let Some(lease) = lease.filter(|lease| holder(lease) == Some(&self.provider.cluster))
            && lineage.holds(&lease).await == Ok(true)
        {
            self.resource.delete::<Object>(&lease).await?;
            lineage.forget(key).await;
        }
        Ok(())
    }

    async fn has_copies(&self, api: &ExportedApi) -> Result<bool, Failure> {
        let version = api.versions.first().map_or("", String::as_str);
        let resource = resources::named(
            &self.provider.client,
            &format!("{}/{version}", api.group),
            "",
            &api.resource,
        );
        let mut scopes = self.provider.scopes([ALL_NAMESPACES.into()]);
        if api.scope == "Namespaced" && self.provider.claims.is_none() {
            scopes.insert(self.provider.lease.namespace.clone());
        }
        for scope in scopes {
            let query = Query {
                labels: format!("{}=true", label::MANAGED),
                ..resource.query(&scope).metadata_only()
            };
            let ours = |copy: &Object| {
                copy.annotations.get(annotation::CONSUMER) == Some(&self.provider.consumer_id)
            };
            match resource.list::<Object>(&query).await {
                Ok(copies) if copies.iter().any(ours) => return Ok(true),
                // The provider shows every export, and the credentials are for some of them.
                Err(failure) if !failure.is_denied() && failure.class() != Class::NotFound => {
                    return Err(failure);
                }
                Err(_) if self.provider.claims.is_some() => break,
                _ => {}
            }
        }
        Ok(false)
    }
}
