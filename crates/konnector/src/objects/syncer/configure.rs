//! Turns an API's routes into the watches on both sides, and queues the objects whose route changed.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use kbind_client::Object;
use kbind_controller::ALL_NAMESPACES;

use super::ApiSyncer;
use crate::objects::ownership::has_finalizer;
use crate::objects::provider::ProviderCopies;
use crate::provider::ProviderClient;
use crate::routing::Routes;
use crate::store::{CacheExt, object_cache};

type Namespaces = BTreeSet<Arc<str>>;

/// Where one Connection syncs this API.
pub struct ProviderRoutes {
    pub connection: Arc<str>,
    /// `None` unless its provider has been reached, serves the API, and has a route that needs it.
    pub client: Option<Rc<ProviderClient>>,
    /// The namespaces of its bindings.
    pub namespaces: Namespaces,
}

impl ApiSyncer {
    /// Takes the latest routes. A Connection that is not among `providers` stays as it is.
    pub fn configure(
        self: &Rc<Self>,
        routes: Rc<Routes>,
        uninstalling: bool,
        providers: Vec<ProviderRoutes>,
    ) {
        let old = self.routes.replace(routes);
        let routes = self.routes.borrow().clone();
        let mut changed = Namespaces::from_iter(routes.changed_since(&old));
        if self.uninstalling.replace(uninstalling) != uninstalling {
            changed.insert(ALL_NAMESPACES.into());
        }
        self.watch_sources(&routes);
        if !changed.is_empty() {
            self.counts.retain(&routes);
        }
        changed.extend(self.watch_copies(providers));
        if changed.contains(ALL_NAMESPACES) {
            self.requeue(ALL_NAMESPACES);
        } else {
            for namespace in &changed {
                self.requeue(namespace);
            }
        }
    }

    fn watch_sources(&self, routes: &Routes) {
        let before = self.sources.scopes();
        if !before.is_empty() && self.shape.namespaced && before.iter().eq(routes.namespaces()) {
            return;
        }
        let scopes = self.source_scopes(routes);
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
    fn watch_copies(self: &Rc<Self>, providers: Vec<ProviderRoutes>) -> Namespaces {
        let mut changed = Namespaces::new();
        for ProviderRoutes {
            connection,
            client,
            namespaces,
        } in providers
        {
            let before = self.providers.borrow_mut().remove(&connection);
            if before.as_ref().map(|it| Rc::as_ptr(&it.client)) != client.as_ref().map(Rc::as_ptr) {
                changed.extend(namespaces.iter().cloned());
            }
            let Some(client) = client else {
                continue;
            };
            let kept = before.filter(|kept| Rc::ptr_eq(&kept.client, &client));
            let provider = kept.unwrap_or_else(|| self.connect(&client));
            let mut scopes = client.scopes(namespaces);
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
            self.providers.borrow_mut().insert(connection, provider);
        }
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
