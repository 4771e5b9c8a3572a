//! One related name's reconcile: read both sides, plan each direction, write.

use std::time::Duration;

use kbind_api::conditions::Reason;
use kbind_api::core::{Binding, DeletionPolicy, Direction, NamespaceMapping};
use kbind_api::names::annotation;
use kbind_client::watch;
use kbind_client::{Api, Failure, Item, Key, Object};
use kbind_controller::Problem;
use serde_json::json;

use super::binding_rules::BindingRules;
use super::need::{NamedBy, Need, revision};
use super::plan::{Observed, Selection, Step, Write, plan};
use super::{BindingProblem, Related, RelatedKey, Side};
use crate::caches::title;
use crate::copy::{Content, Writer, refusal};
use crate::live;
use crate::objects::Holdings;
use crate::problem;
use crate::provider::Mapped;
use crate::store::{may_land_until, resources};

/// Why a name needs another reconcile, and which binding answers for it.
pub(super) struct Interruption(pub Option<BindingProblem>, pub Option<Duration>);

impl Interruption {
    const WAIT: Self = Self(None, None);

    fn of(want: &BindingRules, problem: Problem) -> Self {
        Self(Some(BindingProblem::new(&want.uid, problem)), None)
    }

    fn failed(want: &BindingRules, side: Side, what: &str, failure: &Failure) -> Self {
        let problem = if side == Side::Consumer {
            problem::local(what, failure)
        } else {
            problem::remote(what, failure)
        };
        let error = (side == Side::Provider && crate::copy::is_server_error(failure))
            .then_some(Reason::ProviderError);
        let problem = Problem {
            reason: error.or(refusal(failure)).unwrap_or(problem.reason),
            ..problem
        };
        Self(Self::of(want, problem).0, failure.retry_after())
    }
}

pub(super) struct Reconcile<'a> {
    pub related: &'a Related,
    pub related_key: &'a RelatedKey,
    pub wants: &'a [BindingRules],
    /// By [`Side`].
    pub objects: [Option<Object>; 2],
    /// The provider's side has been read.
    pub read: bool,
    /// Some rule selects it.
    pub selected: bool,
    /// A repair was put off.
    pub repair_backoff: bool,
    pub issue: Option<BindingProblem>,
}

impl Reconcile<'_> {
    fn object(&self, side: Side) -> Option<&Object> {
        self.objects[side as usize].as_ref()
    }

    /// Where this binding reaches the name on that side.
    fn address(&self, want: &BindingRules, side: Side) -> Result<(Api, Key), Interruption> {
        match side {
            Side::Consumer => Ok((
                resources::related(&self.related.context.client, self.related_key.kind),
                self.related_key.key.clone(),
            )),
            Side::Provider => want
                .way(self.related_key)
                .map(|(provider, key)| {
                    (
                        resources::related(&provider.client, self.related_key.kind),
                        key,
                    )
                })
                .ok_or(Interruption::WAIT),
        }
    }

    /// A copy is the consumer ID's, so its marks do not tell a cluster that lost the ID to keep off.
    async fn confirm_fence(&self, want: &BindingRules, side: Side) -> Result<(), Interruption> {
        let Some(provider) = want.provider.as_ref().filter(|_| side == Side::Provider) else {
            return Ok(());
        };
        match provider.holds_consumer_id().await {
            Ok(true) => Ok(()),
            Ok(false) => Err(Interruption::of(
                want,
                Problem::transient("the Lease is not ours"),
            )),
            Err(failure) => Err(Interruption::failed(want, side, "read the Lease", &failure)),
        }
    }

    async fn fetch(&mut self, want: &BindingRules, side: Side) -> Result<(), Interruption> {
        let (resource, key) = self.address(want, side)?;
        self.objects[side as usize] = resource
            .get(&key)
            .await
            .map_err(|failure| Interruption::failed(want, side, "read it", &failure))?;
        Ok(())
    }

    pub async fn run(&mut self, first: &BindingRules) -> Result<(), Interruption> {
        let (related_key, wants) = (self.related_key, self.wants);
        let reachable = || wants.iter().filter(|want| want.way(related_key).is_some());
        let asking = reachable().find(|want| want.has_rules(related_key.kind));
        // A rule that has just been removed may have left a copy there, or taken the right to read.
        let sent_up = self
            .related
            .known
            .borrow()
            .get(related_key)
            .is_some_and(|entry| entry.sent_up);
        let others = reachable().filter(|_| asking.is_none() && sent_up);
        for reader in asking.into_iter().chain(others) {
            match self.fetch(reader, Side::Provider).await {
                Ok(()) => {
                    self.read = true;
                    break;
                }
                Err(Interruption(Some(issue), _))
                    if asking.is_none() && issue.problem.reason == Reason::Forbidden => {}
                Err(interruption) => return Err(interruption),
            }
        }
        self.fetch(asking.unwrap_or(first), Side::Consumer).await?;
        let down = self
            .carry(Direction::FromProvider, Side::Provider, Side::Consumer)
            .await;
        if self.read {
            self.carry(Direction::FromConsumer, Side::Consumer, Side::Provider)
                .await?;
        }
        down
    }

    /// Whether the source went with a restore of etcd, and not by a deletion: its cluster is then
    /// behind the version that we saw. The cluster soon catches up, so the copy keeps the verdict.
    async fn source_was_undone(&mut self, from: Side, to: Side) -> Result<bool, Interruption> {
        let source = self.object(from).map(revision);
        let last = {
            let mut known = self.related.known.borrow_mut();
            let last =
                &mut known.entry(self.related_key.clone()).or_default().revisions[from as usize];
            *last = source.unwrap_or(*last);
            *last
        };
        let is_copy = |copy: &&Object| {
            copy.annotations.get(annotation::RELATED_OWNER) == Some(&self.related_key.mark())
        };
        let mut wants = self.wants.iter();
        let want = wants.find(|want| {
            want.has_rules(self.related_key.kind) && want.way(self.related_key).is_some()
        });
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
                        Interruption::failed(want, from, "list its kind", &failure)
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
            let marked = marked
                .map_err(|failure| Interruption::failed(want, to, "mark its copy", &failure))?;
            self.objects[to as usize] = Some(marked);
        }
        Ok(is_undone)
    }

    async fn carry(
        &mut self,
        direction: Direction,
        from: Side,
        to: Side,
    ) -> Result<(), Interruption> {
        let is_undone = self.source_was_undone(from, to).await?;
        let (related_key, context, wants) = (self.related_key, &self.related.context, self.wants);
        let (source, target) = (self.object(from), self.object(to));
        let need = |want: &BindingRules| {
            let need = want.need(
                related_key,
                direction,
                (source, target),
                &self.related.syncers,
            )?;
            let lapsed =
                is_undone && want.selects(related_key, direction, target, &self.related.syncers)?;
            Some(if lapsed { need.max(Need::Lapsed) } else { need })
        };
        let selection = |want: &'_ BindingRules| match source {
            None if self.read => Some(false),
            _ => want.selects(related_key, direction, source, &self.related.syncers),
        };
        let selections: Vec<_> = wants
            .iter()
            .map(|want| {
                let reaches = want.way(related_key).is_some()
                    || (to == Side::Consumer
                        && !self.read
                        && want.active
                        && want.reaches(&related_key.key.namespace));
                Selection {
                    uid: &want.uid,
                    name: &want.name,
                    active: reaches,
                    adopt: want.adopt,
                    selects: selection(want),
                    need: if self.read {
                        need(want)
                    } else {
                        Some(Need::No)
                    },
                }
            })
            .collect();
        let opposite = if to == Side::Consumer {
            Direction::FromConsumer
        } else {
            Direction::FromProvider
        };
        let contested = target.is_some()
            && wants.iter().any(|want| {
                want.selects(related_key, opposite, target, &self.related.syncers) != Some(false)
            });
        let named_by = wants
            .iter()
            .filter(|_| to == Side::Consumer)
            .find_map(|want| want.named_by(related_key, target, &self.related.syncers))
            .or_else(|| {
                target
                    .filter(|_| to == Side::Consumer)
                    .and_then(NamedBy::of)
            })
            .map(|record| record.to_string());
        let step = plan(&Observed {
            related_key,
            direction,
            source,
            target,
            selections: &selections,
            contested,
            named_by: named_by.as_deref(),
            skip: &context.skip,
        });
        self.selected |= selections
            .iter()
            .any(|selection| selection.selects == Some(true));

        match step {
            Step::Wait if self.read => return Err(Interruption::WAIT),
            Step::Rest | Step::Wait => {}
            Step::Stuck(by, problem) => {
                self.issue = Some(BindingProblem::new(&wants[by].uid, problem));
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
        want: &BindingRules,
        how: Write,
        (from, to): (Side, Side),
        named_by: Option<&str>,
    ) -> Result<(), Interruption> {
        let (related_key, context) = (self.related_key, &self.related.context);
        // No consumer namespace is created for a Secret. Its arrival brings another reconcile.
        if to == Side::Consumer
            && context
                .caches
                .namespace(&related_key.key.namespace)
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
            let entry = known.entry(related_key.clone()).or_default();
            (
                entry.written == version || how == Write::Repair,
                entry.repairs.must_wait(),
            )
        };
        if is_repair && must_wait {
            self.repair_backoff = true;
            return Ok(());
        }
        if how == Write::Replace {
            self.delete(want, to).await?;
        }
        let ((resource, key), mark) = (self.address(want, to)?, related_key.mark());
        let mut marks = vec![
            (annotation::RELATED_OWNER, mark.as_str()),
            (annotation::RELATED_BINDING, &want.uid),
            (annotation::RELATED_BINDING_NAME, &want.name),
        ];
        marks.extend(named_by.map(|record| (annotation::NAMED_BY, record)));
        if to == Side::Provider {
            marks.push((annotation::CONSUMER, &want.place.consumer_id));
        }
        let carried = Content::of(self.object(from).ok_or(Interruption::WAIT)?, &context.skip);
        let writer = Writer {
            resource: &resource,
            content: &carried,
            marks: &marks,
        };
        let outcome = match (how, self.object(to)) {
            (_, Some(copy)) if copy.is_deleting() => return Ok(()),
            (Write::Adopt, Some(copy)) => writer.adopt(copy).await,
            (_, Some(copy)) => writer.update(copy).await,
            (_, None)
                if to == Side::Provider && want.place.mapping == NamespaceMapping::Identity =>
            {
                writer.create_with_namespace(&key).await
            }
            (_, None) => writer.create(&key).await,
        };
        if self.object(to).is_none()
            && let Some(until) = outcome.as_ref().err().and_then(may_land_until)
        {
            let mut known = self.related.known.borrow_mut();
            known.entry(related_key.clone()).or_default().unconfirmed =
                Some((until, want.uid.clone()));
        }
        self.objects[to as usize] = Some(
            outcome
                .map_err(|failure| Interruption::failed(want, to, "write its copy", &failure))?,
        );
        let mut known = self.related.known.borrow_mut();
        let entry = known.entry(related_key.clone()).or_default();
        entry.written = version;
        if is_repair {
            entry.repairs.made();
        }
        Ok(())
    }

    async fn delete(&mut self, want: &BindingRules, side: Side) -> Result<(), Interruption> {
        let ((resource, _), copy) = (
            self.address(want, side)?,
            self.object(side).ok_or(Interruption::WAIT)?,
        );
        let left = resource
            .delete::<Object>(copy)
            .await
            .map_err(|failure| Interruption::failed(want, side, "delete its copy", &failure))?;
        tracing::info!(kind = self.related_key.kind.kind(), copy = %copy.key, ?side, "deleted a related copy");
        self.objects[side as usize] = left;
        if let Some(entry) = self.related.known.borrow_mut().get_mut(self.related_key) {
            entry.written = None;
        }
        Ok(())
    }

    /// Confirms by live reads that the bindings are as the plan saw them, and that no copy of an
    /// object needs this one.
    async fn confirm(&self, holder: &BindingRules, side: Side) -> Result<(), Interruption> {
        let (client, namespace) = (
            &self.related.context.client,
            &self.related_key.key.namespace,
        );
        let failed =
            |failure| Interruption::failed(holder, Side::Consumer, "read its bindings", &failure);
        let outdated = || Interruption::of(holder, Problem::transient("the bindings have changed"));
        // Watches resume one by one, so a restored copy may be seen before the object that names it.
        let rules = self
            .wants
            .iter()
            .flat_map(|want| want.rules_for(self.related_key.kind, namespace));
        let mut syncers = rules
            .flat_map(|rule| &rule.references)
            .filter_map(|reference| self.related.syncers.get(&reference.api));
        if syncers.any(|syncer| !syncer.is_current(namespace)) {
            let problem = Problem::transient("listing the objects that may name it");
            return Err(Interruption::of(holder, problem));
        }
        let staying = live::staying(client, namespace).await.map_err(failed)?;
        let cached = |binding: &Binding| {
            let cached = self
                .related
                .context
                .caches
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
        if side == Side::Provider {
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
                tracing::debug!(binding = title(&holder.binding), name = %self.related_key.key, "keeping a related copy for the objects' copies");
                return Err(Interruption::WAIT);
            }
        }
        // The manager may have decided anew while the reads were under way.
        if *self.related.wants(&self.related_key.owner_scope) == *self.wants {
            Ok(())
        } else {
            Err(outdated())
        }
    }

    fn holdings(&self, holder: &BindingRules) -> Option<Holdings> {
        let (mut all, namespace) = (Holdings::default(), &self.related_key.key.namespace);
        let sends = |want: &BindingRules| {
            want.rules_for(self.related_key.kind, namespace)
                .any(|rule| rule.direction == Direction::FromConsumer)
        };
        // Only the objects of a binding that sends such things can depend on one.
        for want in self
            .wants
            .iter()
            .filter(|want| want.uid == holder.uid || (want.in_shard && sends(want)))
        {
            let unclaimed = want
                .provider
                .as_ref()
                .is_some_and(|provider| provider.map(namespace) == Mapped::Unclaimed);
            for api in want.apis.iter().filter(|_| !unclaimed) {
                let holdings = self
                    .related
                    .syncers
                    .get(api)?
                    .holdings(&want.connection, namespace)?;
                all.any |= holdings.any;
                all.unsettled |= holdings.unsettled || want.taking_back;
            }
        }
        Some(all)
    }
}
