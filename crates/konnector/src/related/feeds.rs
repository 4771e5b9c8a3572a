//! The metadata watches that say which related names need a turn.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use kbind_api::core::{Direction, RelatedKind};
use kbind_api::names::label;
use kbind_client::Object;
use kbind_client::watch::{Event, Query};
use kbind_controller::{ALL_NAMESPACES, Priority, Problem, Watch};

use super::want::{self, Want};
use super::{KINDS, Related, Side, Slot};
use crate::connection::Link;
use crate::problem;
use crate::store::{resources, start_watch};

#[derive(Default)]
pub struct Feeds(RefCell<BTreeMap<Id, (Source, Watch)>>);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Id {
    /// `None` in this cluster.
    connection: Option<Arc<str>>,
    kind: RelatedKind,
    scope: Arc<str>,
}

/// A feed lists anew when this changes.
#[derive(Clone, PartialEq)]
struct Source {
    /// With the realm that it serves.
    link: Option<(Rc<Link>, Arc<str>)>,
    /// No rule is about this kind, so only our own copies matter.
    copies_only: bool,
    signature: String,
}

impl Feeds {
    /// Why this binding's sources and copies cannot all be seen.
    pub fn blindness(&self, want: &Want) -> Option<Problem> {
        let feeds = self.0.borrow();
        let own = |id: &Id| {
            want.has_rules(id.kind)
                && id
                    .connection
                    .as_ref()
                    .is_none_or(|name| *name == want.connection)
        };
        let own: Vec<_> = feeds
            .iter()
            .filter(|(id, _)| own(id))
            .map(|(id, (_, feed))| (id, feed))
            .collect();
        // Where single namespaces work, a denial everywhere is expected.
        let works = |id: &Id| {
            own.iter().any(|(other, feed)| {
                (&other.connection, other.kind) == (&id.connection, id.kind)
                    && !feed.status().is_denied()
            })
        };
        let mut needed = own.iter().filter(|(id, feed)| {
            !(feed.status().is_denied() && id.connection.is_some() && works(id))
        });
        let blindness = needed.find_map(|(id, feed)| {
            let what = format!("watch {}", id.kind.plural());
            match feed.status().error {
                Some(failure) if id.connection.is_some() => Some(problem::remote(what, &failure)),
                Some(failure) => Some(problem::local(what, &failure)),
                None => (!feed.status().is_synced)
                    .then(|| Problem::transient(format!("listing {}", id.kind.plural()))),
            }
        });
        // A rule that is gone may have left copies here.
        let listing = feeds.iter().any(|(id, (_, feed))| {
            id.connection.is_none() && !feed.status().is_synced && feed.status().error.is_none()
        });
        blindness.or_else(|| listing.then(|| Problem::transient("listing related copies")))
    }

    fn is_denied(&self, id: &Id) -> bool {
        self.0
            .borrow()
            .get(id)
            .is_some_and(|(_, feed)| feed.status().is_denied())
    }
}

impl Related {
    pub(super) fn watch(self: &Rc<Self>) {
        let mut wanted = BTreeMap::new();
        let realms = self.wants.borrow().clone();
        let all: Vec<_> = realms
            .values()
            .flat_map(|wants| wants.iter())
            .filter(|want| want.in_shard)
            .collect();
        let mut by_connection = BTreeMap::<_, Vec<&Want>>::new();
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
                source.signature.extend(realms.keys().map(|realm| &**realm));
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
                wanted.extend(self.remote_feeds(kind, wants));
            }
        }
        let mut feeds = self.feeds.0.borrow_mut();
        feeds.retain(|id, (source, _)| wanted.get(id) == Some(source));
        for (id, source) in wanted {
            feeds
                .entry(id)
                .or_insert_with_key(|id| (source.clone(), self.feed(id, source)));
        }
    }

    /// `wants` are those of one Connection.
    fn remote_feeds(&self, kind: RelatedKind, wants: &[&Want]) -> Vec<(Id, Source)> {
        let Some((link, realm)) = wants
            .first()
            .and_then(|want| Some((want.link.clone()?, want::realm(&want.place))))
        else {
            return Vec::new();
        };
        let asking = wants.iter().filter(|want| want.has_rules(kind));
        let mut scopes = link.scopes(asking.map(|want| want.binding.namespace.clone()));
        let id = |scope| Id {
            connection: Some(link.name.clone()),
            kind,
            scope,
        };
        if self.feeds.is_denied(&id(ALL_NAMESPACES.into())) && scopes.contains(ALL_NAMESPACES) {
            scopes.extend(
                self.context
                    .lanes
                    .all()
                    .iter()
                    .flat_map(|lane| lane.watched(&link.name)),
            );
        }
        let source = source(Some((link.clone(), realm)), kind, wants.iter().copied());
        scopes
            .into_iter()
            .map(|scope| (id(scope), source.clone()))
            .collect()
    }

    fn feed(self: &Rc<Self>, id: &Id, source: Source) -> Watch {
        let client = source
            .link
            .as_ref()
            .map_or(&self.context.client, |(link, _)| &link.client)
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
            link: source.link,
            listed: None,
        };
        start_watch(&client, query, &self.context.wake, move |event| {
            reader.take(event);
        })
    }
}

fn source<'a>(
    link: Option<(Rc<Link>, Arc<str>)>,
    kind: RelatedKind,
    wants: impl Iterator<Item = &'a Want>,
) -> Source {
    let signature: String = wants
        .filter(|want| want.has_rules(kind))
        .map(|want| want.signature.as_str())
        .collect();
    Source {
        link,
        copies_only: signature.is_empty(),
        signature,
    }
}

struct Reader {
    related: Rc<Related>,
    id: Id,
    link: Option<(Rc<Link>, Arc<str>)>,
    /// During a list: the known names that it has shown.
    listed: Option<BTreeSet<Slot>>,
}

impl Reader {
    fn side(&self) -> Side {
        if self.link.is_some() {
            Side::There
        } else {
            Side::Here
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
                    .link
                    .as_ref()
                    .map_or(Some(self.id.scope.clone()), |(link, _)| {
                        link.unmap(&self.id.scope)
                    });
                for slot in namespace
                    .map(|namespace| self.related.slots(&namespace))
                    .unwrap_or_default()
                {
                    let ours = slot.kind == self.id.kind
                        && self
                            .link
                            .as_ref()
                            .is_none_or(|(_, realm)| *realm == slot.realm);
                    if ours && !listed.contains(&slot) && self.is_news(&slot, None) == Some(true) {
                        self.related.push(slot, Priority::Low);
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

    /// Whether the last turn of a known name saw something else.
    fn is_news(&self, slot: &Slot, version: Option<&str>) -> Option<bool> {
        self.related
            .known
            .borrow()
            .get(slot)
            .map(|entry| entry.versions[self.side() as usize].as_deref() != version)
    }

    fn changed(&mut self, object: &Object, version: Option<&str>) {
        let (direction, namespace, realms) = match &self.link {
            Some((link, realm)) => (
                Direction::FromProvider,
                link.unmap(&object.key.namespace),
                vec![realm.clone()],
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
        for realm in realms {
            let (wants, slot) = (
                self.related.wants(&realm),
                Slot {
                    key: key.clone(),
                    kind: self.id.kind,
                    realm,
                },
            );
            let matters = || {
                let lanes = &self.related.context.lanes;
                slot.owns(object, &wants)
                    || wants.iter().any(|want| {
                        want.selects(&slot, direction, Some(object), lanes) == Some(true)
                    })
            };
            let news = self.is_news(&slot, version);
            // A turn that is under way may have read the object before it was deleted.
            if news.map_or_else(matters, |news| news || version.is_none()) {
                self.related.push(
                    slot.clone(),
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
                listed.insert(slot);
            }
        }
    }
}
