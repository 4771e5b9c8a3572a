//! The provider's cluster as the gateway sees it: watches feed stores, and requests read those.
//!
//! Each exported CRD gets a store of its own objects, which comes and goes with it.

mod rows;
mod store;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, PoisonError},
};

use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::Namespace},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kbind_api::{
    catalog::{Collection, SchemaRevision},
    iam::{Grant, NamespaceClaim, retained::TenantNamespace},
    names::label,
};
use kbind_client::watch::Query;
use kube::{
    Client, Resource,
    api::{ApiResource, DynamicObject},
};
pub use rows::{Definition, Heartbeat, Observed, Row};
use serde::de::DeserializeOwned;
pub use store::Store;

use crate::{
    catalog::Offer,
    view::{Cell, View},
};

/// What a store watches, and the paths whose values its rows keep.
type Source = (ApiResource, Vec<String>);
type Objects = BTreeMap<String, (Source, Arc<Store<Row>>)>;

pub struct Caches {
    pub exports: Store<Offer>,
    pub collections: Store<Collection>,
    pub revisions: Store<SchemaRevision>,
    pub grants: Store<Grant>,
    pub claims: Store<NamespaceClaim>,
    pub heartbeats: Store<Heartbeat>,
    pub definitions: Store<Definition>,
    pub namespaces: Store<TenantNamespace>,
    objects: Mutex<Objects>,
    client: Client,
}

impl Caches {
    pub fn start(client: &Client) -> Self {
        let labelled = |path, label| Query {
            labels: format!("{label}=true"),
            ..Query::new(path).essential()
        };
        let leases = labelled(Lease::url_path(&(), None), label::MANAGED);
        let crds = labelled(
            CustomResourceDefinition::url_path(&(), None),
            label::EXPORTED,
        );
        let namespaces = Query {
            labels: TenantNamespace::selector(),
            ..Query::new(Namespace::url_path(&(), None)).essential()
        };
        Self {
            exports: whole(client, |export| Offer::of(slim(export)?)),
            collections: whole(client, slim),
            revisions: whole(client, |mut revision: SchemaRevision| {
                revision.spec.definition = String::new();
                slim(revision)
            }),
            grants: whole(client, slim),
            claims: whole(client, |claim| Some(rows::claim(claim))),
            heartbeats: Store::watch("leases", client, leases, Heartbeat::of),
            definitions: Store::watch("CRDs", client, crds, Definition::of),
            namespaces: Store::watch("namespaces", client, namespaces, |namespace: Namespace| {
                TenantNamespace::of(&namespace.metadata)
            }),
            objects: Mutex::default(),
            client: client.clone(),
        }
    }

    pub async fn listed(&self) {
        self.exports.listed().await;
        self.collections.listed().await;
        self.revisions.listed().await;
        self.grants.listed().await;
        self.claims.listed().await;
        self.heartbeats.listed().await;
        self.definitions.listed().await;
        self.namespaces.listed().await;
    }

    /// The objects of an API, unless it is not exported.
    pub fn objects(&self, api: &str) -> Option<Arc<Store<Row>>> {
        let objects = self.objects.lock().unwrap_or_else(PoisonError::into_inner);
        objects.get(api).map(|(_, store)| Arc::clone(store))
    }

    /// Keeps one store for each exported CRD, for ever.
    pub async fn follow_definitions(&self) {
        let (mut definitions, mut exports) = (self.definitions.changes(), self.exports.changes());
        self.exports.listed().await;
        loop {
            self.match_stores(&self.sources());
            tokio::select! {
                () = definitions.next() => {}
                () = exports.next() => {}
            }
        }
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

    fn match_stores(&self, sources: &BTreeMap<String, Source>) {
        let mut objects = self.objects.lock().unwrap_or_else(PoisonError::into_inner);
        objects.retain(|name, (source, _)| sources.get(name) == Some(source));
        for (name, source) in sources {
            objects.entry(name.clone()).or_insert_with(|| {
                let (resource, paths) = source.clone();
                let query = Query::new(DynamicObject::url_path(&resource, None));
                let keep = move |object| Some(Row::of(&object, &paths));
                let store = Store::watch(name, &self.client, query, keep);
                (source.clone(), Arc::new(store))
            });
        }
    }
}

fn whole<K, T: Send + Sync + 'static>(client: &Client, keep: fn(K) -> Option<T>) -> Store<T>
where
    K: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static,
{
    Store::watch(
        &K::plural(&()),
        client,
        Query::new(K::url_path(&(), None)).essential(),
        keep,
    )
}

#[expect(clippy::unnecessary_wraps, reason = "the shape that a store asks for")]
fn slim<K: Resource>(mut object: K) -> Option<K> {
    object.meta_mut().managed_fields = None;
    Some(object)
}
