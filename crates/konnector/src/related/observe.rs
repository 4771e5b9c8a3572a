//! Gathers the planner's input: first from the caches, and then by the live reads that it asks for.

use kbind_api::core::{Binding, DeletionPolicy, Direction};
use kbind_client::{Failure, Item, Key, watch};
use kbind_controller::Lookup;

use super::binding_rules::BindingRules;
use super::key::Side;
use super::need::{NamedBy, Need, revision};
use super::plan::{LiveBindings, LiveNamespace, LiveReads, Observed, Read, Selection, Step, plan};
use super::reconcile::{Interruption, Reconcile};
use crate::changes::Mark;
use crate::live;
use crate::objects::Holdings;
use crate::provider::Mapped;
use crate::store::resources;

impl<'a> Reconcile<'a> {
    /// Gives the planner all that is known now, and returns its step.
    pub fn next_step(
        &mut self,
        direction: Direction,
        named_by: Option<&str>,
        live: LiveReads,
    ) -> Step {
        let (related, key, bindings) = (self.related, self.key, self.bindings);
        let selections: Vec<_> = bindings
            .iter()
            .map(|it| self.selection(it, direction))
            .collect();
        self.selected |= selections.iter().any(|it| it.selects == Some(true));

        let (from, to) = Side::of(direction);
        let (source, target) = (self.object(from), self.object(to));
        let opposite = match direction {
            Direction::FromProvider => Direction::FromConsumer,
            Direction::FromConsumer => Direction::FromProvider,
        };
        let may_select_target =
            |it: &BindingRules| it.selects(key, opposite, target, &related.syncers) != Some(false);
        let reader = bindings
            .iter()
            .position(|it| it.has_rules(key.kind) && it.provider_address(key).is_some());
        let has_namespace = match related.context.caches.namespace(key.namespace()) {
            Lookup::Present(namespace) => Some(!namespace.is_deleting()),
            Lookup::Absent => Some(false),
            Lookup::Unknown | Lookup::Unreadable => None,
        };
        let mut known = related.known.borrow_mut();
        let entry = known.entry(key.clone()).or_default();
        let last_seen = &mut entry.revisions[from as usize];
        *last_seen = source.map_or(*last_seen, revision);
        plan(&Observed {
            key,
            direction,
            source,
            target,
            provider_was_read: self.provider_was_read,
            source_revision: *last_seen,
            selections: &selections,
            reader: reader.filter(|_| self.provider_was_read),
            contested: target.is_some() && bindings.iter().any(|it| may_select_target(it)),
            named_by,
            has_namespace,
            objects_are_current: self.objects_are_current(),
            bindings_are_current: related.bindings.borrow().of_key(key) == bindings,
            was_written: entry.written == self.source_version(from, named_by),
            repair_backoff: entry.repairs.must_wait(),
            live,
            skip: &related.context.skip,
        })
    }

    fn selection(&self, binding: &'a BindingRules, direction: Direction) -> Selection<'a> {
        let (key, syncers, was_read) = (self.key, &self.related.syncers, self.provider_was_read);
        let (from, to) = Side::of(direction);
        let (source, target) = (self.object(from), self.object(to));
        Selection {
            uid: &binding.uid,
            name: &binding.name,
            // A copy here whose rule has gone can be deleted without a way to the provider.
            active: binding.provider_address(key).is_some()
                || (to == Side::Consumer && !was_read && binding.active),
            adopt: binding.adopt,
            selects: match source {
                None if was_read => Some(false),
                _ => binding.selects(key, direction, source, syncers),
            },
            selects_target: binding.selects(key, direction, target, syncers),
            need: if was_read {
                binding.need(key, direction, (source, target), syncers)
            } else {
                Some(Need::No)
            },
        }
    }

    /// What a copy in this cluster should record of the object that names it.
    pub fn named_by(&self, direction: Direction) -> Option<String> {
        if direction == Direction::FromConsumer {
            return None;
        }
        let (copy, mut bindings) = (self.object(Side::Consumer), self.bindings.iter());
        let record = bindings.find_map(|it| it.named_by(self.key, copy, &self.related.syncers));
        Some(record.or_else(|| NamedBy::of(copy?))?.to_string())
    }

    /// Stands for all that a write sends. A new record of who names it is news too, and no repair.
    pub fn source_version(&self, side: Side, named_by: Option<&str>) -> Option<Box<str>> {
        let version = &self.object(side)?.version;
        Some(format!("{version} {}", named_by.unwrap_or_default()).into())
    }

    fn objects_are_current(&self) -> bool {
        let (kind, namespace) = (self.key.kind, self.key.namespace());
        let rules = self
            .bindings
            .iter()
            .flat_map(|it| it.rules_for(kind, namespace));
        rules
            .flat_map(|rule| &rule.references)
            .filter_map(|reference| self.related.syncers.get(&reference.api))
            .all(|syncer| syncer.is_current(namespace))
    }

    /// Reads what one side has under the name.
    pub async fn fetch(&mut self, binding: &BindingRules, side: Side) -> Result<(), Interruption> {
        let (resource, key) = self.address(binding, side)?;
        let found = resource.get(&key).await;
        let mut found =
            found.map_err(|failure| Interruption::failed(binding, side, "read it", &failure))?;
        if let (Side::Provider, Some(object)) = (side, &mut found) {
            self.rewrite_hosts(object)?;
        }
        self.objects[side as usize] = found;
        Ok(())
    }

    /// Makes a read that the plan has asked for, and puts its answer into `live`.
    pub async fn read_live(
        &self,
        by: usize,
        read: Read,
        direction: Direction,
        live: &mut LiveReads,
    ) -> Result<(), Interruption> {
        let binding = &*self.bindings[by];
        let failed =
            |side, what| move |failure| Interruption::failed(binding, side, what, &failure);
        match read {
            Read::Lease => {
                let provider = binding
                    .provider
                    .as_ref()
                    .ok_or_else(Interruption::default)?;
                let holds = provider.holds_consumer_id().await;
                live.lease = Some((by, holds.map_err(failed(Side::Provider, "read the Lease"))?));
            }
            Read::Revision => {
                let from = Side::of(direction).0;
                let (resource, key) = self.address(binding, from)?;
                // Whoever reads by name may list only claims. All kinds share one revision.
                let provider = binding.provider.as_ref().filter(|_| from == Side::Provider);
                let by_name = provider.filter(|it| it.listing(self.key.namespace()).is_some());
                let query = match by_name.and_then(|it| it.claims.as_ref()) {
                    Some(claims) => claims.query(),
                    None => resource.query(&key.namespace),
                };
                let query = query.metadata_only();
                let reached = watch::revision(resource.client(), &query).await;
                let reached = reached.map_err(failed(from, "list its kind"))?;
                // A revision that is no number cannot show a restore.
                live.revision = Some(reached.parse().unwrap_or(u64::MAX));
            }
            Read::Bindings => {
                let bindings = self.read_bindings(binding).await;
                live.bindings =
                    Some(bindings.map_err(failed(Side::Consumer, "read its bindings"))?);
            }
            Read::Namespace => {
                let namespaces = resources::namespaces(&self.related.context.client);
                let found = namespaces
                    .get_metadata(&Key::cluster(self.key.namespace()))
                    .await;
                let found = found.map_err(failed(Side::Consumer, "read its namespace"))?;
                live.namespace = Some(LiveNamespace {
                    is_ending: found.is_none_or(|namespace| namespace.is_deleting()),
                    copies: self.holdings(binding),
                });
            }
        }
        Ok(())
    }

    async fn read_bindings(&self, holder: &BindingRules) -> Result<LiveBindings, Failure> {
        let context = &self.related.context;
        let staying = live::staying(&context.client, self.key.namespace()).await?;
        let is_as_cached = |live: &Binding| {
            let (key, uid, generation) = (live.key(), live.uid(), live.metadata.generation);
            let cached = context.caches.binding_kind(&key).get(&key);
            let is_loaded = match self.bindings.iter().find(|it| it.uid == uid) {
                Some(rules) => rules.generation == generation,
                // It has no say about this name, unless its rules are still on their way here.
                None => !context.changes.is_pending(&Mark::Binding(key)),
            };
            is_loaded
                && cached.is_some_and(|it| it.uid() == uid && it.metadata.generation == generation)
        };
        let own = staying.iter().find(|live| live.uid() == holder.uid);
        Ok(LiveBindings {
            are_as_cached: staying.iter().all(is_as_cached),
            holder_may_delete: own.is_some()
                || live::is_draining(&context.client, &holder.binding, &holder.uid).await?,
            holder_orphans: own.is_some_and(|own| {
                own.metadata.namespace.is_some()
                    && own.spec.deletion_policy == DeletionPolicy::Orphan
            }),
        })
    }

    /// The copies of the namespace's objects at the provider, or `None` if they are not known.
    fn holdings(&self, holder: &BindingRules) -> Option<Holdings> {
        let (mut all, namespace) = (Holdings::default(), self.key.namespace());
        for binding in self.bindings {
            // Only the objects of a binding that sends this kind can depend on one.
            let mut rules = binding.rules_for(self.key.kind, namespace);
            let sends = binding.in_shard && rules.any(|it| it.direction == Direction::FromConsumer);
            let provider = binding.provider.as_ref();
            if !(sends || binding.uid == holder.uid)
                || provider.is_some_and(|it| it.map(namespace) == Mapped::Unclaimed)
            {
                continue;
            }
            for api in &binding.apis {
                let holdings = self
                    .related
                    .syncers
                    .get(api)?
                    .holdings(&binding.connection, namespace)?;
                all.any |= holdings.any;
                all.unsettled |= holdings.unsettled || binding.just_taken_over;
            }
        }
        Some(all)
    }
}
