//! The router: a pure function from bindings to the one that answers for each object.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kbind_api::core::{Binding, ConflictPolicy, DeletionPolicy, Place};
use kbind_api::names::finalizer;
use kbind_client::{Item, Key};
use kbind_controller::Problem;

/// What a binding's Connection and schema allow for one API.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Eligibility {
    Open,
    /// Not now. Objects keep their finalizers.
    Closed(Problem),
    /// The Connection is suspended.
    Suspended,
    /// Another cluster holds the consumer ID, so the copies are not ours to touch.
    Fenced(Problem),
    /// This binding cannot cover this API at all.
    Refused(Problem),
}

impl Eligibility {
    pub fn problem(&self) -> Option<&Problem> {
        match self {
            Self::Open | Self::Suspended => None,
            Self::Closed(problem) | Self::Fenced(problem) | Self::Refused(problem) => Some(problem),
        }
    }
}

/// All that the router needs to know beyond the binding itself.
#[derive(Clone, Debug)]
pub struct Standing {
    pub eligibility: Eligibility,
    /// Unknown until the Connection has been reached once, and while its Secret is unusable.
    pub place: Option<Place>,
    /// The consumer ID has just been taken over.
    pub taking_back: bool,
    /// The binding's own CRD is being deleted, which is nobody's wish to unbind.
    pub uninstalling: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Sync,
    /// The binding is deleted under `Delete`: so are its objects.
    Drain,
    /// Nothing crosses, but an object that needs no provider to go is let go.
    Paused,
    /// No write at all.
    Suspended,
    /// Nothing crosses, and a deleted object is let go.
    Fenced,
    /// The binding covers nothing, and what it held is let go.
    Release,
}

/// One API of one binding.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub binding: Key,
    pub uid: String,
    pub generation: Option<i64>,
    pub connection: Arc<str>,
    pub place: Option<Place>,
    pub mode: Mode,
    /// The binding is being deleted.
    pub leaving: bool,
    pub deletion_policy: DeletionPolicy,
    /// Take over objects that nobody owns.
    pub adopt: bool,
    /// Take back the copies of earlier objects.
    pub take_back: bool,
}

/// The routes of one API, oldest binding first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Routes(pub Vec<Route>);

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

/// Whether the binding was deleted and asks for its objects to go with it.
pub fn drains(binding: &Binding) -> bool {
    binding.metadata.deletion_timestamp.is_some()
        && binding.spec.deletion_policy == DeletionPolicy::Delete
        && has_cleanup_finalizer(binding)
        && !has_connection_as_owner(binding)
}

/// Whether it is `autoBind`'s, which the garbage collector may delete with nobody asking. The
/// owner's UID is left aside, since a restore changes it.
pub fn has_connection_as_owner(binding: &Binding) -> bool {
    let metadata = &binding.metadata;
    metadata.namespace.is_none()
        && metadata
            .owner_references
            .iter()
            .flatten()
            .any(|owner| is_connection(owner) && Some(&owner.name) == metadata.name.as_ref())
}

pub fn is_connection(owner: &OwnerReference) -> bool {
    owner.kind == "Connection" && owner.api_version.starts_with("core.kbind.io/")
}

/// Whether a binding, a Connection or its Secret has our finalizer.
pub fn has_cleanup_finalizer(object: &impl kube::Resource) -> bool {
    object
        .meta()
        .finalizers
        .iter()
        .flatten()
        .any(|name| name == finalizer::CLEANUP)
}

/// Whether the binding at this key applies in a namespace.
pub fn reaches(binding: &Key, namespace: &str) -> bool {
    binding.namespace.is_empty() || *binding.namespace == *namespace
}

pub fn lists(binding: &Binding, api: &str) -> bool {
    binding.spec.apis.iter().any(|listed| listed.name == api)
}

/// The APIs of its spec, then those that only its status still has, each once.
pub fn apis(binding: &Binding) -> Vec<&str> {
    let before = binding
        .status
        .iter()
        .flat_map(|status| &status.bound_apis)
        .map(|api| &api.name);
    let mut names: Vec<&str> = Vec::new();
    for name in binding.spec.apis.iter().map(|api| &api.name).chain(before) {
        if !names.contains(&name.as_str()) {
            names.push(name);
        }
    }
    names
}

/// Sorts bindings into their order of precedence.
pub fn oldest_first(bindings: &mut [Arc<Binding>]) {
    bindings.sort_by_cached_key(|binding| {
        let key = binding.key();
        (
            binding
                .metadata
                .creation_timestamp
                .as_ref()
                .map(|time| time.0),
            key.name,
            key.namespace,
        )
    });
}

pub fn mode(binding: &Binding, standing: &Standing) -> Mode {
    let leaving = binding.metadata.deletion_timestamp.is_some();
    if leaving && (!drains(binding) || standing.uninstalling) {
        return Mode::Release;
    }
    match standing.eligibility {
        Eligibility::Refused(_) => Mode::Release,
        Eligibility::Suspended => Mode::Suspended,
        _ if binding.spec.suspend => Mode::Suspended,
        Eligibility::Fenced(_) if leaving => Mode::Release,
        Eligibility::Fenced(_) => Mode::Fenced,
        Eligibility::Open if leaving => Mode::Drain,
        // Without its finalizer the binding could vanish in the middle of a write.
        Eligibility::Open if has_cleanup_finalizer(binding) => Mode::Sync,
        Eligibility::Open | Eligibility::Closed(_) => Mode::Paused,
    }
}

/// The routes of each API. `bindings` are oldest first.
pub fn route(
    bindings: &[Arc<Binding>],
    standing: impl Fn(&Binding, &str) -> Standing,
) -> BTreeMap<String, Routes> {
    let mut table = BTreeMap::<String, Routes>::new();
    for binding in bindings {
        for api in apis(binding) {
            let standing = standing(binding, api);
            let adopt = binding.spec.conflict_policy == ConflictPolicy::Adopt;
            table.entry(api.to_owned()).or_default().0.push(Route {
                binding: binding.key(),
                uid: binding.uid().to_owned(),
                generation: binding.metadata.generation,
                connection: binding.spec.connection_ref.name.as_str().into(),
                mode: if lists(binding, api) {
                    mode(binding, &standing)
                } else {
                    Mode::Release
                },
                leaving: binding.metadata.deletion_timestamp.is_some(),
                deletion_policy: binding.spec.deletion_policy,
                adopt,
                take_back: adopt || standing.taking_back,
                place: standing.place,
            });
        }
    }
    table
}

impl Route {
    /// Whether anything crosses.
    pub fn is_active(&self) -> bool {
        matches!(self.mode, Mode::Sync | Mode::Drain)
    }

    pub fn reaches(&self, namespace: &str) -> bool {
        reaches(&self.binding, namespace)
    }
}

impl Routes {
    /// Whether these routes were made from the binding as it is now.
    pub fn considered(&self, binding: &Binding) -> bool {
        let current = |route: &Route| route.generation == binding.metadata.generation;
        self.0
            .iter()
            .any(|route| route.uid == binding.uid() && current(route))
    }

    /// The routes that cover a namespace, best first: the oldest binding picks the Connection, and
    /// on one Connection a ClusterBinding wins. Bindings that are being deleted come last.
    pub fn covering(&self, namespace: &str) -> Vec<&Route> {
        let covers = |route: &&Route| route.mode != Mode::Release && route.reaches(namespace);
        let by_age: Vec<_> = self.0.iter().filter(covers).collect();
        let mut best = by_age.clone();
        best.sort_by_key(|route| {
            let peer = |other: &&Route| {
                (&other.connection, other.leaving) == (&route.connection, route.leaving)
            };
            (
                route.leaving,
                by_age.iter().position(peer),
                !route.binding.namespace.is_empty(),
            )
        });
        best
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
            // The other binding may reconcile out to keep the object.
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

#[cfg(test)]
pub mod tests;
