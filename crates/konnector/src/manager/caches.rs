//! The caches of this cluster that the manager decides on.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kbind_api::core::{Binding, ClusterBinding, Connection};
use kbind_client::watch::Query;
use kbind_client::{Api, Item, Key, Object};
use kbind_controller::{ALL_NAMESPACES, Cache, Change, Lookup, Problem};
use kube::Client;
use serde::de::DeserializeOwned;

use super::Context;
use super::kind::Kind;
use crate::routing::oldest_first;
use crate::store::{cache_of, objects_of, resources};
use crate::work::Wake;

pub struct Caches {
    pub connections: Kind<Connection>,
    /// The Connections that `--watch-label-selector` selects.
    shard: Option<Cache<Object>>,
    cluster_bindings: Kind<Binding>,
    bindings: Kind<Binding>,
    /// Metadata only.
    pub crds: Cache<Object>,
    /// Those of the konnector's namespace.
    pub secrets: Cache<Secret>,
    /// Metadata only.
    pub namespaces: Cache<Object>,
}

pub(super) fn waking<T: Item + DeserializeOwned + 'static>(
    client: &Client,
    query: Query,
    wake: &Wake,
) -> Cache<T> {
    let wake = wake.clone();
    cache_of(client, query.essential(), move |_| wake.now())
}

impl Caches {
    pub fn watch(
        client: &Client,
        namespace: &str,
        shard: Option<&str>,
        wake: &Wake,
        namespace_changed: impl Fn(&Change<Object>) + 'static,
    ) -> Self {
        let connections = resources::of::<Connection>(client);
        let selected = |labels: &str| Query {
            labels: labels.to_owned(),
            ..connections.query(ALL_NAMESPACES).metadata_only()
        };
        // Helm's releases are large, and never a kubeconfig.
        let secrets = Query {
            fields: "type!=helm.sh/release.v1".to_owned(),
            ..resources::of::<Secret>(client).query(namespace)
        };
        Self {
            connections: Kind::watch(connections.clone(), wake),
            shard: shard.map(|labels| waking(client, selected(labels), wake)),
            cluster_bindings: Kind::watch(resources::of::<ClusterBinding>(client), wake),
            bindings: Kind::watch(resources::of::<Binding>(client), wake),
            crds: objects_of(
                client,
                resources::crds(client)
                    .query(ALL_NAMESPACES)
                    .metadata_only()
                    .essential(),
                {
                    let wake = wake.clone();
                    move |_| wake.now()
                },
            ),
            secrets: waking(client, secrets, wake),
            namespaces: objects_of(
                client,
                resources::namespaces(client)
                    .query(ALL_NAMESPACES)
                    .metadata_only()
                    .essential(),
                namespace_changed,
            ),
        }
    }

    /// Why nothing can be decided yet.
    pub fn unknown(&self) -> Option<Problem> {
        fn check<T>(cache: &Cache<T>, what: &str) -> Option<Problem> {
            (!cache.knows(ALL_NAMESPACES)).then(|| match cache.watch_error(ALL_NAMESPACES) {
                Some(failure) => {
                    let next = match failure.code() {
                        Some(404) => {
                            "; install the chart, or apply the output of `kbind crds consumer --core`"
                        }
                        _ => "",
                    };
                    Problem::new(
                        kbind_api::conditions::Reason::Pending,
                        format!("cannot list {what}: {failure}{next}"),
                    )
                }
                None => Problem::transient(format!("listing {what}")),
            })
        }
        let shard = self.shard.as_ref();
        check(&self.connections.cache, "Connections")
            .or_else(|| check(shard?, "the Connections of --watch-label-selector"))
            .or_else(|| check(&self.cluster_bindings.cache, "ClusterBindings"))
            .or_else(|| check(&self.bindings.cache, "Bindings"))
            .or_else(|| check(&self.crds, "CRDs"))
            .or_else(|| check(&self.secrets, "the Secrets of the konnector's namespace"))
            .or_else(|| check(&self.namespaces, "namespaces"))
            .or_else(|| {
                let complete = [
                    self.connections.is_complete(),
                    self.cluster_bindings.is_complete(),
                    self.bindings.is_complete(),
                ];
                complete
                    .contains(&false)
                    .then(|| Problem::transient("listing what cannot be read"))
            })
    }

    pub fn report_unreadable(&self, context: &Context) {
        self.connections.report(context);
        self.cluster_bindings.report(context);
        self.bindings.report(context);
    }

    pub fn in_shard(&self, connection: &Connection) -> bool {
        self.shard
            .as_ref()
            .is_none_or(|shard| shard.get(&connection.key()).present().is_some())
    }

    /// The cache that has the binding at `key`.
    pub fn bindings(&self, key: &Key) -> &Cache<Binding> {
        &self.binding_kind(key).cache
    }

    pub fn binding_kind(&self, key: &Key) -> &Kind<Binding> {
        if key.namespace.is_empty() {
            &self.cluster_bindings
        } else {
            &self.bindings
        }
    }

    /// Both kinds, oldest first.
    pub fn all_bindings(&self) -> Vec<Arc<Binding>> {
        let mut all = self.cluster_bindings.all();
        all.extend(self.bindings.all());
        oldest_first(&mut all);
        all
    }

    pub fn crd(&self, api: &str) -> Option<Arc<Object>> {
        self.crds.get(&Key::cluster(api)).present()
    }

    pub fn is_crd_unreadable(&self, api: &str) -> bool {
        matches!(
            self.crds.get(&Key::cluster(api)),
            Lookup::Unknown | Lookup::Unreadable
        )
    }

    /// Whether the CRD of one of our own kinds is being deleted.
    pub fn is_uninstalling(&self, resource: &Api) -> bool {
        self.crd(&resource.name())
            .is_some_and(|crd| crd.is_deleting())
    }

    pub fn namespace(&self, name: &str) -> Lookup<Object> {
        self.namespaces.get(&Key::cluster(name))
    }
}
