//! Runs a reconcile for each queued name, remembers what it saw, and says when the next is due.

use std::convert::Infallible;
use std::rc::Rc;

use kbind_api::conditions::Reason;
use kbind_controller::{Attempt, Limits, Outcome, Problem, Requeue, Retry};
use tokio::time::Instant;

use super::binding_rules::BindingRules;
use super::by_name::POLL;
use super::key::{RelatedKey, Side};
use super::reconcile::{Interruption, Reconcile};
use super::state::{BindingProblem, Related};

/// How many names of one owner scope are reconciled at once.
const AT_ONCE: usize = 8;
/// This many failures in a row are not reported, since most failures pass by themselves.
const QUIET_FAILURES: u32 = 2;

impl Related {
    pub(super) async fn run(self: Rc<Self>) -> Infallible {
        let related = &self;
        let work = |key: RelatedKey, attempt: Attempt| async move {
            let outcome = related.reconcile(&key, attempt).await;
            related.mark_progress(&key);
            outcome
        };
        self.queue.run(Limits::per_group(AT_ONCE), work).await
    }

    async fn reconcile(&self, key: &RelatedKey, attempt: Attempt) -> Outcome {
        let bindings = self.bindings.borrow().of_key(key);
        let Some(first) = bindings.iter().find(|binding| binding.active) else {
            self.problems.borrow_mut().remove(key);
            if !bindings.iter().any(|binding| binding.in_shard) {
                self.known.borrow_mut().remove(key);
            }
            return Ok(Requeue::OnChange);
        };
        if self.is_off_limits(key) {
            self.refuse(key, &bindings).await;
            return Ok(Requeue::OnChange);
        }
        let mut reconcile = Reconcile {
            related: self,
            key,
            bindings: &bindings,
            objects: [None, None],
            provider_was_read: false,
            is_polled: false,
            selected: false,
            repair_backoff: false,
            problem: None,
        };
        let began = Instant::now();
        let outcome = match reconcile.run(first).await {
            Ok(()) => match &reconcile.problem {
                // No event says that an object which names nothing any more is gone.
                Some(it) if it.problem.reason == Reason::RelatedMissing => Err(Retry::default()),
                _ => Ok(Requeue::OnChange),
            },
            Err(Interruption {
                mut problem,
                retry_after,
            }) => {
                if let Some(it) = &mut problem {
                    it.problem.is_transient |= attempt.failures < QUIET_FAILURES;
                }
                reconcile.problem = problem;
                Err(Retry {
                    cause: None,
                    not_before: retry_after,
                })
            }
        };
        let outcome = self.remember(&mut reconcile, first, began, outcome);
        let problem = reconcile.problem.take();
        self.report(key, &bindings, problem, reconcile.object(Side::Consumer))
            .await;
        outcome
    }

    /// Tells the objects that name something off limits why they do not get it.
    async fn refuse(&self, key: &RelatedKey, bindings: &[Rc<BindingRules>]) {
        let naming = bindings
            .iter()
            .find(|it| it.active && !self.namers(key, it).is_empty());
        let problem = naming.map(|binding| {
            let message = match key.namespace() {
                "" => "a cluster-scoped object has no namespace to sync it in".to_owned(),
                namespace if self.is_reserved(namespace) => format!(
                    "nothing in the system namespace {namespace} is synced; use another namespace"
                ),
                _ => "every namespace has its own of this name, which is never synced".to_owned(),
            };
            BindingProblem::new(&binding.uid, Problem::new(Reason::RelatedSkipped, message))
        });
        if problem.is_none() {
            self.known.borrow_mut().remove(key);
        }
        self.report(key, bindings, problem, None).await;
    }

    /// Keeps what a reconcile saw, and adds what has to be waited for to its problem and its outcome.
    fn remember(
        &self,
        reconcile: &mut Reconcile<'_>,
        first: &BindingRules,
        began: Instant,
        mut outcome: Outcome,
    ) -> Outcome {
        let (key, bindings, objects) = (
            reconcile.key,
            reconcile.bindings,
            reconcile.objects.each_ref(),
        );
        let mut known = self.known.borrow_mut();
        let entry = known.entry(key.clone()).or_default();
        let ours = objects.map(|it| it.as_ref().is_some_and(|it| key.owns(it, bindings)));
        entry.versions = objects.map(|it| it.as_ref().map(|it| it.version.clone()));
        if reconcile.provider_was_read {
            entry.sent_up = ours[Side::Provider as usize];
        }
        let mut wait = |until: Instant, binding: &str, problem| {
            reconcile
                .problem
                .get_or_insert_with(|| BindingProblem::new(binding, problem));
            if outcome == Ok(Requeue::OnChange) {
                outcome = Ok(Requeue::After(until - Instant::now()));
            }
        };
        entry.unconfirmed.take_if(|(until, _)| *until <= began);
        if let Some((until, binding)) = &entry.unconfirmed {
            wait(
                *until,
                binding,
                Problem::transient("a create may still land"),
            );
        }
        if let Some(next) = entry.repairs.next()
            && (reconcile.repair_backoff || entry.repairs.must_wait())
            && reconcile.selected
        {
            let message = "something else keeps changing or deleting its copy, which is repaired less and less often; stop that writer";
            let asking = bindings
                .iter()
                .find(|it| it.provider_address(key).is_some() && it.has_rules(key.kind));
            wait(
                next,
                &asking.map_or(first, |it| it).uid,
                Problem::new(Reason::Contested, message),
            );
        }
        let is_of_interest =
            !reconcile.provider_was_read || reconcile.selected || ours.contains(&true);
        if outcome == Ok(Requeue::OnChange) && !is_of_interest {
            known.remove(key);
        } else if reconcile.is_polled {
            outcome = outcome.map(|requeue| requeue.min(Requeue::After(POLL)));
        }
        outcome
    }
}
