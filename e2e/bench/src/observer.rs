//! A watch that says when something has arrived.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use kbind_client::watch::{self, Event, Query};
use kbind_e2e::{Context, Result};
use serde::Deserialize;
use tokio::{sync::watch as channel, task::JoinSet, time::Instant};

use crate::client::Client;

/// A wait fails when the watch has been silent for this long.
const STALLED: Duration = Duration::from_mins(2);

#[derive(Deserialize)]
struct Item {
    metadata: Metadata,
    #[serde(default)]
    spec: Part,
    #[serde(default)]
    status: Part,
    #[serde(default)]
    data: Data,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Data {
    mark: String,
}

#[derive(Deserialize)]
struct Metadata {
    uid: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Part {
    mark: u64,
    conditions: Vec<Condition>,
    #[serde(rename = "templateRevision")]
    revision: u64,
    #[serde(rename = "contractStatus")]
    compliance: String,
}

#[derive(Deserialize)]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
}

#[derive(Default)]
pub struct Seen {
    watching: bool,
    /// By UID.
    pub objects: HashSet<String>,
    pub ready: HashSet<String>,
    /// Those whose spec has a mark.
    pub edited: HashSet<String>,
    /// By the revision of a Template, those that have been Ready on it.
    pub ready_on: HashMap<u64, HashSet<String>>,
    /// The highest marks so far.
    pub spec: u64,
    pub status: u64,
    /// The last mark in a Secret, in base64.
    pub data: String,
}

impl Seen {
    fn take(&mut self, event: Event<Item>) {
        match event {
            Event::Applied(item) => {
                self.spec = self.spec.max(item.spec.mark);
                self.status = self.status.max(item.status.mark);
                self.data = item.data.mark;
                let mut conditions = item.status.conditions.iter();
                if item.status.compliance == "Compliant"
                    || conditions.any(|found| {
                        matches!(&*found.kind, "Ready" | "ReconcileSucceeded")
                            && found.status == "True"
                    })
                {
                    self.ready.insert(item.metadata.uid.clone());
                    if item.status.revision > 0 {
                        self.ready_on
                            .entry(item.status.revision)
                            .or_default()
                            .insert(item.metadata.uid.clone());
                    }
                }
                if item.spec.mark > 0 {
                    self.edited.insert(item.metadata.uid.clone());
                }
                self.objects.insert(item.metadata.uid);
            }
            Event::Deleted(item) => drop(self.objects.remove(&item.metadata.uid)),
            Event::Watching => self.watching = true,
            _ => {}
        }
    }
}

pub struct Observer {
    collection: String,
    seen: channel::Receiver<Seen>,
    _watch: JoinSet<std::convert::Infallible>,
}

impl Observer {
    pub async fn start(client: &Client, collection: String) -> Result<Self> {
        Self::selecting(client, collection, "").await
    }

    /// Of the objects that match a field selector.
    pub async fn selecting(client: &Client, collection: String, fields: &str) -> Result<Self> {
        let query = Query {
            fields: fields.into(),
            ..Query::new(&collection)
        };
        let (sender, seen) = channel::channel(Seen::default());
        let sink = move |event| sender.send_modify(|seen| seen.take(event));
        let mut watch = JoinSet::new();
        watch.spawn(watch::run(client.0.clone(), query, sink));
        let observer = Self {
            collection,
            seen,
            _watch: watch,
        };
        observer.until(|seen| seen.watching).await?;
        Ok(observer)
    }

    /// The time at which `check` came to hold.
    pub async fn until(&self, check: impl Fn(&Seen) -> bool) -> Result<Instant> {
        self.until_within(STALLED, check).await
    }

    /// The same, where the watch may be silent for as long as `silence`.
    pub async fn until_within(
        &self,
        silence: Duration,
        check: impl Fn(&Seen) -> bool,
    ) -> Result<Instant> {
        let mut seen = self.seen.clone();
        while !check(&seen.borrow_and_update()) {
            let changed = tokio::time::timeout(silence, seen.changed()).await;
            changed.with_context(|| {
                let Seen { objects, ready, .. } = &*self.seen.borrow();
                let (path, objects, ready) = (&self.collection, objects.len(), ready.len());
                format!("{path} has stalled at {objects} objects, {ready} of them Ready")
            })??;
        }
        Ok(Instant::now())
    }
}
