//! All that the agent watches but the bound objects. Each change queues the bindings that it concerns.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{self as core, Secret};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kbind_api::core::{Binding, ClusterBinding, Connection};
use kbind_api::names::{annotation, label};
use kbind_api::tunnel::{AGENT, TOKENS_SECRET};
use kbind_client::{Api, Key, Object};
use kbind_controller::apply::{Applier, Marks};
use kbind_controller::{ALL_NAMESPACES, Cache, Change, Priority, Queue, Writer};
use kbind_service::Service;

use super::manifests::{self, binding_of};
use super::pods::Pods;
use crate::sources::{Apis, Trigger, on_difference};

/// The index of our Services and EndpointSlices by the key of their binding.
pub const BY_BINDING: &str = "binding";
/// The index of our EndpointSlices by the agent's ports that they name.
pub const BY_PORT: &str = "port";
const MARKS: Marks = Marks {
    manager: AGENT,
    label: label::TUNNEL,
    hash_annotation: annotation::TUNNEL_HASH,
};

pub struct Caches {
    /// The keys of bindings.
    pub queue: Queue<Key>,
    /// ClusterBindings and Bindings, both as the type [`Binding`]. One with no rule for Services
    /// counts as absent.
    bindings: [Writer<Binding>; 2],
    pub connections: Cache<Connection>,
    tokens: Cache<Secret>,
    pub apis: Apis,
    pub pods: Arc<Pods>,
    pub services: Applier,
    pub slices: Applier,
}

impl Caches {
    pub fn start(service: &Service) -> Arc<Self> {
        let client = &service.client;
        let bindings = [
            Api::of::<ClusterBinding>(client, AGENT),
            Api::of::<Binding>(client, AGENT),
        ];
        let bindings = bindings.map(|api| {
            let cache = Cache::builder(client, api.query(ALL_NAMESPACES).essential())
                .filter_project(|binding: Binding| {
                    (!binding.spec.services.is_empty()).then_some(binding)
                });
            Writer::new(api, cache.start())
        });
        let ours = [
            Api::of::<core::Service>(client, AGENT),
            Api::of::<EndpointSlice>(client, AGENT),
        ];
        let [services, slices] = ours.map(|api| {
            let query = api.query(ALL_NAMESPACES).labels(label::TUNNEL).essential();
            let cache = Cache::builder(client, query)
                .index(BY_BINDING, |_, object| {
                    binding_of(object).map(|key| key.to_string())
                })
                .index(BY_PORT, |_, object| {
                    manifests::agent_ports(object)
                        .into_values()
                        .map(|port| port.to_string())
                });
            Applier::new(Writer::new(api, cache.start()), MARKS)
        });
        let connections = Api::of::<Connection>(client, AGENT).query(ALL_NAMESPACES);
        let connections = Cache::builder(client, connections.essential()).project(
            |mut connection: Connection| {
                connection.metadata.managed_fields = None;
                connection
            },
        );
        let tokens = Api::of::<Secret>(client, AGENT).query(&service.namespace);
        let tokens = tokens.fields(format!("metadata.name={TOKENS_SECRET}"));
        let caches = Arc::new(Self {
            queue: Queue::default(),
            bindings,
            connections: connections.start(),
            tokens: Cache::builder(client, tokens.essential()).start(),
            apis: Apis::watch(client, ""),
            pods: Arc::new(Pods::watch(service)),
            services,
            slices,
        });
        caches.subscribe();
        caches
    }

    fn subscribe(self: &Arc<Self>) {
        let this = self.clone();
        let all: Trigger = Arc::new(move || this.enqueue_all());
        self.apis.crds.subscribe(on_difference(all.clone()));
        self.pods.on_agent_change(all.clone());
        self.tokens.subscribe(move |_| all());
        let this = self.clone();
        self.connections.subscribe(move |change| {
            let name = change.key().map(|key| &*key.name);
            this.enqueue_where(|binding| {
                name.is_none_or(|it| it == binding.spec.connection_ref.name)
            });
        });
        for Writer { cache, .. } in &self.bindings {
            let this = self.clone();
            cache.subscribe(move |change| match change.key() {
                Some(key) => this.enqueue(key.clone()),
                None => this.enqueue_all(),
            });
        }
        for applier in [&self.services, &self.slices] {
            let this = self.clone();
            applier.writer.cache.subscribe(move |change| {
                change
                    .objects()
                    .filter_map(|it| binding_of(it))
                    .for_each(|key| this.enqueue(key));
                // Another binding may have been waiting for that name.
                if let Change::Object { key, new: None, .. } = change {
                    let reaches = |own: &String| *own == *key.namespace;
                    this.enqueue_where(|binding| binding.metadata.namespace.iter().all(reaches));
                }
            });
        }
    }

    pub async fn synced(&self) {
        for Writer { cache, .. } in &self.bindings {
            cache.synced().await;
        }
        self.connections.synced().await;
        self.tokens.synced().await;
        self.apis.crds.synced().await;
        self.pods.synced().await;
        self.services.writer.cache.synced().await;
        self.slices.writer.cache.synced().await;
    }

    pub fn bindings(&self, key: &Key) -> &Writer<Binding> {
        &self.bindings[usize::from(!key.namespace.is_empty())]
    }

    pub fn binding_keys(&self) -> Vec<Key> {
        let caches = self.bindings.iter().map(|writer| &writer.cache);
        caches
            .flat_map(|cache| cache.keys(ALL_NAMESPACES))
            .collect()
    }

    pub fn token(&self, connection: &Connection) -> Option<String> {
        let secret = self.tokens.all().pop()?;
        let token = secret
            .data
            .as_ref()?
            .get(&connection.spec.kubeconfig_secret_ref.name)?;
        String::from_utf8(token.0.clone()).ok()
    }

    pub fn trigger(&self, key: &Key) -> Trigger {
        let (queue, key, group) = (self.queue.clone(), key.clone(), Arc::from(key.to_string()));
        Arc::new(move || queue.add(key.clone(), &group, Priority::Normal))
    }

    fn enqueue(&self, key: Key) {
        let group = key.to_string().into();
        self.queue.add(key, &group, Priority::Normal);
    }

    fn enqueue_where(&self, is_concerned: impl Fn(&Binding) -> bool) {
        let all = self.bindings.iter().flat_map(|writer| writer.cache.all());
        for binding in all.filter(|binding| is_concerned(binding)) {
            self.enqueue(Key::from(&binding.metadata));
        }
    }

    /// Queues every binding, and those that are gone and have left a Service behind.
    pub fn enqueue_all(&self) {
        self.enqueue_where(|_| true);
        let left: Vec<Arc<Object>> = self.services.writer.cache.all();
        left.iter()
            .filter_map(|it| binding_of(it))
            .for_each(|key| self.enqueue(key));
    }
}
