//! What one binding asks of related resources.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use kbind_api::core::{Binding, ConflictPolicy, Direction, NamespaceMapping, Place, RelatedKind};
use kbind_api::names::digest;
use kbind_client::{Item, Key, Object};

use super::RelatedKey;
use super::rule::{Rule, any};
use crate::objects::ApiSyncers;
use crate::provider::{Mapped, ProviderClient};
use crate::routing;

/// How one binding stands, as far as its related resources depend on that.
#[derive(PartialEq)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts about one binding"
)]
pub struct BindingFacts {
    pub binding: Arc<Binding>,
    pub connection: Arc<str>,
    pub place: Place,
    pub provider: Option<Rc<ProviderClient>>,
    pub in_shard: bool,
    /// It may write.
    pub active: bool,
    pub taking_back: bool,
    /// It is being deleted and its objects are gone.
    pub drained: bool,
    /// The APIs that it covers and that the provider exports.
    pub apis: Vec<String>,
    /// Each of its objects has been reconciled since its routes last changed.
    pub objects_synced: bool,
}

#[derive(PartialEq)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts about one binding"
)]
pub struct BindingRules {
    pub binding: Key,
    /// `binding`, as a copy records it.
    pub name: String,
    pub uid: String,
    pub generation: Option<i64>,
    pub connection: Arc<str>,
    pub place: Place,
    pub provider: Option<Rc<ProviderClient>>,
    pub in_shard: bool,
    /// It may write.
    pub active: bool,
    pub adopt: bool,
    pub taking_back: bool,
    /// It is being deleted and its objects are gone, so it selects nothing any more.
    pub drained: bool,
    /// Those that it covers and that the provider exports.
    pub apis: Vec<String>,
    pub rules: Rc<[Rule]>,
    /// Changes with what the rules select.
    pub signature: String,
}

/// Whom related copies belong to. Claimed namespaces are one tenant's, so there the tenant counts.
pub fn owner_scope(place: &Place) -> Arc<str> {
    match place.mapping {
        NamespaceMapping::Identity => format!("{}/{}", place.provider, place.consumer_id).into(),
        NamespaceMapping::Claimed => format!(
            "{}/{}/{}",
            place.provider, place.consumer_id, place.namespace
        )
        .into(),
    }
}

impl BindingRules {
    /// `earlier` are the wants of the last reconcile, by UID.
    pub fn of(facts: &BindingFacts, earlier: &BTreeMap<&str, &Self>) -> Self {
        let binding = &*facts.binding;
        let generation = binding.metadata.generation;
        let (rules, signature) = match earlier
            .get(binding.uid())
            .filter(|earlier| earlier.generation == generation)
        {
            Some(earlier) => (earlier.rules.clone(), earlier.signature.clone()),
            None => (
                Rule::all_of(binding),
                digest(
                    format!("{} {:?}", binding.uid(), binding.spec.related_resources),
                    16,
                ),
            ),
        };
        Self {
            binding: binding.key(),
            name: binding.key().to_string(),
            uid: binding.uid().to_owned(),
            generation,
            connection: facts.connection.clone(),
            place: facts.place.clone(),
            provider: facts.provider.clone(),
            in_shard: facts.in_shard,
            active: facts.active,
            adopt: binding.spec.conflict_policy == ConflictPolicy::Adopt,
            taking_back: facts.taking_back,
            drained: facts.drained,
            apis: facts.apis.clone(),
            rules,
            signature,
        }
    }

    pub fn reaches(&self, namespace: &str) -> bool {
        routing::reaches(&self.binding, namespace)
    }

    pub fn has_rules(&self, kind: RelatedKind) -> bool {
        self.rules.iter().any(|rule| rule.kind == kind)
    }

    pub fn rules_for(&self, kind: RelatedKind, namespace: &str) -> impl Iterator<Item = &Rule> {
        let reaches = self.reaches(namespace);
        self.rules
            .iter()
            .filter(move |rule| reaches && rule.kind == kind)
    }

    /// Its link and the provider's key for this key, if it may write there now.
    pub fn way(&self, related_key: &RelatedKey) -> Option<(&Rc<ProviderClient>, Key)> {
        let provider = self
            .provider
            .as_ref()
            .filter(|_| self.active && self.reaches(&related_key.key.namespace))?;
        match provider.map(&related_key.key.namespace) {
            Mapped::To(there) => Some((provider, related_key.key.in_namespace(there))),
            _ => None,
        }
    }

    /// Whether it wants this source copied; `None` if that is not known, as for one that is unread.
    pub fn selects(
        &self,
        related_key: &RelatedKey,
        direction: Direction,
        source: Option<&Object>,
        syncers: &ApiSyncers,
    ) -> Option<bool> {
        let rules = self
            .rules_for(related_key.kind, &related_key.key.namespace)
            .filter(|rule| rule.direction == direction && !self.drained);
        any(rules.map(|rule| {
            rule.selects(source?, |reference| {
                let syncer = syncers.get(&reference.api)?;
                let namers = syncer.naming(&reference.text, &related_key.key, &self.place)?;
                Some(!namers.is_empty())
            })
        }))
    }
}
