//! The ConfigMap in which kapp records an app: its label, and where its objects are.
//!
//! It is widened before the first write of a deploy and narrowed after the last, so a crash loses
//! no object. It keeps kapp's format, so that kapp can take the app back.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kbind_api::names::{digest, fit, manager::PACKAGES};
use kbind_api::packages::{App, Associated, GroupKind};
use kbind_client::{Api, Item, Key, Object, Precondition, Target};
use kbind_controller::{Cache, Lookup};
use kube::Client;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::manifest::{APP_LABEL, Place, group_of, text};
use crate::context::IS_APP;
use crate::error::{Reason, Result, cannot};

const CHANGE_OF: &str = "kapp.k14s.io/app-change-app-label";
const CLUSTER: &str = "(cluster)";
/// kapp lists kinds and namespaces apart, and drops this field when it writes the record.
const PLACES: &str = "kbindPlaces";
const KEPT_CHANGES: usize = 5;

pub struct Record {
    api: Api,
    key: Key,
    /// The ConfigMap as it was read or written.
    stored: Option<Target>,
    spec: Value,
    /// It has had no change yet.
    is_new: bool,
    /// Where objects may be. It is `None` until they have been searched for, if the record is
    /// kapp's or has been lost.
    pub places: Option<BTreeSet<Place>>,
}

impl Record {
    /// The record at `key`, which is the App's name in the namespace of its record.
    /// `local` has the names of the records in this cluster.
    pub async fn read(
        client: &Client,
        key: &Key,
        app: &App,
        local: &Cache<Object, ()>,
    ) -> Result<Self> {
        let api = Api::of::<ConfigMap>(client, PACKAGES);
        let own = key.with_name(&format!("{}.app", key.name));
        let is_current = local
            .status(&key.namespace)
            .is_some_and(|it| it.is_current());
        let may_skip =
            is_current && !app.spec.service_account_name.is_empty() && !app.is_deleting();
        for ending in [".app.apps.k14s.io", ".app", "-ctrl.apps.k14s.io", "-ctrl"] {
            let key = key.with_name(&format!("{}{ending}", key.name));
            if key != own && may_skip && matches!(local.get(&key), Lookup::Absent) {
                continue;
            }
            let found = api
                .get::<Object>(&key)
                .await
                .map_err(cannot(format!("read the record, ConfigMap {own}")))?;
            let Some(found) =
                found.filter(|found| key == own || found.labels.get(IS_APP).is_some())
            else {
                continue;
            };
            let spec: Value =
                serde_json::from_str(text(&found.to_value()["data"]["spec"])).unwrap_or_default();
            if spec["labelKey"] != APP_LABEL || text(&spec["labelValue"]).is_empty() {
                return Reason::DeployFailed.fail(format!(
                    "ConfigMap {key} has the name of this App's record, and is not one"
                ));
            }
            let key = if ending.starts_with('.') { key } else { own };
            let places = Deserialize::deserialize(&spec[PLACES]).ok();
            return Ok(Self {
                api,
                key,
                stored: Some(Target::from(&found)),
                is_new: false,
                spec,
                places,
            });
        }
        let known = shown(app).and_then(|it| Some((it.label.split_once('=')?.1, it)));
        let mut spec = json!({"labelKey": APP_LABEL, "labelValue": known.map_or_else(|| new_id(app), |(id, _)| id.into())});
        if let Some((_, it)) = known {
            spec["usedGKs"] = it
                .group_kinds
                .iter()
                .map(|it| json!({"Group": it.group, "Kind": it.kind}))
                .collect();
            spec["lastChange"] = json!({"namespaces": it.namespaces, "successful": false});
        }
        Ok(Self {
            api,
            key: own,
            stored: None,
            is_new: known.is_none(),
            spec,
            places: known.is_none().then(BTreeSet::new),
        })
    }

    /// The value of the App's label.
    pub fn id(&self) -> &str {
        text(&self.spec["labelValue"])
    }

    pub fn exists(&self) -> bool {
        self.stored.is_some()
    }

    /// Whether no deploy has ever begun.
    pub fn is_blank(&self) -> bool {
        self.is_new && !self.exists()
    }

    /// The kinds that it lists, or `None` for all.
    pub fn kinds(&self) -> Option<Vec<GroupKind>> {
        let kind = |it: &Value| GroupKind {
            group: text(&it["Group"]).into(),
            kind: text(&it["Kind"]).into(),
        };
        Some(self.spec["usedGKs"].as_array()?.iter().map(kind).collect())
    }

    /// The namespaces that it lists, and its own.
    pub fn namespaces(&self) -> BTreeSet<&str> {
        let listed = self.spec["lastChange"]["namespaces"]
            .as_array()
            .into_iter()
            .flatten()
            .map(text);
        listed
            .filter(|name| *name != CLUSTER)
            .chain([&*self.key.namespace])
            .collect()
    }

    /// What the App's status repeats of it.
    pub fn associated(&self) -> Associated {
        let namespaces =
            Deserialize::deserialize(&self.spec["lastChange"]["namespaces"]).unwrap_or_default();
        Associated {
            label: format!("{APP_LABEL}={}", self.id()),
            namespaces,
            group_kinds: self.kinds().unwrap_or_default(),
        }
    }

    fn is_open(&self) -> bool {
        self.exists()
            && self.spec[PLACES].is_array()
            && self.spec["lastChange"]
                .as_object()
                .is_some_and(|it| !it.contains_key("successful"))
    }

    /// Notes that a deploy has begun, which may write in `places`.
    pub async fn begin(
        &mut self,
        places: &BTreeSet<Place>,
        versions: &BTreeSet<&str>,
        description: &str,
        labels: &Labels,
    ) -> Result<()> {
        let mut spec = self.spec.clone();
        if !self.is_open() {
            let now = Timestamp::now().to_string();
            let name = format!("{}-change-{}", fit(&self.key.name, 200), digest(&now, 5));
            spec["lastChangeName"] = name.into();
            spec["lastChange"] = json!({"startedAt": now, "description": description});
        }
        let version = |it: &&str| json!({"Group": group_of(it), "Version": it.rsplit('/').next()});
        let mut used = spec["usedGVs"].as_array().cloned().unwrap_or_default();
        used.extend(
            versions
                .iter()
                .map(version)
                .filter(|it| !used.contains(it))
                .collect::<Vec<_>>(),
        );
        spec["usedGVs"] = used.into();
        self.write(spec, places, labels).await
    }

    /// Notes that the objects are now in `places` alone, and ends the deploy if one has begun.
    pub async fn finish(&mut self, places: &BTreeSet<Place>, labels: &Labels) -> Result<()> {
        let mut spec = self.spec.clone();
        if self.is_open() {
            spec["lastChange"]["finishedAt"] = Timestamp::now().to_string().into();
            spec["lastChange"]["successful"] = true.into();
            let labels = json!({"kapp.k14s.io/is-app-change": "", CHANGE_OF: self.id()});
            let change = json!({"metadata": {"labels": labels}, "data": {"spec": spec["lastChange"].to_string()}});
            let key = self.key.with_name(text(&spec["lastChangeName"]));
            let written = self
                .api
                .apply::<IgnoredAny>(&key, Precondition::None, &change)
                .await;
            written.map_err(cannot(format!("write ConfigMap {key}")))?;
            if !std::mem::take(&mut self.is_new) {
                self.trim(KEPT_CHANGES).await?;
            }
        }
        self.write(spec, places, labels).await
    }

    async fn write(
        &mut self,
        mut spec: Value,
        places: &BTreeSet<Place>,
        labels: &Labels,
    ) -> Result<()> {
        let kinds: BTreeSet<_> = places.iter().map(|it| (&it.group, &it.kind)).collect();
        let namespaces: BTreeSet<_> = places
            .iter()
            .map(|it| {
                if it.namespace.is_empty() {
                    CLUSTER
                } else {
                    &it.namespace
                }
            })
            .collect();
        spec["usedGKs"] = kinds
            .iter()
            .map(|(group, kind)| json!({"Group": group, "Kind": kind}))
            .collect();
        if !spec["lastChange"].is_object() {
            spec["lastChange"] = json!({"successful": true});
        }
        spec["lastChange"]["namespaces"] = json!(namespaces);
        spec[PLACES] = json!(places);
        let former = self.stored.clone().filter(|stored| stored.key != self.key);
        if self.exists() && former.is_none() && spec == self.spec {
            return Ok(());
        }
        let mut labels = json!(labels);
        labels[IS_APP] = "".into();
        let metadata = json!({"labels": labels, "annotations": {"kapp.k14s.io/app-changes-use-app-label": ""}});
        let map = json!({"metadata": metadata, "data": {"spec": spec.to_string()}});
        let expected = self
            .stored
            .clone()
            .filter(|_| former.is_none())
            .map_or(Precondition::Absent, Precondition::Present);
        let written = self.api.apply::<Object>(&self.key, expected, &map).await;
        let written =
            written.map_err(cannot(format!("write the record, ConfigMap {}", self.key)))?;
        (self.stored, self.spec, self.places) =
            (Some(Target::from(&written)), spec, Some(places.clone()));
        match former {
            Some(former) => self.delete(former).await,
            None => Ok(()),
        }
    }

    /// Deletes all but the newest `count` changes.
    async fn trim(&self, count: usize) -> Result<()> {
        let query = self
            .api
            .query(&self.key.namespace)
            .labels(format!("{CHANGE_OF}={}", self.id()))
            .metadata_only();
        let mut changes: Vec<Object> = self
            .api
            .list(&query)
            .await
            .map_err(cannot("list the App's changes"))?;
        changes.sort_by_key(|change| {
            std::cmp::Reverse((
                change.created,
                kbind_client::watch::number(change.version()),
            ))
        });
        for change in changes.iter().skip(count) {
            self.delete(change.into()).await?;
        }
        Ok(())
    }

    pub async fn remove(&mut self) -> Result<()> {
        self.trim(0).await?;
        match self.stored.clone() {
            Some(stored) => self.delete(stored).await,
            None => Ok(()),
        }
    }

    async fn delete(&self, map: Target) -> Result<()> {
        let step = format!("delete ConfigMap {}", map.key);
        self.api
            .delete::<IgnoredAny>(map)
            .await
            .map(drop)
            .map_err(cannot(step))
    }
}

type Labels = BTreeMap<String, String>;

/// What the App's status says of its record.
pub fn shown(app: &App) -> Option<&Associated> {
    Some(
        &app.status
            .as_ref()?
            .deploy
            .as_ref()?
            .kapp
            .as_ref()?
            .associated_resources,
    )
}

/// It looks like kapp's time in nanoseconds, and is the same at every attempt.
fn new_id(app: &App) -> String {
    let seconds = app
        .metadata
        .creation_timestamp
        .as_ref()
        .map_or(0, |time| time.0.as_second());
    let rest = u64::from_str_radix(&digest(app.uid(), 15), 16).unwrap_or_default();
    format!("{seconds}{:09}", rest % 1_000_000_000)
}
