//! The cluster's pods: which of them a connection comes from, and which of them are agents.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1 as core;
use kbind_api::tunnel::AGENT;
use kbind_client::{Api, Item, Object};
use kbind_controller::{ALL_NAMESPACES, Cache, Change};
use kbind_service::Service;
use serde::Deserialize;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::sources::Trigger;

/// How long a connection waits for its pod to show. A pod runs before its status has its address.
const NEW_POD: Duration = Duration::from_secs(3);
/// How many connections may wait like that.
const MAX_WAITING: usize = 512;
const BY_ADDRESS: &str = "address";
const AGENTS: &str = "agents";

#[derive(PartialEq)]
pub struct Pod {
    namespace: Arc<str>,
    pub addresses: Vec<IpAddr>,
    has_host_network: bool,
    /// It is set for the pods of this Deployment.
    pub agent: Option<Replica>,
}

#[derive(PartialEq)]
pub struct Replica {
    pub is_ready: bool,
    pub is_terminating: bool,
}

impl Pod {
    fn new(pod: &Object, own_namespace: &str) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Spec {
            host_network: bool,
        }
        let spec: Spec = pod.parse_field("spec").unwrap_or_default();
        let status: core::PodStatus = pod.parse_status().unwrap_or_default();
        let addresses = status.pod_ips.into_iter().flatten();
        let is_agent = pod.namespace() == own_namespace
            && pod.labels.get("app.kubernetes.io/name") == Some(AGENT);
        let mut conditions = status.conditions.iter().flatten();
        Self {
            namespace: pod.key.namespace.clone(),
            addresses: addresses.filter_map(|it| it.ip.parse().ok()).collect(),
            has_host_network: spec.host_network,
            agent: is_agent.then(|| Replica {
                is_ready: conditions.any(|it| it.type_ == "Ready" && it.status == "True"),
                is_terminating: pod.is_deleting(),
            }),
        }
    }
}

pub struct Pods {
    cache: Cache<Object, Pod>,
    waiting: Semaphore,
}

impl Pods {
    pub fn watch(service: &Service) -> Self {
        let query = Api::of::<core::Pod>(&service.client, AGENT).query(ALL_NAMESPACES);
        // A pod that has ended keeps an address in its status that another may have by now.
        let query = query.fields("status.phase!=Succeeded,status.phase!=Failed");
        let own_namespace = service.namespace.clone();
        let cache = Cache::builder(&service.client, query.essential())
            .project(move |pod| Pod::new(&pod, &own_namespace))
            .index(BY_ADDRESS, |_, pod| {
                pod.addresses
                    .iter()
                    .map(ToString::to_string)
                    .collect::<Vec<_>>()
            })
            .index(AGENTS, |_, pod| pod.agent.as_ref().map(|_| String::new()));
        Self {
            cache: cache.start(),
            waiting: Semaphore::new(MAX_WAITING),
        }
    }

    pub async fn synced(&self) {
        self.cache.synced().await;
    }

    pub fn agents(&self) -> Vec<Arc<Pod>> {
        self.cache.by_index(AGENTS, "")
    }

    pub fn on_agent_change(&self, trigger: Trigger) {
        self.cache.subscribe(move |change: &Change<Pod>| {
            if change.objects().any(|pod| pod.agent.is_some()) {
                trigger();
            }
        });
    }

    /// Whether pods have this address, and none of them is in this namespace.
    pub fn is_elsewhere(&self, address: IpAddr, namespace: &str) -> bool {
        let pods = self.cache.by_index(BY_ADDRESS, &address.to_string());
        !pods.is_empty() && pods.iter().all(|pod| *pod.namespace != *namespace)
    }

    /// The namespace of the pod that has this address, or why it is not trusted.
    pub async fn namespace_of(&self, address: IpAddr) -> Result<Arc<str>, &'static str> {
        let address = address.to_string();
        let look = || {
            let pods = self.cache.by_index(BY_ADDRESS, &address);
            if pods.iter().any(|pod| pod.has_host_network) {
                return Some(Err(
                    "that is the address of a node, which any host-network pod has",
                ));
            }
            // While two namespaces claim an address, one of those pods is about to go.
            let (first, others) = pods.split_first()?;
            let is_clear = others.iter().all(|pod| pod.namespace == first.namespace);
            is_clear.then(|| Ok(first.namespace.clone()))
        };
        if let Some(verdict) = look() {
            return verdict;
        }
        let unknown = "no pod is known to have that address";
        let _place = self.waiting.try_acquire().map_err(|_| unknown)?;
        let shown = timeout(NEW_POD, self.cache.wait_for(look)).await;
        shown.unwrap_or(Err(unknown))
    }
}
