//! The provider's cluster as the gateway sees it. Watches fill the caches, which keep only what the
//! gateway shows, and requests read them through a [`Reader`].
//!
//! Each exported CRD gets a cache of its own [`Objects`], which comes and goes with it.

mod export;
mod objects;
mod reader;
mod rows;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

pub use export::{CachedExport, catalog_entry};
use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::Namespace},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kbind_api::{
    catalog::{Collection, Export, SchemaRevision},
    contracts::Pacto,
    gateway::{CatalogContract, Deletion},
    iam::{Grant, NamespaceClaim, retained::TenantNamespace},
    names::{label, manager},
};
use kbind_client::{Api, Key};
use kbind_controller::{Cache, lock};
use kube::{Client, Resource, api::ApiResource};
use objects::Objects;
pub use objects::{Row, view_values};
use reader::Reader;
pub use rows::{Definition, Heartbeat};
use serde::de::DeserializeOwned;

use crate::view::{Cell, View};

/// What a cache of [`Objects`] watches, and the paths whose values its rows keep.
type Source = (ApiResource, Vec<String>);

pub struct Caches {
    pub exports: Reader<Export, CachedExport>,
    pub collections: Reader<Collection>,
    pub revisions: Reader<SchemaRevision>,
    /// Only the watch fills this cache, and never the answer to a write. A cache that shows a new
    /// Grant then shows every earlier one, and the limit on Grants relies on that.
    pub grants: Reader<Grant>,
    pub claims: Reader<NamespaceClaim>,
    pub heartbeats: Reader<Lease, Heartbeat>,
    pub definitions: Reader<CustomResourceDefinition, Definition>,
    pub namespaces: Reader<Namespace, TenantNamespace>,
    /// Only those of the namespaces that Exports name, so that their CRD need not exist.
    pactos: Cache<Pacto>,
    /// By the name of the CRD.
    objects: Mutex<BTreeMap<String, (Source, Arc<Objects>)>>,
    client: Client,
}

impl Caches {
    pub fn start(client: &Client) -> Self {
        let [managed, exported] =
            [label::MANAGED, label::EXPORTED].map(|label| format!("{label}=true"));
        Self {
            exports: watch(client, "exports", "", |export| {
                CachedExport::of(slim(export)?)
            }),
            collections: watch(client, "collections", "", slim),
            revisions: watch(
                client,
                "schemarevisions",
                "",
                |mut revision: SchemaRevision| {
                    revision.spec.definition = String::new();
                    slim(revision)
                },
            ),
            grants: watch(client, "grants", "", slim),
            claims: watch(client, "namespaceclaims", "", |claim| {
                Some(rows::claim(claim))
            }),
            heartbeats: watch(client, "leases", &managed, Heartbeat::of),
            definitions: watch(client, "CRDs", &exported, Definition::of),
            namespaces: watch(
                client,
                "namespaces",
                &TenantNamespace::selector(),
                |namespace: Namespace| TenantNamespace::of(&namespace.metadata),
            ),
            pactos: Cache::per_namespace(client).filter_project(slim).start(),
            objects: Mutex::default(),
            client: client.clone(),
        }
    }

    pub async fn watching(&self) {
        self.exports.watching().await;
        self.collections.watching().await;
        self.revisions.watching().await;
        self.grants.watching().await;
        self.claims.watching().await;
        self.heartbeats.watching().await;
        self.definitions.watching().await;
        self.namespaces.watching().await;
    }

    /// The objects of an API, unless it is not exported.
    pub fn objects(&self, api: &str) -> Option<Arc<Objects>> {
        lock(&self.objects)
            .get(api)
            .map(|(_, cache)| Arc::clone(cache))
    }

    /// The deletion that a copy waits out, if it does.
    pub fn deletion(&self, row: &Row) -> Option<Deletion> {
        let namespace = self.namespaces.get(&row.key.namespace).ok().flatten();
        row.deletion(namespace.as_deref())
    }

    /// What the catalog shows of the Pacto that an Export names.
    pub fn contract(&self, export: &Export) -> Option<CatalogContract> {
        let named = export.spec.contract_ref.as_ref()?;
        let pacto = self
            .pactos
            .get(&Key::new(&named.namespace, &named.name))
            .present();
        Some(CatalogContract::of(
            pacto.as_deref(),
            jiff::Timestamp::now(),
        ))
    }

    /// Keeps one cache for each exported CRD, and the watches on Pactos, for ever.
    pub async fn follow_definitions(&self) {
        let (mut definitions, mut exports) =
            (self.definitions.cache.events(), self.exports.cache.events());
        self.exports.synced().await;
        loop {
            self.watch_only(&self.sources());
            self.watch_pactos();
            // The senders live as long as `self`.
            tokio::select! {
                _ = definitions.changed() => {}
                _ = exports.changed() => {}
            }
        }
    }

    fn watch_pactos(&self) {
        let (api, exports) = (
            Api::of::<Pacto>(&self.client, manager::GATEWAY),
            self.exports.all().unwrap_or_default(),
        );
        let named = exports
            .iter()
            .filter_map(|export| export.spec.contract_ref.as_ref());
        self.pactos
            .watch_only(named.map(|it| it.namespace.as_str().into()), |namespace| {
                api.query(namespace)
            });
    }

    fn sources(&self) -> BTreeMap<String, Source> {
        let mut shown = BTreeMap::<_, BTreeSet<_>>::new();
        for export in self.exports.all().unwrap_or_default() {
            let columns = View::of(&export).unwrap_or_default().columns;
            for api in &export.spec.apis {
                let paths = columns.iter().flat_map(Cell::paths).map(str::to_owned);
                shown.entry(api.name.clone()).or_default().extend(paths);
            }
        }
        let definitions = self.definitions.all().unwrap_or_default();
        let sources = definitions.iter().map(|definition| {
            let paths = Vec::from_iter(shown.remove(&definition.name).unwrap_or_default());
            let source = (definition.resource.clone(), paths);
            (definition.name.clone(), source)
        });
        sources.collect()
    }

    fn watch_only(&self, sources: &BTreeMap<String, Source>) {
        let mut objects = lock(&self.objects);
        objects.retain(|name, (source, _)| sources.get(name) == Some(source));
        for (name, source) in sources {
            objects.entry(name.clone()).or_insert_with(|| {
                let cache = Objects::watch(&self.client, name, &source.0, source.1.clone());
                (source.clone(), Arc::new(cache))
            });
        }
    }
}

/// Keeps what `project` makes of each object that `labels` selects. The gateway is not ready
/// without it.
fn watch<K, T>(
    client: &Client,
    what: &str,
    labels: &str,
    project: fn(K) -> Option<T>,
) -> Reader<K, T>
where
    K: Resource<DynamicType = ()> + DeserializeOwned + Send + 'static,
    T: Send + Sync + 'static,
{
    let query = Api::of::<K>(client, manager::GATEWAY).query("");
    let cache = Cache::builder(client, query.labels(labels).essential());
    Reader::new(what, cache.filter_project(project).start())
}

#[expect(
    clippy::unnecessary_wraps,
    reason = "a projection may leave an object out"
)]
fn slim<K: Resource>(mut object: K) -> Option<K> {
    object.meta_mut().managed_fields = None;
    Some(object)
}
