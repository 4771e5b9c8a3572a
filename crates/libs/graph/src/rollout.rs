//! Which revision an instance runs. The service, `kbind template plan` and `kbind admin rollout` all
//! go by [`Revisions::decide`] and [`Revisions::losses`].

mod outline;
mod revisions;

use std::collections::BTreeSet;
use std::fmt;

use kbind_api::templates::{Kind, Origin, Record, Rollout};
use serde_json::Value;

use self::outline::Outline;
pub use self::outline::{Effects, effects};
pub use self::revisions::{Revision, Revisions, newest};
use crate::fields::{self, Stray};
use crate::values::{self, Strictness};
use crate::{FieldError, Resource, Source};

/// A live resource of an instance.
pub struct Existing {
    pub kind: Kind,
    pub name: String,
    pub uid: String,
    /// The id of its resource in the graph.
    pub resource: Option<String>,
    pub origin: Origin,
    /// Its content, which only a [`Subject::needs_contents`] reads.
    pub object: Value,
}

/// An instance, with those of its resources that are not being deleted.
pub struct Subject<'a> {
    pub instance: &'a Value,
    pub existing: &'a [Existing],
}

/// What a move to another revision would cost.
#[derive(Clone, Debug, PartialEq)]
pub enum Loss {
    Resource {
        what: String,
        uid: String,
    },
    Value {
        path: String,
        id: String,
    },
    /// The instance would not be valid there.
    Misfit(FieldError),
}

/// Why an instance does not run the latest revision.
#[derive(Debug, PartialEq)]
pub enum Lag {
    Held(Vec<Loss>),
    AwaitsRollout,
    /// What a move would lose cannot be told, for this reason.
    Unknown(String),
}

pub struct Decision<'a> {
    /// `None` if it is not known what it ran, and every revision would lose a resource.
    pub revision: Option<&'a Revision>,
    pub record: Record,
    pub lag: Option<Lag>,
    /// A value that the tenant has given, and that this revision would ignore.
    pub ignored: Option<FieldError>,
}

impl Existing {
    fn is_of(&self, resource: &Resource) -> bool {
        resource.source == Source::Template
            && self.resource.as_ref() == Some(&resource.id)
            && self.kind.is_same(&resource.kind)
    }

    /// Whether it may hold data, and `to` decides in another way whether it is wanted.
    fn is_at_risk(&self, to: &Revision) -> bool {
        let mut resources = to.blueprint.resources().iter();
        self.kind.may_hold_data()
            && !self.origin.kept
            && !self.origin.disposable
            && !resources.any(|it| self.is_of(it) && it.presence.rule == self.origin.rule)
    }
}

impl fmt::Display for Existing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.kind, self.name)
    }
}

impl Subject<'_> {
    fn record(&self) -> Record {
        Record::of(&self.instance["status"])
    }

    /// Whether deciding may evaluate a graph, which reads the resources.
    pub fn needs_contents(&self, revisions: &Revisions) -> bool {
        let asked = self.record().request;
        let asked = asked.and_then(|request| revisions.get(&request.to));
        let is_at_risk = |to| self.existing.iter().any(|it| it.is_at_risk(to));
        let latest = revisions.latest();
        asked.is_some()
            || match revisions.current(self) {
                Some(current) => current != latest && is_at_risk(latest),
                None => revisions.iter().any(is_at_risk),
            }
    }
}

impl Loss {
    /// What an admin agrees to. No agreement makes values fit.
    pub fn id(&self) -> Option<&str> {
        match self {
            Self::Resource { uid: id, .. } | Self::Value { id, .. } => Some(id),
            Self::Misfit(_) => None,
        }
    }

    /// Completes "it would …".
    pub fn list(losses: &[Self]) -> String {
        let shown: Vec<_> = losses.iter().take(5).map(ToString::to_string).collect();
        let more = (losses.len() > 5).then(|| format!(", and {} more", losses.len() - 5));
        shown.join(", and ") + &more.unwrap_or_default()
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Resource { what, .. } => write!(f, "delete {what}, which may hold data"),
            Self::Value { path, .. } => write!(f, "drop the value of {path}"),
            Self::Misfit(error) => write!(f, "refuse its values ({error})"),
        }
    }
}

impl Revisions {
    /// The revision that the instance's status names or, after a restore, its resources.
    pub fn current(&self, subject: &Subject<'_>) -> Option<&Revision> {
        let origins = subject.existing.iter().map(|it| &it.origin);
        let recorded = origins
            .filter(|it| !it.kept)
            .filter_map(|it| self.get(&it.revision));
        let of_resources = || recorded.max_by_key(|revision| revision.number());
        self.get(&subject.record().id).or_else(of_resources)
    }

    fn is_default(&self, stray: &Stray) -> bool {
        self.iter()
            .any(|it| stray.is_default_of(&it.blueprint.schema))
    }

    pub fn losses(
        &self,
        from: Option<&Revision>,
        to: &Revision,
        subject: &Subject<'_>,
    ) -> Vec<Loss> {
        let (spec, record) = (&subject.instance["spec"], subject.record());
        let mut at_risk: Vec<_> = subject.existing.iter().collect();
        at_risk.retain(|it| it.is_at_risk(to) && !record.condemned.contains(&it.uid));
        if !at_risk.is_empty() {
            let outline = Outline::of(&to.blueprint, subject);
            at_risk.retain(|it| !outline.wants(it, from));
        }
        let resources = at_risk.into_iter().map(|it| Loss::Resource {
            what: it.to_string(),
            uid: it.uid.clone(),
        });

        let (own, mut strays) = fields::split(&to.blueprint.schema, spec);
        let read = from.map(|from| from.blueprint.own_fields(spec));
        // A new field may be the same one under another name.
        let only_removes = from
            .is_some_and(|from| !fields::has_more(&to.blueprint.schema, &from.blueprint.schema));
        strays.retain(
            |stray| match read.as_ref().and_then(|it| it.pointer(&stray.pointer)) {
                Some(_) => !(only_removes && record.defaulted.contains(&stray.id())),
                None => !self.is_default(stray) && !record.unused.contains(&stray.id()),
            },
        );
        let dropped = strays.into_iter().map(|stray| Loss::Value {
            id: stray.id(),
            path: stray.path,
        });

        let schema = &to.blueprint.schema;
        let filled = values::with_defaults(schema, &own);
        let fits = values::check(schema, &filled, "spec", Strictness::Shape);
        let misfit = to.blueprint.check_mode(spec).and(fits).err();
        resources
            .chain(dropped)
            .chain(misfit.map(Loss::Misfit))
            .collect()
    }

    pub fn decide(&self, subject: &Subject<'_>, rollout: Rollout) -> Decision<'_> {
        let (latest, mut record) = (self.latest(), subject.record());
        let mut current = self.current(subject);
        let (before, is_asked) = (current, record.request.is_some());
        let awaited = Some(std::mem::take(&mut record.awaits))
            .filter(|_| !is_asked)
            .unwrap_or_default();
        let is_there = |uid: &String| subject.existing.iter().any(|it| it.uid == *uid);
        record.condemned.retain(is_there);
        if let Some(request) = record.request.take()
            && let Some(to) = self.get(&request.to)
        {
            let losses = self.losses(current, to, subject);
            if losses
                .iter()
                .all(|it| it.id().is_some_and(|id| request.allow.contains(id)))
            {
                for loss in losses {
                    match loss {
                        Loss::Resource { uid, .. } => record.condemned.insert(uid),
                        other => record
                            .unused
                            .insert(other.id().unwrap_or_default().to_owned()),
                    };
                }
                record.skips.clone_from(&latest.id);
                current = Some(to);
            }
        }
        // What has never run starts on the latest revision, so that a removed field is not on offer.
        let is_new = subject.existing.is_empty() && record.id.is_empty();
        let mut candidates = self.iter().take(if is_new { 1 } else { usize::MAX });
        current =
            current.or_else(|| candidates.find(|to| self.losses(None, to, subject).is_empty()));

        let mut lag = None;
        if current != Some(latest) {
            let losses = self.losses(current, latest, subject);
            let is_resource = |loss: &Loss| matches!(loss, Loss::Resource { .. });
            if current.is_none() && !losses.iter().any(is_resource) {
                // It is not valid anywhere, and the latest revision says why.
                return self.settle(latest, subject, record, None);
            } else if !losses.is_empty() {
                if !is_asked && !losses.iter().any(is_resource) {
                    record.awaits.clone_from(&latest.id);
                }
                lag = Some(Lag::Held(losses));
            } else if awaited == latest.id {
                // Its tenant has switched to the new fields, which its own revision would misread.
                current = Some(latest);
            } else if rollout == Rollout::Manual || record.skips == latest.id {
                lag = Some(Lag::AwaitsRollout);
            } else {
                current = Some(latest);
            }
        }
        let Some(revision) = current else {
            return Decision {
                revision: None,
                record,
                lag,
                ignored: None,
            };
        };
        if lag.is_none() {
            record.skips.clear();
        }
        if let Some(before) = before.filter(|it| *it != revision) {
            self.note_defaults(before, subject, awaited == revision.id, &mut record);
        }
        record.id.clone_from(&revision.id);
        let is_held = matches!(lag, Some(Lag::Held(_))) && before == Some(revision);
        let given_up = self.given_up(subject, is_held.then_some(revision), &mut record);
        let mut decision = self.settle(revision, subject, record, lag);
        decision.ignored = decision.ignored.or(given_up);
        decision
    }

    /// A value that holds the instance, and that its tenant has removed without ending the hold.
    /// The revision that it is `held_on` would put its default in the place of that value.
    fn given_up(
        &self,
        subject: &Subject<'_>,
        held_on: Option<&Revision>,
        record: &mut Record,
    ) -> Option<FieldError> {
        let (spec, earlier) = (
            &subject.instance["spec"],
            std::mem::take(&mut record.holding),
        );
        let own = held_on?.blueprint.own_fields(spec);
        let is_gone = |pointer: &String| {
            let parent = pointer.rsplit_once('/').unwrap_or_default().0;
            spec.pointer(pointer).is_none() && spec.pointer(parent).is_some()
        };
        record.holding = earlier.into_iter().filter(is_gone).collect();
        let path = record
            .holding
            .first()
            .map(|pointer| format!("spec{}", pointer.replace('/', ".")));
        let (_, strays) = fields::split(&self.latest().blueprint.schema, &own);
        record
            .holding
            .extend(strays.into_iter().take(100).map(|stray| stray.pointer));
        let problem = "this instance is still held on a revision that reads it; put it back, or end the rest of the hold in the same edit";
        Some(FieldError::new(path?, problem))
    }

    /// The API server stores the default of a new field in every instance. Nobody has given such a
    /// value, so it is no loss on the way back. A tenant who `has_switched` may have given it.
    fn note_defaults(
        &self,
        from: &Revision,
        subject: &Subject<'_>,
        has_switched: bool,
        record: &mut Record,
    ) {
        let strays =
            |of: &Revision| fields::split(&of.blueprint.schema, &subject.instance["spec"]).1;
        if !record.defaulted.is_empty() {
            let stored: BTreeSet<_> = self.iter().flat_map(strays).map(|it| it.id()).collect();
            record.defaulted.retain(|id| stored.contains(id));
        }
        let defaults = strays(from)
            .into_iter()
            .filter(|it| !has_switched && self.is_default(it));
        record.defaulted.extend(defaults.map(|it| it.id()));
    }

    /// The decision for an instance that cannot be judged just now. It refuses a request.
    pub fn stay<'a>(
        &'a self,
        current: &'a Revision,
        subject: &Subject<'_>,
        why: String,
    ) -> Decision<'a> {
        let record = Record {
            id: current.id.clone(),
            request: None,
            ..subject.record()
        };
        let lag = (current != self.latest()).then_some(Lag::Unknown(why));
        self.settle(current, subject, record, lag)
    }

    /// Sorts the stored values that `revision` lacks into those that nobody misses, and the rest.
    fn settle<'a>(
        &self,
        revision: &'a Revision,
        subject: &Subject<'_>,
        mut record: Record,
        lag: Option<Lag>,
    ) -> Decision<'a> {
        let (_, strays) = fields::split(&revision.blueprint.schema, &subject.instance["spec"]);
        let is_unused =
            |stray: &&Stray| record.unused.contains(&stray.id()) || self.is_default(stray);
        let (unused, ignored): (Vec<_>, Vec<_>) = strays.iter().partition(is_unused);
        record.unused = unused.into_iter().map(Stray::id).collect::<BTreeSet<_>>();
        let ignored = ignored.first().map(|stray| {
            let number = revision.number();
            let problem = match lag {
                None => format!("the latest revision of this service, {number}, no longer has this field; remove it"),
                Some(_) => format!("this instance runs revision {number}, which has no such field; undo the edit, or ask the provider to move the instance"),
            };
            FieldError::new(&stray.path, problem)
        });
        Decision {
            revision: Some(revision),
            record,
            lag,
            ignored,
        }
    }
}
