//! Gives each queued name its reconcile, and remembers how that went.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use kbind_api::conditions::Reason;
use kbind_client::backoff::Backoff;
use kbind_controller::{Limits, Problem};
use tokio::time::Instant;

use super::binding_rules::BindingRules;
use super::sync::{Interruption, Reconcile};
use super::{BindingProblem, Related, RelatedKey, Side};

/// For each owner scope.
const IN_FLIGHT: usize = 8;
const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
/// A failure is only reported when it is not a passing one.
const QUIET_FAILURES: u32 = 2;

impl Related {
    pub(super) async fn run(self: Rc<Self>) -> Infallible {
        let related = &self;
        let work = |related_key: RelatedKey, _| async move {
            let again = related.reconcile(&related_key).await;
            related.progressed();
            Ok(again.into())
        };
        self.queue.run(Limits::per_group(IN_FLIGHT), work).await
    }

    async fn reconcile(&self, related_key: &RelatedKey) -> Option<Duration> {
        let wants = self.wants(&related_key.owner_scope);
        let Some(first) = wants
            .iter()
            .find(|want| want.active && want.reaches(&related_key.key.namespace))
        else {
            self.problems.borrow_mut().remove(related_key);
            return None;
        };
        if self.is_off_limits(related_key) {
            self.refuse(related_key, &wants).await;
            return None;
        }
        let mut reconcile = Reconcile {
            related: self,
            related_key,
            wants: &wants,
            objects: [None, None],
            read: false,
            selected: false,
            repair_backoff: false,
            issue: None,
        };
        let began = Instant::now();
        let interruption = reconcile.run(first).await.err();
        let (issue, again) = self.conclude(&mut reconcile, first, interruption, began);
        let here = reconcile.objects[Side::Consumer as usize].as_ref();
        self.report(related_key, &wants, issue, here).await;
        again
    }

    async fn refuse(&self, related_key: &RelatedKey, wants: &[BindingRules]) {
        let naming =
            |want: &&BindingRules| want.active && !self.namers(related_key, want).is_empty();
        let issue = wants.iter().find(naming).map(|want| {
            let message = match &*related_key.key.namespace {
                "" => "a cluster-scoped object has no namespace to sync it in".to_owned(),
                namespace if self.is_reserved(namespace) => format!(
                    "nothing in the system namespace {namespace} is synced; use another namespace"
                ),
                _ => "every namespace has its own of this name, which is never synced".to_owned(),
            };
            BindingProblem::new(&want.uid, Problem::new(Reason::RelatedSkipped, message))
        });
        if issue.is_none() {
            self.known.borrow_mut().remove(related_key);
        }
        self.report(related_key, wants, issue, None).await;
    }

    /// Remembers a reconcile, and gives its trouble and the time until the next.
    fn conclude(
        &self,
        reconcile: &mut Reconcile<'_>,
        first: &BindingRules,
        interruption: Option<Interruption>,
        began: Instant,
    ) -> (Option<BindingProblem>, Option<Duration>) {
        let (related_key, wants) = (reconcile.related_key, reconcile.wants);
        let mut known = self.known.borrow_mut();
        let entry = known.entry(related_key.clone()).or_default();
        let ours = reconcile.objects.each_ref().map(|object| {
            object
                .as_ref()
                .is_some_and(|object| related_key.owns(object, wants))
        });
        entry.versions = reconcile
            .objects
            .each_ref()
            .map(|object| object.as_ref().map(|object| object.version.clone()));
        entry.sent_up = if reconcile.read {
            ours[Side::Provider as usize]
        } else {
            entry.sent_up
        };
        let (mut issue, mut again) = match interruption {
            None => {
                // No event says that an object which names nothing any more is gone.
                let reason = reconcile.issue.as_ref().map(|issue| issue.problem.reason);
                let again = reason == Some(Reason::RelatedMissing);
                (
                    reconcile.issue.take(),
                    again.then(|| RETRY.after(entry.retries)),
                )
            }
            Some(Interruption(mut issue, wait)) => {
                if let Some(issue) = &mut issue {
                    issue.problem.is_transient |= entry.retries < QUIET_FAILURES;
                }
                (
                    issue,
                    Some(RETRY.after(entry.retries).max(wait.unwrap_or_default())),
                )
            }
        };
        entry.retries = again.map_or(0, |_| entry.retries.saturating_add(1));
        entry.unconfirmed.take_if(|(until, _)| *until <= began);
        if let Some((until, binding)) = &entry.unconfirmed {
            let problem = Problem::transient("a create may still land");
            issue.get_or_insert_with(|| BindingProblem::new(binding, problem));
            again.get_or_insert(*until - Instant::now());
        }
        if let Some(next) = entry
            .repairs
            .next()
            .filter(|_| reconcile.repair_backoff || entry.repairs.must_wait())
            && reconcile.selected
        {
            let message = "something else keeps changing or deleting its copy, which is repaired less and less often; stop that writer";
            let problem = Problem::new(Reason::Contested, message);
            let asking = wants
                .iter()
                .find(|want| want.way(related_key).is_some() && want.has_rules(related_key.kind));
            issue.get_or_insert_with(|| BindingProblem::new(&asking.unwrap_or(first).uid, problem));
            again.get_or_insert(next - Instant::now());
        }
        if again.is_none() && reconcile.read && !reconcile.selected && ours == [false; 2] {
            known.remove(related_key);
        }
        (issue, again)
    }
}
