//! The stages that are about Connections: their state, and what follows their provider.

use std::rc::Rc;
use std::sync::Arc;

use kbind_api::core::PullPolicy;
use kbind_client::{Item, Key};

use super::Refresh;
use crate::caches::CRDS_BY_CONNECTION;
use crate::changes::Mark;
use crate::events::EventMirror;
use crate::metrics;
use crate::provider::ConnectionState;
use crate::queues::add;
use crate::snapshot::ConnectionEntry;

impl Refresh<'_> {
    pub(super) fn observe_connection(&mut self, name: &Arc<str>) {
        let old = self.load_connection(name);
        let new = self.snapshot.connection(name).cloned();
        let ours = new.as_ref().filter(|state| state.in_shard);
        metrics::set_connection_ready(name, ours.map(ConnectionState::is_ready));
        metrics::set_last_contact(name, ours.and_then(ConnectionState::last_contact));
        metrics::set_token_overdue(name, ours.and_then(ConnectionState::token_overdue));
        if ours.is_some() {
            self.add_connection(name);
        }
        if new.as_ref().is_some_and(|state| state.unreadable) {
            add(&self.queues.unreadable, &Mark::Connection(name.clone()));
        }

        let pair = old.as_ref().zip(new.as_ref());
        let is_alike = pair.is_some_and(|(old, new)| old.is_alike(new));
        for (state, is_member) in [(&old, false), (&new, true)] {
            let Some(state) = state else {
                continue;
            };
            if state.leaving {
                add(&self.queues.secrets, &state.secret());
            }
            if !is_alike {
                self.index_connection(state, is_member);
                self.connection_changed(state);
            }
        }
        // A new wording of the same problem is only reported. It must not cut short the back-off of
        // the work that has run into it.
        if !is_alike || pair.is_some_and(|(old, new)| old.problem != new.problem) {
            let bindings = self.snapshot.bindings.of_connection(name);
            self.stale.routes.extend(bindings.cloned());
        }
        for api in pair
            .iter()
            .flat_map(|(old, new)| new.offers_changed_since(old))
        {
            let api = Arc::from(api);
            let bindings = self.snapshot.bindings.of_connection_and_api(name, &api);
            self.stale.routes.extend(bindings.cloned());
            self.stale.add_syncer(&api, name);
            self.stale.crds.insert(api);
        }
    }

    /// Replaces a Connection's entry, and gives the state that it had.
    fn load_connection(&mut self, name: &Arc<str>) -> Option<ConnectionState> {
        let snapshot = &mut *self.snapshot;
        let (context, old) = (&snapshot.context, snapshot.connections.remove(name));
        let Some(object) = context.caches.connections.get(&Key::cluster(name)) else {
            return old.map(|old| old.state);
        };
        let old_state = old.as_ref().map(|old| old.state.clone());
        let (mut session, events, transient_since) = old
            .filter(|old| old.state.object.uid() == object.uid())
            .map(|old| (old.session, old.events, old.transient_since))
            .unwrap_or_default();
        let state = session.observe(context, object);
        let events = state.provider().map(|provider| {
            let kept = events.filter(|events| Rc::ptr_eq(events.provider(), provider));
            kept.unwrap_or_else(|| EventMirror::start(context, &snapshot.syncers, provider))
        });
        let entry = ConnectionEntry {
            state,
            transient_since,
            session,
            events,
        };
        snapshot.connections.insert(name.clone(), entry);
        old_state
    }

    fn index_connection(&mut self, state: &ConnectionState, is_member: bool) {
        let (snapshot, name) = (&mut *self.snapshot, state.name.clone());
        snapshot
            .secret_users
            .set(state.secret(), name.clone(), is_member);
        if is_member && (state.object.spec.auto_bind || state.pulls_all()) {
            snapshot.wide_connections.insert(name);
        } else {
            snapshot.wide_connections.remove(&name);
        }
    }

    /// Makes stale all that was or will be derived from this state.
    fn connection_changed(&mut self, state: &ConnectionState) {
        let snapshot = &*self.snapshot;
        for api in snapshot.bindings.apis_of(&state.name) {
            self.stale.add_syncer(api, &state.name);
            self.stale.crds.insert(api.clone());
        }
        let crds = &mut self.stale.crds;
        let caches = &snapshot.context.caches;
        let installed = caches.crds.by_index(CRDS_BY_CONNECTION, &state.name);
        crds.extend(installed.iter().map(|crd| crd.key.name.clone()));
        if state.pulls_all() {
            crds.extend(snapshot.apis.keys().cloned());
        }
        if state.object.spec.schema.pull_policy == PullPolicy::All {
            let offered = state.offers.iter().flat_map(|offers| offers.keys());
            crds.extend(offered.map(|api| api.as_str().into()));
        }
        self.stale.watches.insert(state.name.clone());
        self.add_provider_work(state);
    }

    /// Queues the work that depends on a Connection's state and on which bindings it has.
    pub(super) fn add_provider_work(&self, state: &ConnectionState) {
        add(&self.queues.leases, &state.name);
        add(&self.queues.secrets, &state.secret());
        if state.claims().is_some() {
            add(&self.queues.claims, &state.name);
        }
    }

    /// Events and related resources are watched where the copies are.
    pub(super) fn follow_watches(&self, name: &Arc<str>) {
        let entry = self.snapshot.connections.get(name);
        if let Some(events) = entry.and_then(|entry| entry.events.as_ref()) {
            let apis = self.snapshot.bindings.apis_of(name);
            events.follow(apis.cloned().collect());
        }
        self.snapshot.related.rewatch(name);
    }

    /// Looks again at all that is in a consumer namespace whose claim has changed.
    pub(super) fn remap(&self, connection: &Arc<str>, namespace: &str) {
        let snapshot = &*self.snapshot;
        let apis = snapshot.bindings.apis_of(connection);
        for syncer in apis.filter_map(|api| snapshot.syncers.get(api)) {
            syncer.requeue(namespace);
        }
        snapshot.related.requeue(namespace);
    }
}
