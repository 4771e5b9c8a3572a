//! Tells of a related resource that is not delivered: in its API's counts, and by an Event on each
//! object that names it.

use std::rc::Rc;
use std::sync::Arc;

use kbind_api::conditions::Reason;
use kbind_api::core::Direction;
use kbind_client::Object;
use kbind_controller::Problem;
use kbind_controller::events::Note;

use super::binding_rules::BindingRules;
use super::need::NamedBy;
use super::{BindingProblem, Related, RelatedKey};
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

impl Related {
    /// The failures among a binding's related resources that count for one of its APIs.
    pub fn failures(&self, binding_uid: &str, api: &str) -> SyncCounts {
        let mut counts = SyncCounts::default();
        for (related_key, issue) in self.problems.borrow().iter() {
            if issue.binding == binding_uid && issue.api == api && issue.is_failure() {
                counts.add_problem(&related_key.key, &issue.titled(related_key));
            }
        }
        counts
    }

    /// The objects that name this key in either direction.
    pub(super) fn namers(
        &self,
        related_key: &RelatedKey,
        want: &BindingRules,
    ) -> Vec<(Rc<ApiSyncer>, Arc<Object>)> {
        [Direction::FromProvider, Direction::FromConsumer]
            .into_iter()
            .filter_map(|direction| want.namers(related_key, direction, &self.syncers))
            .flatten()
            .collect()
    }

    /// Keeps how a reconcile went, and announces what is new. `here` is this cluster's object.
    pub(super) async fn report(
        &self,
        related_key: &RelatedKey,
        wants: &[BindingRules],
        issue: Option<BindingProblem>,
        here: Option<&Object>,
    ) {
        let earlier = self.problems.borrow_mut().remove(related_key);
        let Some(mut issue) = issue else {
            return;
        };
        let earlier = earlier.filter(|earlier| earlier.problem == issue.problem);
        let mut namers = Vec::new();
        if let Some(want) = wants.iter().find(|want| want.uid == issue.binding)
            && !issue.problem.is_transient
        {
            if earlier.is_none() {
                tracing::warn!(kind = related_key.kind.kind(), name = %related_key.key, reason = %issue.problem.reason, "{}", issue.problem.message);
            }
            namers = self.namers(related_key, want);
            if namers.is_empty() && issue.problem.reason == Reason::RelatedMissing {
                let record = here.and_then(NamedBy::of);
                namers.extend(record.and_then(|record| record.object(related_key, &self.syncers)));
            }
            namers.truncate(MAX_TOLD);
            let api = namers.first().map(|(syncer, _)| &syncer.shape.api);
            issue.api = api.or(want.apis.first()).cloned().unwrap_or_default();
        }
        issue.told = namers.iter().map(|(_, named)| named.uid.clone()).collect();
        let problem = issue.titled(related_key);
        self.problems
            .borrow_mut()
            .insert(related_key.clone(), issue);

        let mut told = earlier.map(|earlier| earlier.told).unwrap_or_default();
        for (syncer, object) in namers {
            if told.insert(object.uid.clone()) {
                let note = Note {
                    warning: true,
                    reason: problem.reason.as_str(),
                    message: &problem.message,
                };
                let event =
                    self.context
                        .recorder
                        .build(syncer.reference(&object), &problem.message, note);
                self.context.recorder.write(&event).await;
            }
        }
    }
}
