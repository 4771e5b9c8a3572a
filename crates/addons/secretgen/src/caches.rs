//! What is watched, and whose reconcile each change brings.
//!
//! A reconcile reads its objects live, so little more than names is kept, whatever an object holds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use kbind_api::names::manager::SECRETGEN;
use kbind_api::secretgen::IMAGE_PULL_SECRET;
use kbind_client::watch::Event;
use kbind_client::{Api, Key, Object};
use kbind_controller::{
    ALL_NAMESPACES, Cache, Change, Controller, Dependents, Priority, Queue, RepairLog, Watch,
    Writer,
};
use kube::Client;

use crate::audience::Audience;
use crate::kind::{Kind, Request};

/// The largest spec of a SecretExport that is kept. A larger one is read when it is needed.
const MAX_KEPT: usize = 2 << 10;
/// SecretTemplates that feed each other could rewrite their Secrets for ever, so an object gets at
/// most [`RECONCILES_PER_WINDOW`] in this time.
const WINDOW: Duration = Duration::from_secs(5);
const RECONCILES_PER_WINDOW: u32 = 20;

/// What is kept of an object of one of our kinds.
pub struct Row {
    pub key: Key,
    /// Only a small, valid SecretExport has one.
    pub audience: Option<Audience>,
}

impl Row {
    fn of(kind: Kind, object: Object) -> Self {
        let is_kept = kind == Kind::Export
            && object
                .field("spec")
                .is_some_and(|spec| spec.len() <= MAX_KEPT);
        Self {
            audience: is_kept.then(|| Audience::of(&object).ok()).flatten(),
            key: object.key,
        }
    }
}

/// Something that a reconcile may depend on.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Input {
    Secret(Key),
    Namespace(Key),
    Export(Key),
    AnyExport,
}

pub struct Caches {
    pub triggers: Arc<Triggers>,
    pub repairs: RepairLog<Request>,
    writers: BTreeMap<Kind, Writer<Object, Row>>,
    watches: [Watch; 2],
}

impl Caches {
    pub fn start(client: &Client) -> Self {
        let triggers = Arc::new(Triggers::new(client));
        let writer = |kind: Kind| {
            let (api, triggers) = (kind.api(client), triggers.clone());
            let mut query = api.query(ALL_NAMESPACES).essential();
            query.metadata_only = kind != Kind::Export;
            let cache = Cache::builder(client, query)
                .project(move |object| Row::of(kind, object))
                .on_change(move |change| triggers.object_changed(kind, change))
                .start();
            (kind, Writer::new(api, cache))
        };
        let watch = |api: Api, tell: fn(&Triggers, Event<Object>)| {
            let (query, triggers) = (api.query(ALL_NAMESPACES).metadata_only(), triggers.clone());
            Watch::start(client, query.essential(), move |event, _| {
                tell(&triggers, event);
            })
        };
        Self {
            writers: Kind::CUSTOM.map(writer).into(),
            watches: [
                watch(Kind::PullSecret.api(client), Triggers::secret_changed),
                watch(
                    Api::of::<Namespace>(client, SECRETGEN),
                    Triggers::namespace_changed,
                ),
            ],
            repairs: RepairLog::default(),
            triggers,
        }
    }

    /// Waits until every watch has listed.
    pub async fn synced(&self) {
        for writer in self.writers.values() {
            writer.cache.synced().await;
        }
        for watch in &self.watches {
            watch.synced().await;
        }
    }

    /// `kind` is one of [`Kind::CUSTOM`].
    pub fn writer(&self, kind: Kind) -> &Writer<Object, Row> {
        &self.writers[&kind]
    }
}

/// Turns changes into reconciles.
pub struct Triggers {
    /// Each kind has its own, so that slow key generation holds up no password.
    pub controllers: BTreeMap<Kind, Controller>,
    pub pull_secrets: Queue<Key>,
    pub dependents: Dependents<Input, Request>,
}

impl Triggers {
    fn new(client: &Client) -> Self {
        let controller = |kind: Kind| {
            let makes_keys = matches!(kind, Kind::Certificate | Kind::RsaKey | Kind::SshKey);
            let controller = Controller::new(&kind.api(client))
                .with_concurrency(if makes_keys { 4 } else { 8 })
                .with_rate_limit(RECONCILES_PER_WINDOW, WINDOW)
                .ignoring_echoes();
            (kind, controller)
        };
        Self {
            controllers: Kind::CUSTOM.map(controller).into(),
            pull_secrets: Queue::default().with_rate_limit(RECONCILES_PER_WINDOW, WINDOW),
            dependents: Dependents::default(),
        }
    }

    fn enqueue(&self, request: Request) {
        // The reconcile records its inputs anew, and an object that has gone gets no reconcile.
        self.dependents.clear(&request);
        match self.controllers.get(&request.kind) {
            Some(controller) => controller.enqueue(request.key),
            None => self.pull_secrets.add(
                request.key.clone(),
                &request.key.namespace,
                Priority::Normal,
            ),
        }
    }

    fn changed(&self, input: &Input) {
        self.dependents
            .of(input)
            .into_iter()
            .for_each(|request| self.enqueue(request));
    }

    fn object_changed(&self, kind: Kind, change: &Change<Row>) {
        if let Change::Object { key, new: None, .. } = change {
            self.enqueue(Request {
                kind,
                key: key.clone(),
            });
        }
        if let Some(key) = change.key().filter(|_| kind == Kind::Export) {
            self.changed(&Input::Export(key.clone()));
            self.changed(&Input::AnyExport);
        }
    }

    fn secret_changed(&self, event: Event<Object>) {
        let (may_be_pull_secret, key) = match event {
            Event::Applied(secret) | Event::Deleted(secret) => (
                secret.annotations.get(IMAGE_PULL_SECRET).is_some(),
                secret.key,
            ),
            Event::Unreadable(key) | Event::UnreadableDeleted(key) => (true, key),
            // A list does not say which Secrets went.
            Event::Listed(_) => {
                return self
                    .dependents
                    .all()
                    .into_iter()
                    .for_each(|request| self.enqueue(request));
            }
            _ => return,
        };
        self.changed(&Input::Secret(key.clone()));
        if may_be_pull_secret {
            self.enqueue(Request {
                kind: Kind::PullSecret,
                key,
            });
        }
    }

    fn namespace_changed(&self, event: Event<Object>) {
        if let Event::Applied(Object { key, .. }) | Event::Unreadable(key) = event {
            self.changed(&Input::Namespace(key));
        }
    }
}
