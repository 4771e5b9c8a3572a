//! Which objects name a related Secret or ConfigMap, and so keep its copy when the source is gone.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use kbind_api::core::Direction;
use kbind_api::names::annotation::{NAMED_BY, RELATED_BINDING, RELATED_BINDING_NAME};
use kbind_client::{Item, Key, Object};
use kbind_controller::Lookup;

use super::binding_rules::BindingRules;
use super::key::RelatedKey;
use super::rule::{Reference, any};
use crate::objects::{ApiSyncer, ApiSyncers};

/// How much a binding needs a copy that has no selected source. Only [`Need::No`] lets it go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    No,
    /// Only objects that are being deleted name it, so its source is expected to go.
    Ending,
    /// Nothing names it now, but a loss or a restore is the likely cause.
    PresumedLost,
    /// An object that is not being deleted names it.
    Named,
}

/// The object whose status named a copy, as the copy's annotation records it. A status is lost
/// together with the Secret that it names, so this has to outlast both, and the konnector too.
pub struct NamedBy {
    api: String,
    name: String,
    /// The UID of the object's copy at the provider.
    uid: String,
    revision: u64,
}

impl NamedBy {
    pub fn of(copy: &Object) -> Option<Self> {
        let mut parts = copy.annotations.get(NAMED_BY)?.split('/');
        Some(Self {
            api: parts.next()?.to_owned(),
            name: parts.next()?.to_owned(),
            uid: parts.next()?.to_owned(),
            revision: parts.next()?.parse().ok()?,
        })
    }

    pub fn object(
        &self,
        related_key: &RelatedKey,
        syncers: &ApiSyncers,
    ) -> Option<(Rc<ApiSyncer>, Arc<Object>)> {
        let syncer = syncers.get(&self.api)?;
        let object = syncer.source(&Key::new(&related_key.key.namespace, &self.name))?;
        Some((syncer, object))
    }
}

impl fmt::Display for NamedBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}/{}/{}/{}",
            self.api, self.name, self.uid, self.revision
        )
    }
}

pub fn revision(object: &Object) -> u64 {
    object.version.parse().unwrap_or_default()
}

impl BindingRules {
    fn references<'a>(
        &'a self,
        related_key: &'a RelatedKey,
        direction: Direction,
    ) -> impl Iterator<Item = &'a Reference> {
        self.rules_for(related_key.kind, &related_key.key.namespace)
            .filter(move |rule| rule.direction == direction && !self.drained)
            .flat_map(|rule| &rule.references)
    }

    /// The objects that name this key; `None` if that is not known.
    pub fn namers(
        &self,
        related_key: &RelatedKey,
        direction: Direction,
        syncers: &ApiSyncers,
    ) -> Option<Vec<(Rc<ApiSyncer>, Arc<Object>)>> {
        let mut namers = Vec::new();
        for reference in self.references(related_key, direction) {
            let syncer = syncers.get(&reference.api)?;
            let objects = syncer.naming(&reference.text, &related_key.key, &self.place)?;
            namers.extend(objects.into_iter().map(|object| (syncer.clone(), object)));
        }
        Some(namers)
    }

    /// `None` if that is not known. `target` is what the other side has under this name.
    pub fn need(
        &self,
        related_key: &RelatedKey,
        direction: Direction,
        (source, target): (Option<&Object>, Option<&Object>),
        syncers: &ApiSyncers,
    ) -> Option<Need> {
        let namers = self.namers(related_key, direction, syncers)?;
        if namers.iter().any(|(_, object)| !object.is_deleting()) {
            return Some(Need::Named);
        }
        let mut rules = self.rules_for(related_key.kind, &related_key.key.namespace);
        if !self.drained && rules.any(|rule| rule.direction == direction && rule.problem.is_some())
        {
            return None;
        }
        let lapsed = match (target, direction) {
            (Some(copy), Direction::FromProvider) => {
                self.status_was_lost(related_key, copy, source.is_none(), syncers)?
            }
            // This cluster was restored or rebuilt, perhaps without the source.
            (Some(copy), Direction::FromConsumer) if source.is_none() => {
                let mark = |key| copy.annotations.get(key);
                mark(RELATED_BINDING) != Some(self.uid.as_str())
                    && mark(RELATED_BINDING_NAME) == Some(self.name.as_str())
                    && self.selects(related_key, direction, target, syncers)?
            }
            _ => false,
        };
        Some(match (lapsed, namers.is_empty()) {
            (true, _) => Need::PresumedLost,
            (false, false) => Need::Ending,
            (false, true) => Need::No,
        })
    }

    /// Whether the status that named this copy was lost, and not changed by the operator.
    fn status_was_lost(
        &self,
        related_key: &RelatedKey,
        copy: &Object,
        source_is_gone: bool,
        syncers: &ApiSyncers,
    ) -> Option<bool> {
        let Some(record) = NamedBy::of(copy) else {
            return Some(false);
        };
        let Some((syncer, object)) = record
            .object(related_key, syncers)
            .filter(|(_, object)| !object.is_deleting())
        else {
            return Some(false);
        };
        let references = self.references(related_key, Direction::FromProvider);
        any(references
            .filter(|reference| reference.api == record.api && reference.reads_status())
            .map(|reference| {
                let silent = syncer
                    .names(&reference.template, &object, &object)
                    .is_empty();
                match syncer.provider_copy(&self.connection, &object.key) {
                    Lookup::Unknown | Lookup::Unreadable => None,
                    Lookup::Present(there) if *there.uid == *record.uid && !there.is_deleting() => {
                        let named = syncer.names(&reference.template, &object, &there);
                        // Only a restore of etcd takes an object back in time.
                        Some(
                            revision(&there) < record.revision
                                || named.contains(&related_key.key.name)
                                || (named.is_empty() && source_is_gone),
                        )
                    }
                    _ => Some(silent),
                }
            }))
    }

    /// What a `FromProvider` copy should record. An earlier record stays while it is true.
    pub fn named_by(
        &self,
        related_key: &RelatedKey,
        copy: Option<&Object>,
        syncers: &ApiSyncers,
    ) -> Option<NamedBy> {
        let (earlier, mut first) = (copy.and_then(NamedBy::of), None);
        let references = self.references(related_key, Direction::FromProvider);
        for reference in references.filter(|reference| reference.reads_status()) {
            let Some(syncer) = syncers.get(&reference.api) else {
                continue;
            };
            let objects = syncer.naming(&reference.text, &related_key.key, &self.place);
            for object in objects.into_iter().flatten().filter(|o| !o.is_deleting()) {
                // The object here may still show the status of a copy that has been replaced.
                let there = syncer
                    .provider_copy(&self.connection, &object.key)
                    .present();
                let Some(there) = there.filter(|there| {
                    syncer
                        .names(&reference.template, &object, there)
                        .contains(&related_key.key.name)
                }) else {
                    continue;
                };
                if earlier
                    .as_ref()
                    .is_some_and(|old| *old.uid == *there.uid && old.revision <= revision(&there))
                {
                    return earlier;
                }
                first.get_or_insert_with(|| NamedBy {
                    api: reference.api.clone(),
                    name: object.key.name.to_string(),
                    uid: there.uid.to_string(),
                    revision: revision(&there),
                });
            }
        }
        first
    }
}
