//! One reconcile of one related name. It reads both sides live. Then, for each direction, it
//! observes, plans and executes until the plan has nothing more to do.

use std::cmp::Reverse;
use std::rc::Rc;
use std::time::Duration;

use kbind_api::conditions::Reason;
use kbind_api::core::Direction;
use kbind_api::iam::released::Access;
use kbind_client::{Failure, Object};
use kbind_controller::Problem;

use super::binding_rules::BindingRules;
use super::key::{RelatedKey, Side};
use super::plan::{LiveReads, Step};
use super::state::{BindingProblem, Related};
use crate::copy::{is_server_error, refusal};
use crate::problem;

/// No plan asks for this many reads and writes, unless the caches keep changing under it.
const MAX_STEPS: usize = 10;

/// Why a reconcile has ended early, and has to be tried again.
#[derive(Default)]
pub(super) struct Interruption {
    pub problem: Option<BindingProblem>,
    /// How long the server has asked us to wait.
    pub retry_after: Option<Duration>,
}

impl Interruption {
    pub fn of(binding: &BindingRules, problem: Problem) -> Self {
        Self {
            problem: Some(BindingProblem::new(&binding.uid, problem)),
            retry_after: None,
        }
    }

    pub fn failed(binding: &BindingRules, side: Side, what: &str, failure: &Failure) -> Self {
        let mut problem = match side {
            Side::Consumer => problem::local(what, failure),
            Side::Provider => problem::remote(what, failure),
        };
        let error =
            (side == Side::Provider && is_server_error(failure)).then_some(Reason::ProviderError);
        problem.reason = error.or(refusal(failure)).unwrap_or(problem.reason);
        Self {
            retry_after: failure.retry_after(),
            ..Self::of(binding, problem)
        }
    }

    fn is_denial(&self) -> bool {
        let problem = self.problem.as_ref();
        problem.is_some_and(|it| it.problem.reason == Reason::Forbidden)
    }
}

#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts about one name"
)]
pub(super) struct Reconcile<'a> {
    pub related: &'a Related,
    pub key: &'a RelatedKey,
    /// The bindings that have a say about the name, oldest first.
    pub bindings: &'a [Rc<BindingRules>],
    /// What each [`Side`] has under the name.
    pub objects: [Option<Object>; 2],
    pub provider_was_read: bool,
    /// It was read there by a right on its name, so no watch follows it.
    pub is_polled: bool,
    /// Some rule selects it.
    pub selected: bool,
    /// A repair was put off.
    pub repair_backoff: bool,
    pub problem: Option<BindingProblem>,
}

impl Reconcile<'_> {
    pub fn object(&self, side: Side) -> Option<&Object> {
        self.objects[side as usize].as_ref()
    }

    /// `first` is the oldest binding that may write.
    pub async fn run(&mut self, first: &BindingRules) -> Result<(), Interruption> {
        let (key, bindings) = (self.key, self.bindings);
        let reachable = || {
            bindings
                .iter()
                .filter(|it| it.provider_address(key).is_some())
        };
        let listing = |binding: &BindingRules| binding.provider.as_ref()?.listing(key.namespace());
        // A tenant's Grants share its namespaces, and each opens names of its own. To choose among
        // them, it has to be known which binding has something to send.
        if reachable().filter(|it| listing(it).is_some()).count() > 1 {
            self.fetch_here(first).await?;
        }
        let asking = reachable().filter(|binding| binding.has_rules(key.kind));
        let asking = asking.min_by_key(|binding| {
            let list = listing(binding);
            let access = list.as_ref().map(|it| self.access(&it.released));
            let is_complete = list.is_some_and(|it| it.released.complete);
            (
                Reverse(access.flatten()),
                !self.sends_through(binding),
                is_complete,
            )
        });
        // A rule that has just been removed may have left a copy there, or taken the right to read.
        let sent_up = self
            .related
            .known
            .borrow()
            .get(key)
            .is_some_and(|it| it.sent_up);
        let others = reachable().filter(|_| asking.is_none() && sent_up);
        let mut listed = None;
        for reader in asking.into_iter().chain(others) {
            let list = listing(reader);
            let access = list.as_ref().map(|it| self.access(&it.released));
            self.is_polled = access.flatten() >= Some(Access::Read);
            let fetched = if list.is_none() || self.is_polled {
                self.fetch(reader, Side::Provider).await
            } else {
                Ok(())
            };
            match fetched {
                Ok(()) => {
                    self.provider_was_read = true;
                    listed = list.map(|list| (reader, list));
                    break;
                }
                Err(interruption) if asking.is_none() && interruption.is_denial() => {}
                Err(interruption) => return Err(interruption),
            }
        }
        self.fetch_here(asking.map_or(first, |it| it)).await?;
        if let Some((reader, list)) = listed
            && !self.consult(reader, &list.released).await?
        {
            // Nothing is known of the provider's side, so what is remembered of it stays.
            self.provider_was_read = false;
            return Ok(());
        }
        let down = self.sync(Direction::FromProvider).await;
        if self.provider_was_read {
            self.sync(Direction::FromConsumer).await?;
        }
        down
    }

    async fn fetch_here(&mut self, by: &BindingRules) -> Result<(), Interruption> {
        let has_rules = self.bindings.iter().any(|it| it.has_rules(self.key.kind));
        match self.fetch(by, Side::Consumer).await {
            // The right here has gone with the last rule, so nothing here is a source any more.
            Err(it) if it.is_denial() && !has_rules => Ok(()),
            other => other,
        }
    }

    async fn sync(&mut self, direction: Direction) -> Result<(), Interruption> {
        let (bindings, mut live) = (self.bindings, LiveReads::default());
        let to = Side::of(direction).1;
        for _ in 0..MAX_STEPS {
            let named_by = self.named_by(direction);
            match self.next_step(direction, named_by.as_deref(), live) {
                Step::Read(by, read) => {
                    self.read_live(by, read, direction, &mut live).await?;
                    continue;
                }
                Step::RecordLostToRestore(by, is_undone) => {
                    self.mark_undone(&bindings[by], to, is_undone).await?;
                    live = LiveReads::default();
                    continue;
                }
                Step::Rest => {}
                Step::Wait => break,
                Step::Retry(by, problem) => return Err(Interruption::of(&bindings[by], problem)),
                Step::Stuck(by, problem) => {
                    self.problem = Some(BindingProblem::new(&bindings[by].uid, problem));
                }
                Step::PutOffRepair => self.repair_backoff = true,
                Step::Write(by, how) => {
                    self.write(&bindings[by], how, direction, named_by.as_deref())
                        .await?;
                }
                Step::Delete(by) => self.delete(&bindings[by], to).await?,
            }
            return Ok(());
        }
        Err(Interruption::default())
    }
}
