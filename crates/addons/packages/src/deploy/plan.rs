//! What a deploy has to change, given its manifests and the live objects.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use kbind_client::{Item, Object};
use serde_json::Value;

use super::inventory::{Inventory, Objects};
use super::manifest::{ASSOCIATION_LABEL, Id, Manifest, Place, RENDERED};
use super::options::Options;
use super::order::Action;
use super::walk::Change;
use super::write::{Writes, is_changed, is_orphaned, refusal};
use crate::error::{Reason, Result, cannot, some_of};

const READS_AT_ONCE: usize = 5;

#[derive(Default)]
pub struct Plan {
    pub changes: Vec<Change>,
    /// What has left the manifests, and stays because it may hold data.
    pub kept: Vec<Id>,
    /// Where objects are once the changes are made.
    pub places: BTreeSet<Place>,
}

impl Plan {
    /// `stay` are the objects that are in no manifest and are still wanted.
    pub async fn new(
        manifests: Vec<Manifest>,
        mut stay: BTreeSet<Id>,
        live: &Objects,
        inventory: &Inventory,
        writes: &Writes<'_>,
    ) -> Result<Self> {
        let (options, mut plan) = (writes.options, Self::default());
        stay.extend(manifests.iter().map(|manifest| manifest.id.clone()));
        let mut upserts = manifests;
        upserts.retain(|manifest| options.selects(manifest));
        let free = free_names(&upserts, live, inventory, writes).await?;
        plan.changes = stream::iter(upserts)
            .map(|it| upsert(it, live, &free, inventory, writes))
            .buffered(READS_AT_ONCE)
            .try_collect()
            .await?;
        let own = plan
            .changes
            .iter()
            .filter(|change| !change.manifest.is_external());
        let foreign = own.clone().filter_map(|it| {
            Some((
                &it.manifest.id,
                it.live.as_ref().filter(|live| !writes.may_take(live))?,
            ))
        });
        let foreign = foreign
            .map(|(id, live)| refusal(id, live))
            .collect::<Vec<_>>();
        if !foreign.is_empty() {
            return Reason::DeployFailed.fail(format!("Ownership errors: {}", some_of(foreign)));
        }
        plan.places = own.map(|change| change.manifest.id.place.clone()).collect();
        for (id, object) in live.iter().filter(|(id, object)| id.was_deployed(object)) {
            let is_old_version = id.place.is("", &["ConfigMap", "Secret"])
                && object.annotations.get("kapp.k14s.io/versioned").is_some();
            let is_data = options.keeps_data && id.place.may_hold_data() && !is_old_version;
            let is_wanted = stay.contains(id) || options.never_prunes;
            match (!is_wanted)
                .then(|| deletion(id, live, inventory))
                .flatten()
                .filter(|it| options.selects(&it.manifest))
            {
                Some(_)
                    if (is_data || stay.iter().any(|other| holds(id, object, other)))
                        && !object.is_deleting() =>
                {
                    plan.kept.push(id.clone());
                }
                Some(change) => {
                    plan.changes.push(change);
                    continue;
                }
                None => {}
            }
            plan.places.insert(id.place.clone());
        }
        Ok(plan)
    }

    /// What it does to each object that is not as it should be, such as `create`.
    pub fn operations<'a>(
        &'a self,
        writes: &'a Writes<'_>,
    ) -> impl Iterator<Item = (&'static str, &'a Change)> {
        self.changes.iter().filter_map(|change| {
            let Change {
                action,
                manifest,
                live,
            } = change;
            let verb = match live {
                Some(live) if *action == Action::Delete && is_orphaned(&manifest.id, live) => {
                    "orphan"
                }
                _ if *action == Action::Delete => "delete",
                _ if manifest.is_external() => return None,
                None if kbind_controller::lock(&writes.learnt.finished_jobs)
                    .contains(&manifest.id) =>
                {
                    return None;
                }
                None => "create",
                Some(_) if writes.strategy(manifest).is_ok_and(|it| it == "skip") => return None,
                Some(live)
                    if is_changed(manifest, live) || live.annotations.get(RENDERED).is_none() =>
                {
                    "update"
                }
                Some(_) => return None,
            };
            Some((verb, change))
        })
    }

    /// The operations, a line each, with the fields that an update would change.
    pub async fn preview(&self, inventory: &Inventory, writes: &Writes<'_>) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        for (verb, Change { manifest, live, .. }) in self.operations(writes) {
            match (
                inventory.kind(manifest.api_version(), &manifest.id.place.kind),
                live,
            ) {
                (Some(kind), Some(live)) if verb == "update" => {
                    let fields = writes.preview(&kind.applier, manifest, live).await?;
                    lines.extend(
                        (!fields.is_empty())
                            .then(|| format!("update {}: {}", manifest.id, some_of(fields))),
                    );
                }
                _ => lines.push(format!("{verb} {}", manifest.id)),
            }
        }
        lines.extend(self.kept.iter().map(|id| format!("keep {id}")));
        Ok(lines)
    }
}

/// Whether `other` would go with this Namespace or CRD.
fn holds(id: &Id, object: &Object, other: &Id) -> bool {
    let has_group = || {
        id.name
            .split_once('.')
            .is_some_and(|(_, group)| group == other.place.group)
    };
    let defines = || {
        has_group()
            && object
                .parse_field::<Value>("spec")
                .is_some_and(|spec| spec["names"]["kind"] == *other.place.kind)
    };
    (id.place.is("", &["Namespace"]) && other.place.namespace == id.name)
        || (id.place.is_crd() && defines())
}

/// The new objects whose names no App has. One that exists all the same is found, and taken over,
/// when it is to be created.
async fn free_names(
    manifests: &[Manifest],
    live: &Objects,
    inventory: &Inventory,
    writes: &Writes<'_>,
) -> Result<BTreeSet<Id>> {
    let is_usual = |it: &&Manifest| {
        // A version of an object, and what a controller has made, has the label of another name.
        let has_own_label = it.value["metadata"]["labels"][ASSOCIATION_LABEL]
            == it.id.association()
            && !it
                .id
                .place
                .is("", &["Endpoints", "PersistentVolumeClaim", "Pod"]);
        let Options {
            adopts, is_preview, ..
        } = *writes.options;
        has_own_label && adopts && !is_preview && writes.strategy(it).is_ok_and(str::is_empty)
    };
    let new = manifests
        .iter()
        .filter(|it| !live.contains_key(&it.id) && !it.is_external())
        .filter(is_usual);
    let new: BTreeSet<_> = new.map(|it| it.id.clone()).collect();
    Ok(&new - &inventory.deployed(&new).await?)
}

/// Any other that lacks the App's label is read, so that a clash shows before anything is written.
async fn upsert(
    manifest: Manifest,
    live: &Objects,
    free: &BTreeSet<Id>,
    inventory: &Inventory,
    writes: &Writes<'_>,
) -> Result<Change> {
    writes.strategy(&manifest)?;
    let id = &manifest.id;
    let live = match (
        live.get(id),
        inventory.kind(manifest.api_version(), &id.place.kind),
    ) {
        (None, Some(kind)) if manifest.option("noop").is_none() && !free.contains(id) => kind
            .applier
            .read(&id.key())
            .await
            .map_err(cannot(format!("read {id}")))?,
        (live, _) => live.cloned(),
    };
    Ok(Change {
        action: Action::Upsert,
        manifest,
        live,
    })
}

pub fn deletion(id: &Id, live: &Objects, inventory: &Inventory) -> Option<Change> {
    let (object, kind) = (live.get(id)?, inventory.kind_at(&id.place)?);
    let manifest = Manifest::of_live(
        id.clone(),
        object,
        &kind.applier.writer.api.resource().api_version,
    );
    Some(Change {
        action: Action::Delete,
        manifest,
        live: Some(object.clone()),
    })
}
