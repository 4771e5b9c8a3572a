//! The metadata watches that say which related names need a reconcile.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use kbind_api::core::{Direction, RelatedKind};
use kbind_api::names::label;
use kbind_client::Object;
use kbind_client::watch::{Event, Query};
use kbind_controller::{ALL_NAMESPACES, Priority, Problem, Watch};

use super::binding_rules::{self, BindingRules};
use super::{KINDS, Related, RelatedKey, Side};
use crate::changes::Mark;
use crate::problem;
use crate::provider::ProviderClient;
use crate::store::{resources, start_watch};

#[derive(Default)]
pub struct Watches(RefCell<BTreeMap<Id, (Source, Watch)>>);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Id {
    /// `None` in this cluster.
    connection: Option<Arc<str>>,
    kind: RelatedKind,
    scope: Arc<str>,
}

/// A watch lists anew when this changes.
#[derive(Clone, PartialEq)]
struct Source {
    /// With the owner scope that it serves.
    provider: Option<(Rc<ProviderClient>, Arc<str>)>,
    /// No rule is about this kind, so only our own copies matter.
    copies_only: bool,
    signature: String,
}

impl Watches {
    /// Why this binding's sources and copies cannot all be seen.
    pub fn watch_error(&self, want: &BindingRules) -> Option<Problem> {
        let watches = self.0.borrow();
        let own = |id: &Id| {
            want.has_rules(id.kind)
                && id
                    .connection
                    .as_ref()
                    .is_none_or(|name| *name == want.connection)
        };
        let own: Vec<_> = watches
            .iter()
            .filter(|(id, _)| own(id))
            .map(|(id, (_, watch))| (id, watch))
            .collect();
        // Where single namespaces work, a denial everywhere is expected.
        let works = |id: &Id| {
            own.iter().any(|(other, watch)| {
                (&other.connection, other.kind) == (&id.connection, id.kind)
                    && !watch.status().is_denied()
            })
        };
        let mut needed = own.iter().filter(|(id, watch)| {
            !(watch.status().is_denied() && id.connection.is_some() && works(id))
        });
        let watch_error = needed.find_map(|(id, watch)| {
            let what = format!("watch {}", id.kind.plural());
            match watch.status().error {
                Some(failure) if id.connection.is_some() => Some(problem::remote(what, &failure)),
                Some(failure) => Some(problem::local(what, &failure)),
                None => (!watch.status().is_synced)
                    .then(|| Problem::transient(format!("listing {}", id.kind.plural()))),
            }
        });
        // A rule that is gone may have left copies here.
        let listing = watches.iter().any(|(id, (_, watch))| {
            id.connection.is_none() && !watch.status().is_synced && watch.status().error.is_none()
        });
        watch_error.or_else(|| listing.then(|| Problem::transient("listing related copies")))
    }

    fn is_denied(&self, id: &Id) -> bool {
        self.0
            .borrow()
            .get(id)
            .is_some_and(|(_, watch)| watch.status().is_denied())
    }
}

impl Related {
    pub(super) fn watch(self: &Rc<Self>) {
        let mut wanted = BTreeMap::new();
        let owner_scopes = self.wants.borrow().clone();
        let all: Vec<_> = owner_scopes
            .values()
            .flat_map(|wants| wants.iter())
            .filter(|want| want.in_shard)
            .collect();
        let mut by_connection = BTreeMap::<_, Vec<&BindingRules>>::new();
        for want in &all {
            by_connection
                .entry(&want.connection)
                .or_default()
                .push(want);
        }
        for kind in KINDS {
            let mut scopes: BTreeSet<_> = all
                .iter()
                .map(|want| want.binding.namespace.clone())
                .collect();
            if scopes.contains(ALL_NAMESPACES) {
                scopes = [ALL_NAMESPACES.into()].into();
            }
            for scope in scopes {
                let mut source = source(
                    None,
                    kind,
                    all.iter()
                        .copied()
                        .filter(|want| scope.is_empty() || want.reaches(&scope)),
                );
                source
                    .signature
                    .extend(owner_scopes.keys().map(|owner_scope| &**owner_scope));
                wanted.insert(
                    Id {
                        connection: None,
                        kind,
                        scope,
                    },
                    source,
                );
            }
            for wants in by_connection.values() {
                wanted.extend(self.remote_watches(kind, wants));
            }
        }
        let mut watches = self.watches.0.borrow_mut();
        watches.retain(|id, (source, _)| wanted.get(id) == Some(source));
        for (id, source) in wanted {
            watches
                .entry(id)
                .or_insert_with_key(|id| (source.clone(), self.start_watch(id, source)));
        }
    }

    /// `wants` are those of one Connection.
    fn remote_watches(&self, kind: RelatedKind, wants: &[&BindingRules]) -> Vec<(Id, Source)> {
        let Some((provider, owner_scope)) = wants.first().and_then(|want| {
            Some((
                want.provider.clone()?,
                binding_rules::owner_scope(&want.place),
            ))
        }) else {
            return Vec::new();
        };
        let asking = wants.iter().filter(|want| want.has_rules(kind));
        let mut scopes = provider.scopes(asking.map(|want| want.binding.namespace.clone()));
        let id = |scope| Id {
            connection: Some(provider.name.clone()),
            kind,
            scope,
        };
        if self.watches.is_denied(&id(ALL_NAMESPACES.into())) && scopes.contains(ALL_NAMESPACES) {
            scopes.extend(
                self.syncers
                    .all()
                    .iter()
                    .flat_map(|syncer| syncer.watched(&provider.name)),
            );
        }
        let source = source(
            Some((provider.clone(), owner_scope)),
            kind,
            wants.iter().copied(),
        );
        scopes
            .into_iter()
            .map(|scope| (id(scope), source.clone()))
            .collect()
    }

    fn start_watch(self: &Rc<Self>, id: &Id, source: Source) -> Watch {
        let client = source
            .provider
            .as_ref()
            .map_or(&self.context.client, |(provider, _)| &provider.client)
            .clone();
        let labels = if source.copies_only {
            format!("{}=true", label::MANAGED)
        } else {
            String::new()
        };
        let query = Query {
            labels,
            ..resources::related(&client, id.kind)
                .query(&id.scope)
                .metadata_only()
        };
        let mut reader = Reader {
            related: self.clone(),
            id: id.clone(),
            provider: source.provider,
            listed: None,
        };
        let related = self.clone();
        let on_health = move || {
            related.is_stale.set(true);
            for key in related.bindings.borrow().keys() {
                related.context.changes.now(Mark::Progress(key.clone()));
            }
        };
        start_watch(&client, query, on_health, move |event| {
            reader.take(event);
        })
    }
}

fn source<'a>(
    provider: Option<(Rc<ProviderClient>, Arc<str>)>,
    kind: RelatedKind,
    wants: impl Iterator<Item = &'a BindingRules>,
) -> Source {
    let signature: String = wants
        .filter(|want| want.has_rules(kind))
        .map(|want| want.signature.as_str())
        .collect();
    Source {
        provider,
        copies_only: signature.is_empty(),
        signature,
    }
}

struct Reader {
    related: Rc<Related>,
    id: Id,
    provider: Option<(Rc<ProviderClient>, Arc<str>)>,
    /// During a list: the known names that it has shown.
    listed: Option<BTreeSet<RelatedKey>>,
}

impl Reader {
    fn side(&self) -> Side {
        if self.provider.is_some() {
            Side::Provider
        } else {
            Side::Consumer
        }
    }

    fn take(&mut self, event: Event<Object>) {
        match event {
            Event::Listing => self.listed = Some(BTreeSet::new()),
            Event::Applied(object) => self.changed(&object, Some(&object.version)),
            Event::Deleted(object) => self.changed(&object, None),
            Event::Listed(_) => {
                let listed = self.listed.take().unwrap_or_default();
                let namespace = self
                    .provider
                    .as_ref()
                    .map_or(Some(self.id.scope.clone()), |(provider, _)| {
                        provider.unmap(&self.id.scope)
                    });
                for related_key in namespace
                    .map(|namespace| self.related.related_keys(&namespace))
                    .unwrap_or_default()
                {
                    let ours = related_key.kind == self.id.kind
                        && self
                            .provider
                            .as_ref()
                            .is_none_or(|(_, owner_scope)| *owner_scope == related_key.owner_scope);
                    if ours
                        && !listed.contains(&related_key)
                        && self.is_news(&related_key, None) == Some(true)
                    {
                        self.related.push(related_key, Priority::Low);
                    }
                }
            }
            // Only metadata is watched, which can be read of every object.
            Event::Unreadable(_)
            | Event::UnreadableDeleted(_)
            | Event::Watching
            | Event::Failed(_) => {}
        }
    }

    /// Whether the last reconcile of a known name saw something else.
    fn is_news(&self, related_key: &RelatedKey, version: Option<&str>) -> Option<bool> {
        self.related
            .known
            .borrow()
            .get(related_key)
            .map(|entry| entry.versions[self.side() as usize].as_deref() != version)
    }

    fn changed(&mut self, object: &Object, version: Option<&str>) {
        let (direction, namespace, owner_scopes) = match &self.provider {
            Some((provider, owner_scope)) => (
                Direction::FromProvider,
                provider.unmap(&object.key.namespace),
                vec![owner_scope.clone()],
            ),
            None => (
                Direction::FromConsumer,
                Some(object.key.namespace.clone()),
                self.related.wants.borrow().keys().cloned().collect(),
            ),
        };
        let Some(key) = namespace.map(|namespace| object.key.in_namespace(namespace)) else {
            return;
        };
        for owner_scope in owner_scopes {
            let (wants, related_key) = (
                self.related.wants(&owner_scope),
                RelatedKey {
                    key: key.clone(),
                    kind: self.id.kind,
                    owner_scope,
                },
            );
            let matters = || {
                let syncers = &self.related.syncers;
                related_key.owns(object, &wants)
                    || wants.iter().any(|want| {
                        want.selects(&related_key, direction, Some(object), syncers) == Some(true)
                    })
            };
            let news = self.is_news(&related_key, version);
            // A reconcile that is under way may have read the object before it was deleted.
            if news.map_or_else(matters, |news| news || version.is_none()) {
                self.related.push(
                    related_key.clone(),
                    if self.listed.is_some() {
                        Priority::Low
                    } else {
                        Priority::Normal
                    },
                );
            } else if news.is_none() {
                continue;
            }
            if let Some(listed) = &mut self.listed {
                listed.insert(related_key);
            }
        }
    }
}
