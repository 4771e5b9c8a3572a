//! Which Secrets and ConfigMaps are watched, in this cluster and at each provider.
//!
//! The bindings give the wanted watches. Each follows metadata alone, and its [`reader`] queues the
//! names that need a reconcile. A watch starts anew, and so lists again, when its rules change.
//! Where a claim lists what the provider opens, that list is followed in place of a watch.

mod listed;
mod reader;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use kbind_api::core::RelatedKind;
use kbind_api::names::label;
use kbind_client::Failure;
use kbind_controller::{ALL_NAMESPACES, Problem, Watch, WatchStatus};

use self::listed::Followed;
use self::reader::Reader;
use super::binding_rules::BindingRules;
use super::key::KINDS;
use super::state::Related;
use crate::problem;
use crate::provider::{Mapped, ProviderClient};
use crate::store::resources;

/// The namespace of a watch in its own cluster, or [`ALL_NAMESPACES`], and its kind.
type Id = (Arc<str>, RelatedKind);
type Running = BTreeMap<Id, (Spec, Watch)>;

#[derive(Default)]
pub struct Watches {
    local: RefCell<Running>,
    /// By the name of the Connection.
    remote: RefCell<BTreeMap<Arc<str>, Running>>,
    /// The same for the lists of claims.
    listed: RefCell<BTreeMap<Arc<str>, Followed>>,
}

/// All that a watch depends on, beyond its [`Id`].
#[derive(PartialEq)]
struct Spec {
    /// `None` in this cluster.
    provider: Option<Rc<ProviderClient>>,
    /// The signatures of the bindings with a rule about this kind. Without any, only our own copies
    /// are watched.
    rules: BTreeSet<String>,
    /// Each owner scope whose copies it looks for, and the namespace in which it does.
    owners: BTreeSet<(Arc<str>, Arc<str>)>,
}

impl Spec {
    fn new(
        provider: Option<&Rc<ProviderClient>>,
        kind: RelatedKind,
        bindings: &[&Rc<BindingRules>],
    ) -> Self {
        let mut spec = Self {
            provider: provider.cloned(),
            rules: BTreeSet::new(),
            owners: BTreeSet::new(),
        };
        // ClusterBindings come first, and a Binding adds no copies to those of its ClusterBinding.
        for binding in bindings {
            spec.rules
                .extend(binding.has_rules(kind).then(|| binding.signature.clone()));
            let owner = |namespace| (binding.owner_scope.clone(), namespace);
            if !spec.owners.contains(&owner(Arc::default())) {
                spec.owners.insert(owner(binding.binding.namespace.clone()));
            }
        }
        spec
    }
}

/// The status of each watch on one of these scopes. `None` stands for any scope.
fn statuses(running: &Running, scope: Option<&Arc<str>>) -> Vec<(RelatedKind, WatchStatus)> {
    let status = |((_, kind), (spec, watch)): (&Id, &(Spec, Watch))| {
        let status = watch.status();
        let is_denied = status.last_error.as_ref().is_some_and(Failure::is_denied);
        // Without a rule about a kind, it is usual to have no right to it.
        (!(spec.rules.is_empty() && is_denied)).then_some((*kind, status))
    };
    let Some(scope) = scope else {
        return running.iter().filter_map(status).collect();
    };
    let scopes = [Arc::default(), scope.clone()].into_iter();
    let ids = scopes.flat_map(|scope| KINDS.map(|kind| (scope.clone(), kind)));
    ids.filter_map(|id| running.get_key_value(&id))
        .filter_map(status)
        .collect()
}

impl Watches {
    /// Why this binding's sources and copies cannot all be seen.
    pub fn error(&self, binding: &BindingRules) -> Option<Problem> {
        let local = statuses(&self.local.borrow(), Some(&binding.binding.namespace));
        let ruled = |(kind, _): &&(RelatedKind, WatchStatus)| binding.has_rules(*kind);
        let remote = self.remote_statuses(binding);
        let sides = [(&local, false), (&remote, true)];
        let error = sides.into_iter().find_map(|(watches, is_remote)| {
            watches.iter().filter(ruled).find_map(|(kind, status)| {
                let (what, plural) = (format!("watch {}", kind.plural()), kind.plural());
                match &status.error {
                    Some(failure) if is_remote => Some(problem::remote(what, failure)),
                    Some(failure) => Some(problem::local(what, failure)),
                    None if status.is_synced => None,
                    None => Some(Problem::transient(format!("listing {plural}"))),
                }
            })
        });
        // A rule that has been removed may have left copies here.
        let is_listing = local
            .iter()
            .any(|(_, it)| !it.is_synced && it.error.is_none());
        let error = error.or_else(|| self.listing_error(binding));
        error.or_else(|| is_listing.then(|| Problem::transient("listing related copies")))
    }

    fn remote_statuses(&self, binding: &BindingRules) -> Vec<(RelatedKind, WatchStatus)> {
        let (remote, namespace) = (self.remote.borrow(), &binding.binding.namespace);
        let Some((running, provider)) = remote
            .get(&binding.connection)
            .zip(binding.provider.as_ref())
        else {
            return Vec::new();
        };
        let mut found = match provider.map(namespace) {
            _ if namespace.is_empty() => statuses(running, None),
            Mapped::To(there) => statuses(running, Some(&there)),
            _ => Vec::new(),
        };
        // A denial is expected while the credentials work in another namespace of this binding.
        let working = found.iter().filter(|(_, status)| !status.is_denied());
        let working: Vec<_> = working.map(|(kind, _)| *kind).collect();
        found.retain(|(kind, status)| !(status.is_denied() && working.contains(kind)));
        found
    }
}

impl Related {
    /// Brings this cluster's watches up to date, after bindings of these namespaces have changed.
    pub(super) fn watch_locally(self: &Rc<Self>, changed: &BTreeSet<Arc<str>>) {
        let (bindings, mut running) = (self.bindings.borrow(), self.watches.local.borrow_mut());
        for kind in KINDS {
            // One watch on all namespaces serves every binding, if a ClusterBinding has the right to it.
            let mut wide = bindings.declared_in(ALL_NAMESPACES);
            let is_wide = wide.any(|it| it.in_shard && it.has_rules(kind));
            let mut scopes = changed.clone();
            if is_wide {
                running.retain(|(scope, other), _| *other != kind || **scope == *ALL_NAMESPACES);
                scopes = [ALL_NAMESPACES.into()].into();
            } else if changed.contains(ALL_NAMESPACES) {
                scopes.extend(bindings.all().map(|it| it.binding.namespace.clone()));
                scopes.extend(running.keys().map(|(scope, _)| scope.clone()));
            }
            for scope in scopes {
                let mut served: Vec<_> = if is_wide {
                    bindings.all().collect()
                } else {
                    bindings.declared_in(&scope).collect()
                };
                served.retain(|binding| binding.in_shard);
                let id = (scope.clone(), kind);
                if served.is_empty() {
                    running.remove(&id);
                } else {
                    self.ensure_watch(&mut running, id, Spec::new(None, kind, &served));
                }
            }
        }
    }

    /// Brings the watches at one Connection's provider up to date.
    pub(super) fn watch_provider(self: &Rc<Self>, connection: &Arc<str>) {
        let (bindings, mut remote) = (self.bindings.borrow(), self.watches.remote.borrow_mut());
        let mut running = remote.remove(connection).unwrap_or_default();
        let mut earlier = self
            .watches
            .listed
            .borrow_mut()
            .remove(connection)
            .unwrap_or_default();
        let mut followed = Followed::new();
        let own: Vec<_> = bindings
            .of_connection(connection)
            .filter(|it| it.in_shard)
            .collect();
        let Some(provider) = own.first().and_then(|binding| binding.provider.as_ref()) else {
            return;
        };
        let mut wanted = BTreeSet::new();
        for kind in KINDS {
            let asking = own.iter().filter(|binding| binding.has_rules(kind));
            let mut scopes = provider.scopes(asking.map(|it| it.binding.namespace.clone()));
            // Credentials that may not list in all namespaces may still work where the copies are.
            let wide = running.get(&(ALL_NAMESPACES.into(), kind));
            if scopes.contains(ALL_NAMESPACES)
                && wide.is_some_and(|(_, it)| it.status().is_denied())
            {
                scopes.extend(self.copy_namespaces(connection));
            }
            for scope in scopes {
                let namespace = provider.unmap(&scope).unwrap_or_default();
                let mut served = bindings.served_by(&namespace);
                served.retain(|binding| binding.connection == *connection);
                let spec = Spec::new(Some(provider), kind, &served);
                if let Some(listing) = provider.listing(&namespace) {
                    let id = (namespace.clone(), kind);
                    let old = earlier.remove(&id).filter(|(old, _)| *old == spec);
                    self.follow(&id, &served, old.map(|(_, old)| old).as_ref(), &listing);
                    followed.insert(id, (spec, listing));
                    continue;
                }
                wanted.insert((scope.clone(), kind));
                self.ensure_watch(&mut running, (scope, kind), spec);
            }
        }
        running.retain(|id, _| wanted.contains(id));
        remote.insert(connection.clone(), running);
        self.watches
            .listed
            .borrow_mut()
            .insert(connection.clone(), followed);
    }

    /// The provider namespaces in which any syncer watches this Connection's copies.
    pub(super) fn copy_namespaces(&self, connection: &str) -> BTreeSet<Arc<str>> {
        let syncers = self.syncers.all();
        syncers
            .iter()
            .flat_map(|it| it.watched(connection))
            .collect()
    }

    fn ensure_watch(self: &Rc<Self>, running: &mut Running, id: Id, spec: Spec) {
        if running.get(&id).is_some_and(|(old, _)| *old == spec) {
            return;
        }
        let ((scope, kind), provider) = (id.clone(), spec.provider.clone());
        let client = provider
            .as_ref()
            .map_or(&self.context.client, |it| &it.client)
            .clone();
        let mut query = resources::related(&client, kind)
            .query(&scope)
            .metadata_only();
        if spec.rules.is_empty() {
            query.labels = format!("{}=true", label::MANAGED);
            query.optional = true;
        }
        let mut reader = Reader::new(self.clone(), provider, scope, kind);
        let watch = Watch::start_local(&client, query, move |event, health_changed| {
            reader.take(event, health_changed);
        });
        running.insert(id, (spec, watch));
    }
}
