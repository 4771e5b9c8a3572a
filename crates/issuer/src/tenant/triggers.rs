//! From each change in a cache to the tenants that it concerns.

use std::sync::Arc;

use kbind_api::iam::{Grant, NamespaceClaim};
use kbind_api::names::{label, tenant_in};
use kbind_client::Object;
use kbind_controller::{ALL_NAMESPACES, Cache, Change, Priority, Queue};

use crate::caches::{self, BY_API, BY_EXPORT, Caches};
use crate::identity::tenant_of;
use crate::kind::Kind;

/// Queues every tenant now, and from now on each one that a change concerns.
pub fn subscribe(caches: &Caches, queue: &Queue<Arc<str>>) {
    let tenants = Tenants(queue.clone());
    let (grants, namespaces) = (&caches.grants.cache, caches.objects(Kind::Namespace));
    for kind in caches::cluster_wide_kinds().chain([Kind::Secret]) {
        let tenants = tenants.clone();
        caches.objects(kind).subscribe(move |change| match change {
            // Only the Secrets have a watch for each namespace.
            Change::Synced(home) | Change::Health(home) => tenants.add_owner_of(home),
            _ if caches::is_relevant(change) => change
                .objects()
                .for_each(|object| tenants.add_object(object)),
            _ => {}
        });
    }
    grants.subscribe({
        let (tenants, grants, namespaces) =
            (tenants.clone(), grants.downgrade(), namespaces.clone());
        move |change| {
            change.objects().for_each(|grant| tenants.add_grant(grant));
            // Nothing tells whose a Grant is that has never been readable.
            if change.key().is_some() && change.objects().next().is_none() {
                grants
                    .upgrade()
                    .iter()
                    .flat_map(Cache::all)
                    .for_each(|grant| tenants.add_grant(&grant));
                namespaces
                    .all()
                    .iter()
                    .for_each(|namespace| tenants.add_object(namespace));
            }
        }
    });
    caches.claims.cache.subscribe({
        let tenants = tenants.clone();
        move |change| {
            // Each new version of a released Secret changes a claim, and no tenant's plan.
            if let Change::Object {
                old: Some(old),
                new: Some(new),
                ..
            } = change
                && without_list(old) == without_list(new)
                && old.status != new.status
            {
                return;
            }
            if let Some(key) = change.key() {
                tenants.add_owner_of(&key.namespace);
            }
        }
    });
    caches.old_konnectors.subscribe({
        let tenants = tenants.clone();
        move |change| {
            if let Change::Object { key, old, new } = change
                && old != new
            {
                tenants.add_owner_of(&key.namespace);
            }
        }
    });
    caches
        .exports
        .cache
        .subscribe(tenants.of_grants(grants, BY_EXPORT));
    caches.crds.subscribe(tenants.of_grants(grants, BY_API));

    grants
        .all()
        .iter()
        .for_each(|grant| tenants.add_grant(grant));
    for claim in caches.claims.cache.keys(ALL_NAMESPACES) {
        tenants.add_owner_of(&claim.namespace);
    }
    for kind in caches::cluster_wide_kinds() {
        caches
            .objects(kind)
            .all()
            .iter()
            .for_each(|object| tenants.add_object(object));
    }
}

/// The queue of tenants' hashes, in which each tenant is a group of its own.
#[derive(Clone)]
struct Tenants(Queue<Arc<str>>);

impl Tenants {
    fn add(&self, hash: &str) {
        let hash = Arc::from(hash);
        self.0.add(Arc::clone(&hash), &hash, Priority::Normal);
    }

    fn add_grant(&self, grant: &Grant) {
        self.add(&tenant_of(grant));
    }

    fn add_owner_of(&self, namespace: &str) {
        if let Some(hash) = tenant_in(namespace) {
            self.add(hash);
        }
    }

    fn add_object(&self, object: &Object) {
        let namespace = Some(object.namespace()).filter(|namespace| !namespace.is_empty());
        let hash = tenant_in(namespace.unwrap_or(object.name()));
        if let Some(hash) = hash.or(object.labels.get(label::IDENTITY)) {
            self.add(hash);
        }
    }

    /// A listener that queues the tenants whose Grants have the changed object's name in `index`.
    fn of_grants<T>(
        &self,
        grants: &Cache<Grant>,
        index: &'static str,
    ) -> impl Fn(&Change<T>) + Send + Sync + use<T> {
        let (tenants, grants) = (self.clone(), grants.clone());
        move |change| {
            let concerned = change.key().map(|key| grants.by_index(index, &key.name));
            concerned
                .iter()
                .flatten()
                .for_each(|grant| tenants.add_grant(grant));
        }
    }
}

fn without_list(claim: &NamespaceClaim) -> impl PartialEq {
    let mut claim = claim.clone();
    claim.metadata.resource_version = None;
    if let Some(list) = claim.status.as_mut().and_then(|it| it.related.as_mut()) {
        list.items.clear();
    }
    (claim.metadata, claim.status)
}
