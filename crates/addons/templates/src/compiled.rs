//! A Template at work: its compiled revisions, with a filled cache for each kind that they use.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use kbind_api::templates::{Kind, Rollout};
use kbind_client::discovery::find_kind;
use kbind_client::{Failure, Key};
use kbind_graph::rollout::{Revision, Revisions};
use kbind_graph::{Blueprint, Resource, Source, manifest};
use kube::api::ApiResource;
use kube::discovery::Scope;

use crate::caches::Caches;
use crate::parent::Parent;
use crate::row::Row;
use crate::watched::{External, Watched};

pub struct CompiledTemplate {
    /// That of the latest revision.
    pub blueprint: Arc<Blueprint>,
    pub revisions: Revisions,
    pub rollout: Rollout,
    /// The objects of the published API.
    pub objects: Arc<Watched>,
    pub kinds: Kinds,
}

const DENIED: &str = "Templates may not use";

/// For each kind, its watch or why it cannot be used.
type ByKind<T> = BTreeMap<Kind, Result<Arc<T>, String>>;

#[derive(Default)]
pub struct Kinds {
    created: ByKind<Watched>,
    read: ByKind<External>,
    /// What the CRDs of these kinds say of the types that expressions see.
    pub schemas: BTreeMap<Kind, serde_json::Value>,
}

pub struct Child<'a> {
    pub kind: &'a Kind,
    pub cache: &'a Watched,
    pub object: Arc<Row>,
}

impl Kinds {
    /// Starts to watch the kinds of `revisions`, and the `earlier` ones that may be left behind.
    pub async fn open(
        caches: &Caches,
        revisions: &Revisions,
        earlier: &[Kind],
    ) -> Result<Self, Failure> {
        let of = |source| {
            let resources = revisions.iter().flat_map(|it| it.blueprint.resources());
            resources
                .filter(move |r| r.source == source)
                .map(|r| r.kind.clone())
        };
        let mut created: BTreeSet<_> = of(Source::Template).collect();
        // A watch in one version shows all objects of a kind, so other versions need none.
        let left = earlier
            .iter()
            .filter(|old| !created.iter().any(|kind| kind.is_same(old)));
        created.extend(left.cloned().collect::<Vec<_>>());
        let read: BTreeSet<_> = of(Source::External).collect();
        let mut kinds = Self::default();
        for kind in created {
            let start = |resource: ApiResource| async move {
                let cache = caches.children(&resource);
                cache.opened().await.map(|()| cache)
            };
            let cache = watch(caches, &kind, &mut kinds.schemas, start).await?;
            kinds.created.insert(kind, cache);
        }
        for kind in read {
            let start = |resource: ApiResource| async move {
                let external = caches.external(&resource);
                external.opened().await.map(|()| external)
            };
            let external = watch(caches, &kind, &mut kinds.schemas, start).await?;
            kinds.read.insert(kind, external);
        }
        Ok(kinds)
    }

    /// The cache of a kind that the graph creates, or why it cannot be used.
    pub fn cache(&self, kind: &Kind) -> Result<&Watched, String> {
        working(&self.created, kind, Watched::refusal)
    }

    /// The same for a kind that the graph only reads.
    pub fn external(&self, kind: &Kind) -> Result<&External, String> {
        working(&self.read, kind, External::refusal)
    }

    /// Why the kind of `resource` cannot be used.
    pub fn obstacle(&self, resource: &Resource) -> Option<String> {
        match resource.source {
            Source::Template => self.cache(&resource.kind).err(),
            Source::External => self.external(&resource.kind).err(),
        }
    }

    pub fn created(&self) -> Vec<Kind> {
        self.created.keys().cloned().collect()
    }

    pub fn usable(&self) -> Vec<&Kind> {
        let created = self.created.iter().filter(|(_, cache)| cache.is_ok());
        let read = self.read.iter().filter(|(_, watch)| watch.is_ok());
        created
            .map(|(kind, _)| kind)
            .chain(read.map(|(kind, _)| kind))
            .collect()
    }

    /// The caches of children that are kept current.
    fn caches(&self) -> impl Iterator<Item = (&Kind, &Watched)> {
        let all = self.created.iter();
        let usable = all.filter_map(|(kind, cache)| Some((kind, cache.as_deref().ok()?)));
        usable.filter(|(_, cache)| cache.refusal().is_none())
    }

    /// The objects in `namespace` with that [`Row::claimant`].
    pub fn claimed_by(&self, claimant: &str, namespace: &str) -> Vec<Child<'_>> {
        let (mut children, mut seen) = (Vec::new(), BTreeSet::new());
        for (kind, cache) in self.caches() {
            let objects = cache.claimed_by(claimant, namespace).into_iter();
            let objects = objects.filter(|object| seen.insert(object.uid.clone()));
            children.extend(objects.map(|object| Child {
                kind,
                cache,
                object,
            }));
        }
        children
    }

    pub fn children_of(&self, parent: &Parent<'_>) -> Vec<Child<'_>> {
        let mut children = self.claimed_by(&parent.reference(), parent.object.namespace());
        children.retain(|child| child.object.belongs_to(parent.object));
        children
    }

    /// Why some resources that `revision` has made in `namespace` may be missing from the caches.
    /// A kind that the service may not use counts only if it `misses_data`, since it may be optional.
    pub fn blind_spot(
        &self,
        namespace: &str,
        revision: Option<&Revision>,
        misses_data: bool,
    ) -> Option<String> {
        let mut resources = revision.iter().flat_map(|it| it.blueprint.resources());
        // A kind that is not served has no objects.
        let refusal = resources.find_map(|it| match self.created.get(&it.kind)? {
            Ok(cache) => cache.refusal().map(|why| format!("the service {why}")),
            Err(why) => (why.starts_with(DENIED) && misses_data).then(|| why.clone()),
        });
        refusal.or_else(|| Some(format!("{} cannot be read", self.unreadable_in(namespace)?)))
    }

    /// An object in `namespace` that cannot be read, and so may be any instance's child.
    pub fn unreadable_in(&self, namespace: &str) -> Option<String> {
        let mut caches = self.caches();
        caches.find_map(|(kind, cache)| {
            Some(format!("{} {}", kind.kind, cache.unreadable_in(namespace)?))
        })
    }
}

impl Child<'_> {
    /// Whether it was made as an object of `resource`.
    pub fn is_of(&self, resource: &Resource) -> bool {
        resource.source == Source::Template
            && self.object.resource.as_ref() == Some(&resource.id)
            && self.kind.is_same(&resource.kind)
    }
}

impl fmt::Display for Child<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.kind, self.object.name())
    }
}

fn working<'a, T>(
    all: &'a ByKind<T>,
    kind: &Kind,
    refusal: fn(&T) -> Option<String>,
) -> Result<&'a T, String> {
    match all.get(kind) {
        Some(Ok(watch)) => refusal(watch).map_or(Ok(watch), Err),
        Some(Err(why)) => Err(why.clone()),
        None => Err("its kind is not watched".to_owned()),
    }
}

/// Finds the resource of `kind`, has `start` watch it, and notes its schema. The outer error may
/// pass by itself, and the inner one waits for an admin.
async fn watch<T, F: Future<Output = Result<T, Failure>>>(
    caches: &Caches,
    kind: &Kind,
    schemas: &mut BTreeMap<Kind, serde_json::Value>,
    start: impl FnOnce(ApiResource) -> F,
) -> Result<Result<T, String>, Failure> {
    let Kind {
        api_version,
        kind: name,
    } = kind;
    let Some((resource, capabilities)) = find_kind(&caches.client, api_version, name).await? else {
        let remedy = if api_version.starts_with("secretgen.k14s.io/") {
            ", which secretgen.enabled in the provider's chart does"
        } else {
            ""
        };
        return Ok(Err(format!(
            "the provider's cluster does not serve {name} in {api_version}; its CRD must be installed{remedy}"
        )));
    };
    if capabilities.scope != Scope::Namespaced {
        return Ok(Err(format!(
            "a {name} is in no namespace, so a Template cannot use it"
        )));
    }
    match start(resource.clone()).await {
        Ok(watch) => {
            let schema = crd_schema(caches, kind, &resource.plural).await?;
            let types = schema.as_ref().map(kbind_graph::expression::types_in);
            schemas.insert(kind.clone(), types.unwrap_or_default());
            Ok(Ok(watch))
        }
        Err(failure) if failure.is_denied() => Ok(Err(format!(
            "{DENIED} {name}; the provider's chart needs \
             {{apiGroups: [{:?}], resources: [{}]}} in templates.extraKinds",
            kind.group(),
            resource.plural
        ))),
        Err(failure) => Err(failure),
    }
}

/// The schema that its CRD gives a kind, if it has one.
pub async fn crd_schema(
    caches: &Caches,
    kind: &Kind,
    plural: &str,
) -> Result<Option<serde_json::Value>, Failure> {
    let Some((group, version)) = kind.api_version.split_once('/') else {
        return Ok(None);
    };
    let name = Key::cluster(&format!("{plural}.{group}"));
    let crd: Option<serde_json::Value> = caches.crds.writer.api.get(&name).await?;
    Ok(crd.and_then(|crd| manifest::schema_in(&crd, version).cloned()))
}
