//! All that the issuer watches. Each object goes from its watch through [`trim`] into a cache, and
//! each cache comes with the [`Writer`] that shows it the issuer's own writes.

pub mod trim;

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::coordination::v1::Lease;
use kbind_api::catalog::{Export, SchemaRevision};
use kbind_api::iam::{Grant, NamespaceClaim};
use kbind_api::names::manager::ISSUER;
use kbind_api::names::{self, label, tenant_in};
use kbind_client::{Api, Failure, Item, Key, Object};
use kbind_controller::{ALL_NAMESPACES, Cache, Change, Lookup, Writer};
use kube::Client;
use kube::api::ApiResource;

use crate::exported::{self, Crd, ExportedApi, ExportedApis};
use crate::identity::tenant_of;
use crate::kind::{Id, Kind};
use crate::rights;

/// These are watched whole, so that the issuer also sees what is not its own.
const CLUSTER_SCOPED: [Kind; 3] = [Kind::Namespace, Kind::ClusterRole, Kind::ClusterRoleBinding];
/// Of these, only the objects with the identity label are watched.
const NAMESPACED: [Kind; 6] = [
    Kind::ServiceAccount,
    Kind::Role,
    Kind::RoleBinding,
    Kind::ResourceQuota,
    Kind::LimitRange,
    Kind::NetworkPolicy,
];

/// The index of Grants and of built-in objects by their tenant's hash.
pub const BY_TENANT: &str = "tenant";
/// The index of Grants by their Export.
pub const BY_EXPORT: &str = "export";
/// The index of Grants and of SchemaRevisions by the name of an API.
pub const BY_API: &str = "api";

pub struct Caches {
    pub grants: Writer<Grant>,
    pub claims: Writer<NamespaceClaim>,
    pub exports: Writer<Export>,
    pub revisions: Writer<SchemaRevision>,
    pub crds: Cache<Crd, ExportedApi>,
    pub old_konnectors: Cache<Object, trim::OldKonnector>,
    /// Secrets and ConfigMaps have a watch for each namespace in which the issuer may read them.
    objects: BTreeMap<Kind, Writer<Object>>,
}

/// The issuer's calls on a resource.
pub fn api(client: &Client, resource: &ApiResource) -> Api {
    Api::new(client, resource, ISSUER)
}

/// The kinds of [`Caches::objects`] that are watched cluster-wide.
pub fn cluster_wide_kinds() -> impl Iterator<Item = Kind> {
    CLUSTER_SCOPED.into_iter().chain(NAMESPACED)
}

impl Caches {
    pub fn start(client: &Client) -> Self {
        let calls = |kind: Kind| api(client, &kind.resource());
        let all = |kind: Kind| calls(kind).query(ALL_NAMESPACES).essential();
        let mut objects = BTreeMap::new();
        for kind in cluster_wide_kinds() {
            let query = match kind {
                Kind::Namespace => all(kind).metadata_only(),
                _ if NAMESPACED.contains(&kind) => all(kind).labels(label::IDENTITY),
                _ => all(kind),
            };
            let cache = Cache::builder(client, query)
                .project(move |object| trim::object(kind, object))
                .index(BY_TENANT, move |_, object| {
                    owner(kind, object).map(str::to_owned)
                });
            objects.insert(kind, Writer::new(calls(kind), cache.start()));
        }
        for kind in [Kind::Secret, Kind::ConfigMap] {
            let cache = Cache::per_namespace(client)
                .project(move |object| trim::object(kind, object))
                .start();
            log_watch_errors(&cache, kind.resource().plural);
            objects.insert(kind, Writer::new(calls(kind), cache));
        }
        let grants = Cache::builder(client, all(Kind::Grant))
            .project(trim::typed::<Grant>)
            .index(BY_TENANT, |_, grant| [tenant_of(grant)])
            .index(BY_EXPORT, |_, grant| [grant.spec.export_name.clone()])
            .index(BY_API, |_, grant| {
                let names = grant.spec.apis.iter().map(|api| api.name.clone());
                names.collect::<Vec<_>>()
            });
        let claims = Cache::builder(client, all(Kind::NamespaceClaim)).project(trim::claim);
        let exports = Cache::builder(client, all(Kind::Export)).project(trim::typed::<Export>);
        let revisions = Cache::builder(client, all(Kind::SchemaRevision))
            .project(trim::typed::<SchemaRevision>)
            .index(BY_API, |_, revision| [revision.spec.api.clone()]);
        let crds = Api::of::<Crd>(client, ISSUER).query(ALL_NAMESPACES);
        let crds = crds.essential().labels(format!("{}=true", label::EXPORTED));
        let leases = Api::of::<Lease>(client, ISSUER).query(ALL_NAMESPACES);
        let leases = leases
            .essential()
            .labels(format!("{}=true", label::MANAGED));
        Self {
            old_konnectors: Cache::builder(client, leases.metadata_only())
                .filter_project(|lease| trim::old_konnector(&lease))
                .start(),
            grants: Writer::new(calls(Kind::Grant), grants.start()),
            claims: Writer::new(calls(Kind::NamespaceClaim), claims.start()),
            exports: Writer::new(calls(Kind::Export), exports.start()),
            revisions: Writer::new(calls(Kind::SchemaRevision), revisions.start()),
            crds: Cache::builder(client, crds)
                .project(ExportedApi::from)
                .start(),
            objects,
        }
    }

    pub async fn synced(&self) {
        for writer in self.objects.values() {
            writer.cache.synced().await;
        }
        self.grants.cache.synced().await;
        self.claims.cache.synced().await;
        self.exports.cache.synced().await;
        self.revisions.cache.synced().await;
        self.crds.synced().await;
        self.old_konnectors.synced().await;
    }

    /// The writer of a built-in kind.
    pub fn writer(&self, kind: Kind) -> &Writer<Object> {
        &self.objects[&kind]
    }

    /// The cache of a built-in kind.
    pub fn objects(&self, kind: Kind) -> &Cache<Object> {
        &self.writer(kind).cache
    }

    /// Whether the caches can say which namespaces are in use.
    pub fn knows_namespace_use(&self) -> bool {
        self.grants.cache.knows(ALL_NAMESPACES)
            && self.claims.cache.knows(ALL_NAMESPACES)
            && self.objects(Kind::Namespace).knows(ALL_NAMESPACES)
    }

    /// A CRD that cannot be read is still exported, so it is among these.
    pub fn exported(&self) -> ExportedApis {
        let unreadable = self.crds.unreadable().into_iter();
        unreadable
            .map(|key| Arc::new(ExportedApi::unreadable(&key.name)))
            .chain(self.crds.all())
            .map(|api| (api.name.clone(), api))
            .collect()
    }

    /// The namespaces that are named like a home or tenant namespace.
    pub fn tenant_namespaces(&self) -> Vec<Arc<Object>> {
        let mut namespaces = self.objects(Kind::Namespace).all();
        namespaces.retain(|namespace| tenant_in(namespace.name()).is_some());
        namespaces
    }

    /// A tenant's namespaces, the cached objects in them, and the cluster roles of its `grants`.
    pub fn of_tenant(&self, hash: &str, grants: &[String]) -> BTreeMap<Id, Arc<Object>> {
        let mut found = BTreeMap::new();
        let mut add = |kind, objects: Vec<Arc<Object>>| {
            found.extend(objects.into_iter().map(|object| {
                (
                    Id {
                        kind,
                        key: object.key(),
                    },
                    object,
                )
            }));
        };
        for kind in cluster_wide_kinds() {
            add(kind, self.objects(kind).by_index(BY_TENANT, hash));
        }
        // Go kbind's roles have no identity label, and ours may have lost it.
        for kind in [Kind::ClusterRole, Kind::ClusterRoleBinding] {
            let names = grants
                .iter()
                .flat_map(|grant| [rights::cluster_role(grant), rights::tenant_role(grant)]);
            let roles = names.filter_map(|name| self.objects(kind).last_read(&Key::cluster(&name)));
            add(kind, roles.collect());
        }
        add(
            Kind::Secret,
            self.objects(Kind::Secret)
                .list(&names::home_namespace(hash)),
        );
        found
    }

    /// How many objects of `api` a live list shows in `namespace`, even if it is no longer
    /// exported.
    pub async fn count_live(
        &self,
        client: &Client,
        api: &str,
        namespace: &str,
    ) -> Result<usize, Failure> {
        let key = Key::cluster(api);
        let api = match self.crds.get(&key) {
            Lookup::Present(exported) => exported,
            _ => match Api::of::<Crd>(client, ISSUER).get::<Crd>(&key).await? {
                Some(crd) => Arc::new(crd.into()),
                None => return Ok(0),
            },
        };
        let unserved = || Failure::unanswered(format!("{} has no served version", api.name));
        exported::count(client, &api.resource().ok_or_else(unserved)?, namespace).await
    }
}

/// The hash of the tenant that a built-in object belongs to.
pub fn owner(kind: Kind, object: &Object) -> Option<&str> {
    match kind {
        Kind::Namespace => tenant_in(object.name()),
        Kind::ClusterRole | Kind::ClusterRoleBinding => {
            let hash = object.labels.get(label::IDENTITY)?;
            let is_hash = tenant_in(&names::home_namespace(hash)) == Some(hash);
            (is_hash && object.name().starts_with(rights::GRANT_ROLES)).then_some(hash)
        }
        _ => tenant_in(object.namespace()),
    }
}

/// Whether a change is more than a new `resourceVersion`, once the object has been trimmed.
pub fn is_relevant(change: &Change<Object>) -> bool {
    let Change::Object {
        old: Some(old),
        new: Some(new),
        ..
    } = change
    else {
        return true;
    };
    let version = new.version.clone();
    **new
        != Object {
            version,
            ..Object::clone(old)
        }
}

/// Logs the lasting failures of a cache's watches, which only an essential watch does by itself.
pub fn log_watch_errors<K, T>(cache: &Cache<K, T>, resource: String)
where
    K: 'static,
    T: Send + Sync + 'static,
{
    let weak = cache.downgrade();
    cache.subscribe(move |change| {
        if let Change::Health(namespace) = change
            && let Some(failure) = weak
                .upgrade()
                .and_then(|cache| cache.watch_error(namespace))
        {
            let namespace = Some(&**namespace).filter(|name| !name.is_empty());
            tracing::warn!(namespace, "cannot watch {resource}: {failure}");
        }
    });
}
