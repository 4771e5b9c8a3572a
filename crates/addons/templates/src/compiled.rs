//! A Template at work: its compiled graph, with a filled store for each kind that the graph uses.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kbind_api::templates::Kind;
use kbind_client::Failure;
use kbind_client::rest;
use kbind_graph::{Blueprint, Resource, Source};

use crate::context::Context;
use crate::origin::Parent;
use crate::row::Row;
use crate::store::{Address, Reach, Store};

pub struct CompiledTemplate {
    pub blueprint: Arc<Blueprint>,
    /// What the blueprint was compiled from, as in the Template's `status.accepted`.
    pub definition: String,
    /// The objects of the published API.
    pub objects: Arc<Store>,
    pub kinds: Kinds,
}

/// For each kind, its store or why it cannot be used.
type Stores = BTreeMap<Kind, Result<Arc<Store>, String>>;

#[derive(Default)]
pub struct Kinds {
    created: Stores,
    read: Stores,
    /// What the CRDs of these kinds say of the types that expressions see.
    pub schemas: BTreeMap<Kind, serde_json::Value>,
}

pub struct Child<'a> {
    pub kind: &'a Kind,
    pub store: &'a Store,
    pub object: Arc<Row>,
}

impl Kinds {
    /// Starts to watch the kinds of `blueprint`, and the `earlier` ones that it may have left behind.
    pub async fn open(
        context: &Context,
        blueprint: &Blueprint,
        earlier: &[Kind],
    ) -> Result<Self, Failure> {
        let of = |source| {
            let resources = blueprint.resources().iter();
            resources
                .filter(move |r| r.source == source)
                .map(|r| r.kind.clone())
        };
        let mut created: BTreeSet<_> = of(Source::Template).collect();
        // One version shows all objects of a kind.
        let left = earlier
            .iter()
            .filter(|old| !created.iter().any(|kind| is_same(kind, old)));
        created.extend(left.cloned().collect::<Vec<_>>());
        let read: BTreeSet<_> = of(Source::External).collect();
        let mut kinds = Self::default();
        for (wanted, reach, stores) in [
            (created, Reach::Ours, &mut kinds.created),
            (read, Reach::Changes, &mut kinds.read),
        ] {
            for kind in wanted {
                let store = watch(context, &kind, reach).await?;
                if let Ok(store) = &store {
                    let schema = schema(context, &kind, &store.address.plural).await?;
                    kinds.schemas.insert(kind.clone(), schema);
                }
                stores.insert(kind, store);
            }
        }
        Ok(kinds)
    }

    pub fn store(&self, resource: &Resource) -> Result<&Store, String> {
        let stores = match resource.source {
            Source::Template => &self.created,
            Source::External => &self.read,
        };
        match stores.get(&resource.kind) {
            Some(Ok(store)) => store.refusal().map_or(Ok(store.as_ref()), Err),
            Some(Err(why)) => Err(why.clone()),
            None => Err("its kind is not watched".to_owned()),
        }
    }

    pub fn created(&self) -> Vec<Kind> {
        self.created.keys().cloned().collect()
    }

    pub fn usable(&self) -> Vec<&Kind> {
        let all = self.created.iter().chain(&self.read);
        all.filter(|(_, store)| store.is_ok())
            .map(|(kind, _)| kind)
            .collect()
    }

    /// The stores of children that are kept current.
    fn stores(&self) -> impl Iterator<Item = (&Kind, &Store)> {
        let all = self.created.iter();
        let usable = all.filter_map(|(kind, store)| Some((kind, store.as_deref().ok()?)));
        usable.filter(|(_, store)| store.refusal().is_none())
    }

    /// The objects in `namespace` with that [`crate::origin::claimant`].
    pub fn claimed_by(&self, claimant: &str, namespace: &str) -> Vec<Child<'_>> {
        let (mut children, mut seen) = (Vec::new(), BTreeSet::new());
        for (kind, store) in self.stores() {
            let objects = store.claimed_by(claimant, namespace).into_iter();
            let objects = objects.filter(|object| seen.insert(object.uid.clone()));
            children.extend(objects.map(|object| Child {
                kind,
                store,
                object,
            }));
        }
        children
    }

    pub fn children_of(&self, parent: &Parent<'_>) -> Vec<Child<'_>> {
        let mut children = self.claimed_by(&parent.reference(), &parent.object.namespace);
        children.retain(|child| child.object.belongs_to(parent.object));
        children
    }

    /// An object in `namespace` that cannot be read, and so may be any instance's child.
    pub fn unreadable_in(&self, namespace: &str) -> Option<String> {
        let mut stores = self.stores();
        stores.find_map(|(kind, store)| {
            Some(format!("{} {}", kind.kind, store.unreadable_in(namespace)?))
        })
    }
}

impl Child<'_> {
    /// Whether it was made as an object of `resource`.
    pub fn is_of(&self, resource: &Resource) -> bool {
        resource.source == Source::Template
            && self.object.resource.as_ref() == Some(&resource.id)
            && is_same(self.kind, &resource.kind)
    }
}

impl fmt::Display for Child<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.kind, self.object.name)
    }
}

/// Whether the two are one kind, in whichever version.
pub fn is_same(one: &Kind, other: &Kind) -> bool {
    one.kind == other.kind && one.group() == other.group()
}

/// The outer error may pass by itself; the inner one waits for an admin.
async fn watch(
    context: &Context,
    kind: &Kind,
    reach: Reach,
) -> Result<Result<Arc<Store>, String>, Failure> {
    let Kind {
        api_version,
        kind: name,
    } = kind;
    let served = match rest::get(&context.client, &Address::root(api_version)).await {
        Ok(APIResourceList { resources, .. }) => resources,
        Err(failure) if failure.code() == Some(404) => Vec::new(),
        Err(failure) => return Err(failure),
    };
    let mut served = served.into_iter();
    let Some(resource) = served.find(|r| r.kind == *name && !r.name.contains('/')) else {
        return Ok(Err(format!(
            "the provider's cluster does not serve {name} in {api_version}; its CRD must be installed"
        )));
    };
    if !resource.namespaced {
        return Ok(Err(format!(
            "a {name} is in no namespace, so a Template cannot use it"
        )));
    }
    let store = context.store(Address::new(api_version, &resource.name), name, reach);
    match store.listed().await {
        Ok(()) => Ok(Ok(store)),
        Err(failure) if failure.is_denied() => Ok(Err(format!(
            "Templates may not use {name}; the provider's chart needs \
             {{apiGroups: [{:?}], resources: [{}]}} in templates.extraKinds",
            kind.group(),
            resource.name
        ))),
        Err(failure) => Err(failure),
    }
}

/// Null for a kind that has no CRD.
async fn schema(
    context: &Context,
    kind: &Kind,
    plural: &str,
) -> Result<serde_json::Value, Failure> {
    let Some((group, version)) = kind.api_version.split_once('/') else {
        return Ok(serde_json::Value::Null);
    };
    let path = context.crds.address.path("", &format!("{plural}.{group}"));
    let crd = match rest::get(&context.client, &path).await {
        Err(failure) if failure.code() == Some(404) => serde_json::Value::Null,
        crd => crd?,
    };
    let mut versions = crd["spec"]["versions"].as_array().into_iter().flatten();
    let found = versions.find(|served| served["name"] == version);
    let types = found.map(|v| kbind_graph::expression::types_in(&v["schema"]["openAPIV3Schema"]));
    Ok(types.unwrap_or_default())
}
