//! A provider whose identity has been checked, and how namespaces map to it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use k8s_openapi::api::coordination::v1::Lease;
use kbind_api::core::{NamespaceMapping, Place};
use kbind_api::names;
use kbind_client::{Failure, Key};
use kbind_controller::{ALL_NAMESPACES, Problem};
use kube::Client;
use tokio::sync::{Notify, Semaphore};

use super::claims::Claims;
use super::heartbeat::holder;
use super::lineage::Lineage;
use crate::manager::Context;
use crate::store::resources;

/// A large CRD takes megabytes here, and seconds of the API server's CPU.
const PULLS: usize = 2;

pub struct ProviderClient {
    /// The Connection's.
    pub name: Arc<str>,
    pub client: Client,
    /// The namespace of the kubeconfig's context.
    pub namespace: String,
    pub consumer_id: String,
    pub mapping: NamespaceMapping,
    /// One for each object that is being worked on.
    pub permits: Arc<Semaphore>,
    /// One for each CRD that is being pulled.
    pub pulls: Semaphore,
    /// Under `Claimed` mapping.
    pub claims: Option<Claims>,
    /// This cluster's identity.
    pub(super) cluster: String,
    pub(super) lease: Key,
    pub(super) lineage: Lineage,
    /// Under an explicit consumer ID nothing syncs without the Lease.
    pub(super) has_fence: bool,
    /// The provider namespaces in which a copy has changed since the last reconcile.
    pub(super) active: RefCell<BTreeSet<Arc<str>>>,
    poke: Rc<Notify>,
}

/// The provider namespace that stands for a consumer namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mapped {
    To(Arc<str>),
    Unclaimed,
    Pending,
    Refused(Problem),
}

impl ProviderClient {
    pub(super) fn new(
        context: &Context,
        name: &str,
        client: &Client,
        place: &Place,
        has_fence: bool,
        poke: Rc<Notify>,
    ) -> Self {
        let claimed = place.mapping == NamespaceMapping::Claimed;
        Self {
            name: name.into(),
            client: client.clone(),
            namespace: place.namespace.clone(),
            consumer_id: place.consumer_id.clone(),
            mapping: place.mapping,
            permits: Arc::new(Semaphore::new(context.max_in_flight)),
            pulls: Semaphore::new(PULLS),
            claims: claimed.then(|| Claims::watch(client, name, place, &context.wake)),
            cluster: context.cluster.clone(),
            lease: Key::new(&place.namespace, &names::lease(name, &place.consumer_id)),
            lineage: Lineage::new(context, &place.provider),
            has_fence,
            active: RefCell::default(),
            poke,
        }
    }

    /// Whether a live read shows that the consumer ID is still this cluster's. The watch on the
    /// Lease may not have shown a take-over yet.
    pub async fn holds_consumer_id(&self) -> Result<bool, Failure> {
        let lease = match resources::of::<Lease>(&self.client).get(&self.lease).await {
            Err(failure) if !self.has_fence && matches!(failure.code(), Some(403 | 404)) => None,
            other => other?,
        };
        let holder = lease.as_ref().and_then(holder);
        Ok(
            holder.map_or(!self.has_fence, |holder| holder == self.cluster)
                && self.lineage.is_trusted()
                && match &lease {
                    Some(lease) => self.lineage.holds(lease).await == Ok(true),
                    None => true,
                },
        )
    }

    pub fn map(&self, namespace: &str) -> Mapped {
        match &self.claims {
            Some(claims) if !namespace.is_empty() => claims.map(namespace),
            _ => Mapped::To(namespace.into()),
        }
    }

    /// The consumer namespace that a provider namespace stands for.
    pub fn unmap(&self, namespace: &str) -> Option<Arc<str>> {
        match &self.claims {
            Some(claims) => claims.unmap(namespace),
            None => Some(namespace.into()),
        }
    }

    /// What to watch at the provider for these consumer namespaces, which may be [`ALL_NAMESPACES`].
    pub fn scopes(&self, namespaces: impl IntoIterator<Item = Arc<str>>) -> BTreeSet<Arc<str>> {
        let namespaces: BTreeSet<_> = namespaces.into_iter().collect();
        let everywhere = namespaces.contains(ALL_NAMESPACES);
        match &self.claims {
            Some(claims) => claims.granted(|here| everywhere || namespaces.contains(here)),
            None if everywhere => [ALL_NAMESPACES.into()].into(),
            None => namespaces,
        }
    }

    pub async fn claim(&self, namespace: &str) -> Result<(), Failure> {
        match &self.claims {
            Some(claims) => claims.file(namespace).await,
            None => Ok(()),
        }
    }

    /// The consumer namespaces whose mapping has changed since the last call.
    pub fn take_remapped(&self) -> BTreeSet<Arc<str>> {
        self.claims
            .as_ref()
            .map(Claims::take_remapped)
            .unwrap_or_default()
    }

    /// Something happens to a copy in this provider namespace, so Events are likely there.
    pub fn mark_active(&self, namespace: &Arc<str>) {
        self.active.borrow_mut().insert(namespace.clone());
    }

    pub fn probe_now(&self) {
        self.poke.notify_one();
    }
}

/// A link is only ever equal to itself.
impl PartialEq for ProviderClient {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}
