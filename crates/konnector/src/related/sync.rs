//! One related name's turn: read both sides, plan each direction, write.

use std::time::Duration;

use kbind_api::conditions::Reason;
use kbind_api::core::{Binding, DeletionPolicy, Direction, NamespaceMapping};
use kbind_api::names::annotation;
use kbind_client::watch;
use kbind_client::{Api, Failure, Item, Key, Object};
use kbind_controller::Problem;
use serde_json::json;

use super::need::{NamedBy, Need, revision};
use super::plan::{Seen, Step, Voice, Write, plan};
use super::want::Want;
use super::{Related, Side, Slot, Trouble};
use crate::binding::{self, live};
use crate::connection::Mapped;
use crate::copy::{Content, Writer, refusal};
use crate::objects::Holdings;
use crate::problem;
use crate::store::{may_land_until, resources};

/// Why a name needs another turn, and which binding answers for it.
pub(super) struct Setback(pub Option<Trouble>, pub Option<Duration>);

impl Setback {
    const WAIT: Self = Self(None, None);

    fn of(want: &Want, problem: Problem) -> Self {
        Self(Some(Trouble::new(&want.uid, problem)), None)
    }

    fn failed(want: &Want, side: Side, what: &str, failure: &Failure) -> Self {
        let problem = if side == Side::Here {
            problem::local(what, failure)
        } else {
            problem::remote(what, failure)
        };
        let error = (side == Side::There && crate::copy::is_server_error(failure))
            .then_some(Reason::ProviderError);
        let problem = Problem {
            reason: error.or(refusal(failure)).unwrap_or(problem.reason),
            ..problem
        };
        Self(Self::of(want, problem).0, failure.retry_after())
    }
}

pub(super) struct Turn<'a> {
    pub related: &'a Related,
    pub slot: &'a Slot,
    pub wants: &'a [Want],
    /// By [`Side`].
    pub objects: [Option<Object>; 2],
    /// The provider's side has been read.
    pub read: bool,
    /// Some rule selects it.
    pub selected: bool,
    /// A repair was put off.
    pub outfought: bool,
    pub trouble: Option<Trouble>,
}

impl Turn<'_> {
    fn object(&self, side: Side) -> Option<&Object> {
        self.objects[side as usize].as_ref()
    }

    /// Where this binding reaches the name on that side.
    fn address(&self, want: &Want, side: Side) -> Result<(Api, Key), Setback> {
        match side {
            Side::Here => Ok((
                resources::related(&self.related.context.client, self.slot.kind),
                self.slot.key.clone(),
            )),
            Side::There => want
                .way(self.slot)
                .map(|(link, key)| (resources::related(&link.client, self.slot.kind), key))
                .ok_or(Setback::WAIT),
        }
    }

    /// A copy is the consumer ID's, so its marks do not tell a cluster that lost the ID to keep off.
    async fn confirm_fence(&self, want: &Want, side: Side) -> Result<(), Setback> {
        let Some(link) = want.link.as_ref().filter(|_| side == Side::There) else {
            return Ok(());
        };
        match link.holds_consumer_id().await {
            Ok(true) => Ok(()),
            Ok(false) => Err(Setback::of(
                want,
                Problem::transient("the Lease is not ours"),
            )),
            Err(failure) => Err(Setback::failed(want, side, "read the Lease", &failure)),
        }
    }

    async fn fetch(&mut self, want: &Want, side: Side) -> Result<(), Setback> {
        let (resource, key) = self.address(want, side)?;
        self.objects[side as usize] = resource
            .get(&key)
            .await
            .map_err(|failure| Setback::failed(want, side, "read it", &failure))?;
        Ok(())
    }

    pub async fn run(&mut self, first: &Want) -> Result<(), Setback> {
        let (slot, wants) = (self.slot, self.wants);
        let reachable = || wants.iter().filter(|want| want.way(slot).is_some());
        let asking = reachable().find(|want| want.has_rules(slot.kind));
        // A rule that has just been removed may have left a copy there, or taken the right to read.
        let sent_up = self
            .related
            .known
            .borrow()
            .get(slot)
            .is_some_and(|entry| entry.sent_up);
        let others = reachable().filter(|_| asking.is_none() && sent_up);
        for reader in asking.into_iter().chain(others) {
            match self.fetch(reader, Side::There).await {
                Ok(()) => {
                    self.read = true;
                    break;
                }
                Err(Setback(Some(trouble), _))
                    if asking.is_none() && trouble.problem.reason == Reason::Forbidden => {}
                Err(setback) => return Err(setback),
            }
        }
        self.fetch(asking.unwrap_or(first), Side::Here).await?;
        let down = self
            .carry(Direction::FromProvider, Side::There, Side::Here)
            .await;
        if self.read {
            self.carry(Direction::FromConsumer, Side::Here, Side::There)
                .await?;
        }
        down
    }

    /// Whether the source went with a restore of etcd, and not by a deletion: its cluster is then
    /// behind the version that we saw. The cluster soon catches up, so the copy keeps the verdict.
    async fn source_was_undone(&mut self, from: Side, to: Side) -> Result<bool, Setback> {
        let source = self.object(from).map(revision);
        let last = {
            let mut known = self.related.known.borrow_mut();
            let last = &mut known.entry(self.slot.clone()).or_default().revisions[from as usize];
            *last = source.unwrap_or(*last);
            *last
        };
        let is_copy = |copy: &&Object| {
            copy.annotations.get(annotation::RELATED_OWNER) == Some(&self.slot.mark())
        };
        let mut wants = self.wants.iter();
        let want =
            wants.find(|want| want.has_rules(self.slot.kind) && want.way(self.slot).is_some());
        let Some((copy, want)) = self
            .object(to)
            .filter(is_copy)
            .zip(want)
            .filter(|_| self.read)
        else {
            return Ok(false);
        };
        let was_undone = copy.annotations.get(annotation::SOURCE_UNDONE).is_some();
        let is_undone = source.is_none()
            && (was_undone
                || (last > 0 && {
                    let (resource, key) = self.address(want, from)?;
                    let query = resource.query(&key.namespace).metadata_only();
                    let reached = watch::revision(resource.client(), &query).await;
                    let reached = reached.map_err(|failure| {
                        Setback::failed(want, from, "list its kind", &failure)
                    })?;
                    reached.parse().is_ok_and(|reached: u64| reached < last)
                }));
        if is_undone != was_undone {
            self.confirm_fence(want, to).await?;
            let mark = json!({annotation::SOURCE_UNDONE: is_undone.then_some("true")});
            let (resource, _) = self.address(want, to)?;
            let marked = resource
                .patch(copy, json!({"metadata": {"annotations": mark}}))
                .await;
            let marked =
                marked.map_err(|failure| Setback::failed(want, to, "mark its copy", &failure))?;
            self.objects[to as usize] = Some(marked);
        }
        Ok(is_undone)
    }

    async fn carry(&mut self, direction: Direction, from: Side, to: Side) -> Result<(), Setback> {
        let is_undone = self.source_was_undone(from, to).await?;
        let (slot, context, wants) = (self.slot, &self.related.context, self.wants);
        let (source, target) = (self.object(from), self.object(to));
        let need = |want: &Want| {
            let need = want.need(slot, direction, (source, target), &context.lanes)?;
            let lapsed = is_undone && want.selects(slot, direction, target, &context.lanes)?;
            Some(if lapsed { need.max(Need::Lapsed) } else { need })
        };
        let voice = |want: &'_ Want| match source {
            None if self.read => Some(false),
            _ => want.selects(slot, direction, source, &context.lanes),
        };
        let voices: Vec<_> = wants
            .iter()
            .map(|want| {
                let reaches = want.way(slot).is_some()
                    || (to == Side::Here
                        && !self.read
                        && want.active
                        && want.reaches(&slot.key.namespace));
                Voice {
                    uid: &want.uid,
                    name: &want.name,
                    active: reaches,
                    adopt: want.adopt,
                    selects: voice(want),
                    need: if self.read {
                        need(want)
                    } else {
                        Some(Need::No)
                    },
                }
            })
            .collect();
        let opposite = if to == Side::Here {
            Direction::FromConsumer
        } else {
            Direction::FromProvider
        };
        let contested = target.is_some()
            && wants
                .iter()
                .any(|want| want.selects(slot, opposite, target, &context.lanes) != Some(false));
        let named_by = wants
            .iter()
            .filter(|_| to == Side::Here)
            .find_map(|want| want.named_by(slot, target, &context.lanes))
            .or_else(|| target.filter(|_| to == Side::Here).and_then(NamedBy::of))
            .map(|record| record.to_string());
        let step = plan(&Seen {
            slot,
            direction,
            source,
            target,
            voices: &voices,
            contested,
            named_by: named_by.as_deref(),
            skip: &context.skip,
        });
        self.selected |= voices.iter().any(|voice| voice.selects == Some(true));

        match step {
            Step::Wait if self.read => return Err(Setback::WAIT),
            Step::Rest | Step::Wait => {}
            Step::Stuck(by, problem) => {
                self.trouble = Some(Trouble::new(&wants[by].uid, problem));
            }
            Step::Write(by, how) => {
                self.confirm_fence(&wants[by], to).await?;
                self.write(&wants[by], how, (from, to), named_by.as_deref())
                    .await?;
            }
            Step::Delete(by) => {
                self.confirm_fence(&wants[by], to).await?;
                self.confirm(&wants[by], to).await?;
                self.delete(&wants[by], to).await?;
            }
        }
        Ok(())
    }

    async fn write(
        &mut self,
        want: &Want,
        how: Write,
        (from, to): (Side, Side),
        named_by: Option<&str>,
    ) -> Result<(), Setback> {
        let (slot, context) = (self.slot, &self.related.context);
        // No consumer namespace is created for a Secret. Its arrival brings another turn.
        if to == Side::Here
            && context
                .world
                .namespace(&slot.key.namespace)
                .present()
                .is_none_or(|namespace| namespace.is_deleting())
        {
            return Ok(());
        }
        // A new record is news too, and no repair.
        let version = self.object(from).map(|source| {
            Box::from(format!(
                "{} {}",
                source.version,
                named_by.unwrap_or_default()
            ))
        });
        let (is_repair, must_wait) = {
            let mut known = self.related.known.borrow_mut();
            let entry = known.entry(slot.clone()).or_default();
            (
                entry.written == version || how == Write::Repair,
                entry.repairs.must_wait(),
            )
        };
        if is_repair && must_wait {
            self.outfought = true;
            return Ok(());
        }
        if how == Write::Replace {
            self.delete(want, to).await?;
        }
        let ((resource, key), mark) = (self.address(want, to)?, slot.mark());
        let mut marks = vec![
            (annotation::RELATED_OWNER, mark.as_str()),
            (annotation::RELATED_BINDING, &want.uid),
            (annotation::RELATED_BINDING_NAME, &want.name),
        ];
        marks.extend(named_by.map(|record| (annotation::NAMED_BY, record)));
        if to == Side::There {
            marks.push((annotation::CONSUMER, &want.place.consumer_id));
        }
        let carried = Content::of(self.object(from).ok_or(Setback::WAIT)?, &context.skip);
        let writer = Writer {
            resource: &resource,
            content: &carried,
            marks: &marks,
        };
        let outcome = match (how, self.object(to)) {
            (_, Some(copy)) if copy.is_deleting() => return Ok(()),
            (Write::Adopt, Some(copy)) => writer.adopt(copy).await,
            (_, Some(copy)) => writer.update(copy).await,
            (_, None) if to == Side::There && want.place.mapping == NamespaceMapping::Identity => {
                writer.create_with_namespace(&key).await
            }
            (_, None) => writer.create(&key).await,
        };
        if self.object(to).is_none()
            && let Some(until) = outcome.as_ref().err().and_then(may_land_until)
        {
            let mut known = self.related.known.borrow_mut();
            known.entry(slot.clone()).or_default().unconfirmed = Some((until, want.uid.clone()));
        }
        self.objects[to as usize] =
            Some(outcome.map_err(|failure| Setback::failed(want, to, "write its copy", &failure))?);
        let mut known = self.related.known.borrow_mut();
        let entry = known.entry(slot.clone()).or_default();
        entry.written = version;
        if is_repair {
            entry.repairs.made();
        }
        Ok(())
    }

    async fn delete(&mut self, want: &Want, side: Side) -> Result<(), Setback> {
        let ((resource, _), copy) = (
            self.address(want, side)?,
            self.object(side).ok_or(Setback::WAIT)?,
        );
        let left = resource
            .delete::<Object>(copy)
            .await
            .map_err(|failure| Setback::failed(want, side, "delete its copy", &failure))?;
        tracing::info!(kind = self.slot.kind.kind(), copy = %copy.key, ?side, "deleted a related copy");
        self.objects[side as usize] = left;
        if let Some(entry) = self.related.known.borrow_mut().get_mut(self.slot) {
            entry.written = None;
        }
        Ok(())
    }

    /// Confirms by live reads that the bindings are as the plan saw them, and that no copy of an
    /// object needs this one.
    async fn confirm(&self, holder: &Want, side: Side) -> Result<(), Setback> {
        let (client, namespace) = (&self.related.context.client, &self.slot.key.namespace);
        let failed = |failure| Setback::failed(holder, Side::Here, "read its bindings", &failure);
        let outdated = || Setback::of(holder, Problem::transient("the bindings have changed"));
        // Watches resume one by one, so a restored copy may be seen before the object that names it.
        let rules = self
            .wants
            .iter()
            .flat_map(|want| want.rules_for(self.slot.kind, namespace));
        let mut lanes = rules
            .flat_map(|rule| &rule.references)
            .filter_map(|reference| self.related.context.lanes.get(&reference.api));
        if lanes.any(|lane| !lane.is_current(namespace)) {
            let problem = Problem::transient("listing the objects that may name it");
            return Err(Setback::of(holder, problem));
        }
        let staying = live::staying(client, namespace).await.map_err(failed)?;
        let cached = |binding: &Binding| {
            let cached = self
                .related
                .context
                .world
                .binding_kind(&binding.key())
                .get(&binding.key());
            cached.is_some_and(|cached| {
                (cached.uid(), cached.metadata.generation)
                    == (binding.uid(), binding.metadata.generation)
            }) && self.wants.iter().all(|want| {
                want.uid != binding.uid() || want.generation == binding.metadata.generation
            })
        };
        let stays = staying.iter().any(|binding| binding.uid() == holder.uid);
        if !staying.iter().all(cached)
            || !(stays
                || live::is_draining(client, &holder.binding, &holder.uid)
                    .await
                    .map_err(failed)?)
        {
            return Err(outdated());
        }
        if side == Side::There {
            let live = resources::namespaces(client)
                .get_metadata(&Key::cluster(namespace))
                .await
                .map_err(failed)?;
            let ends = live.is_none_or(|namespace| namespace.is_deleting());
            let orphans = |binding: &Binding| {
                binding.uid() == holder.uid
                    && binding.metadata.namespace.is_some()
                    && binding.spec.deletion_policy == DeletionPolicy::Orphan
            };
            if (ends && staying.iter().any(orphans))
                || self
                    .holdings(holder)
                    .is_none_or(|holdings| holdings.unsettled || (holdings.any && ends))
            {
                tracing::debug!(binding = binding::title(&holder.binding), name = %self.slot.key, "keeping a related copy for the objects' copies");
                return Err(Setback::WAIT);
            }
        }
        // The hub may have decided anew while the reads were under way.
        if *self.related.wants(&self.slot.realm) == *self.wants {
            Ok(())
        } else {
            Err(outdated())
        }
    }

    fn holdings(&self, holder: &Want) -> Option<Holdings> {
        let (mut all, namespace) = (Holdings::default(), &self.slot.key.namespace);
        let sends = |want: &Want| {
            want.rules_for(self.slot.kind, namespace)
                .any(|rule| rule.direction == Direction::FromConsumer)
        };
        // Only the objects of a binding that sends such things can depend on one.
        for want in self
            .wants
            .iter()
            .filter(|want| want.uid == holder.uid || (want.in_shard && sends(want)))
        {
            let unclaimed = want
                .link
                .as_ref()
                .is_some_and(|link| link.map(namespace) == Mapped::Unclaimed);
            for api in want.apis.iter().filter(|_| !unclaimed) {
                let holdings = self
                    .related
                    .context
                    .lanes
                    .get(api)?
                    .holdings(&want.connection, namespace)?;
                all.any |= holdings.any;
                all.unsettled |= holdings.unsettled || want.taking_back;
            }
        }
        Some(all)
    }
}
