//! Routing: pure functions from bindings to the one that answers for each object.
//!
//! A binding and its [`Standing`] give one [`Route`] for each of its APIs. The [`Routes`] of an API
//! then give each of its objects an [`Assignment`].

mod routes;

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kbind_api::core::{Binding, ConflictPolicy, DeletionPolicy, Place};
use kbind_api::names::finalizer::CLEANUP;
use kbind_client::{Item, Key};
use kbind_controller::Problem;

pub use self::routes::{Assignment, Routes};

/// What a binding's Connection and schema allow for one API.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Eligibility {
    Open,
    /// It cannot sync for now. Objects keep their finalizers.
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
    pub just_taken_over: bool,
    /// The binding's own CRD is being deleted, which is nobody's wish to unbind.
    pub uninstalling: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Sync,
    /// The binding was deleted under the policy `Delete`, so its objects are deleted too.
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
    pub seniority: Seniority,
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

/// A binding's age, name and namespace. The least takes precedence.
pub type Seniority = (Option<Timestamp>, Arc<str>, Arc<str>);

/// Whether the binding was deleted and asks for its objects to go with it.
pub fn drains(binding: &Binding) -> bool {
    binding.metadata.deletion_timestamp.is_some()
        && binding.spec.deletion_policy == DeletionPolicy::Delete
        && binding.has_finalizer(CLEANUP)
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

pub fn seniority(binding: &Binding) -> Seniority {
    let (created, key) = (binding.metadata.creation_timestamp.as_ref(), binding.key());
    (created.map(|time| time.0), key.name, key.namespace)
}

/// Whether two states of one binding get the same routes, whatever else has changed.
pub fn routes_alike(old: &Binding, new: &Binding) -> bool {
    fn facts(binding: &Binding) -> impl PartialEq {
        (
            binding.metadata.generation,
            binding.is_deleting(),
            binding.has_finalizer(CLEANUP),
            has_connection_as_owner(binding),
            apis(binding),
        )
    }
    facts(old) == facts(new) && old.spec == new.spec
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
        Eligibility::Open if binding.has_finalizer(CLEANUP) => Mode::Sync,
        Eligibility::Open | Eligibility::Closed(_) => Mode::Paused,
    }
}

impl Route {
    pub fn new(binding: &Binding, api: &str, standing: Standing) -> Self {
        let adopt = binding.spec.conflict_policy == ConflictPolicy::Adopt;
        Self {
            binding: binding.key(),
            uid: binding.uid().to_owned(),
            generation: binding.metadata.generation,
            seniority: seniority(binding),
            connection: binding.spec.connection_ref.name.as_str().into(),
            mode: if lists(binding, api) {
                mode(binding, &standing)
            } else {
                Mode::Release
            },
            leaving: binding.is_deleting(),
            deletion_policy: binding.spec.deletion_policy,
            adopt,
            take_back: adopt || standing.just_taken_over,
            place: standing.place,
        }
    }

    /// Whether anything crosses.
    pub fn is_active(&self) -> bool {
        matches!(self.mode, Mode::Sync | Mode::Drain)
    }

    pub fn reaches(&self, namespace: &str) -> bool {
        reaches(&self.binding, namespace)
    }
}

#[cfg(test)]
pub mod tests;
