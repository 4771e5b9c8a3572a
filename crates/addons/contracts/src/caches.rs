//! The watches, and which Pactos each change concerns.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{self, Secret};
use kbind_api::contracts::{Pacto, PactoRevision, WorkloadKind};
use kbind_api::names::manager::CONTRACTS;
use kbind_client::{Api, Item, Key, Object, Target};
use kbind_controller::{ALL_NAMESPACES, Cache, Change, Controller, Lookup, Writer};
use kube::Client;

use crate::observed::{RawService, RawWorkload, Service, Workload};

const INPUTS: &str = "inputs";
/// The index of revisions by the key of their Pacto.
pub const BY_PACTO: &str = "pacto";

pub struct Caches {
    pub pactos: Writer<Pacto>,
    pub revisions: Writer<PactoRevision, Revision>,
    pub services: Cache<RawService, Service>,
    /// In the order of [`WorkloadKind`].
    workloads: [Cache<RawWorkload, Workload>; 5],
    /// Only each one's resourceVersion. A pull secret is read when it is used.
    pub secrets: Cache<Object, String>,
}

pub struct Revision {
    pub target: Target,
    pub is_resolved: bool,
    pacto: String,
}

/// The reason of a check whose [`Observation`] is an error.
pub const OBSERVATION_FAILED: &str = "ObservationFailed";

/// An object, its absence, or why neither is known.
pub type Observation<T> = Result<Option<Arc<T>>, String>;

pub fn observe<K, T>(cache: &Cache<K, T>, key: &Key) -> Observation<T> {
    match (cache.watch_error(&key.namespace), cache.get(key)) {
        (Some(failure), _) => Err(failure.to_string()),
        (None, Lookup::Unknown) => Err("it has not been listed yet".into()),
        (None, Lookup::Unreadable) => Err("it cannot be parsed".into()),
        (None, found) => Ok(found.present()),
    }
}

fn input(kind: &str, key: &Key) -> String {
    format!("{kind} {key}")
}

fn inputs(key: &Key, pacto: &Pacto) -> Vec<String> {
    let spec = &pacto.spec;
    let workload = spec
        .workload()
        .map(|(kind, name)| input(&format!("{kind:?}"), &key.with_name(name)));
    let service = spec
        .service()
        .map(|name| input("Service", &key.with_name(name)));
    let secret = Some(&spec.contract_ref.pull_secret_ref).filter(|name| !name.is_empty());
    let secret = secret.map(|name| input("Secret", &key.with_name(name)));
    [workload, service, secret].into_iter().flatten().collect()
}

impl Caches {
    pub fn start(client: &Client) -> Self {
        // Without one of these, the service still reports Unknown for the Pactos that need it.
        let all = |api: Api| api.query(ALL_NAMESPACES);
        let (api, revisions_api) = (
            Api::of::<Pacto>(client, CONTRACTS),
            Api::of::<PactoRevision>(client, CONTRACTS),
        );
        let pactos =
            Cache::builder(client, all(api.clone()).essential()).project(|mut pacto: Pacto| {
                pacto.metadata.managed_fields = None;
                pacto
            });
        let revisions = Cache::builder(client, all(revisions_api.clone()).essential()).project(
            |revision: PactoRevision| Revision {
                target: Target::from(&revision),
                is_resolved: revision.status.is_some_and(|it| it.resolved),
                pacto: revision.spec.pacto_ref,
            },
        );
        let workloads = [
            (
                WorkloadKind::Deployment,
                Api::of::<Deployment>(client, CONTRACTS),
            ),
            (
                WorkloadKind::StatefulSet,
                Api::of::<StatefulSet>(client, CONTRACTS),
            ),
            (
                WorkloadKind::ReplicaSet,
                Api::of::<ReplicaSet>(client, CONTRACTS),
            ),
            (WorkloadKind::Job, Api::of::<Job>(client, CONTRACTS)),
            (WorkloadKind::CronJob, Api::of::<CronJob>(client, CONTRACTS)),
        ];
        let secrets = Cache::builder(
            client,
            all(Api::of::<Secret>(client, CONTRACTS)).metadata_only(),
        );
        Self {
            pactos: Writer::new(api, pactos.index(INPUTS, inputs).start()),
            revisions: Writer::new(
                revisions_api,
                revisions
                    .index(BY_PACTO, |key, it| [key.with_name(&it.pacto).to_string()])
                    .start(),
            ),
            services: Cache::builder(client, all(Api::of::<v1::Service>(client, CONTRACTS)))
                .project(Service::of)
                .start(),
            workloads: workloads.map(|(kind, api)| {
                Cache::builder(client, all(api))
                    .project(move |raw| Workload::of(kind, raw))
                    .start()
            }),
            secrets: secrets
                .project(|secret: Object| secret.version().to_owned())
                .start(),
        }
    }

    pub fn workloads(&self, kind: WorkloadKind) -> &Cache<RawWorkload, Workload> {
        &self.workloads[kind as usize]
    }

    /// Waits until each watch has listed, or one that is not essential keeps failing.
    pub async fn settled(&self) {
        async fn settled<K, T>(cache: &Cache<K, T>) {
            cache
                .wait_for(|| {
                    cache
                        .status(ALL_NAMESPACES)
                        .filter(|it| it.is_synced || it.error.is_some())
                })
                .await;
        }
        tokio::join!(
            self.pactos.cache.synced(),
            self.revisions.cache.synced(),
            settled(&self.services),
            settled(&self.secrets)
        );
        for cache in &self.workloads {
            settled(cache).await;
        }
    }

    pub fn subscribe(&self, controller: &Controller) {
        use WorkloadKind::{CronJob, Deployment, Job, ReplicaSet, StatefulSet};
        self.wake_users(&self.services, "Service".into(), controller);
        self.wake_users(&self.secrets, "Secret".into(), controller);
        for kind in [Deployment, StatefulSet, ReplicaSet, Job, CronJob] {
            self.wake_users(self.workloads(kind), format!("{kind:?}"), controller);
        }
        let controller = controller.clone();
        self.revisions.cache.subscribe(move |change| {
            if let Change::Object {
                key,
                old: Some(old),
                ..
            } = change
            {
                controller.enqueue(key.with_name(&old.pacto));
            }
        });
    }

    fn wake_users<K, T: PartialEq>(
        &self,
        cache: &Cache<K, T>,
        kind: String,
        controller: &Controller,
    ) {
        let (pactos, controller) = (self.pactos.cache.clone(), controller.clone());
        cache.subscribe(move |change| {
            let users = match (change, change.key()) {
                (
                    Change::Object {
                        old: Some(old),
                        new: Some(new),
                        ..
                    },
                    _,
                ) if old == new => Vec::new(),
                (Change::Relisted(_), _) => Vec::new(),
                (_, Some(key)) => pactos.by_index(INPUTS, &input(&kind, key)),
                (_, None) => pactos.all(),
            };
            for pacto in users {
                controller.enqueue(pacto.key());
            }
        });
    }
}
