//! Takes in changed bindings, and redoes only what depends on them.
//!
//! Each change is first noted in [`Stale`]. [`Related::apply`] then brings the watches, the syncers'
//! indexes and the queue up to date for a whole batch.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use kbind_client::Key;
use kbind_controller::Priority;

use super::binding_rules::{BindingFacts, BindingRules};
use super::state::Related;
use crate::changes::Mark;

#[derive(Default, PartialEq)]
pub struct Stale {
    /// The namespace and owner scope of each binding that has changed.
    rules: BTreeSet<(Arc<str>, Arc<str>)>,
    /// The namespaces of the bindings that may need other watches in this cluster.
    local_watches: BTreeSet<Arc<str>>,
    /// The Connections that may need other watches at their provider.
    remote_watches: BTreeSet<Arc<str>>,
    /// A rule with references, or a syncer, has come or gone.
    references: bool,
}

impl Stale {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Related {
    /// Takes in a binding's state, or `None` if it has gone or covers nothing.
    pub fn set_binding(&self, key: &Key, facts: Option<BindingFacts>) {
        let old = self.bindings.borrow().get(key).cloned();
        let objects_synced = facts.as_ref().is_some_and(|facts| facts.objects_synced);
        let new = facts.map(|facts| Rc::new(BindingRules::new(facts, old.as_deref())));
        if new != old {
            let pair = old.as_ref().zip(new.as_ref());
            let watches_alike = pair.is_some_and(|(old, new)| old.watches_alike(new));
            let mut stale = self.stale.borrow_mut();
            for binding in old.iter().chain(&new) {
                stale
                    .rules
                    .insert((key.namespace.clone(), binding.owner_scope.clone()));
                if !watches_alike {
                    stale.local_watches.insert(key.namespace.clone());
                    stale.remote_watches.insert(binding.connection.clone());
                    stale.references |= binding.indexed().next().is_some();
                }
            }
            self.bindings.borrow_mut().set(key, new.clone());
        }
        // Where single namespaces have to be listed, the objects say which.
        if let Some(binding) = new.filter(|_| objects_synced) {
            self.request_sweep(&binding);
        }
    }

    /// Notes that this Connection's claims have changed, or where its copies are watched.
    pub fn rewatch(&self, connection: &Arc<str>) {
        self.stale
            .borrow_mut()
            .remote_watches
            .insert(connection.clone());
    }

    /// Notes that a syncer has started or ended.
    pub fn syncers_changed(&self) {
        self.stale.borrow_mut().references = true;
    }

    /// Acts on all that has been noted since the last call.
    pub fn apply(self: &Rc<Self>) {
        let stale = self.stale.take();
        if stale.references {
            self.follow_references();
        }
        for (namespace, owner_scope) in &stale.rules {
            self.rules_changed(namespace, owner_scope);
        }
        if !stale.local_watches.is_empty() {
            self.watch_locally(&stale.local_watches);
        }
        for connection in &stale.remote_watches {
            self.watch_provider(connection);
        }
    }

    /// Has each syncer index its objects by the templates that the rules use.
    fn follow_references(&self) {
        let mut templates = BTreeMap::<String, BTreeMap<_, _>>::new();
        for binding in self.bindings.borrow().all() {
            for reference in binding.indexed() {
                let of_api = templates.entry(reference.api.clone()).or_default();
                of_api.insert(reference.text.clone(), reference.template.clone());
            }
        }
        for syncer in self.syncers.all() {
            syncer.follow_references(templates.remove(&syncer.shape.api).unwrap_or_default());
        }
    }

    /// Looks again at the names that a changed binding of this namespace has a say about.
    fn rules_changed(&self, namespace: &str, owner_scope: &Arc<str>) {
        let mut keys = self.known_in(namespace);
        keys.retain(|key| key.owner_scope == *owner_scope);
        for key in keys {
            self.enqueue(key, Priority::Low);
        }
        let peers: Vec<_> = {
            let bindings = self.bindings.borrow();
            let peers = bindings.served_by(namespace).into_iter();
            peers
                .filter(|peer| peer.owner_scope == *owner_scope)
                .cloned()
                .collect()
        };
        let mut apis = BTreeSet::new();
        for peer in &peers {
            self.bindings.borrow_mut().synced.remove(&peer.binding);
            self.context
                .changes
                .now(Mark::Progress(peer.binding.clone()));
            let references = peer.rules.iter().flat_map(|rule| &rule.references);
            apis.extend(references.map(|reference| &reference.api));
        }
        for syncer in apis.into_iter().filter_map(|api| self.syncers.get(api)) {
            self.enqueue_named(&syncer.referenced(namespace));
        }
    }
}
