//! The planner: the next step for one related name in one direction. It has no client and no clock.
//!
//! It is given what was [`Observed`]. Where that is not enough for a write, it asks for a live
//! [`Read`], and is called again with the answer. [`write`] decides how a wanted copy is written,
//! and [`delete`] when a copy is deleted.

pub mod delete;
#[cfg(test)]
mod tests;
mod write;

use kbind_api::conditions::Reason;
use kbind_api::core::Direction;
use kbind_api::names::annotation::{
    CONSUMER, NAMED_BY, RELATED_BINDING, RELATED_BINDING_NAME, RELATED_OWNER,
};
use kbind_client::{Item, Object};
use kbind_controller::Problem;

use super::key::RelatedKey;
use super::need::Need;
use super::ownership::{Owner, is_token};
use crate::objects::Holdings;
use crate::options::Skip;

/// What one binding makes of the name. Each `None` means that this is not known.
#[derive(Clone, Copy, Debug)]
pub struct Selection<'a> {
    pub uid: &'a str,
    pub name: &'a str,
    /// It may write on the target's side now.
    pub active: bool,
    pub adopt: bool,
    /// Whether its rules select the source.
    pub selects: Option<bool>,
    /// Whether they would select a source that looked like the target.
    pub selects_target: Option<bool>,
    pub need: Option<Need>,
}

#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts about one name"
)]
pub struct Observed<'a> {
    pub key: &'a RelatedKey,
    pub direction: Direction,
    pub source: Option<&'a Object>,
    /// What the other side has under this name, which need not be our copy.
    pub target: Option<&'a Object>,
    pub provider_was_read: bool,
    /// The revision at which the source was last seen to exist, or 0.
    pub source_revision: u64,
    /// There is one for each binding that has a say about the name, oldest first.
    pub selections: &'a [Selection<'a>],
    /// The binding with a rule about this kind through which the provider was read.
    pub reader: Option<usize>,
    /// A rule for the other direction selects the target, so it is an original.
    pub contested: bool,
    /// What the copy should record of the object that names it.
    pub named_by: Option<&'a str>,
    /// The consumer namespace exists and is not being deleted, or `None` if that is not known.
    pub has_namespace: Option<bool>,
    /// The watches on the objects that could name it are unbroken.
    pub objects_are_current: bool,
    /// No binding has changed since this reconcile began.
    pub bindings_are_current: bool,
    /// This version of the source has been written before, so to write it again is a repair.
    pub was_written: bool,
    /// Repairs have been undone too often, so the next one has to wait.
    pub repair_backoff: bool,
    pub live: LiveReads,
    pub skip: &'a Skip,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    Lease,
    Revision,
    Bindings,
    Namespace,
}

/// The answer to each [`Read`] that has been made.
#[derive(Clone, Copy, Debug, Default)]
pub struct LiveReads {
    /// The binding whose Lease was read, and whether this cluster holds that.
    pub lease: Option<(usize, bool)>,
    /// The revision that the source's cluster has reached.
    pub revision: Option<u64>,
    pub bindings: Option<LiveBindings>,
    pub namespace: Option<LiveNamespace>,
}

#[derive(Clone, Copy, Debug)]
pub struct LiveBindings {
    /// Each binding that applies in the namespace is as the caches show it.
    pub are_as_cached: bool,
    /// The binding that the copy names still exists, or a user has deleted it under `Delete`.
    pub holder_may_delete: bool,
    /// It is a Binding of this namespace with `deletionPolicy: Orphan`.
    pub holder_orphans: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct LiveNamespace {
    /// The consumer namespace is being deleted, or has gone.
    pub is_ending: bool,
    /// The copies of its objects at the provider, or `None` if they are not known.
    pub copies: Option<Holdings>,
}

/// Each index is that of the selection that answers for the step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Rest,
    /// Look again later, because the copy may still be wanted.
    Wait,
    /// Look again later, and report the problem meanwhile.
    Retry(usize, Problem),
    Stuck(usize, Problem),
    /// A repair is due, and has to wait.
    PutOffRepair,
    Read(usize, Read),
    /// Record on the copy whether a restore of etcd took its source away.
    RecordLostToRestore(usize, bool),
    Write(usize, Write),
    Delete(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    Create,
    Update,
    Repair,
    Adopt,
    /// Delete the copy and create it again.
    Replace,
}

impl Observed<'_> {
    fn owner(&self, object: &Object, at_provider: bool) -> Owner {
        let is_ours = |uid: &str| self.selections.iter().any(|selection| selection.uid == uid);
        let owner = self.key.owner(object, is_ours);
        let mark = self.key.mark();
        let (ours, found) = (Some(mark.as_str()), object.annotations.get(RELATED_OWNER));
        let [ours, found] = [ours, found].map(|mark| Some(mark?.split_once('/')?.1));
        // A cluster can be both consumer and provider. Only a copy that was sent up names a consumer.
        let came_this_way = object.annotations.get(CONSUMER).is_some() == at_provider;
        if owner == Owner::OtherProvider
            && ours == found
            && came_this_way
            && self.holder(object).is_some()
        {
            Owner::PreviousProvider
        } else {
            owner
        }
    }

    /// The binding that a copy names. One that was restored, or bound again, has only the name.
    fn holder(&self, copy: &Object) -> Option<usize> {
        let mark = |key| copy.annotations.get(key);
        let selections = || self.selections.iter();
        selections()
            .position(|selection| Some(selection.uid) == mark(RELATED_BINDING))
            .or_else(|| {
                selections()
                    .position(|selection| Some(selection.name) == mark(RELATED_BINDING_NAME))
            })
    }

    /// How much a binding needs the copy, or `None` if that is not known.
    fn need(&self, selection: &Selection<'_>) -> Option<Need> {
        let need = selection.need?;
        let is_lost = delete::source_was_undone(self) && selection.selects_target?;
        Some(if is_lost {
            need.max(Need::PresumedLost)
        } else {
            need
        })
    }

    /// Copies are marked with the consumer ID, not the cluster. After a take-over they would still
    /// look like ours, so this gives `None` only once a live read shows that we hold the Lease.
    fn confirm_lease(&self, by: usize) -> Option<Step> {
        match self.live.lease.filter(|(reader, _)| *reader == by) {
            _ if self.direction == Direction::FromProvider => None,
            None => Some(Step::Read(by, Read::Lease)),
            Some((_, true)) => None,
            Some((_, false)) => Some(Step::Retry(by, Problem::transient("the Lease is not ours"))),
        }
    }

    /// An active binding with at least this need.
    fn needing(&self, least: Need) -> Option<usize> {
        let mut selections = self.selections.iter();
        selections.position(|selection| selection.active && self.need(selection) >= Some(least))
    }

    /// How messages call the source's side and the target's.
    fn sides(&self) -> (&'static str, &'static str) {
        match self.direction {
            Direction::FromProvider => ("the provider", "this cluster"),
            Direction::FromConsumer => ("this cluster", "the provider"),
        }
    }
}

pub fn plan(observed: &Observed<'_>) -> Step {
    if let Some(step) = delete::track_restore(observed) {
        return step;
    }
    let down = observed.direction == Direction::FromProvider;
    // A copy is never copied back.
    match observed.source.map(|source| observed.owner(source, down)) {
        None | Some(Owner::Nobody | Owner::OtherProvider) => {}
        Some(Owner::Us | Owner::PreviousProvider) => return Step::Rest,
        Some(Owner::OtherConsumer | Owner::GoKbind) => {
            let message = "it is itself a copy for another consumer, and those are never synced";
            return observed.needing(Need::Named).map_or(Step::Rest, |by| {
                Step::Stuck(by, Problem::new(Reason::RelatedSkipped, message))
            });
        }
    }
    let owner = |target| observed.owner(target, !down);
    let copy = observed.target.filter(|target| owner(target) == Owner::Us);
    let holder = copy.and_then(|copy| observed.holder(copy));
    let selects = |index: &usize| observed.selections[*index].selects == Some(true);
    let wanting: Vec<_> = holder
        .into_iter()
        .chain(0..observed.selections.len())
        .filter(selects)
        .collect();
    let writer = wanting
        .iter()
        .copied()
        .find(|index| observed.selections[*index].active);

    match (observed.source, writer) {
        (Some(_), Some(writer)) if observed.target.is_some_and(Item::is_deleting) => {
            let message = format!(
                "the one in {} is being deleted, and a finalizer holds it",
                observed.sides().1
            );
            Step::Stuck(writer, Problem::new(Reason::Pending, message))
        }
        _ if observed.target.is_some_and(Item::is_deleting) => Step::Rest,
        (Some(source), Some(writer)) if is_token(source) && copy.is_none() => {
            let message = format!(
                "{} is a service-account or bootstrap token, and those are never synced",
                source.key
            );
            Step::Stuck(writer, Problem::new(Reason::RelatedSkipped, message))
        }
        (Some(source), Some(writer)) if !is_token(source) => match observed.target {
            None => write::when_allowed(observed, writer, Write::Create),
            Some(target) => {
                let marked = holder.filter(selects).is_some_and(|index| {
                    let (selection, mark) = (&observed.selections[index], |key| {
                        target.annotations.get(key)
                    });
                    mark(RELATED_BINDING) == Some(selection.uid)
                        && mark(RELATED_BINDING_NAME) == Some(selection.name)
                        && mark(NAMED_BY) == observed.named_by
                });
                write::over(observed, source, (target, owner(target)), writer, marked)
            }
        },
        (Some(source), None) if !wanting.is_empty() && !is_token(source) => Step::Rest,
        _ if copy.is_some() => delete::plan(observed, holder),
        _ => Step::Rest,
    }
}
