//! A Connection's Secret: reading the kubeconfig from it, and keeping it while it is needed.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kbind_api::conditions::Reason;
use kbind_api::core::Connection;
use kbind_client::{Item, Key};
use kbind_controller::{Lookup, Problem};

use super::ConnectionState;
use crate::manager::{Context, Snapshot};
use crate::problem;
use crate::store::resources;

pub fn key(connection: &Connection) -> Key {
    let reference = &connection.spec.kubeconfig_secret_ref;
    Key::new(&reference.namespace, &reference.name)
}

pub fn find(context: &Context, connection: &Connection) -> Option<Arc<Secret>> {
    context.caches.secrets.get(&key(connection)).present()
}

pub fn kubeconfig(context: &Context, connection: &Connection) -> Result<Vec<u8>, Problem> {
    let (key, entry) = (key(connection), &connection.spec.kubeconfig_secret_ref.key);
    let missing = |message| Problem::new(Reason::SecretNotFound, message);
    if *key.namespace != *context.namespace {
        let own = &context.namespace;
        return Err(missing(format!(
            "the Secret {key} must be in the konnector's namespace, {own}; create it and the Connection anew there"
        )));
    }
    if matches!(
        context.caches.secrets.get(&key),
        Lookup::Unknown | Lookup::Unreadable
    ) {
        return Err(problem::unreadable(format!("the Secret {key}")));
    }
    let secret = find(context, connection).ok_or_else(|| {
        missing(format!(
            "the Secret {key} does not exist; apply the bundle again, or create it"
        ))
    })?;
    let data = secret.data.as_ref();
    data.and_then(|data| data.get(entry))
        .map(|bytes| bytes.0.clone())
        .ok_or_else(|| {
            let keys: Vec<_> = data.iter().flat_map(|data| data.keys()).collect();
            missing(format!(
                "the Secret {key} has no key {entry:?}; its keys are {keys:?}"
            ))
        })
}

/// Holds each Secret that a Connection uses until the last such Connection goes.
pub fn reconcile_secret_finalizers(snapshot: &Snapshot<'_>) {
    let (context, caches) = (snapshot.context, &snapshot.context.caches);
    let namespace_ends = match caches.namespace(&context.namespace) {
        Lookup::Present(namespace) => namespace.is_deleting(),
        Lookup::Absent => true,
        Lookup::Unknown | Lookup::Unreadable => false,
    };
    for secret in caches.secrets.all() {
        let users: Vec<_> = snapshot
            .connections
            .values()
            .filter(|state| key(&state.object) == secret.key())
            .collect();
        let held = match secret.metadata.deletion_timestamp {
            _ if namespace_ends || users.is_empty() => false,
            None => true,
            // Another shard's Connection with no bindings does not say when its Lease is gone.
            Some(_)
                if users.iter().any(|state| state.in_shard)
                    && users.iter().copied().all(ConnectionState::is_finished) =>
            {
                false
            }
            Some(_) => continue,
        };
        context.set_finalizer(
            &caches.secrets,
            resources::of::<Secret>(&context.client),
            &secret,
            held,
        );
    }
}
