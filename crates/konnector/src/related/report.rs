//! Reports how related resources stand: in their binding's counts, and by an Event on each object
//! that names one which is not delivered.

use std::rc::Rc;
use std::sync::Arc;

use kbind_api::conditions::Reason;
use kbind_api::core::Direction;
use kbind_client::Object;
use kbind_controller::Problem;
use kbind_controller::events::Note;

use super::binding_rules::BindingRules;
use super::key::{RelatedKey, in_namespace};
use super::need::NamedBy;
use super::state::{BindingProblem, Related};
use crate::objects::{ApiSyncer, SyncCounts};

/// The most objects that get an Event about one name.
const MAX_TOLD: usize = 32;

impl BindingProblem {
    /// The problem, for a place where a bound object is expected.
    fn titled(&self, related_key: &RelatedKey) -> Problem {
        let (kind, name) = (related_key.kind.kind(), &related_key.key.name);
        let message = format!("{kind} {name}: {}", self.problem.message);
        Problem::new(self.problem.reason, message)
    }

    /// A token that a broad selector merely sweeps up is no failure.
    pub(super) fn is_failure(&self) -> bool {
        !self.problem.is_transient
            && (self.problem.reason != Reason::RelatedSkipped || !self.told.is_empty())
    }
}

/// How one binding's related resources stand.
#[derive(Default)]
pub struct RelatedCounts {
    pub objects: SyncCounts,
    /// A rule is not valid, or what it selects cannot be watched.
    pub problem: Option<Problem>,
    pub skipped: Option<Problem>,
    /// The binding is being deleted, and its copies have been seen to.
    pub is_drained: bool,
}

impl Related {
    /// How the related resources of the binding with this UID stand.
    pub fn counts(&self, binding_uid: &str) -> RelatedCounts {
        let (mut counts, mut bindings) = (RelatedCounts::default(), self.bindings.borrow_mut());
        let Some(binding) = bindings.with_uid(binding_uid).cloned() else {
            counts.objects.is_settled = true;
            return counts;
        };
        let mut has_problems = false;
        self.each_problem(&binding, |key, it| {
            has_problems = true;
            if it.is_failure() {
                counts.objects.add_problem(&key.key, &it.problem);
            } else if !it.problem.is_transient {
                let message = format!("{} {}", key.kind.kind(), it.problem.message);
                counts
                    .skipped
                    .get_or_insert(Problem::new(it.problem.reason, message));
            }
        });
        let watch_error = self.watches.error(&binding);
        let has_listed = watch_error.as_ref().is_none_or(|it| !it.is_transient);
        let is_idle = has_listed && self.is_idle(&binding);
        if is_idle {
            bindings.synced.insert(binding.binding.clone());
        }
        counts.objects.is_settled = has_listed && bindings.synced.contains(&binding.binding);
        counts.is_drained = binding.drained
            && binding.active
            && bindings.is_swept(&binding)
            && is_idle
            && !has_problems
            && watch_error.is_none();
        let invalid = binding.rules.iter().find_map(|rule| rule.problem.clone());
        counts.problem = invalid.or(watch_error);
        counts
    }

    /// The failures among a binding's related resources that count for one of its APIs.
    pub fn failures(&self, binding_uid: &str, api: &str) -> SyncCounts {
        let mut counts = SyncCounts::default();
        if let Some(binding) = self.bindings.borrow().with_uid(binding_uid) {
            self.each_problem(binding, |key, it| {
                if it.api == api && it.is_failure() {
                    counts.add_problem(&key.key, &it.titled(key));
                }
            });
        }
        counts
    }

    /// Whether this Connection's provider may hold related copies for a consumer namespace.
    pub fn has_copies(&self, connection: &str, namespace: &str) -> bool {
        let (bindings, known) = (self.bindings.borrow(), self.known.borrow());
        let mut own = bindings
            .applying_in(namespace)
            .filter(|it| *it.connection == *connection);
        own.any(|binding| {
            !bindings.synced.contains(&binding.binding)
                || (binding.active && !bindings.is_swept(binding))
                || in_namespace(&known, namespace).any(|(key, entry)| {
                    key.owner_scope == binding.owner_scope
                        && (entry.sent_up || entry.unconfirmed.is_some())
                })
        })
    }

    /// Whether no name that the binding has a say about waits for a reconcile or is having one.
    fn is_idle(&self, binding: &BindingRules) -> bool {
        let (known, namespace) = (self.known.borrow(), &binding.binding.namespace);
        let is_busy =
            |key: &RelatedKey| key.owner_scope == binding.owner_scope && self.queue.contains(key);
        self.stale.borrow().is_empty()
            && (self.queue.is_idle(&binding.owner_scope)
                || (!namespace.is_empty()
                    && !in_namespace(&known, namespace).any(|(key, _)| is_busy(key))))
    }

    fn each_problem(
        &self,
        binding: &BindingRules,
        mut each: impl FnMut(&RelatedKey, &BindingProblem),
    ) {
        for (key, problem) in in_namespace(&self.problems.borrow(), &binding.binding.namespace) {
            if problem.binding == binding.uid {
                each(key, problem);
            }
        }
    }

    /// The objects that name this key in either direction.
    pub(super) fn namers(
        &self,
        related_key: &RelatedKey,
        binding: &BindingRules,
    ) -> Vec<(Rc<ApiSyncer>, Arc<Object>)> {
        [Direction::FromProvider, Direction::FromConsumer]
            .into_iter()
            .filter_map(|direction| binding.namers(related_key, direction, &self.syncers))
            .flatten()
            .collect()
    }

    /// Keeps how a reconcile went, and announces what is new. `here` is this cluster's object.
    pub(super) async fn report(
        &self,
        related_key: &RelatedKey,
        bindings: &[Rc<BindingRules>],
        reported: Option<BindingProblem>,
        here: Option<&Object>,
    ) {
        let earlier = self.problems.borrow_mut().remove(related_key);
        let Some(mut reported) = reported else {
            return;
        };
        let earlier = earlier.filter(|earlier| earlier.problem == reported.problem);
        let mut namers = Vec::new();
        if let Some(binding) = bindings
            .iter()
            .find(|binding| binding.uid == reported.binding)
            && !reported.problem.is_transient
        {
            if earlier.is_none() {
                tracing::warn!(kind = related_key.kind.kind(), name = %related_key.key, reason = %reported.problem.reason, "{}", reported.problem.message);
            }
            namers = self.namers(related_key, binding);
            if namers.is_empty() && reported.problem.reason == Reason::RelatedMissing {
                let record = here.and_then(NamedBy::of);
                namers.extend(record.and_then(|record| record.object(related_key, &self.syncers)));
            }
            namers.truncate(MAX_TOLD);
            let api = namers.first().map(|(syncer, _)| &syncer.shape.api);
            reported.api = api.or(binding.apis.first()).cloned().unwrap_or_default();
        }
        reported.told = namers.iter().map(|(_, named)| named.uid.clone()).collect();
        let problem = reported.titled(related_key);
        self.problems
            .borrow_mut()
            .insert(related_key.clone(), reported);

        let mut told = earlier.map(|earlier| earlier.told).unwrap_or_default();
        for (syncer, object) in namers {
            if told.insert(object.uid.clone()) {
                let note = Note::warning(problem.reason.as_str(), &problem.message);
                let recorder = &self.context.recorder;
                recorder
                    .publish_once(syncer.reference(&object), &problem.message, note)
                    .await;
            }
        }
    }
}
