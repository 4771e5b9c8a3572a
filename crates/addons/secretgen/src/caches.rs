//! What the watches know, and whom each change wakes.
//!
//! A job names each [`Topic`] before it reads it, so no change falls between the read and the rest.
//! Passes read their objects live, so little more than names is kept, whatever an object holds.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures::future::join_all;
use kbind_client::watch::{self, Event, Query};
use kbind_controller::Repairs;
use kube::Client;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use tokio::sync::Notify;

use crate::job::{Job, Kind, Name};
use crate::queue::Queue;
use crate::share::Audience;

/// The seven kinds, Secrets and Namespaces.
const WATCHES: usize = Kind::CUSTOM.len() + 2;
/// The largest spec of a SecretExport that is kept. A larger one is read when it is needed.
const MAX_KEPT: usize = 2 << 10;

/// All that is parsed of a watched object.
#[derive(Deserialize)]
struct Watched {
    metadata: Metadata,
    spec: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    resource_version: String,
    annotations: Annotations,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "secretgen.carvel.dev/image-pull-secret")]
    pull_secret: Option<IgnoredAny>,
    #[serde(rename = "secretgen.carvel.dev/weight")]
    weight: Option<String>,
}

impl Watched {
    fn name(&self) -> Name {
        Name::new(&self.metadata.namespace, &self.metadata.name)
    }
}

/// What is kept of an object of one of our kinds.
#[derive(Default)]
struct Entry {
    version: String,
    /// Of a small, valid SecretExport.
    audience: Option<Rc<Audience>>,
}

impl Entry {
    fn of(kind: Kind, object: Watched) -> Self {
        let weight = object.metadata.annotations.weight.as_deref();
        let audience = object
            .spec
            .filter(|spec| kind == Kind::Export && spec.get().len() <= MAX_KEPT)
            .and_then(|spec| Audience::new(serde_json::from_str(spec.get()).ok()?, weight).ok());
        Self {
            version: object.metadata.resource_version,
            audience: audience.map(Rc::new),
        }
    }
}

/// The last write of a job's Secret.
#[derive(Clone, Default)]
pub struct Written {
    /// A digest of what it was meant to do. To do the same again is a repair.
    pub intent: String,
    pub repairs: Repairs,
}

/// Something that a job may depend on.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Secret(Name),
    Namespace(String),
    Export(Name),
    AnyExport,
}

pub struct Cache {
    queue: Queue,
    objects: RefCell<BTreeMap<Kind, BTreeMap<Name, Entry>>>,
    pub written: RefCell<BTreeMap<Job, Written>>,
    readers: RefCell<BTreeMap<Topic, BTreeSet<Job>>>,
    topics: RefCell<BTreeMap<Job, BTreeSet<Topic>>>,
    lists: Cell<usize>,
    all_listed: Notify,
}

impl Cache {
    pub fn new(queue: Queue) -> Self {
        Self {
            queue,
            objects: RefCell::default(),
            written: RefCell::default(),
            readers: RefCell::default(),
            topics: RefCell::default(),
            lists: Cell::default(),
            all_listed: Notify::new(),
        }
    }

    pub fn has(&self, kind: Kind, at: &Name) -> bool {
        let objects = self.objects.borrow();
        objects.get(&kind).is_some_and(|all| all.contains_key(at))
    }

    /// Every SecretExport, with its audience unless that has to be read.
    pub fn exports(&self) -> Vec<(Name, Option<Rc<Audience>>)> {
        let objects = self.objects.borrow();
        let exports = objects.get(&Kind::Export).into_iter().flatten();
        exports
            .map(|(at, entry)| (at.clone(), entry.audience.clone()))
            .collect()
    }

    /// Takes the version that our own write made of `old`, so that its echo wakes nothing.
    pub fn advance(&self, job: &Job, old: &str, new: &str) {
        let mut objects = self.objects.borrow_mut();
        let entry = objects.entry(job.kind).or_default().get_mut(&job.at);
        if let Some(entry) = entry.filter(|entry| entry.version == old) {
            new.clone_into(&mut entry.version);
        }
    }

    /// From now on, a change of `topic` wakes `job`.
    pub fn depend(&self, job: &Job, topic: Topic) {
        let (mut readers, mut topics) = (self.readers.borrow_mut(), self.topics.borrow_mut());
        readers
            .entry(topic.clone())
            .or_default()
            .insert(job.clone());
        topics.entry(job.clone()).or_default().insert(topic);
    }

    /// Ends all that [`depend`](Self::depend) began for `job`.
    pub fn forget(&self, job: &Job) {
        let mut readers = self.readers.borrow_mut();
        for topic in self.topics.borrow_mut().remove(job).unwrap_or_default() {
            if let Some(jobs) = readers.get_mut(&topic)
                && jobs.remove(job)
                && jobs.is_empty()
            {
                readers.remove(&topic);
            }
        }
    }

    /// The job's object is gone.
    pub fn retire(&self, job: &Job) {
        self.forget(job);
        self.written.borrow_mut().remove(job);
    }

    fn changed(&self, topic: &Topic) {
        for job in self.readers.borrow().get(topic).into_iter().flatten() {
            self.queue.wake(job.clone());
        }
    }

    /// Waits until every watch has listed.
    pub async fn listed(&self) {
        self.all_listed.notified().await;
    }

    /// Runs the watches, for ever.
    pub async fn fill(&self, client: &Client) {
        tokio::join!(
            join_all(Kind::CUSTOM.map(|kind| self.follow_kind(client, kind))),
            self.follow_secrets(client),
            self.follow_namespaces(client)
        );
    }

    async fn follow(&self, client: &Client, query: Query, mut sink: impl FnMut(Event<Watched>)) {
        let (path, mut listed) = (query.path.clone(), false);
        watch::run(client.clone(), query.essential(), |event| {
            match &event {
                Event::Failed(failure) => tracing::warn!(path, "cannot watch: {failure}"),
                Event::Listed(_) if !std::mem::replace(&mut listed, true) => {
                    self.lists.update(|lists| lists + 1);
                    if self.lists.get() == WATCHES {
                        self.all_listed.notify_one();
                    }
                }
                _ => {}
            }
            sink(event);
        })
        .await;
    }

    async fn follow_kind(&self, client: &Client, kind: Kind) {
        let store = |at: Name, new: Option<Entry>| {
            let mut objects = self.objects.borrow_mut();
            let objects = objects.entry(kind).or_default();
            let version = new.as_ref().map(|new| new.version.clone());
            let old = match new {
                Some(new) => objects.insert(at.clone(), new),
                None => objects.remove(&at),
            };
            if old.map(|old| old.version) == version && version.as_deref() != Some("") {
                return;
            }
            if kind == Kind::Export {
                self.changed(&Topic::Export(at.clone()));
                self.changed(&Topic::AnyExport);
            }
            self.queue.wake(Job { kind, at });
        };
        let mut unseen = BTreeSet::new();
        let sink = |event: Event<Watched>| match event {
            Event::Listing => {
                let objects = self.objects.borrow();
                let names = objects.get(&kind).into_iter().flat_map(BTreeMap::keys);
                unseen = names.cloned().collect();
            }
            Event::Applied(object) => {
                let at = object.name();
                unseen.remove(&at);
                store(at, Some(Entry::of(kind, object)));
            }
            Event::Deleted(object) => store(object.name(), None),
            Event::Unreadable(object) => {
                let at = Name::new(&object.namespace, &object.name);
                unseen.remove(&at);
                store(at, Some(Entry::default()));
            }
            Event::UnreadableDeleted(object) => {
                store(Name::new(&object.namespace, &object.name), None);
            }
            Event::Listed(_) => {
                for at in std::mem::take(&mut unseen) {
                    store(at, None);
                }
            }
            Event::Watching | Event::Failed(_) => {}
        };
        let query = Query {
            metadata_only: kind != Kind::Export,
            ..Query::new(kind.collection())
        };
        self.follow(client, query, sink).await;
    }

    async fn follow_secrets(&self, client: &Client) {
        let changed = |at: Name, is_pull_secret| {
            self.changed(&Topic::Secret(at.clone()));
            if is_pull_secret {
                let kind = Kind::PullSecret;
                self.queue.wake(Job { kind, at });
            }
        };
        let sink = |event: Event<Watched>| match event {
            Event::Applied(secret) | Event::Deleted(secret) => {
                changed(
                    secret.name(),
                    secret.metadata.annotations.pull_secret.is_some(),
                );
            }
            Event::Unreadable(secret) | Event::UnreadableDeleted(secret) => {
                changed(Name::new(&secret.namespace, &secret.name), true);
            }
            // A list does not say which Secrets went.
            Event::Listed(_) => {
                for job in self.topics.borrow().keys() {
                    self.queue.wake(job.clone());
                }
            }
            _ => {}
        };
        self.follow(client, metadata_of(Kind::PullSecret.collection()), sink)
            .await;
    }

    async fn follow_namespaces(&self, client: &Client) {
        let sink = |event: Event<Watched>| match event {
            Event::Applied(namespace) => self.changed(&Topic::Namespace(namespace.metadata.name)),
            Event::Unreadable(namespace) => {
                self.changed(&Topic::Namespace(namespace.name.to_string()));
            }
            _ => {}
        };
        self.follow(client, metadata_of("/api/v1/namespaces"), sink)
            .await;
    }
}

fn metadata_of(path: impl Into<String>) -> Query {
    Query {
        metadata_only: true,
        ..Query::new(path)
    }
}
