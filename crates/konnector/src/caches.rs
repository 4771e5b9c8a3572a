//! The caches of this cluster that the snapshot is derived from. Each change leaves a mark.

mod kind;

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding};
use kbind_api::conditions::Reason;
use kbind_api::core::{Binding, ClusterBinding, Connection};
use kbind_api::names::{annotation, label};
use kbind_client::watch::Query;
use kbind_client::{Api, Class, Item, Key, Object};
use kbind_controller::{ALL_NAMESPACES, Cache, Change, Lookup, Problem, Writer};
use kube::Client;

use self::kind::Kind;
use crate::changes::{Changes, Mark};
use crate::store::{compact, resources};

/// The index of [`Caches::crds`] by the Connection that installed each.
pub const CRDS_BY_CONNECTION: &str = "connection";

pub struct Caches {
    pub connections: Kind<Connection>,
    /// The Connections that `--watch-label-selector` selects.
    shard: Option<Cache<Object>>,
    /// A ClusterBinding is read into the type [`Binding`], with no namespace.
    pub cluster_bindings: Kind<Binding>,
    pub bindings: Kind<Binding>,
    /// It has only their metadata.
    pub crds: Cache<Object>,
    /// The Secrets of the konnector's namespace.
    pub secrets: Writer<Secret>,
    /// The konnector's roles from bundles, and their bindings. The first two are cluster-scoped.
    pub roles: [Writer<Object>; 4],
    /// It has only their metadata.
    namespaces: Cache<Object>,
}

/// The resource of the binding at `key`.
pub fn binding_api(client: &Client, key: &Key) -> Api {
    if key.namespace.is_empty() {
        resources::of::<ClusterBinding>(client)
    } else {
        resources::of::<Binding>(client)
    }
}

/// How a message names the binding at `key`.
pub fn title(key: &Key) -> String {
    let prefix = if key.namespace.is_empty() {
        "Cluster"
    } else {
        ""
    };
    format!("{prefix}Binding {key}")
}

impl Caches {
    pub fn watch(client: &Client, namespace: &str, shard: Option<&str>, changes: &Changes) -> Self {
        let metadata = |api: &Api, labels: &str| {
            let query = Query {
                labels: labels.to_owned(),
                ..api.query(ALL_NAMESPACES).metadata_only().essential()
            };
            Cache::builder(client, query).project(compact)
        };
        let connections = resources::of::<Connection>(client);
        let connection = |key: &Key| Mark::Connection(key.name.clone());
        let binding = |key: &Key| Mark::Binding(key.clone());
        // Whether our own CRDs are being deleted bears on every Connection and binding.
        let crd = |key: &Key| match key.name.split_once('.') {
            Some((_, "core.kbind.io")) => Mark::Everything,
            _ => Mark::Crd(key.name.clone()),
        };
        let secrets = resources::of::<Secret>(client);
        // Helm's releases are large, and never a kubeconfig.
        let kubeconfigs = Query {
            fields: "type!=helm.sh/release.v1".to_owned(),
            ..secrets.query(namespace).essential()
        };
        let kubeconfigs = Cache::builder(client, kubeconfigs)
            .start_local(changes.listener(|key| Mark::Secret(key.clone())));
        let roles = [
            resources::of::<ClusterRole>(client),
            resources::of::<ClusterRoleBinding>(client),
            resources::of::<Role>(client),
            resources::of::<RoleBinding>(client),
        ];
        Self {
            roles: roles.map(|api| watch_roles(api, changes)),
            shard: shard.map(|labels| {
                metadata(&connections, labels).start_local(changes.listener(connection))
            }),
            connections: Kind::watch(connections, changes, connection),
            cluster_bindings: Kind::watch(
                resources::of::<ClusterBinding>(client),
                changes,
                binding,
            ),
            bindings: Kind::watch(resources::of::<Binding>(client), changes, binding),
            crds: metadata(&resources::crds(client), "")
                .index(CRDS_BY_CONNECTION, |_, crd: &Object| {
                    crd.annotations
                        .get(annotation::CONNECTION)
                        .map(str::to_owned)
                })
                .start_local(changes.listener(crd)),
            secrets: Writer::new(secrets, kubeconfigs),
            namespaces: metadata(&resources::namespaces(client), "")
                .start_local(changes.listener(|key| Mark::Namespace(key.name.clone()))),
        }
    }

    /// Why nothing can be decided yet.
    pub fn unknown(&self) -> Option<Problem> {
        let shard = self.shard.as_ref();
        unknown(&self.connections.writer.cache, "Connections")
            .or_else(|| unknown(shard?, "the Connections of --watch-label-selector"))
            .or_else(|| unknown(&self.cluster_bindings.writer.cache, "ClusterBindings"))
            .or_else(|| unknown(&self.bindings.writer.cache, "Bindings"))
            .or_else(|| unknown(&self.crds, "CRDs"))
            .or_else(|| {
                unknown(
                    &self.secrets.cache,
                    "the Secrets of the konnector's namespace",
                )
            })
            .or_else(|| unknown(&self.namespaces, "namespaces"))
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

    pub fn in_shard(&self, connection: &Connection) -> bool {
        self.shard
            .as_ref()
            .is_none_or(|shard| shard.get(&connection.key()).present().is_some())
    }

    pub fn binding_kind(&self, key: &Key) -> &Kind<Binding> {
        if key.namespace.is_empty() {
            &self.cluster_bindings
        } else {
            &self.bindings
        }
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

/// Without the right to see roles, the konnector merely holds none.
fn watch_roles(api: Api, changes: &Changes) -> Writer<Object> {
    let query = api
        .query(ALL_NAMESPACES)
        .labels(format!("{}=konnector", label::ROLE_FOR));
    let changes = changes.clone();
    let cache = Cache::builder(api.client(), query).start_local(move |change: &Change<Object>| {
        changes.now(Mark::Roles(change.key().cloned()));
    });
    Writer::new(api, cache)
}

fn unknown<T>(cache: &Cache<T>, what: &str) -> Option<Problem> {
    if cache.knows(ALL_NAMESPACES) {
        return None;
    }
    let Some(failure) = cache.watch_error(ALL_NAMESPACES) else {
        return Some(Problem::transient(format!("listing {what}")));
    };
    let next = match failure.class() {
        Class::NotFound => {
            "; install the chart, or apply the output of `kbind crds consumer --core`"
        }
        _ => "",
    };
    let message = format!("cannot list {what}: {failure}{next}");
    Some(Problem::new(Reason::Pending, message))
}
