//! What every part of the konnector shares: its settings, this cluster, and the way to report a
//! change.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use kbind_api::names::manager;
use kbind_client::kubeconfig::Allow;
use kbind_controller::Recorder;
use kbind_service::Service;
use kbind_service::leader::Predecessor;
use kube::Client;

use crate::caches::Caches;
use crate::changes::Changes;
use crate::clone_check::CloneChecks;
use crate::cluster_key::ClusterKey;
use crate::options::{Options, Skip};

pub struct Context {
    pub client: Client,
    /// The konnector's namespace.
    pub namespace: String,
    /// This cluster's identity.
    pub cluster: String,
    /// This process's identity, which is random.
    pub process: String,
    pub predecessor: Option<Predecessor>,
    pub allow: Allow,
    pub skip: Skip,
    pub max_in_flight: usize,
    pub max_event_watches: usize,
    pub renewal_interval: Duration,
    pub key: ClusterKey,
    pub caches: Caches,
    pub changes: Changes,
    pub clone_checks: CloneChecks,
    pub recorder: Recorder,
}

impl Context {
    /// Starts the watches on this cluster, whose identity is `cluster`.
    pub fn new(service: &Service, options: &Options, cluster: String) -> Self {
        let changes = Changes::default();
        let shard = options.watch_label_selector.as_deref();
        let shard = shard.filter(|labels| !labels.is_empty());
        Self {
            client: service.client.clone(),
            namespace: service.namespace.clone(),
            cluster,
            process: format!("{:016x}", RandomState::new().hash_one(())),
            predecessor: service.predecessor,
            allow: options.allow,
            skip: Skip(options.skip_metadata_keys.clone()),
            max_in_flight: options.max_in_flight.into(),
            max_event_watches: options.max_event_watches.into(),
            renewal_interval: options.token_renewal_interval,
            key: ClusterKey::new(&service.client, &service.namespace),
            caches: Caches::watch(&service.client, &service.namespace, shard, &changes),
            changes,
            clone_checks: CloneChecks::default(),
            recorder: Recorder::new(&service.client, manager::KONNECTOR),
        }
    }
}
