//! The live reads that come before anything is deleted. A cache may be stale or incomplete.

use kbind_api::core::Binding;
use kbind_client::untrusted::Untrusted;
use kbind_client::watch;
use kbind_client::{Failure, Item, Key, Object};
use kube::Client;

use crate::caches::binding_api;
use crate::routing::drains;
use crate::store::{Salvage, resources};

/// Whether a CRD exists and is not being deleted. Deleting a CRD marks its objects exactly as a
/// user's deletion would, so this is read after the object.
pub async fn crd_stands(client: &Client, api: &str) -> Result<bool, Failure> {
    let crd = resources::crds(client)
        .get_metadata(&Key::cluster(api))
        .await?;
    Ok(crd.is_some_and(|crd| !crd.is_deleting()))
}

/// Whether a user has deleted this binding under `Delete`.
pub async fn is_draining(client: &Client, key: &Key, uid: &str) -> Result<bool, Failure> {
    let resource = binding_api(client, key);
    let binding = resource.get::<Binding>(key).await?;
    Ok(binding
        .is_some_and(|binding| binding.uid() == uid && drains(&binding) && !binding.spec.suspend)
        && crd_stands(client, &resource.name()).await?)
}

/// The bindings that reach this namespace and are not being deleted. One that cannot be read stays.
pub async fn staying(client: &Client, namespace: &str) -> Result<Vec<Binding>, Failure> {
    let (mut found, mut unreadable) = (Vec::new(), Vec::new());
    let scopes = if namespace.is_empty() {
        &[""][..]
    } else {
        &["", namespace]
    };
    for scope in scopes {
        let resource = binding_api(client, &Key::new(scope, ""));
        let each = |item: Untrusted<Binding>| match item.object {
            Some(binding) => found.push(binding),
            None => unreadable.push(Key::new(&item.key.namespace, &item.key.name)),
        };
        watch::list(client, &resource.query(scope), each).await?;
    }
    for key in unreadable {
        let object = binding_api(client, &key).get::<Object>(&key).await?;
        found.extend(object.as_ref().and_then(Binding::salvage));
    }
    found.retain(|binding| binding.metadata.deletion_timestamp.is_none());
    Ok(found)
}
