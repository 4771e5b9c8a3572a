//! The planner: the next step for one object. No client, no clock, no randomness.

use kbind_api::conditions::Reason;
use kbind_api::core::{Origin, Place};
use kbind_api::names::{annotation, finalizer, label};
use kbind_client::{Item, Object};
use kbind_controller::Problem;
use serde_json::Value;

use super::record;
use super::status::{self, Generations};
use crate::copy::{Content, Currency};
use crate::crd::Shape;
use crate::problem;
use crate::routing::{Assignment, Mode, Route, Routes};
use crate::store::ObjectExt;

/// What the provider has under the object's name.
#[derive(Clone, Copy, Debug)]
pub enum Remote<'a> {
    Unknown,
    /// No namespace has been claimed for it yet.
    Unclaimed,
    /// It cannot be known, for a reason that the user should see.
    Blocked(&'a Problem),
    Absent,
    Present(&'a Object),
}

/// What earlier steps have taught us about this very state.
#[derive(Clone, Copy, Debug, Default)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts about one object"
)]
pub struct RetryHints<'a> {
    /// Whether the object has had a copy, if that is remembered.
    pub had_copy: Option<bool>,
    /// The deletion of its copy has been announced, and there is no new one yet.
    pub lost: bool,
    /// We have deleted a copy of it before.
    pub deleted: bool,
    pub migrated: bool,
    pub tried_last_edit: bool,
    /// The copy has had this content, so any write of it is a repair.
    pub was_sent: bool,
    /// Why this content was refused, while it is too early to try again.
    pub refused: Option<&'a Problem>,
    /// Why deleting the copy was refused, likewise.
    pub undeletable: Option<&'a Problem>,
    /// Repairs have been undone too often, so the next one waits.
    pub repair_backoff: bool,
    /// The copy is what the provider made of our last write, however it looks.
    pub accepted: bool,
    /// The status that was last sent, if the object still shows what this cluster made of it.
    pub sent_status: Option<&'a Option<Value>>,
}

pub struct Observed<'a> {
    pub content: &'a Content<'a>,
    pub assignment: Assignment<'a>,
    pub remote: Remote<'a>,
    pub shape: &'a Shape,
    /// The object's CRD is being deleted.
    pub uninstalling: bool,
    /// Its namespace is being deleted, with a Binding that keeps its copy.
    pub kept: bool,
    pub hints: RetryHints<'a>,
    pub now: jiff::Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Outcome {
    #[default]
    Pending,
    Synced,
    Stuck(Box<Problem>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Rest(Outcome),
    /// File a NamespaceClaim.
    Claim,
    /// Give the object its finalizer and origin.
    Mark(Origin),
    /// Move the object's `managedFields` to the API version that is synced.
    Migrate,
    /// Report that someone else has deleted the copy.
    AnnounceLoss,
    Create,
    Update,
    /// An update that undoes someone's edit.
    Repair,
    Adopt,
    /// Set or remove the conflict annotation.
    Annotate(Option<Reason>),
    Status(Option<Value>),
    /// Delete the consumer object, because its binding was deleted.
    DeleteSource,
    DeleteCopy,
    /// Try once to update a copy that is to outlive its object.
    LastEdit,
    /// Remove the finalizer, though such a copy may be outdated.
    Orphan,
    /// Remove the finalizer without asking the provider.
    Release,
    /// Remove it once a live read shows no copy of ours: the cache may lag behind our own create.
    ReleaseOnceAbsent,
}

/// Whose a provider object is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Us,
    Nobody,
    /// An earlier object of this name, under our consumer ID.
    Predecessor,
    AnotherConsumer,
}

/// An annotation that cannot be read names no place that exists, so nothing is provisioned twice.
pub fn origin(source: &Object) -> Option<Origin> {
    let text = source.annotations.get(annotation::ORIGIN)?;
    Some(Origin::parse(text).unwrap_or(Origin {
        place: Place::default(),
        uid: String::new(),
    }))
}

pub fn assign<'a>(routes: &'a Routes, source: &Object) -> Assignment<'a> {
    routes.assign(
        &source.key.namespace,
        origin(source).as_ref().map(|origin| &origin.place),
    )
}

pub fn owner(source: &Object, copy: &Object, consumer_id: &str) -> Owner {
    let marked = copy.annotations.get(annotation::OBJECT_UID);
    match copy.annotations.get(annotation::CONSUMER) {
        None if marked.is_none() => Owner::Nobody,
        Some(id) if id == consumer_id => {
            let first = || origin(source).is_some_and(|origin| marked == Some(&origin.uid));
            if marked == Some(&source.uid) || first() {
                Owner::Us
            } else {
                Owner::Predecessor
            }
        }
        _ => Owner::AnotherConsumer,
    }
}

pub fn has_finalizer(source: &Object) -> bool {
    source.has_finalizer(finalizer::SYNCER)
}

/// Whether the user wants the copy kept. A misspelt `orphan` must not cost a database.
pub fn is_orphaned(source: &Object) -> bool {
    let policy = source.annotations.get(annotation::DELETION_POLICY);
    policy.is_some_and(|policy| !policy.trim().eq_ignore_ascii_case("Delete"))
}

fn keeps_copy(observed: &Observed<'_>) -> bool {
    observed.kept || is_orphaned(observed.content.source)
}

/// After a restart, only a status that came from a copy tells that there was one.
fn had_copy(observed: &Observed<'_>) -> bool {
    let source = observed.content.source;
    let shows_one = |origin: Origin| {
        let theirs = |shown| status::tells_of_loss(&shown) || status::without_ours(shown).is_some();
        source.mirrors().unwrap_or(origin.uid == *source.uid)
            && source.status_value().is_some_and(theirs)
    };
    origin(source)
        .is_some_and(|origin| observed.hints.had_copy.unwrap_or_else(|| shows_one(origin)))
}

pub fn plan(observed: &Observed<'_>) -> Step {
    let source = observed.content.source;
    let rest = Step::Rest(Outcome::Pending);
    let held = has_finalizer(source);
    let mode = observed.assignment.route().map(|route| route.mode);
    if mode == Some(Mode::Suspended) || (source.is_deleting() && !held) {
        return rest;
    }
    if source.is_deleting() && mode != Some(Mode::Fenced) && keeps_copy(observed) {
        return orphan(observed);
    }
    if source.is_deleting() && (observed.uninstalling || mode == Some(Mode::Fenced)) {
        return Step::Release;
    }
    match observed.assignment {
        Assignment::Unbound | Assignment::Elsewhere(_) if held => Step::Release,
        Assignment::Unbound => show(observed, None, None, Outcome::Pending),
        Assignment::Elsewhere(route) => stuck(observed, None, elsewhere(source, route)),
        Assignment::Bound(
            route @ Route {
                place: Some(place), ..
            },
        ) if !observed.uninstalling => match route.mode {
            Mode::Sync | Mode::Drain if source.is_deleting() => end(observed, place),
            Mode::Sync => sync(observed, route, place),
            Mode::Drain => drain(observed, place),
            _ => rest,
        },
        Assignment::Bound(_) | Assignment::Undecided(_) => rest,
    }
}

fn sync(observed: &Observed<'_>, route: &Route, place: &Place) -> Step {
    let (source, hints) = (observed.content.source, observed.hints);
    // Nothing converts between the versions of a CRD of ours, so users' applies would fail.
    if source.has_old_version() && observed.shape.ours && !hints.migrated {
        return Step::Migrate;
    }
    let copy = match observed.remote {
        Remote::Unknown => return Step::Rest(Outcome::Pending),
        Remote::Unclaimed => return Step::Claim,
        // A namespace that is being deleted takes our rights with it.
        Remote::Blocked(_) if hints.lost => return stuck(observed, None, copy_deleted()),
        Remote::Blocked(problem) => return stuck(observed, None, problem.clone()),
        Remote::Absent => None,
        Remote::Present(copy) => Some((copy, owner(source, copy, &place.consumer_id))),
    };
    if let Some(problem) = copy.and_then(|(copy, owner)| conflict(copy, owner, route)) {
        return stuck(observed, None, problem);
    }
    let ours = copy
        .filter(|(_, owner)| *owner == Owner::Us)
        .map(|(copy, _)| copy);
    let ending = ours.is_some_and(Item::is_deleting);
    if !hints.lost && (ending || (copy.is_none() && had_copy(observed))) {
        return Step::AnnounceLoss;
    }
    if let Some(mark) = mark(source, place) {
        return mark;
    }
    let write = match copy {
        None => Some(Step::Create),
        Some((copy, _)) if copy.is_deleting() => None,
        Some((copy, owner)) if owner == Owner::Nobody || copy.owned().is_none() => {
            Some(Step::Adopt)
        }
        Some((copy, Owner::Us)) => match observed.content.currency(copy) {
            Currency::Outdated => Some(Step::Update),
            Currency::Current if copy.labels.get(label::MANAGED).is_some() => {
                (!record::is_current(source, copy)).then_some(Step::Update)
            }
            _ => Some(Step::Repair),
        },
        Some(_) => Some(Step::Update),
    };
    let write = write.filter(|_| !hints.accepted);
    let mirror = ours.map(|copy| (copy, write != Some(Step::Repair)));
    match (write, hints.refused) {
        (Some(_), Some(problem)) => stuck(observed, mirror, problem.clone()),
        (Some(write), None) if !(hints.repair_backoff && hints.was_sent) => write,
        _ if ending => stuck(observed, mirror, copy_deleted()),
        // Also between two blows, or the winner of each round would look well.
        _ if hints.repair_backoff => stuck(observed, mirror, contested()),
        _ if ours.is_some() => show(observed, mirror, None, Outcome::Synced),
        _ => show(observed, mirror, None, Outcome::Pending),
    }
}

fn mark(source: &Object, place: &Place) -> Option<Step> {
    match origin(source) {
        Some(_) if has_finalizer(source) => None,
        Some(origin) => Some(Step::Mark(origin)),
        None => Some(Step::Mark(Origin {
            place: place.clone(),
            uid: source.uid.to_string(),
        })),
    }
}

/// The binding is deleted under `Delete`, and the object is not yet.
fn drain(observed: &Observed<'_>, place: &Place) -> Step {
    let source = observed.content.source;
    let has_copy = match observed.remote {
        Remote::Unknown => return Step::Rest(Outcome::Pending),
        Remote::Present(copy) => owner(source, copy, &place.consumer_id) == Owner::Us,
        _ => false,
    };
    match mark(source, place) {
        // Without the finalizer the object would go and leave its copy.
        Some(mark) if has_copy && !keeps_copy(observed) => mark,
        _ if observed.shape.ours => Step::DeleteSource,
        // The objects of a CRD that the user installed stay; only their copies go.
        _ if !has_finalizer(source) => show(observed, None, None, Outcome::Pending),
        _ if keeps_copy(observed) => Step::Release,
        _ => end(observed, place),
    }
}

/// The object goes, and its copy stays for a recovery.
fn orphan(observed: &Observed<'_>) -> Step {
    let (source, hints) = (observed.content.source, observed.hints);
    let (route, place) = match observed.assignment {
        Assignment::Unbound | Assignment::Elsewhere(_) => return Step::Release,
        Assignment::Bound(
            route @ Route {
                place: Some(place), ..
            },
        ) => (route, place),
        Assignment::Bound(_) | Assignment::Undecided(_) => return Step::Orphan,
    };
    match observed.remote {
        Remote::Unknown | Remote::Blocked(_) => Step::Orphan,
        Remote::Present(copy) if owner(source, copy, &place.consumer_id) == Owner::Us => {
            if observed.content.currency(copy) != Currency::Outdated
                && record::is_current(source, copy)
            {
                Step::Release
            } else if route.is_active() && !observed.uninstalling && !hints.tried_last_edit {
                Step::LastEdit
            } else {
                Step::Orphan
            }
        }
        Remote::Unclaimed | Remote::Absent | Remote::Present(_) => Step::Release,
    }
}

/// The copy has to go, and then the finalizer.
fn end(observed: &Observed<'_>, place: &Place) -> Step {
    let copy = match observed.remote {
        Remote::Unknown => return Step::Rest(Outcome::Pending),
        Remote::Unclaimed => return Step::Claim,
        Remote::Blocked(problem) => return stuck(observed, None, problem.clone()),
        Remote::Present(copy)
            if owner(observed.content.source, copy, &place.consumer_id) == Owner::Us =>
        {
            copy
        }
        Remote::Absent | Remote::Present(_) => return Step::ReleaseOnceAbsent,
    };
    // A last edit may be the one that lifts a deletion protection, or that says to keep the data.
    let hints = observed.hints;
    let outdated = observed.content.currency(copy) == Currency::Outdated && !hints.accepted;
    let mirror = Some((copy, true));
    match hints.refused.filter(|_| outdated) {
        None if outdated && !(hints.repair_backoff && hints.was_sent) => return Step::Update,
        // The provider has not judged that edit.
        Some(problem) if problem.reason == Reason::ProviderError => {
            return stuck(observed, mirror, problem.clone());
        }
        _ => {}
    }
    match hints.undeletable {
        _ if copy.is_deleting() => show(observed, mirror, None, Outcome::Pending),
        Some(problem) => stuck(observed, mirror, problem.clone()),
        None if hints.repair_backoff && hints.deleted => stuck(observed, mirror, contested()),
        None => Step::DeleteCopy,
    }
}

fn stuck(observed: &Observed<'_>, mirror: Option<(&Object, bool)>, problem: Problem) -> Step {
    show(
        observed,
        mirror,
        Some(&problem.clone()),
        Outcome::Stuck(Box::new(problem)),
    )
}

/// Brings the consumer object's annotation and status up to date. `mirror` is our copy, and
/// whether it is as we wrote it.
fn show(
    observed: &Observed<'_>,
    mirror: Option<(&Object, bool)>,
    problem: Option<&Problem>,
    outcome: Outcome,
) -> Step {
    let source = observed.content.source;
    let conflict = problem
        .filter(|problem| problem::is_conflict(problem))
        .map(|problem| problem.reason);
    if source.annotations.get(annotation::CONFLICT) != conflict.map(Reason::as_str) {
        return Step::Annotate(conflict);
    }
    let theirs = mirror.and_then(|(copy, _)| copy.status_value());
    let unread = theirs.is_none() && mirror.is_some_and(|(copy, _)| copy.status.is_some());
    if unread && problem.is_none() {
        let message = "its status at the provider cannot be read, since it nests deeper than 127 levels; ask the provider to flatten it";
        return stuck(observed, mirror, Problem::new(Reason::Refused, message));
    }
    let shown = source.status_value();
    let current = shown.as_ref().unwrap_or(&Value::Null);
    let mut wanted = match mirror {
        None => shown.clone().and_then(status::without_ours),
        Some((copy, intact)) => theirs.map(|mut status| {
            if observed.shape.status_subresource {
                let sent = intact && observed.content.body_was_sent(copy);
                Generations {
                    source: source.generation,
                    copy: sent.then_some(copy.generation),
                }
                .translate(&mut status, current);
            }
            status
        }),
    };
    if let (Some(problem), Some(room)) = (problem, &observed.shape.room) {
        wanted = status::with_ours(wanted, current, problem, room, observed.now);
    }
    if let Some(status) = wanted.as_mut().filter(|_| observed.hints.lost) {
        status::unready(status);
    }
    if wanted == shown || observed.hints.sent_status == Some(&wanted) {
        Step::Rest(outcome)
    } else {
        Step::Status(wanted)
    }
}

pub fn copy_deleted() -> Problem {
    let message = "its copy was deleted at the provider, and a new one takes its place, without the old one's data; ask the provider why, and restore the data from a backup";
    Problem::new(Reason::CopyDeleted, message)
}

fn contested() -> Problem {
    let message = "something else keeps changing or deleting its copy, so that is repaired less and less often; stop that writer, which the copy's managedFields name, or a second konnector with this consumer ID";
    Problem::new(Reason::Contested, message)
}

fn conflict(copy: &Object, owner: Owner, route: &Route) -> Option<Problem> {
    let key = &copy.key;
    let (reason, message) = match owner {
        Owner::Nobody if !route.adopt => (
            Reason::ForeignObjectExists,
            format!(
                "the provider already has {key}, which kbind did not create; choose another name, or set conflictPolicy: Adopt on the binding to take it over"
            ),
        ),
        Owner::Predecessor if !route.take_back => (
            Reason::OwnedByAnother,
            format!(
                "the provider's {key} belongs to an earlier object of this name; set conflictPolicy: Adopt on the binding to take it back, or delete this object and run `kbind recover` to restore the earlier one"
            ),
        ),
        Owner::AnotherConsumer => (
            Reason::OwnedByAnother,
            format!(
                "the provider's {key} belongs to the consumer {:.63}; choose another name, or, if that was this cluster before it was rebuilt, bind with that consumer ID and run `kbind recover`",
                copy.annotations
                    .get(annotation::CONSUMER)
                    .unwrap_or("that created it")
            ),
        ),
        _ => return None,
    };
    Some(Problem::new(reason, message))
}

fn elsewhere(source: &Object, route: &Route) -> Problem {
    let Place {
        provider,
        namespace,
        consumer_id,
        ..
    } = origin(source).map(|o| o.place).unwrap_or_default();
    let message = format!(
        "this object already has a copy at provider {provider:?} (namespace {namespace:?}, consumer ID {consumer_id:?}), and Connection {} leads elsewhere; to resume that copy, bind that place with that consumer ID and run `kbind recover`, or remove the annotation {} to provision a new one",
        route.connection,
        annotation::ORIGIN,
    );
    Problem::new(Reason::OriginMismatch, message)
}

#[cfg(test)]
mod tests;
