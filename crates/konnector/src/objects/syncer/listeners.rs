//! Turns each change of a cache into queued objects, and into marks for the bindings concerned.

use std::cmp::Reverse;

use kbind_client::watch::number;
use kbind_client::{Item, Key, Object};
use kbind_controller::{ALL_NAMESPACES, Change, Priority};

use super::ApiSyncer;
use crate::changes::Mark;
use crate::objects::ownership::assign;
use crate::objects::provider::ObservedCopy;
use crate::provider::ProviderClient;
use crate::routing::{Assignment, Mode};
use crate::store::CacheExt;

impl ApiSyncer {
    /// Looks again at every object in a namespace, or in [`ALL_NAMESPACES`].
    pub fn requeue(&self, namespace: &str) {
        let mut sources = self.sources.known_in(namespace);
        // After a restart, the objects that were edited last are the ones that someone waits for.
        sources.sort_by_cached_key(|source| Reverse(number(&source.version)));
        for source in &sources {
            self.enqueue(source, Priority::Low);
        }
        self.discard_counts(namespace);
    }

    fn enqueue(&self, source: &Object, priority: Priority) {
        let routes = self.routes.borrow();
        let assignment = assign(&routes, source);
        if !self.waits_for_copies(source, assignment) {
            let group = assignment.route().map(|route| route.connection.clone());
            self.queue
                .add(source.key.clone(), &group.unwrap_or_default(), priority);
        }
    }

    /// Whether an object's first reconcile could only wait until its copy is known. It is queued
    /// then, so a restart does not go through every object twice.
    fn waits_for_copies(&self, source: &Object, assignment: Assignment<'_>) -> bool {
        let Assignment::Bound(route) = assignment else {
            return false;
        };
        matches!(route.mode, Mode::Sync | Mode::Paused)
            && !source.is_deleting()
            && !self.states.borrow().contains_key(&source.key)
            && self
                .provider(&route.connection)
                .is_none_or(|it| matches!(it.look(&source.key), ObservedCopy::Unknown))
    }

    pub(super) fn source_changed(&self, change: &Change<Object>) {
        match change {
            Change::Object { key, .. } | Change::Unreadable { key, .. } => {
                let is_new = matches!(change, Change::Object { old: None, .. });
                let source = self.source(key);
                self.index(key);
                match &source {
                    Some(source) if is_new => self.enqueue(source, Priority::Normal),
                    Some(source) => self.enqueue(source, Priority::High),
                    None => drop(self.states.borrow_mut().remove(key)),
                }
                self.outdate_counts(&key.namespace);
                if self.bears_on_api(key, is_new || source.is_none()) {
                    self.context.changes.soon(self.mark());
                }
            }
            Change::Synced(scope) | Change::Health(scope) => {
                self.reindex(scope);
                self.requeue(scope);
                if **scope == *ALL_NAMESPACES {
                    self.context.changes.now(self.mark());
                }
            }
            Change::Echo { .. } | Change::Relisted(_) => {}
        }
    }

    /// Whether a change of this object may change what has to be watched, or whether the API is empty.
    fn bears_on_api(&self, key: &Key, came_or_went: bool) -> bool {
        let routes = self.routes.borrow();
        // Its namespace is watched only until the last finalizer of ours has gone from there.
        if !routes.is_empty() && routes.reaching(&key.namespace).next().is_none() {
            return true;
        }
        if !came_or_went || !self.sources.knows(ALL_NAMESPACES) {
            return false;
        }
        let mut providers = routes
            .reaching(&key.namespace)
            .filter_map(|route| self.provider(&route.connection));
        self.sources.first(ALL_NAMESPACES, 2).len() < 2
            || providers.any(|provider| provider.is_denied_everywhere())
    }

    pub(super) fn copy_changed(&self, client: &ProviderClient, change: &Change<Object>) {
        match change {
            Change::Object { key, .. } | Change::Unreadable { key, .. } => {
                let Some(namespace) = client.unmap(&key.namespace) else {
                    return;
                };
                self.outdate_counts(&namespace);
                if let Some(source) = self.source(&key.in_namespace(namespace)) {
                    self.enqueue(&source, Priority::Normal);
                }
            }
            Change::Synced(scope) | Change::Health(scope) => {
                // A watch that failed may be the first sign of a dead or different provider.
                client.probe_now();
                self.requeue(&client.unmap(scope).unwrap_or_default());
                if **scope == *ALL_NAMESPACES {
                    self.context.changes.now(self.mark());
                }
            }
            Change::Echo { .. } | Change::Relisted(_) => {}
        }
    }

    fn mark(&self) -> Mark {
        Mark::Api(self.shape.api.as_str().into())
    }
}
