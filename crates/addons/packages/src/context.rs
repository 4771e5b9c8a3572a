//! What all reconciles share: the caches, the renderer, and who depends on which input.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, ServiceAccount};
use kbind_api::names::manager::PACKAGES;
use kbind_api::packages::{App, PackageInstall, PackageRepository};
use kbind_client::{Api, Key, Object};
use kbind_controller::{Cache, Controller, Dependents, Writer, lock};
use kbind_render::Renderer;
use kube::Client;
use tokio::sync::Semaphore;

use crate::catalog::Catalog;

/// How many syncs fetch and template at once, which bounds the memory of a start.
const TURNS: usize = 4;
/// One that takes longer gives up its turn and goes on, so a hanging source holds up no other.
const TURN: Duration = Duration::from_secs(2);
const CONCURRENCY: u16 = 64;
/// The label of the ConfigMap in which kapp records an app.
pub const IS_APP: &str = "kapp.k14s.io/is-app";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    App,
    PackageInstall,
    PackageRepository,
}

/// An object that is reconciled.
pub type Owner = (Kind, Key);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Input {
    Secret,
    ConfigMap,
    ServiceAccount,
}

pub struct Context {
    pub client: Client,
    pub renderer: Renderer,
    pub apps: Writer<App>,
    pub installs: Writer<PackageInstall>,
    pub repositories: Writer<PackageRepository>,
    pub catalog: Catalog,
    pub namespaces: Cache<Object>,
    /// Only their names are kept.
    pub accounts: Cache<Object, ()>,
    /// The names of the ConfigMaps that have the label [`IS_APP`].
    pub records: Cache<Object, ()>,
    pub triggers: Arc<Triggers>,
    turns: Semaphore,
}

pub struct Triggers {
    controllers: [Controller; 3],
    pub dependents: Dependents<(Input, Key), Owner>,
    /// Those whose inputs have changed since they were read.
    stale: Mutex<BTreeSet<Owner>>,
}

impl Context {
    pub fn start(client: &Client, renderer: Renderer, global_namespace: &str) -> Self {
        let apps = Writer::watch_all(Api::of::<App>(client, PACKAGES));
        let installs = Writer::watch_all(Api::of::<PackageInstall>(client, PACKAGES));
        let repositories = Writer::watch_all(Api::of::<PackageRepository>(client, PACKAGES));
        let controllers = [&apps.api, &installs.api, &repositories.api].map(|api| {
            let controller = Controller::new(api)
                .with_concurrency(CONCURRENCY)
                .ignoring_echoes();
            controller.with_rate_limit(20, Duration::from_secs(5))
        });
        let names =
            |api: Api| Cache::<Object>::builder(client, api.query("").metadata_only().essential());
        let records = Api::of::<ConfigMap>(client, PACKAGES).query("").essential();
        Self {
            client: client.clone(),
            renderer,
            catalog: Catalog::start(client, global_namespace),
            namespaces: names(Api::of::<Namespace>(client, PACKAGES)).start(),
            accounts: names(Api::of::<ServiceAccount>(client, PACKAGES))
                .project(drop)
                .start(),
            records: Cache::<Object>::builder(client, records.labels(IS_APP).metadata_only())
                .project(drop)
                .start(),
            triggers: Arc::new(Triggers {
                controllers,
                dependents: Dependents::default(),
                stale: Mutex::default(),
            }),
            turns: Semaphore::new(TURNS),
            apps,
            installs,
            repositories,
        }
    }

    pub async fn synced(&self) {
        tokio::join!(
            self.apps.cache.synced(),
            self.installs.cache.synced(),
            self.repositories.cache.synced(),
            self.catalog.synced(),
            self.namespaces.synced(),
            self.accounts.synced(),
            self.records.synced(),
        );
    }

    pub async fn in_turn<T>(&self, mut work: impl Future<Output = T> + Unpin) -> T {
        let turn = self.turns.acquire().await;
        if let Ok(outcome) = tokio::time::timeout(TURN, &mut work).await {
            return outcome;
        }
        drop(turn);
        work.await
    }
}

impl Triggers {
    pub fn controller(&self, kind: Kind) -> &Controller {
        &self.controllers[kind as usize]
    }

    pub fn enqueue(&self, kind: Kind, key: &Key) {
        self.controller(kind).enqueue(key.clone());
    }

    /// Has an object read its inputs again.
    pub fn make_stale(&self, owner: Owner) {
        self.enqueue(owner.0, &owner.1);
        lock(&self.stale).insert(owner);
    }

    pub fn input_changed(&self, input: Input, key: &Key) {
        self.dependents
            .of(&(input, key.clone()))
            .into_iter()
            .for_each(|owner| self.make_stale(owner));
    }

    pub fn take_stale(&self, owner: &Owner) -> bool {
        lock(&self.stale).remove(owner)
    }

    pub fn forget(&self, owner: &Owner) {
        self.dependents.clear(owner);
        self.take_stale(owner);
    }
}
