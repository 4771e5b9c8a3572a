//! The routes of one API, and which of them answers for an object.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use kbind_api::core::{Binding, Place};
use kbind_client::{Item, Key};
use kbind_controller::ALL_NAMESPACES;

use super::{Mode, Route};

/// The routes of one API by their binding's namespace, which is empty for a ClusterBinding.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Routes(BTreeMap<Arc<str>, Rc<[Route]>>);

/// Who answers for an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignment<'a> {
    Unbound,
    Bound(&'a Route),
    /// It depends on where this route leads, which is not known.
    Undecided(&'a Route),
    /// This route covers it, but its copy lives somewhere else.
    Elsewhere(&'a Route),
}

impl Routes {
    /// Replaces or removes the routes of these bindings.
    pub fn update(&mut self, routes: impl IntoIterator<Item = (Key, Option<Route>)>) {
        let mut touched = BTreeMap::<Arc<str>, BTreeMap<Key, Route>>::new();
        for (binding, route) in routes {
            let peers = touched.entry(binding.namespace.clone()).or_insert_with(|| {
                let peers = self.declared_in(&binding.namespace).iter();
                peers.map(|it| (it.binding.clone(), it.clone())).collect()
            });
            match route {
                Some(route) => peers.insert(binding, route),
                None => peers.remove(&binding),
            };
        }
        for (namespace, peers) in touched {
            if peers.is_empty() {
                self.0.remove(&namespace);
            } else {
                self.0.insert(namespace, peers.into_values().collect());
            }
        }
    }

    /// The routes whose bindings are in exactly this namespace, sorted by name.
    fn declared_in(&self, namespace: &str) -> &[Route] {
        self.0.get(namespace).map_or(&[], |routes| routes)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Route> {
        self.0.values().flat_map(|routes| routes.iter())
    }

    /// The namespaces of the bindings, with [`ALL_NAMESPACES`] if one is a ClusterBinding.
    pub fn namespaces(&self) -> impl Iterator<Item = &Arc<str>> {
        self.0.keys()
    }

    /// The route of the binding at this key.
    pub fn of(&self, binding: &Key) -> Option<&Route> {
        let peers = self.declared_in(&binding.namespace);
        let found = peers.binary_search_by(|route| route.binding.cmp(binding));
        peers.get(found.ok()?)
    }

    /// The routes that apply in a namespace. For [`ALL_NAMESPACES`] that is every route.
    pub fn reaching(&self, namespace: &str) -> impl Iterator<Item = &Route> {
        let is_all = namespace == ALL_NAMESPACES;
        let all = is_all.then(|| self.iter()).into_iter().flatten();
        let some = (!is_all).then(|| [ALL_NAMESPACES, namespace].map(|it| self.declared_in(it)));
        all.chain(some.into_iter().flatten().flatten())
    }

    /// The namespaces whose bindings have other routes than in `old`. If a ClusterBinding's has
    /// changed, that is only [`ALL_NAMESPACES`].
    pub fn changed_since(&self, old: &Self) -> Vec<Arc<str>> {
        // Both are sorted and share what has not changed, so this only compares pointers.
        let (mut before, mut changed) = (old.0.iter().peekable(), Vec::new());
        for (namespace, routes) in &self.0 {
            if before.next_if(|(_, old)| Rc::ptr_eq(old, routes)).is_some() {
                continue;
            }
            while let Some((gone, _)) = before.next_if(|(name, _)| *name < namespace) {
                changed.push(gone.clone());
            }
            let old = before.next_if(|(name, _)| *name == namespace);
            if old.is_none_or(|(_, old)| old != routes) {
                changed.push(namespace.clone());
            }
        }
        changed.extend(before.map(|(gone, _)| gone.clone()));
        if changed.iter().any(|namespace| namespace.is_empty()) {
            return vec![ALL_NAMESPACES.into()];
        }
        changed
    }

    /// Whether these routes were made from the binding as it is now.
    pub fn considered(&self, binding: &Binding) -> bool {
        self.of(&binding.key()).is_some_and(|route| {
            route.uid == binding.uid() && route.generation == binding.metadata.generation
        })
    }

    /// The routes that cover a namespace, best first: the oldest binding picks the Connection, and
    /// on one Connection a ClusterBinding wins. Bindings that are being deleted come last.
    pub fn covering(&self, namespace: &str) -> Vec<&Route> {
        let mut routes: Vec<_> = match namespace {
            ALL_NAMESPACES => self.declared_in(namespace).iter().collect(),
            _ => self.reaching(namespace).collect(),
        };
        routes.retain(|route| route.mode != Mode::Release);
        if routes.len() > 1 {
            routes.sort_by_key(|route| &route.seniority);
            let mut oldest = BTreeMap::new();
            for (position, route) in routes.iter().enumerate() {
                oldest
                    .entry((&route.connection, route.leaving))
                    .or_insert(position);
            }
            routes.sort_by_key(|route| {
                let position = oldest[&(&route.connection, route.leaving)];
                (route.leaving, position, !route.binding.namespace.is_empty())
            });
        }
        routes
    }

    /// Who answers for an object. One that has an `origin` is never sent anywhere else.
    pub fn assign(&self, namespace: &str, origin: Option<&Place>) -> Assignment<'_> {
        let covering = self.covering(namespace);
        let Some(&best) = covering.first() else {
            return Assignment::Unbound;
        };
        let Some(origin) = origin else {
            return Assignment::Bound(best);
        };
        let home = covering
            .iter()
            .find(|route| route.place.as_ref() == Some(origin));
        let unknown = covering.iter().find(|route| route.place.is_none());
        match (home, unknown) {
            // The other binding may turn out to keep the object.
            (Some(home), Some(other)) if home.leaving && !other.leaving => {
                Assignment::Undecided(home)
            }
            (Some(home), _) => Assignment::Bound(home),
            (None, Some(other)) => Assignment::Undecided(other),
            (None, None) if best.leaving => Assignment::Unbound,
            (None, None) => Assignment::Elsewhere(best),
        }
    }
}

impl<'a> Assignment<'a> {
    pub fn route(self) -> Option<&'a Route> {
        match self {
            Self::Unbound => None,
            Self::Bound(route) | Self::Undecided(route) | Self::Elsewhere(route) => Some(route),
        }
    }
}
