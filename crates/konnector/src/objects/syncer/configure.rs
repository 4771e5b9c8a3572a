//! Turns an API's routes into the watches on both sides, and queues the objects whose route changed.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use kbind_client::Object;
use kbind_controller::ALL_NAMESPACES;

use super::ApiSyncer;
use crate::objects::ownership::has_finalizer;
use crate::objects::provider::ProviderCopies;
use crate::provider::ProviderClient;
use crate::routing::{Mode, Routes};
use crate::store::{CacheExt, object_cache};

type Namespaces = BTreeSet<Arc<str>>;

impl ApiSyncer {
    /// Takes the latest routes. `clients` are the providers that serve this API.
    pub fn configure(
        self: &Rc<Self>,
        routes: Rc<Routes>,
        uninstalling: bool,
        clients: &[Rc<ProviderClient>],
    ) {
        let old = self.routes.replace(routes);
        let routes = self.routes.borrow().clone();
        let mut changed = Namespaces::from_iter(routes.changed_since(&old));
        if self.uninstalling.replace(uninstalling) != uninstalling {
            changed.insert(ALL_NAMESPACES.into());
        }
        self.watch_sources(&routes);
        changed.extend(self.watch_copies(&routes, clients));
        self.counts.retain(&routes);
        if changed.contains(ALL_NAMESPACES) {
            self.requeue(ALL_NAMESPACES);
        } else {
            for namespace in &changed {
                self.requeue(namespace);
            }
        }
    }

    fn watch_sources(&self, routes: &Routes) {
        let (before, scopes) = (self.sources.scopes(), self.source_scopes(routes));
        let query = |namespace: &str| self.local.query(namespace);
        self.sources.watch_only(scopes.iter().cloned(), query);
        for ended in before.iter().filter(|scope| !scopes.contains(*scope)) {
            self.reindex(ended);
        }
    }

    /// An API that only Bindings cover is watched only in their namespaces.
    fn source_scopes(&self, routes: &Routes) -> Namespaces {
        let mut scopes: Namespaces = routes.namespaces().cloned().collect();
        if scopes.is_empty() || scopes.contains(ALL_NAMESPACES) || !self.shape.namespaced {
            return [ALL_NAMESPACES.into()].into();
        }
        // A binding that was deleted by force has left finalizers behind, which we still remove.
        let is_left =
            |source: &Arc<Object>| has_finalizer(source) && !scopes.contains(&source.key.namespace);
        let mut left = self.sources.scopes();
        left.retain(|scope| {
            !scopes.contains(scope) && self.sources.known_in(scope).iter().any(is_left)
        });
        scopes.extend(left);
        scopes
    }

    /// Gives the namespaces of the bindings whose provider has appeared, gone or been replaced.
    fn watch_copies(
        self: &Rc<Self>,
        routes: &Routes,
        clients: &[Rc<ProviderClient>],
    ) -> Namespaces {
        let mut bound = BTreeMap::<&str, Namespaces>::new();
        for route in routes.iter().filter(|route| route.mode != Mode::Release) {
            let namespaces = bound.entry(&route.connection).or_default();
            namespaces.insert(route.binding.namespace.clone());
        }
        let bound_to = |connection: &str| bound.get(connection).into_iter().flatten().cloned();
        let (mut before, mut changed) = (self.providers.take(), Namespaces::new());
        for client in clients {
            let kept = before.remove(&client.name);
            let kept = kept.filter(|kept| Rc::ptr_eq(&kept.client, client));
            let provider = kept.unwrap_or_else(|| {
                changed.extend(bound_to(&client.name));
                self.connect(client)
            });
            let mut scopes = client.scopes(bound_to(&client.name));
            // Credentials that may not list in all namespaces may still work in some.
            if self.shape.namespaced
                && scopes.contains(ALL_NAMESPACES)
                && provider.is_denied_everywhere()
            {
                let sources = self.sources.known_in(ALL_NAMESPACES);
                scopes.extend(sources.iter().map(|source| source.key.namespace.clone()));
                scopes.insert(client.namespace.as_str().into());
            }
            let query = |namespace: &str| provider.resource.query(namespace);
            provider.copies.watch_only(scopes, query);
            let mut providers = self.providers.borrow_mut();
            providers.insert(client.name.clone(), provider);
        }
        changed.extend(before.keys().flat_map(|gone| bound_to(gone)));
        changed
    }

    fn connect(self: &Rc<Self>, client: &Rc<ProviderClient>) -> Rc<ProviderCopies> {
        let (syncer, sender) = (Rc::downgrade(self), client.clone());
        Rc::new(ProviderCopies {
            client: client.clone(),
            resource: self.shape.resource(&client.client),
            copies: object_cache(&client.client, move |change| {
                if let Some(syncer) = syncer.upgrade() {
                    syncer.copy_changed(&sender, change);
                }
            }),
        })
    }
}
