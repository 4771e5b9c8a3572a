//! The live objects that have an App's label, watched as the App's own account.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::try_join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use kbind_api::names::manager::PACKAGES;
use kbind_client::watch::Query;
use kbind_client::{Api, Class, Failure, Object, discovery};
use kbind_controller::apply::{Applier, Marks};
use kbind_controller::{Cache, Change, Writer};
use kube::Client;
use kube::api::PropagationPolicy;

use super::manifest::{APP_LABEL, ASSOCIATION_LABEL, Id, Place, group_of};
use super::record::Record;
use crate::error::{Reason, Result, cannot};

pub const MARKS: Marks = Marks {
    manager: PACKAGES,
    label: APP_LABEL,
    hash_annotation: "packages.kbind.io/applied",
};

/// It keeps a URL short.
const LABELS_IN_A_SELECTOR: usize = 50;

pub type Objects = BTreeMap<Id, Arc<Object>>;
/// Asks for another reconcile of the App.
pub type Wake = Arc<dyn Fn() + Send + Sync>;

pub struct Kind {
    pub applier: Applier,
    pub is_namespaced: bool,
}

pub struct Inventory {
    client: Client,
    pub id: String,
    wake: Wake,
    /// The App has never written anything, so even a list that lags is right.
    pub is_blank: bool,
    /// By API version and kind.
    kinds: BTreeMap<(String, String), Kind>,
}

impl Inventory {
    pub fn new(client: &Client, id: &str, wake: Wake) -> Self {
        Self {
            client: client.clone(),
            id: id.to_owned(),
            wake,
            is_blank: false,
            kinds: BTreeMap::new(),
        }
    }

    /// It is `None` if that was not served when it was last looked for.
    pub fn kind(&self, api_version: &str, kind: &str) -> Option<&Kind> {
        self.kinds.get(&(api_version.to_owned(), kind.to_owned()))
    }

    /// The kind of a place, in one of its versions.
    pub fn kind_at(&self, place: &Place) -> Option<&Kind> {
        let is_meant = |(version, kind): &(String, String)| place.is(group_of(version), &[kind]);
        self.kinds
            .iter()
            .find(|(key, _)| is_meant(key))
            .map(|(_, kind)| kind)
    }

    /// Finds the kinds of the manifests, as API version and kind, and those of the `others` in any
    /// version. It forgets the rest.
    pub async fn discover(
        &mut self,
        wanted: &BTreeSet<(String, String)>,
        others: &BTreeSet<Place>,
    ) -> Result<()> {
        let is_wanted = |place: &Place| {
            wanted
                .iter()
                .any(|(version, kind)| place.is(group_of(version), &[kind]))
        };
        let others: Vec<_> = others.iter().filter(|place| !is_wanted(place)).collect();
        self.kinds.retain(|key, _| {
            wanted.contains(key)
                || others
                    .iter()
                    .any(|place| place.is(group_of(&key.0), &[&key.1]))
        });
        let missing = wanted.iter().filter(|key| !self.kinds.contains_key(key));
        for version in missing.map(|(version, _)| version).collect::<BTreeSet<_>>() {
            for resource in self.resources(version).await? {
                if wanted.contains(&(version.clone(), resource.kind.clone())) {
                    self.add(version, &resource);
                }
            }
        }
        let mut missing: Vec<_> = others
            .into_iter()
            .filter(|place| self.kind_at(place).is_none())
            .collect();
        if missing.is_empty() {
            return Ok(());
        }
        for version in self.versions().await? {
            if missing
                .iter()
                .any(|place| place.group == group_of(&version))
            {
                for resource in self.resources(&version).await? {
                    if missing
                        .extract_if(.., |place| place.is(group_of(&version), &[&resource.kind]))
                        .count()
                        > 0
                    {
                        self.add(&version, &resource);
                    }
                }
            }
        }
        Ok(())
    }

    async fn versions(&self) -> Result<Vec<String>> {
        discovery::api_versions(&self.client)
            .await
            .map_err(cannot("list the cluster's APIs"))
    }

    async fn resources(&self, version: &str) -> Result<Vec<APIResource>> {
        discovery::resources(&self.client, version)
            .await
            .map_err(cannot(format!("list the kinds of {version}")))
    }

    fn api(&self, version: &str, resource: &APIResource) -> Api {
        let resource = Api::resource_named(version, &resource.kind, &resource.name);
        Api::new(&self.client, &resource, PACKAGES).with_propagation(PropagationPolicy::Background)
    }

    fn add(&mut self, version: &str, resource: &APIResource) {
        let (api, wake) = (self.api(version, resource), self.wake.clone());
        self.kinds
            .entry((version.to_owned(), resource.kind.clone()))
            .or_insert_with(|| {
                let cache = Cache::per_namespace(api.client()).on_change(move |change| {
                    if !matches!(change, Change::Echo { .. } | Change::Synced(_)) {
                        wake();
                    }
                });
                Kind {
                    applier: Applier::new(Writer::new(api, cache.start()), MARKS),
                    is_namespaced: resource.namespaced,
                }
            });
    }

    fn selector(&self) -> String {
        format!("{APP_LABEL}={}", self.id)
    }

    /// The objects in `places`, which are watched from now on. The account may lack the right to
    /// list those that are also `optional`.
    pub async fn observe(
        &mut self,
        places: &BTreeSet<Place>,
        optional: &BTreeSet<Place>,
    ) -> Result<Objects> {
        let mut lists = Vec::new();
        for ((version, name), kind) in &self.kinds {
            let Writer { api, cache } = &kind.applier.writer;
            let own: Vec<_> = places
                .iter()
                .filter(|place| place.is(group_of(version), &[name]))
                .collect();
            cache.watch_only(
                own.iter().map(|place| place.namespace.as_str().into()),
                |it| Query {
                    may_lag: self.is_blank,
                    ..api.query(it).labels(self.selector())
                },
            );
            lists.extend(
                own.into_iter()
                    .map(|place| self.list(kind, place, optional.contains(place))),
            );
        }
        let objects = try_join_all(lists).await;
        // A kind may have gone with its CRD, or have moved to another version.
        if objects.is_err() {
            self.kinds.clear();
        }
        Ok(objects?.into_iter().flatten().collect())
    }

    async fn list(
        &self,
        kind: &Kind,
        place: &Place,
        is_optional: bool,
    ) -> Result<Vec<(Id, Arc<Object>)>> {
        let (Writer { api, cache }, namespace) = (&kind.applier.writer, place.namespace.as_str());
        let tried = || {
            cache
                .scope_status(namespace)
                .filter(|status| status.is_synced || status.last_error.is_some())
        };
        let objects = if cache.wait_for(tried).await.is_current() {
            if let Some(key) = cache.unreadable().first() {
                return Reason::DeployFailed.fail(format!("{} {key} cannot be read", place.kind));
            }
            cache.list(namespace)
        } else {
            match api
                .list(&api.query(namespace).labels(self.selector()))
                .await
            {
                Err(failure) if is_optional && failure.is_denied() => Vec::new(),
                // Its CRD has just been deleted, with all of its objects.
                Err(failure)
                    if failure.class() == Class::NotFound && !self.is_served(api).await? =>
                {
                    Vec::new()
                }
                list => list
                    .map_err(cannot(format!("list {}", api.name())))?
                    .into_iter()
                    .map(Arc::new)
                    .collect(),
            }
        };
        // The answer to a write that took the label away is in the cache for a moment.
        let own = objects
            .into_iter()
            .filter(|object| object.labels.get(APP_LABEL) == Some(&self.id));
        Ok(own
            .map(|object| (place.id(object.name()), object))
            .collect())
    }

    /// Those of `ids` that any App has deployed, as far as the API server's cache knows. They are
    /// found by the label that is derived from their names, which saves a read of each.
    pub async fn deployed(&self, ids: &BTreeSet<Id>) -> Result<BTreeSet<Id>> {
        let ids = Vec::from_iter(ids);
        let (places, mut found) = (ids.chunk_by(|a, b| a.place == b.place), BTreeSet::new());
        for ids in places.flat_map(|ids| ids.chunks(LABELS_IN_A_SELECTOR)) {
            let place = &ids[0].place;
            let Some(kind) = self.kind_at(place) else {
                continue;
            };
            let (api, labels) = (
                &kind.applier.writer.api,
                ids.iter().map(|id| id.association()),
            );
            let selector = format!(
                "{ASSOCIATION_LABEL} in ({})",
                labels.collect::<Vec<_>>().join(",")
            );
            let query = Query {
                may_lag: true,
                ..api.query(&place.namespace).labels(selector).metadata_only()
            };
            let objects = match api.list::<Object>(&query).await {
                // Its CRD has been deleted, and this deploy may make it again.
                Err(failure) if failure.class() == Class::NotFound => Vec::new(),
                list => list.map_err(cannot(format!("list {}", api.name())))?,
            };
            found.extend(objects.iter().map(|object| place.id(object.name())));
        }
        Ok(found)
    }

    async fn is_served(&self, api: &Api) -> Result<bool> {
        let resource = api.resource();
        for version in self
            .versions()
            .await?
            .iter()
            .filter(|version| group_of(version) == resource.group)
        {
            if self
                .resources(version)
                .await?
                .iter()
                .any(|it| it.kind == resource.kind)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Where the objects of a record are that names only kinds and namespaces.
    pub async fn search(&self, record: &Record) -> Result<BTreeSet<Place>> {
        let (kinds, mut places, mut searched) = (record.kinds(), BTreeSet::new(), BTreeSet::new());
        let is_listed = |group: &str, kind: Option<&str>| {
            kinds.as_ref().is_none_or(|all| {
                all.iter()
                    .any(|it| it.group == group && kind.is_none_or(|kind| it.kind == kind))
            })
        };
        for version in self
            .versions()
            .await?
            .iter()
            .filter(|version| is_listed(group_of(version), None))
        {
            let group = group_of(version);
            for resource in self.resources(version).await? {
                let can_list = resource.verbs.iter().any(|verb| verb == "list");
                if !can_list
                    || !is_listed(group, Some(&resource.kind))
                    || !searched.insert(format!("{group}/{}", resource.kind))
                {
                    continue;
                }
                let api = self.api(version, &resource);
                let list = async |namespace: &str| match api
                    .list::<Object>(&api.query(namespace).labels(self.selector()).metadata_only())
                    .await
                {
                    Err(failure) if Failure::is_inaccessible(&failure) => Ok(None),
                    list => list
                        .map(Some)
                        .map_err(cannot(format!("list {}", api.name()))),
                };
                let mut found = list("").await?;
                if found.is_none() && resource.namespaced {
                    for namespace in record.namespaces() {
                        if let Some(objects) = list(namespace).await? {
                            found.get_or_insert_default().extend(objects);
                        }
                    }
                }
                // kapp lists pods beside the kinds that it has deployed.
                if found.is_none() && kinds.is_some() && resource.kind != "Pod" {
                    return Reason::Forbidden.fail(format!(
                        "the account may not list {}, which the App's record names",
                        api.name()
                    ));
                }
                for object in found.into_iter().flatten() {
                    let place = Place {
                        group: group.into(),
                        kind: resource.kind.clone(),
                        namespace: object.namespace().into(),
                    };
                    places.extend(
                        place
                            .id(object.name())
                            .was_deployed(&object)
                            .then_some(place),
                    );
                }
            }
        }
        Ok(places)
    }
}
