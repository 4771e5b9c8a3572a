//! The stages that are about one API: the state of its CRD, and its syncer.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use kbind_api::core::PullPolicy;
use kbind_api::names::annotation;
use kbind_client::{Item, Key};
use kbind_controller::Priority;
use tokio::time::Instant;

use super::Refresh;
use crate::changes::Mark;
use crate::crd::{self, CrdState, Findings, Planner, Shape};
use crate::objects::ProviderRoutes;
use crate::problem::invalid_api;
use crate::provider::ConnectionState;
use crate::queues::add;
use crate::routing::{Mode, Routes, lists};
use crate::snapshot::{ApiEntry, Snapshot};

/// How often a CRD is looked at while it waits for time to pass, or for its objects to go.
const RECHECK: Duration = Duration::from_secs(5);

impl Refresh<'_> {
    pub(super) fn plan_crd(&mut self, api: &Arc<str>) {
        let snapshot = &mut *self.snapshot;
        let entry = snapshot.apis.remove(api);
        let (was_tracked, is_tracked) = (entry.is_some(), snapshot.looks_after(api));
        if !was_tracked && !is_tracked {
            return;
        }
        let ApiEntry { crd: old, findings } = entry.unwrap_or_default();
        let mut new = CrdState::default();
        if is_tracked {
            new = snapshot.plan_crd(api, &mut findings.borrow_mut());
        }
        for (state, is_member) in [(&old, false), (&new, true)] {
            if let Some(connection) = state.follows.clone() {
                snapshot.followers.set(connection, api.clone(), is_member);
            }
        }
        self.add_crd_work(api, &old, &new);
        if was_tracked != is_tracked || !old.reports_alike(&new) {
            self.crd_state_changed(api, &old, &new);
        }
        if is_tracked {
            let entry = ApiEntry { crd: new, findings };
            self.snapshot.apis.insert(api.clone(), entry);
        }
        self.stale.syncers.entry(api.clone()).or_default();
    }

    /// Work is queued only when its input is new, so that work which fails keeps its back-off.
    fn add_crd_work(&self, api: &Arc<str>, old: &CrdState, new: &CrdState) {
        if new.read.is_some() && new.read != old.read {
            add(&self.queues.crd_reads, api);
        }
        if new.write.is_some() && new.write != old.write {
            let group = new.follows.clone().unwrap_or_default();
            let writes = &self.queues.crd_writes;
            writes.add(api.clone(), &group, Priority::Normal);
        }
        if new.is_waiting {
            let changes = &self.snapshot.context.changes;
            changes.at(Mark::CrdRecheck(api.clone()), Instant::now() + RECHECK);
        }
    }

    fn crd_state_changed(&mut self, api: &str, old: &CrdState, new: &CrdState) {
        let snapshot = &*self.snapshot;
        let bindings = snapshot.bindings.of_api(api);
        self.stale.routes.extend(bindings.cloned());
        for connection in old.follows.iter().chain(&new.follows) {
            self.add_connection(connection);
        }
        // Each heartbeat lists the hashes of its Connection's schemas.
        if old.hash != new.hash {
            for connection in snapshot.connections_of_api(api) {
                add(&self.queues.leases, &connection);
            }
        }
    }

    /// A syncer runs for each bound API, and for each CRD of ours, whose objects may still have
    /// our finalizer.
    pub(super) fn configure_syncer(&mut self, api: &Arc<str>, mut connections: BTreeSet<Arc<str>>) {
        let snapshot = &*self.snapshot;
        let before = snapshot.syncers.get(api);
        let shape = snapshot.crd(api).and_then(|crd| crd.shape.as_ref());
        let syncer = shape.map(|shape| snapshot.syncers.ensure(&snapshot.context, shape));
        if before.as_ref().map(Rc::as_ptr) != syncer.as_ref().map(Rc::as_ptr) {
            snapshot.related.syncers_changed();
            let bindings = snapshot.bindings.of_api(api);
            self.stale.progress.extend(bindings.cloned());
            connections.extend(snapshot.connections_of_api(api));
        }
        if let Some(syncer) = syncer {
            let routes = snapshot.routes.get(api).cloned().unwrap_or_default();
            let provider = |name| snapshot.provider_routes(name, api, &syncer.shape, &routes);
            let providers = connections.iter().map(provider).collect();
            let crd = snapshot.context.caches.crd(api);
            syncer.configure(routes, crd.is_none_or(|crd| crd.is_deleting()), providers);
        } else {
            snapshot.syncers.remove(api);
        }
        self.stale.watches.extend(connections);
    }
}

impl Snapshot {
    /// Whether this shard has a binding for the API, pulls its CRD, or has installed that.
    fn looks_after(&self, api: &str) -> bool {
        let in_shard = |name: &str| self.connection(name).is_none_or(|state| state.in_shard);
        let mut bindings = self.bindings.of_api(api);
        let is_bound = bindings.any(|key| {
            let entry = self.bindings.get(key);
            entry.is_some_and(|entry| in_shard(&entry.object.spec.connection_ref.name))
        });
        let is_pulled = self.wide_connections().any(|state| {
            state.object.spec.schema.pull_policy == PullPolicy::All
                && state.offers.iter().any(|offers| offers.contains_key(api))
        });
        let is_installed = self.context.caches.crd(api).is_some_and(|crd| {
            let installer = crd.annotations.get(annotation::CONNECTION);
            crd::is_ours(&crd) && in_shard(installer.unwrap_or_default())
        });
        (is_bound || is_pulled || is_installed) && invalid_api(api).is_none()
    }

    /// What a syncer has to know of one Connection.
    fn provider_routes(
        &self,
        connection: &Arc<str>,
        api: &Arc<str>,
        shape: &Shape,
        routes: &Routes,
    ) -> ProviderRoutes {
        let bindings = self.bindings.of_connection_and_api(connection, api);
        let namespaces: BTreeSet<_> = bindings
            .filter(|key| {
                routes
                    .of(key)
                    .is_some_and(|route| route.mode != Mode::Release)
            })
            .map(|key| key.namespace.clone())
            .collect();
        let state = self.connection(connection);
        let state = state.filter(|it| !namespaces.is_empty() && it.serves(api, &shape.version));
        ProviderRoutes {
            connection: connection.clone(),
            client: state.and_then(ConnectionState::provider).cloned(),
            namespaces,
        }
    }

    fn plan_crd(&self, api: &Arc<str>, findings: &mut Findings) -> CrdState {
        let listing = |key: &Key| {
            let binding = self.bindings.get(key).map(|entry| &*entry.object);
            binding.filter(|binding| lists(binding, api))
        };
        let pulling_all = self.wide_connections().filter(|state| state.pulls_all());
        let planner = Planner {
            api,
            crd: self.context.caches.crd(api),
            is_unreadable: self.context.caches.is_crd_unreadable(api),
            connections: &|| {
                let bindings = self.bindings.of_api(api).filter_map(listing);
                Box::new(bindings.map(|binding| self.connection_of(binding)))
            },
            bindings_of: &|connection| {
                let keys = self.bindings.of_connection_and_api(connection, api);
                keys.filter_map(listing).collect()
            },
            pulling_all: pulling_all.collect(),
            is_empty: &|| self.syncers.get(api).map(|syncer| syncer.is_empty()),
            now: jiff::Timestamp::now(),
        };
        planner.plan(findings)
    }

    fn wide_connections(&self) -> impl Iterator<Item = &ConnectionState> {
        let names = self.wide_connections.iter();
        names.filter_map(|name| self.connection(name))
    }

    pub(super) fn connections_of_api(&self, api: &str) -> BTreeSet<Arc<str>> {
        let routes = self.routes.get(api).into_iter().flat_map(|it| it.iter());
        routes.map(|route| route.connection.clone()).collect()
    }
}
