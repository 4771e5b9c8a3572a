//! The stages that are about bindings: loading them, routing them, and passing on their progress.

use std::collections::BTreeMap;
use std::mem::take;
use std::rc::Rc;
use std::sync::Arc;

use kbind_api::core::Binding;
use kbind_client::{Item, Key};

use super::Refresh;
use crate::changes::Mark;
use crate::queues::add;
use crate::routing::{self, Route};
use crate::snapshot::Bound;
use crate::snapshot::bindings::why_not_ready;

impl Refresh<'_> {
    pub(super) fn load_binding(&mut self, key: &Key) {
        let kind = self.snapshot.context.caches.binding_kind(key);
        let (new, unreadable) = (kind.get(key), kind.is_unreadable(key));
        let entry = self.snapshot.bindings.get(key);
        let was_unreadable = entry.is_some_and(|entry| entry.unreadable);
        let old = entry.map(|entry| entry.object.clone());
        if unreadable {
            add(&self.queues.unreadable, &Mark::Binding(key.clone()));
        }
        let pair = old.as_deref().zip(new.as_deref());
        let pair = pair.filter(|(old, new)| old.uid() == new.uid() && was_unreadable == unreadable);
        let routes_alike = pair.is_some_and(|(old, new)| routing::routes_alike(old, new));
        if routes_alike && pair.is_some_and(|(old, new)| old.version() == new.version()) {
            return;
        }
        self.snapshot.bindings.put(key, new.clone(), unreadable);
        self.stale.progress.insert(key.clone());
        if let Some((_, new)) = pair.filter(|(old, new)| why_not_ready(old) != why_not_ready(new)) {
            add(
                &self.queues.leases,
                &new.spec.connection_ref.name.as_str().into(),
            );
        }
        // It may be the ClusterBinding that `autoBind` keeps under its Connection's name.
        if key.namespace.is_empty() && self.snapshot.connection(&key.name).is_some() {
            self.add_connection(&key.name);
        }
        // Most changes are our own status writes, which must not route the API anew.
        if !routes_alike {
            self.stale.routes.insert(key.clone());
            self.drop_routes(key, old.as_deref(), new.as_deref());
            for binding in old.iter().chain(&new) {
                self.binding_changed(binding);
            }
        }
    }

    /// Removes the binding's routes for the APIs that it no longer has.
    fn drop_routes(&mut self, key: &Key, old: Option<&Binding>, new: Option<&Binding>) {
        let kept = new.map(routing::apis).unwrap_or_default();
        for api in old.map(routing::apis).unwrap_or_default() {
            if !kept.contains(&api) {
                self.update_routes(api.into(), vec![(key.clone(), None)]);
            }
        }
    }

    /// Makes stale what depends on which bindings an API or a Connection has.
    fn binding_changed(&mut self, binding: &Binding) {
        let connection = binding.spec.connection_ref.name.as_str().into();
        for api in routing::apis(binding).into_iter().map(Arc::from) {
            self.stale.add_syncer(&api, &connection);
            self.stale.crds.insert(api);
        }
        let Some(state) = self.snapshot.connection_of(binding) else {
            return;
        };
        // The last binding to leave releases the Connection's claims.
        let leaving = self.snapshot.bindings.leaving(&state.name);
        self.stale.progress.extend(leaving.cloned());
        self.stale.watches.insert(state.name.clone());
        self.add_connection(&state.name);
        self.add_provider_work(state);
    }

    pub(super) fn route(&mut self) {
        let mut changed = BTreeMap::<Arc<str>, Vec<_>>::new();
        for key in take(&mut self.stale.routes) {
            let snapshot = &*self.snapshot;
            let Some(binding) = snapshot.bindings.get(&key).map(|entry| &entry.object) else {
                continue;
            };
            for api in routing::apis(binding) {
                let standing = snapshot.standing(binding, snapshot.eligibility(binding, api));
                let route = Route::new(binding, api, standing);
                if snapshot.routes.get(api).and_then(|routes| routes.of(&key)) != Some(&route) {
                    self.stale.add_syncer(&api.into(), &route.connection);
                    let routes = changed.entry(api.into()).or_default();
                    routes.push((key.clone(), Some(route)));
                }
            }
            self.stale.progress.insert(key);
        }
        for (api, routes) in changed {
            self.update_routes(api, routes);
        }
    }

    fn update_routes(&mut self, api: Arc<str>, changed: Vec<(Key, Option<Route>)>) {
        let mut routes = self.snapshot.routes.remove(&api).unwrap_or_default();
        let mut namespaces: Vec<_> = changed
            .iter()
            .map(|(key, _)| key.namespace.clone())
            .collect();
        namespaces.dedup();
        Rc::make_mut(&mut routes).update(changed);
        // A route decides which objects the others in its namespace answer for.
        let neighbours = namespaces.iter().flat_map(|it| routes.reaching(it));
        self.stale
            .progress
            .extend(neighbours.map(|route| route.binding.clone()));
        if !routes.is_empty() {
            self.snapshot.routes.insert(api, routes);
        }
    }

    /// Hands a binding's new state to the related resources, the metrics and its reconcile.
    pub(super) fn note_progress(&mut self, key: &Key) {
        let snapshot = &*self.snapshot;
        let bound = snapshot.bound(key);
        let facts = bound.as_ref().and_then(Bound::related_facts);
        snapshot.related.set_binding(key, facts);
        let bound = bound.filter(Bound::is_in_shard);
        if let Some(bound) = &bound {
            self.add_binding(key);
            if let Some(state) = bound.connection.filter(|state| state.just_taken_over) {
                self.add_connection(&state.name);
                add(&self.queues.leases, &state.name);
            }
        }
        let counts = bound.map(|bound| bound.object_counts(&snapshot.related));
        self.snapshot.gauges.set(key, counts.unwrap_or_default());
    }
}
