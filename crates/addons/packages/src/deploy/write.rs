//! Writing and deleting one object.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use kbind_api::names::manager::PACKAGES;
use kbind_client::watch::number;
use kbind_client::{Class, Failure, Item, Object, Precondition};
use kbind_controller::apply::{Applier, ApplyError, has_content};
use kbind_controller::lock;
use kbind_render::{Renderer, changed_fields};
use serde_json::{Value, json};

use super::config::Config;
use super::inventory::MARKS;
use super::manifest::{APP_LABEL, ASSOCIATION_LABEL, IDENTITY, Id, Manifest, RENDERED};
use super::options::Options;
use super::path::Path;
use super::rebase::{REPLICAS, drop_field, rebase};
use super::scripts::Scripts;
use crate::error::{Reason, Result, cannot};

/// How a preview says that the API server would turn a change down.
pub const REFUSED: &str = "refused as it stands";
const UNKNOWN_FIELD: &str = ": field not declared in schema";
const MAX_UNKNOWN_FIELDS: usize = 32;

/// What is learnt of an App's objects, and holds until its output changes.
#[derive(Default)]
pub struct Learnt {
    pub scripts: Scripts,
    /// The fields that the API server does not know. An update drops them, and an apply fails.
    pub unknown_fields: Mutex<BTreeMap<Id, BTreeSet<String>>>,
    /// The objects among those whose CRD may have gained the fields since.
    pub doubted: Mutex<BTreeSet<Id>>,
    /// The objects that were to be created, and have been taken over.
    pub found: Mutex<BTreeSet<Id>>,
    /// The Jobs that have finished, and that go by themselves.
    pub finished_jobs: Mutex<BTreeSet<Id>>,
}

pub struct Writes<'a> {
    pub app: &'a str,
    pub options: &'a Options,
    pub config: &'a Config,
    pub renderer: &'a Renderer,
    pub learnt: &'a Learnt,
}

/// Whether the manifest is another than the one that `live` was made of.
pub fn is_changed(manifest: &Manifest, live: &Object) -> bool {
    if let Some(rendered) = live.annotations.get(RENDERED) {
        return manifest.value["metadata"]["annotations"][RENDERED] != rendered;
    }
    // kapp has written it.
    let mut content = manifest.value.clone();
    Path::new("metadata").remove(&mut content);
    let is_data = manifest.id.place.is("", &["ConfigMap", "Secret"]);
    let keys = |value: &Value| value["data"].as_object().map_or(0, serde_json::Map::len);
    !has_content(live, &content) || (is_data && keys(&live.to_value()) != keys(&content))
}

/// Why an object may not be taken over.
pub fn refusal(id: &Id, live: &Object) -> String {
    match live.labels.get(APP_LABEL) {
        Some(other) => {
            format!("{id} is already associated with a different label '{APP_LABEL}={other}'")
        }
        None => format!("{id} exists, and this App takes over nothing"),
    }
}

impl Writes<'_> {
    pub fn strategy<'a>(&'a self, manifest: &'a Manifest) -> Result<&'a str> {
        // Helm deletes a hook before it runs that again.
        let is_hook = manifest.id.place.is("batch", &["Job"])
            && manifest.value["metadata"]["annotations"]["helm.sh/hook"].is_string();
        let default = if is_hook {
            "fallback-on-replace"
        } else {
            &self.options.update_strategy
        };
        match manifest.option("update-strategy").unwrap_or(default) {
            known @ ("" | "skip" | "always-replace" | "fallback-on-replace") => Ok(known),
            other => Reason::DeployFailed.fail(format!(
                "{}: {other:?} is not an update-strategy",
                manifest.id
            )),
        }
    }

    pub fn may_take(&self, live: &Object) -> bool {
        match live.labels.get(APP_LABEL) {
            Some(owner) => owner == self.app || self.options.overrides_ownership,
            None => self.options.adopts,
        }
    }

    /// The manifest as it is sent.
    async fn finished(&self, manifest: &Manifest, live: Option<&Object>) -> Result<Value> {
        let replicas = manifest.value["spec"]["replicas"].as_i64();
        let (given, mut manifest) = (&manifest.value["metadata"], manifest.clone());
        rebase(&mut manifest, live, self.config);
        if let Some(live) = live {
            self.learnt
                .scripts
                .rebase(self.renderer, &mut manifest, live, self.config)
                .await?;
        }
        // A rule may have taken all labels or annotations from the live object, or have left them out.
        let own = [
            ("labels", APP_LABEL),
            ("labels", ASSOCIATION_LABEL),
            ("annotations", RENDERED),
            ("annotations", MARKS.hash_annotation),
        ];
        for (map, key) in own {
            let path = Path::new(&format!("metadata {map} {key}"));
            match given[map].get(key) {
                Some(value) => path.set(&mut manifest.value, value.clone()),
                None => path.remove(&mut manifest.value),
            }
        }
        if let Some(count) = replicas {
            manifest.annotate(REPLICAS, count.to_string());
        }
        manifest.annotate(IDENTITY, manifest.id.identity(manifest.api_version()));
        manifest.check_metadata()?;
        for path in lock(&self.learnt.unknown_fields)
            .get(&manifest.id)
            .into_iter()
            .flatten()
        {
            drop_field(&mut manifest.value, path);
        }
        Ok(manifest.value)
    }

    /// Whether `failure` names a field that had not been dropped yet.
    fn learn(&self, id: &Id, failure: &Failure) -> bool {
        let message = failure.status().map_or("", |status| &status.message);
        let mut all = lock(&self.learnt.unknown_fields);
        let mut named = message.split(UNKNOWN_FIELD).collect::<Vec<_>>();
        named.pop();
        let paths = named
            .into_iter()
            .filter_map(|text| text.rfind(" .").map(|at| text[at + 1..].to_owned()));
        paths.fold(false, |is_new, path| {
            let known = all.entry(id.clone()).or_default();
            (known.len() < MAX_UNKNOWN_FIELDS && known.insert(path)) || is_new
        })
    }

    /// Makes the object as its manifest says. It gives `None` while an earlier one is going.
    pub async fn upsert(
        &self,
        applier: &Applier,
        manifest: &Manifest,
        live: Option<&Arc<Object>>,
    ) -> Result<Option<Arc<Object>>> {
        let (id, strategy) = (&manifest.id, self.strategy(manifest)?);
        let mut live = live.cloned();
        // kapp's update of a Job is always refused, and packages count on that to run one again.
        let replaces = strategy == "always-replace"
            || (strategy == "fallback-on-replace" && id.place.is("batch", &["Job"]));
        match &live {
            Some(live) if live.is_deleting() => return Ok(None),
            Some(live) if strategy == "skip" => return Ok(Some(live.clone())),
            Some(live) if replaces && self.would_change(applier, manifest, live).await? => {
                return self.replace(applier, manifest, live).await;
            }
            Some(old) => {
                live = Some(
                    inherit(applier, old)
                        .await
                        .map_err(cannot(format!("take over {id}")))?,
                );
            }
            None => {}
        }
        if let Some(live) = live
            .as_ref()
            .filter(|_| lock(&self.learnt.doubted).remove(id))
        {
            lock(&self.learnt.unknown_fields).remove(id);
            self.preview(applier, manifest, live).await?;
        }
        loop {
            let value = self.finished(manifest, live.as_deref()).await?;
            // What the rules have copied from `live` must not undo a later change.
            let is_seen = |found: &Object| {
                let is_current =
                    |live: &Arc<Object>| number(found.version()) <= number(live.version());
                live.as_ref().is_some_and(is_current) && self.may_take(found)
            };
            return match (applier.apply(value, is_seen, live.is_some()).await, &live) {
                (Ok(written), _) => Ok(Some(written)),
                (Err(ApplyError::Terminating), _) => Ok(None),
                (Err(ApplyError::Failed(failure)), _) if self.learn(id, &failure) => continue,
                (Err(ApplyError::Failed(failure)), Some(live))
                    if failure.class() == Class::Invalid && strategy == "fallback-on-replace" =>
                {
                    self.replace(applier, manifest, live).await
                }
                (Err(ApplyError::Failed(failure)), _) => {
                    Err(cannot(format!("apply {id}"))(failure))
                }
                (Err(ApplyError::Taken(found)), _) if self.may_take(&found) => {
                    lock(&self.learnt.found).extend(live.is_none().then(|| id.clone()));
                    Box::pin(self.upsert(applier, manifest, Some(&found))).await
                }
                (Err(ApplyError::Taken(found)), _) => {
                    Reason::DeployFailed.fail(format!("Ownership errors: {}", refusal(id, &found)))
                }
                (Err(ApplyError::Unreadable), _) => {
                    Reason::DeployFailed.fail(format!("{id} cannot be read"))
                }
                (Err(ApplyError::Contested(_)), _) => Reason::Contested.fail(format!(
                    "something keeps changing {id}; a rebase rule lets it have the field"
                )),
            };
        }
    }

    /// Only the API server can tell for what kapp has written, since it respells values.
    async fn would_change(
        &self,
        applier: &Applier,
        manifest: &Manifest,
        live: &Object,
    ) -> Result<bool> {
        if live.annotations.get(RENDERED).is_some() {
            return Ok(is_changed(manifest, live));
        }
        Ok(self
            .preview(applier, manifest, live)
            .await?
            .iter()
            .any(|field| !field.starts_with("metadata.")))
    }

    /// Deletes the object, once the API server has said that it would accept the new one.
    async fn replace(
        &self,
        applier: &Applier,
        manifest: &Manifest,
        live: &Object,
    ) -> Result<Option<Arc<Object>>> {
        let id = &manifest.id;
        if self.options.keeps_data && id.place.may_hold_data() && id.place.kind != "Pod" {
            return Reason::DeployFailed.fail(format!("{id} would have to be replaced, and may hold data; undo the change, or delete it yourself"));
        }
        match applier
            .writer
            .api
            .create_dry_run(&id.place.namespace, &manifest.value)
            .await
        {
            Err(failure)
                if !failure.is_conflict() && !failure.to_string().contains("already allocated") =>
            {
                return Err(cannot(format!("replace {id}"))(failure));
            }
            _ => applier
                .delete(live)
                .await
                .map_err(cannot(format!("replace {id}")))?,
        }
        Ok(None)
    }

    /// The fields that an apply would change.
    pub async fn preview(
        &self,
        applier: &Applier,
        manifest: &Manifest,
        live: &Object,
    ) -> Result<Vec<String>> {
        let api = applier.writer.api.clone().dry_run(true);
        let new = loop {
            match api
                .apply::<Object>(
                    &live.key,
                    Precondition::None,
                    &self.finished(manifest, Some(live)).await?,
                )
                .await
            {
                Err(failure) if self.learn(&manifest.id, &failure) => {}
                Err(failure) if failure.class() == Class::Invalid => {
                    return Ok(vec![format!("{REFUSED}: {failure}")]);
                }
                new => break new.map_err(cannot(format!("preview {}", manifest.id)))?,
            }
        };
        let mut fields = changed_fields(&live.to_value(), &new.to_value());
        let is_bookkeeping = |path: &str| {
            [
                "apiVersion",
                "kind",
                "metadata.generation",
                "metadata.resourceVersion",
            ]
            .contains(&path)
        };
        fields.retain(|path| {
            !is_bookkeeping(path)
                && !path.contains("packages.kbind.io/")
                && !path.starts_with("status")
        });
        Ok(fields)
    }
}

/// Makes the fields that kapp has written ours, so that one which leaves the manifest is removed.
async fn inherit(
    applier: &Applier,
    live: &Arc<Object>,
) -> std::result::Result<Arc<Object>, Failure> {
    let label = format!("\"f:{APP_LABEL}\"");
    let mut entries = live.managed_fields.iter();
    let has_ours = live.annotations.get(RENDERED).is_some()
        || entries
            .clone()
            .any(|it| &*it.manager == PACKAGES && it.is_apply());
    let kapp = entries.position(|it| {
        it.subresource.is_none()
            && it
                .fields
                .as_ref()
                .is_some_and(|it| it.get().contains(&label))
    });
    let Some(index) = kapp.filter(|_| !has_ours) else {
        return Ok(live.clone());
    };
    let set = |field, value| json!({"op": "replace", "path": format!("/metadata/managedFields/{index}/{field}"), "value": value});
    applier
        .writer
        .json_patch(
            &**live,
            vec![set("manager", PACKAGES), set("operation", "Apply")],
        )
        .await
        .map(Arc::new)
}

/// Deletes an object, or lets go of one that asks for that. It says whether the object is out of the App.
pub async fn delete(applier: &Applier, id: &Id, live: &Object) -> Result<bool> {
    if is_orphaned(id, live) {
        let patch = json!({"metadata": {"labels": {APP_LABEL: null, "kapp.k14s.io/orphaned": ""}}});
        applier
            .writer
            .patch(live, patch)
            .await
            .map_err(cannot(format!("orphan {id}")))?;
        return Ok(true);
    }
    applier
        .delete(live)
        .await
        .map_err(cannot(format!("delete {id}")))?;
    Ok(!live.is_deleting() && applier.writer.cache.last_read(&live.key).is_none())
}

pub fn is_orphaned(id: &Id, live: &Object) -> bool {
    let is_system =
        ["default", "kube-system", "kube-public", "kube-node-lease"].contains(&id.name.as_str());
    // A misspelt strategy was still meant to keep the object.
    let has_strategy = live
        .annotations
        .get("kapp.k14s.io/delete-strategy")
        .is_some_and(|it| !it.is_empty());
    has_strategy || (id.place.is("", &["Namespace"]) && is_system)
}
