//! All that the issuer watches, and whom each change wakes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use futures::future::join_all;
use kbind_api::catalog::{Export, SchemaRevision};
use kbind_api::iam::{Grant, NamespaceClaim};
use kbind_api::names::{self, label};
use kbind_client::watch::Query;
use kube::Client;
use serde_json::Value;
use tokio::sync::Notify;

use crate::exported::{CRDS, ExportedApi, ExportedApis};
use crate::object::{Id, Kind, Object};
use crate::store::{Store, slim};
use crate::{rights, signing_key, tenant};

/// Watched whole, so that what is not ours is seen too.
const CLUSTER_SCOPED: [Kind; 3] = [Kind::Namespace, Kind::ClusterRole, Kind::ClusterRoleBinding];
/// Watched by the identity label.
const NAMESPACED: [Kind; 6] = [
    Kind::ServiceAccount,
    Kind::Role,
    Kind::RoleBinding,
    Kind::ResourceQuota,
    Kind::LimitRange,
    Kind::NetworkPolicy,
];

pub struct Cache {
    pub grants: Store<Grant>,
    pub claims: Store<NamespaceClaim>,
    pub exports: Store<Export>,
    pub revisions: Store<SchemaRevision>,
    pub apis: Store<ExportedApi>,
    /// Secrets are followed by each tenant's task, and ConfigMaps namespace by namespace.
    objects: BTreeMap<Kind, Store<Object>>,
    pub catalog_changed: Notify,
    changed_tenants: Mutex<BTreeSet<String>>,
    tenant_changed: Notify,
}

impl Default for Cache {
    fn default() -> Self {
        let kinds = CLUSTER_SCOPED.into_iter().chain(NAMESPACED);
        let mut objects: BTreeMap<_, Store<Object>> =
            kinds.map(|kind| (kind, Store::default())).collect();
        for kind in [Kind::ClusterRole, Kind::ClusterRoleBinding] {
            let owner = |role: &Object| role.label(label::IDENTITY).map(str::to_owned);
            objects.insert(kind, Store::indexed(owner));
        }
        objects.insert(Kind::Secret, Store::trimmed(signing_key::trim));
        objects.insert(Kind::ConfigMap, Store::trimmed(tenant::trim_config_map));
        objects.insert(Kind::Namespace, Store::trimmed(trim_namespace));
        // That a quota has been counted is enough to know.
        objects.insert(
            Kind::ResourceQuota,
            Store::trimmed(|quota: &mut Object| {
                quota.edit_body(|body| blank(body.pointer_mut("/status/used")));
            }),
        );
        Self {
            grants: Store::indexed(|grant| Some(tenant_of(grant))),
            claims: Store::trimmed(trim_claim),
            exports: Store::default(),
            revisions: Store::default(),
            apis: Store::default(),
            objects,
            catalog_changed: Notify::new(),
            changed_tenants: Mutex::default(),
            tenant_changed: Notify::new(),
        }
    }
}

fn blank(map: Option<&mut Value>) {
    for value in map
        .and_then(Value::as_object_mut)
        .into_iter()
        .flat_map(|map| map.values_mut())
    {
        *value = true.into();
    }
}

/// Tenants write claims, and must not be able to fill our memory through their metadata.
fn trim_claim(claim: &mut NamespaceClaim) {
    slim(&mut claim.metadata, &[names::annotation::CONNECTION]);
}

/// Nor through the namespaces that a `Shared` Grant lets them create.
fn trim_namespace(namespace: &mut Object) {
    if tenant_in(namespace.name()).is_none() {
        slim(&mut namespace.metadata, &[]);
    }
}

/// H of a Grant's tenant.
pub fn tenant_of(grant: &Grant) -> String {
    names::tenant_hash(
        &grant.spec.identity.subject,
        grant.spec.consumer_id.as_deref(),
    )
}

/// H, if `namespace` has the name of a home or tenant namespace.
fn tenant_in(namespace: &str) -> Option<&str> {
    let hash = namespace.strip_prefix("kbind-")?.split('-').next()?;
    (hash.len() == 10 && hash.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some(hash)
}

impl Cache {
    pub fn objects(&self, kind: Kind) -> &Store<Object> {
        &self.objects[&kind]
    }

    pub fn exported(&self) -> ExportedApis {
        let unreadable = self.apis.unreadable().into_iter();
        unreadable
            .map(|(_, name)| std::sync::Arc::new(ExportedApi::unreadable(name)))
            .chain(self.apis.all())
            .map(|api| (api.name.clone(), api))
            .collect()
    }

    /// The cached objects in a tenant's namespaces, those namespaces, and the roles of its Grants.
    pub fn of_tenant(&self, home: &str, grants: &[String]) -> BTreeMap<Id, std::sync::Arc<Object>> {
        let mut found = BTreeMap::new();
        for (&kind, store) in &self.objects {
            let objects = match kind {
                Kind::ConfigMap => continue,
                Kind::ClusterRole | Kind::ClusterRoleBinding => {
                    let mut roles = store.owned_by(tenant_in(home).unwrap_or_default());
                    roles.retain(|role| role.name().starts_with(rights::GRANT_ROLES));
                    // By name too: Go kbind's have no such label, and ours may have lost it.
                    let names = grants.iter().flat_map(|grant| {
                        [rights::cluster_role(grant), rights::tenant_role(grant)]
                    });
                    roles.extend(names.filter_map(|name| store.get("", &name)));
                    roles
                }
                _ => store.under(home),
            };
            found.extend(
                objects
                    .into_iter()
                    .map(|object| (Id::of(kind, &object.metadata), object)),
            );
        }
        found
    }

    pub fn version(
        &self,
        Id {
            kind,
            namespace,
            name,
        }: &Id,
    ) -> Option<String> {
        match kind {
            Kind::Grant => self.grants.version(namespace, name),
            Kind::NamespaceClaim => self.claims.version(namespace, name),
            Kind::Export => self.exports.version(namespace, name),
            Kind::SchemaRevision => self.revisions.version(namespace, name),
            _ => self.objects(*kind).version(namespace, name),
        }
    }

    pub fn wake(&self, tenant: &str) {
        self.changed_tenants
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(tenant.to_owned());
        self.tenant_changed.notify_one();
    }

    pub fn wake_all(&self) {
        self.wake_grants(|_| true);
        for namespace in self.objects(Kind::Namespace).under("kbind-") {
            self.object_changed(Kind::Namespace, &namespace);
        }
    }

    /// Waits for tenants whose objects have changed.
    pub async fn changed_tenants(&self) -> BTreeSet<String> {
        self.tenant_changed.notified().await;
        std::mem::take(
            &mut self
                .changed_tenants
                .lock()
                .unwrap_or_else(PoisonError::into_inner),
        )
    }

    fn wake_grants(&self, concerned: impl Fn(&Grant) -> bool) {
        self.catalog_changed.notify_one();
        for grant in self.grants.all().iter().filter(|grant| concerned(grant)) {
            self.wake(&tenant_of(grant));
        }
    }

    fn object_changed(&self, kind: Kind, object: &Object) {
        if CLUSTER_SCOPED.contains(&kind) && object.name().starts_with("kbind") {
            self.catalog_changed.notify_one();
        }
        let place = object
            .metadata
            .namespace
            .as_deref()
            .unwrap_or(object.name());
        if let Some(tenant) = tenant_in(place).or(object.label(label::IDENTITY)) {
            self.wake(tenant);
        }
    }

    /// Runs the cluster-wide watches.
    pub async fn fill(&self, client: &Client) {
        let all = |kind: Kind| Query::new(kind.collection("")).essential();
        let objects = CLUSTER_SCOPED.into_iter().chain(NAMESPACED).map(|kind| {
            let labels = if NAMESPACED.contains(&kind) {
                label::IDENTITY
            } else {
                ""
            };
            let query = Query {
                labels: labels.to_owned(),
                metadata_only: kind == Kind::Namespace,
                ..all(kind)
            };
            self.objects(kind).follow(client, query, "", move |object| {
                if let Some(object) = object {
                    self.object_changed(kind, object);
                }
            })
        });
        let exported = Query {
            labels: format!("{}=true", label::EXPORTED),
            ..Query::new(CRDS).essential()
        };
        tokio::join!(
            join_all(objects),
            self.grants.follow(client, all(Kind::Grant), "", |grant| {
                self.catalog_changed.notify_one();
                if let Some(grant) = grant {
                    self.wake(&tenant_of(grant));
                }
            }),
            self.claims
                .follow(client, all(Kind::NamespaceClaim), "", |claim| {
                    if let Some(tenant) =
                        claim.and_then(|claim| tenant_in(claim.metadata.namespace.as_ref()?))
                    {
                        self.wake(tenant);
                    }
                }),
            self.exports
                .follow(client, all(Kind::Export), "", |export| {
                    let name = export.and_then(|export| export.metadata.name.as_ref());
                    self.wake_grants(|grant| Some(&grant.spec.export_name) == name);
                }),
            self.apis.follow(client, exported, "", |api| {
                let name = api.map(|api| &api.name);
                self.wake_grants(|grant| grant.spec.apis.iter().any(|api| Some(&api.name) == name));
            }),
            self.revisions
                .follow(client, all(Kind::SchemaRevision), "", |_| self
                    .catalog_changed
                    .notify_one()),
        );
    }

    /// Waits until every cluster-wide watch has listed.
    pub async fn listed(&self) {
        let mut kinds = CLUSTER_SCOPED.into_iter().chain(NAMESPACED).peekable();
        loop {
            while kinds
                .next_if(|kind| self.objects(*kind).has_listed(""))
                .is_some()
            {}
            if kinds.peek().is_none()
                && self.grants.has_listed("")
                && self.claims.has_listed("")
                && self.exports.has_listed("")
                && self.apis.has_listed("")
                && self.revisions.has_listed("")
            {
                return;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}
