//! What one binding asks of related resources.

use std::rc::Rc;
use std::sync::Arc;

use kbind_api::core::{Binding, ConflictPolicy, Direction, NamespaceMapping, Place, RelatedKind};
use kbind_api::names::digest;
use kbind_client::{Item, Key, Object};

use super::key::RelatedKey;
use super::rule::{Reference, Rule, any};
use crate::objects::ApiSyncers;
use crate::provider::{Mapped, ProviderClient};
use crate::routing::{self, Seniority};

/// A binding, and what is known of its Connection and its objects.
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
    /// Its consumer ID has just been taken over.
    pub just_taken_over: bool,
    /// It is being deleted and its objects are gone, so it selects nothing any more.
    pub drained: bool,
    /// The APIs that it covers and that the provider exports.
    pub apis: Vec<String>,
    /// Each of its objects has been reconciled.
    pub objects_synced: bool,
}

/// [`BindingFacts`], with the rules parsed.
#[derive(PartialEq)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts about one binding"
)]
pub struct BindingRules {
    pub binding: Key,
    /// The binding's key, as a copy records it.
    pub name: String,
    pub uid: String,
    pub generation: Option<i64>,
    pub seniority: Seniority,
    pub connection: Arc<str>,
    pub place: Place,
    pub owner_scope: Arc<str>,
    pub provider: Option<Rc<ProviderClient>>,
    pub in_shard: bool,
    pub active: bool,
    pub adopt: bool,
    pub just_taken_over: bool,
    pub drained: bool,
    pub apis: Vec<String>,
    pub rules: Rc<[Rule]>,
    /// What names the Services whose hosts are rewritten.
    pub hosts: Vec<Reference>,
    /// It changes whenever the rules may select something else.
    pub signature: String,
}

/// Whom related copies belong to. Claimed namespaces are one tenant's, so there the tenant counts.
fn owner_scope(place: &Place) -> Arc<str> {
    let Place {
        provider,
        consumer_id,
        namespace,
        mapping,
    } = place;
    match mapping {
        NamespaceMapping::Identity => format!("{provider}/{consumer_id}").into(),
        NamespaceMapping::Claimed => format!("{provider}/{consumer_id}/{namespace}").into(),
    }
}

impl BindingRules {
    /// The parsed rules of `earlier` are used again if it is about the same spec.
    pub fn new(facts: BindingFacts, earlier: Option<&Self>) -> Self {
        let binding = &*facts.binding;
        let (uid, generation, spec) = (binding.uid(), binding.metadata.generation, &binding.spec);
        let (rules, signature) =
            match earlier.filter(|it| it.uid == uid && it.generation == generation) {
                Some(earlier) => (earlier.rules.clone(), earlier.signature.clone()),
                None => (
                    Rule::all_of(binding),
                    digest(format!("{uid} {:?}", spec.related_resources), 16),
                ),
            };
        Self {
            binding: binding.key(),
            name: binding.key().to_string(),
            uid: uid.to_owned(),
            generation,
            seniority: routing::seniority(binding),
            connection: facts.connection,
            owner_scope: owner_scope(&facts.place),
            place: facts.place,
            provider: facts.provider,
            in_shard: facts.in_shard,
            active: facts.active,
            adopt: spec.conflict_policy == ConflictPolicy::Adopt,
            just_taken_over: facts.just_taken_over,
            drained: facts.drained,
            apis: facts.apis,
            rules,
            hosts: Reference::to_rewritten_services(binding),
            signature,
        }
    }

    /// Whether both need the same watches, and the same indexes of objects.
    pub fn watches_alike(&self, other: &Self) -> bool {
        (&self.signature, &self.rules, &self.owner_scope)
            == (&other.signature, &other.rules, &other.owner_scope)
            && self.hosts == other.hosts
            && (&self.connection, &self.provider, self.in_shard)
                == (&other.connection, &other.provider, other.in_shard)
    }

    /// Every template by which it needs its objects indexed.
    pub fn indexed(&self) -> impl Iterator<Item = &Reference> {
        let references = self.rules.iter().flat_map(|rule| &rule.references);
        references.chain(&self.hosts)
    }

    pub fn related_key(&self, kind: RelatedKind, key: Key) -> RelatedKey {
        RelatedKey {
            key,
            kind,
            owner_scope: self.owner_scope.clone(),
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

    /// Its provider, and the key that this name has there, if it may write there now.
    pub fn provider_address(&self, related_key: &RelatedKey) -> Option<(&Rc<ProviderClient>, Key)> {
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
        any(rules.map(|rule| self.rule_selects(rule, related_key, source?, syncers)))
    }

    /// [`Self::selects`], for one of its rules.
    pub fn rule_selects(
        &self,
        rule: &Rule,
        related_key: &RelatedKey,
        source: &Object,
        syncers: &ApiSyncers,
    ) -> Option<bool> {
        rule.selects(source, |reference| {
            let syncer = syncers.get(&reference.api)?;
            let namers = syncer.naming(&reference.text, &related_key.key, &self.place)?;
            Some(!namers.is_empty())
        })
    }
}
