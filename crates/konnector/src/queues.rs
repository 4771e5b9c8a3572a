//! Where each kind of reconcile waits. The snapshot adds to these, and the reconcilers run them.

use std::sync::Arc;
use std::time::Duration;

use kbind_client::Key;
use kbind_client::backoff::Backoff;
use kbind_controller::{Controller, Priority, Queue};

use crate::caches::Caches;
use crate::changes::Mark;

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(15));

/// The controllers write only to this cluster. Whatever calls a provider has a queue, so that a
/// provider that does not answer holds up no status.
pub struct Queues {
    pub connections: Controller,
    pub cluster_bindings: Controller,
    pub bindings: Controller,
    /// The Connections whose heartbeat Lease may need a write.
    pub leases: Queue<Arc<str>>,
    /// The Connections that may have NamespaceClaims to release.
    pub claims: Queue<Arc<str>>,
    /// The APIs whose CRD in this cluster is to be read.
    pub crd_reads: Queue<Arc<str>>,
    /// The APIs whose CRD is to be pulled or removed, grouped by the Connection that it follows.
    pub crd_writes: Queue<Arc<str>>,
    /// The kubeconfig Secrets that may need our finalizer added or removed.
    pub secrets: Queue<Key>,
    /// The same for a bundle's role and its binding, which share a name.
    pub roles: Queue<Key>,
    /// The bindings that ask for their stranded copies to be settled.
    pub stranded: Queue<Key>,
    /// The Connections and bindings that cannot be read, each named by its mark.
    pub unreadable: Queue<Mark>,
}

impl Queues {
    pub fn new(caches: &Caches) -> Self {
        fn queue<K: Clone + Ord + std::fmt::Display>() -> Queue<K> {
            Queue::default().with_backoff(BACKOFF)
        }
        // An echo reaches the snapshot as a mark, which enqueues the object if that is news.
        let controller = |api| Controller::new(api).with_backoff(BACKOFF).ignoring_echoes();
        Self {
            connections: controller(&caches.connections.writer.api),
            cluster_bindings: controller(&caches.cluster_bindings.writer.api),
            bindings: controller(&caches.bindings.writer.api),
            leases: queue(),
            claims: queue(),
            crd_reads: queue(),
            crd_writes: queue(),
            secrets: queue(),
            roles: queue(),
            stranded: queue(),
            unreadable: queue(),
        }
    }

    pub fn add_binding(&self, key: &Key) {
        if key.namespace.is_empty() {
            self.cluster_bindings.enqueue(key.clone());
        } else {
            self.bindings.enqueue(key.clone());
        }
    }
}

/// Adds a key to a queue that has no groups.
pub fn add<K: Clone + Ord + std::fmt::Display>(queue: &Queue<K>, key: &K) {
    queue.add(key.clone(), &Arc::default(), Priority::Normal);
}
