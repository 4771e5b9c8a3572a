//! Deploys an App's output as kapp would, with server-side applies.
//!
//! A pass never waits. It reads the [`record`], [`prepare`]s the manifests, compares them with the
//! [`inventory`] to get a [`plan`], and [`walk`]s that as far as the objects' [`health`] allows. A
//! change of any of those objects brings the next pass.

mod config;
mod health;
mod inventory;
mod manifest;
mod options;
mod order;
mod path;
mod plan;
mod prepare;
mod rebase;
mod record;
mod scripts;
mod versioned;
mod walk;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use kbind_api::names::digest;
use kbind_api::packages::{App, Associated};
use kbind_client::{Item, Key};
use kbind_controller::{Lookup, lock};
use kube::Client;
use serde_json::Value;

use self::config::Config;
use self::inventory::Inventory;
pub use self::inventory::Wake;
use self::manifest::{Manifest, Place};
pub use self::options::Options;
use self::plan::Plan;
pub use self::prepare::drop_nulls;
pub use self::record::{Record, shown};
pub use self::write::REFUSED;
use self::write::{Learnt, Writes};
use crate::context::Context;
use crate::error::{Reason, Result, some_of};

/// How long a deletion waits for the garbage collector to begin on the pods of its workloads.
const COLLECTION: Duration = Duration::from_secs(10);

/// How far a pass has come.
#[derive(Default)]
pub struct Progress {
    /// What it waits for. Nothing means that it has finished.
    pub waits: Vec<String>,
    /// What this deploy has changed so far, a line each.
    pub done: Vec<String>,
    pub kept: Vec<String>,
    pub objects: Vec<String>,
}

/// What is remembered of one App between its passes.
pub struct Deployer {
    client: Client,
    /// The App's name, in the namespace of its record.
    key: Key,
    wake: Wake,
    record: Option<Record>,
    inventory: Option<Inventory>,
    /// A digest of the output and the generation that the rest is about.
    subject: String,
    learnt: Learnt,
    done: BTreeSet<String>,
    waiting_since: Option<Instant>,
}

impl Deployer {
    pub fn new(client: Client, key: Key, wake: Wake) -> Self {
        let (subject, learnt, done) = Default::default();
        Self {
            client,
            key,
            wake,
            record: None,
            inventory: None,
            subject,
            learnt,
            done,
            waiting_since: None,
        }
    }

    /// Has the next pass read the record again, and ask about the fields that were unknown.
    pub fn refresh(&mut self) {
        *lock(&self.learnt.doubted) = lock(&self.learnt.unknown_fields).keys().cloned().collect();
        self.record = None;
    }

    pub fn associated(&self) -> Option<Associated> {
        self.record
            .as_ref()
            .filter(|record| record.exists())
            .map(Record::associated)
    }

    fn turn_to(&mut self, subject: String) {
        if self.subject != subject {
            (self.learnt, self.done, self.waiting_since) = Default::default();
            self.subject = subject;
        }
    }

    /// Reads the record, and gives the places that it knows.
    async fn open(
        &mut self,
        context: &Context,
        app: &App,
    ) -> Result<(Record, Inventory, BTreeSet<Place>)> {
        let mut record = match self.record.take() {
            Some(record) => record,
            None => Record::read(&self.client, &self.key, app, &context.records).await?,
        };
        let inventory = self
            .inventory
            .take()
            .filter(|inventory| inventory.id == record.id());
        let mut inventory = inventory
            .unwrap_or_else(|| Inventory::new(&self.client, record.id(), self.wake.clone()));
        inventory.is_blank = record.is_blank();
        let mut places = match record.places.clone() {
            Some(places) => places,
            None => inventory.search(&record).await?,
        };
        record.places = Some(places.clone());
        // The account's right to look there has gone with the namespace.
        let is_gone = |name: &str| {
            !name.is_empty()
                && matches!(context.namespaces.get(&Key::cluster(name)), Lookup::Absent)
        };
        places
            .retain(|place| app.spec.service_account_name.is_empty() || !is_gone(&place.namespace));
        Ok((record, inventory, places))
    }

    /// One pass of a deploy. `output` is the JSON of a list of documents.
    pub async fn deploy(
        &mut self,
        context: &Context,
        app: &App,
        output: &str,
        namespace: &str,
        options: &Options,
    ) -> Result<Progress> {
        self.turn_to(digest(
            format!("{:?} {output}", app.metadata.generation),
            15,
        ));
        let mut documents: Vec<Value> =
            serde_json::from_str(output).map_err(|error| Reason::DeployFailed.because(error))?;
        let config = Config::take(&mut documents)?;
        let manifests = prepare::manifests(documents)?;
        if manifests.is_empty() && !options.allows_empty {
            return Reason::DeployFailed
                .fail("the output has no object, and an empty output deletes nothing");
        }
        let (mut record, mut inventory, recorded) = self.open(context, app).await?;
        let id = record.id().to_owned();
        let writes = Writes {
            app: &id,
            options,
            config: &config,
            renderer: &context.renderer,
            learnt: &self.learnt,
        };
        let pass =
            async {
                let (plan, places) = plan(
                    manifests,
                    namespace,
                    &self.subject,
                    recorded,
                    &mut inventory,
                    &writes,
                )
                .await?;
                let mut progress = Progress {
                    kept: plan.kept.iter().map(ToString::to_string).collect(),
                    ..Progress::default()
                };
                if options.is_preview {
                    progress.done = plan.preview(&inventory, &writes).await?;
                    return Ok(progress);
                }
                let operations: Vec<_> = plan
                    .operations(&writes)
                    .map(|(verb, it)| format!("{verb} {}", it.manifest.id))
                    .collect();
                if !operations.is_empty() || !record.exists() {
                    let versions = plan
                        .changes
                        .iter()
                        .map(|change| change.manifest.api_version())
                        .collect();
                    record
                        .begin(
                            &places,
                            &versions,
                            &format!("update: {} changes", operations.len()),
                            &options.record_labels,
                        )
                        .await?;
                }
                self.done.extend(operations);
                progress.waits = walk::walk(&plan.changes, &inventory, &writes).await?;
                for id in std::mem::take(&mut *lock(&self.learnt.found)) {
                    self.done.remove(&format!("create {id}"));
                    self.done.insert(format!("update {id}"));
                }
                if progress.waits.is_empty() {
                    record.finish(&plan.places, &options.record_labels).await?;
                }
                let upserts = plan
                    .changes
                    .iter()
                    .filter(|change| change.action == order::Action::Upsert);
                progress.objects = upserts
                    .map(|change| change.manifest.id.to_string())
                    .collect();
                progress.done = self.done.iter().cloned().collect();
                let unknown = lock(&self.learnt.unknown_fields);
                let unknown = unknown.iter().filter(|_| !self.done.is_empty());
                progress.done.extend(unknown.map(|(id, fields)| {
                    format!("ignore unknown fields of {id}: {}", some_of(fields))
                }));
                Ok(progress)
            };
        let progress = pass.await;
        (self.record, self.inventory) = (Some(record), Some(inventory));
        self.in_time(progress?, options)
    }

    /// One pass of the App's deletion.
    pub async fn delete(
        &mut self,
        context: &Context,
        app: &App,
        options: &Options,
    ) -> Result<Progress> {
        self.turn_to("deletion".into());
        let (mut record, mut inventory, recorded) = self.open(context, app).await?;
        let made = recorded.iter().flat_map(|place| {
            let kinds = [
                ("Pod", place.is_workload()),
                ("PersistentVolumeClaim", place.is("apps", &["StatefulSet"])),
            ];
            let kinds = kinds.into_iter().filter(|(_, is_made)| *is_made);
            kinds.map(|(kind, _)| Place {
                group: String::new(),
                kind: kind.into(),
                namespace: place.namespace.clone(),
            })
        });
        let optional: BTreeSet<_> = made.filter(|place| !recorded.contains(place)).collect();
        let places = &recorded | &optional;
        inventory.discover(&BTreeSet::new(), &places).await?;
        let live = inventory.observe(&places, &optional).await?;
        let (mut changes, mut collected) = (Vec::new(), Vec::new());
        let is_early = self
            .waiting_since
            .is_none_or(|since| since.elapsed() < COLLECTION);
        for (id, object) in &live {
            let is_owned = object
                .annotations
                .get("kapp.k14s.io/owned-for-deletion")
                .is_some();
            if id.was_deployed(object) || is_owned || options.apply_ignored {
                changes.extend(
                    plan::deletion(id, &live, &inventory)
                        .filter(|it| options.selects(&it.manifest)),
                );
            } else if object.is_deleting() || (is_early && !object.owners.is_empty()) {
                collected.push(format!("{id}: it is being deleted"));
            }
        }
        let writes = Writes {
            app: record.id(),
            options,
            config: &Config::default(),
            renderer: &context.renderer,
            learnt: &self.learnt,
        };
        let mut waits = walk::walk(&changes, &inventory, &writes).await?;
        waits.extend(collected.into_iter().filter(|_| options.waits));
        if waits.is_empty() {
            record.remove().await?;
        } else {
            (self.record, self.inventory) = (Some(record), Some(inventory));
        }
        self.in_time(
            Progress {
                waits,
                ..Progress::default()
            },
            options,
        )
    }

    fn in_time(&mut self, progress: Progress, options: &Options) -> Result<Progress> {
        if progress.waits.is_empty() {
            (self.done, self.waiting_since) = Default::default();
        } else if self
            .waiting_since
            .get_or_insert_with(Instant::now)
            .elapsed()
            > options.wait_timeout
        {
            return Reason::TimedOut.fail(format!(
                "after {:?} it still waits for {}",
                options.wait_timeout,
                some_of(progress.waits)
            ));
        }
        Ok(progress)
    }
}

/// The plan, and every place that has or will have an object.
async fn plan(
    mut manifests: Vec<Manifest>,
    namespace: &str,
    nonce: &str,
    mut places: BTreeSet<Place>,
    inventory: &mut Inventory,
    writes: &Writes<'_>,
) -> Result<(Plan, BTreeSet<Place>)> {
    let kinds = manifests
        .iter()
        .map(|it| (it.api_version().to_owned(), it.id.place.kind.clone()))
        .collect();
    inventory.discover(&kinds, &places).await?;
    let crds = manifests
        .iter()
        .filter(|it| it.id.place.is_crd())
        .map(|crd| &crd.value["spec"]);
    let crds: Vec<_> = crds
        .map(|spec| {
            (
                spec["group"].clone(),
                spec["names"]["kind"].clone(),
                spec["scope"] == "Namespaced",
            )
        })
        .collect();
    for manifest in &mut manifests {
        let Place { group, kind, .. } = &manifest.id.place;
        let declared = crds
            .iter()
            .find(|crd| crd.0 == **group && crd.1 == **kind)
            .map(|crd| crd.2);
        let Some(is_namespaced) = inventory
            .kind(manifest.api_version(), kind)
            .map(|it| it.is_namespaced)
            .or(declared)
        else {
            return Reason::DeployFailed.fail(format!(
                "the cluster does not serve {kind} in {}, and the output has no CRD for it",
                manifest.api_version()
            ));
        };
        prepare::place(manifest, is_namespaced, namespace, writes.options)?;
    }
    let mut manifests = prepare::distinct(manifests)?;
    for manifest in manifests
        .iter_mut()
        .filter(|manifest| !manifest.is_external())
    {
        prepare::label(manifest, writes.app, writes.config);
        manifest.check_metadata()?;
        if manifest.option("nonce").is_some() {
            manifest.annotate("kapp.k14s.io/nonce", nonce);
        }
        places.insert(manifest.id.place.clone());
    }
    let live = inventory.observe(&places, &BTreeSet::new()).await?;
    let earlier_versions = versioned::name(&mut manifests, &live, writes.config)?;
    Ok((
        Plan::new(manifests, earlier_versions, &live, inventory, writes).await?,
        places,
    ))
}

/// Each object of an output as its manifest names it, with what it says about how it is deployed.
pub fn outline(mut documents: Vec<Value>) -> Result<BTreeMap<String, Value>> {
    let rules = Config::sources(&mut documents)?;
    let manifests = prepare::manifests(documents)?;
    let objects = manifests.iter().map(|manifest| {
        let mut annotations = manifest.value["metadata"]["annotations"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        annotations.retain(|key, _| key.starts_with("kapp.k14s.io/") || key == "helm.sh/hook");
        (
            format!("{} of {}", manifest.id, manifest.api_version()),
            annotations.into(),
        )
    });
    Ok(objects
        .chain([("the kapp Config".to_owned(), rules.into())])
        .collect())
}
