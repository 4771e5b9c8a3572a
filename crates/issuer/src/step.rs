//! The writes that a planner asks for. A planner tells [`Steps`] each object that it wants, and
//! gets a [`Step`] for each that is not yet so.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kbind_api::conditions::Reason;
use kbind_api::names::finalizer;
use kbind_client::{Item, Key, Object, Target};
use kbind_controller::Problem;
use kube::api::ApiResource;
use serde::Serialize;
use serde_json::{Value, json};

use crate::kind::{Id, Kind};
use crate::manifest::Manifest;

/// One write to one object.
#[derive(Clone, Debug)]
pub struct Step {
    pub id: Id,
    pub action: Action,
    /// The object as the plan saw it, or `None` if it was absent.
    pub target: Option<Target>,
    /// This is published once the write has succeeded.
    pub event: Option<Box<Event>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Server-side apply.
    Apply(Value),
    /// Create an object that is never changed.
    Create(Value),
    /// A merge patch.
    Merge(Value),
    /// Merge these fields into the metadata.
    Metadata(Value),
    Status(Value),
    Delete,
    /// Put a ResourceQuota in force by writing its status.
    FillQuota,
    /// Delete all that a Grant was given, then let the Grant go. Nothing in a home namespace that
    /// is someone else's is touched.
    Revoke {
        home: Option<String>,
    },
}

impl Action {
    /// Every value of [`Self::verb`].
    pub const VERBS: [&str; 5] = ["write", "update", "write the status of", "delete", "revoke"];

    /// Sets one annotation, or removes it if `value` is null.
    pub fn annotate(key: &str, value: &impl Serialize) -> Self {
        Self::Metadata(json!({"annotations": {key: value}}))
    }

    pub fn verb(&self) -> &'static str {
        let [write, update, write_status, delete, revoke] = Self::VERBS;
        match self {
            Self::Apply(_) | Self::Create(_) | Self::Merge(_) => write,
            Self::Metadata(_) => update,
            Self::Status(_) | Self::FillQuota => write_status,
            Self::Delete => delete,
            Self::Revoke { .. } => revoke,
        }
    }
}

/// What a step that did not fail has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Changed,
    /// The object is as it was, as when a webhook undoes the write.
    Unchanged,
    /// The object had gone before the step could delete it.
    Missed,
}

/// A Kubernetes Event that a plan asks for.
#[derive(Clone, Debug)]
pub struct Event {
    pub resource: ApiResource,
    pub key: Key,
    pub uid: String,
    pub reason: Reason,
    pub message: String,
}

/// An object, and the verb of what a step does to it.
pub type StepKey = (Id, &'static str);

impl Step {
    pub fn key(&self) -> StepKey {
        (self.id.clone(), self.action.verb())
    }

    pub fn uid(&self) -> Option<&str> {
        Some(&self.target.as_ref()?.uid)
    }

    /// The `resourceVersion` that the plan rests on.
    pub fn version(&self) -> Option<&str> {
        self.target.as_ref()?.version.as_deref()
    }

    pub fn on(kind: Kind, object: &impl Item, action: Action) -> Self {
        Self {
            target: Some(object.into()),
            ..Self::on_absent(
                Id {
                    kind,
                    key: object.key(),
                },
                action,
            )
        }
    }

    pub fn on_absent(id: Id, action: Action) -> Self {
        Self {
            id,
            action,
            target: None,
            event: None,
        }
    }

    /// The write of `new`, unless that is the status already. They are compared as they are stored,
    /// since a time loses its fraction of a second there.
    pub fn status<T: Serialize + PartialEq>(
        kind: Kind,
        object: &impl Item,
        old: Option<&T>,
        new: &T,
    ) -> Option<Self> {
        let differs = old != Some(new) && json!(old) != json!(new);
        differs.then(|| Self::on(kind, object, Action::Status(json!(new))))
    }

    /// The revocation of a Grant, if it is being deleted and still has the issuer's finalizer.
    pub fn revocation(grant: &impl Item, home: Option<String>) -> Option<Self> {
        (grant.has_finalizer(finalizer::GRANT) && grant.is_deleting()).then(|| {
            let message = "its rights, account and tokens are deleted".to_owned();
            Self::on(Kind::Grant, grant, Action::Revoke { home }).with_event(
                Kind::Grant,
                grant,
                Reason::AccessEnded,
                message,
            )
        })
    }

    #[must_use]
    pub fn with_event(
        mut self,
        kind: Kind,
        about: &impl Item,
        reason: Reason,
        message: String,
    ) -> Self {
        self.event = Some(Box::new(Event {
            resource: kind.resource(),
            key: about.key(),
            uid: about.uid().to_owned(),
            reason,
            message,
        }));
        self
    }
}

/// Why something is not in place.
#[derive(Clone, Debug, PartialEq)]
pub enum Unmet {
    /// A step of this plan sees to it, so there is nothing to report yet.
    UnderWay,
    Blocked(Problem),
}

impl From<Problem> for Unmet {
    fn from(problem: Problem) -> Self {
        Self::Blocked(problem)
    }
}

pub type Progress = Result<(), Unmet>;

/// Gives the first problem, or else whether anything is under way. Unlike `?`, it lets every part
/// be planned.
pub fn all(parts: impl IntoIterator<Item = Progress>) -> Progress {
    let unmet = parts.into_iter().filter_map(Result::err);
    unmet
        .min_by_key(|unmet| *unmet == Unmet::UnderWay)
        .map_or(Ok(()), Err)
}

/// The steps that have just failed, or that something keeps undoing.
pub type Failures = BTreeMap<StepKey, Problem>;

/// Collects the steps from what is to what is wanted.
pub struct Steps<'a> {
    live: &'a BTreeMap<Id, Arc<Object>>,
    failures: &'a Failures,
    kept: BTreeSet<Id>,
    pub list: Vec<Step>,
}

impl<'a> Steps<'a> {
    pub fn new(live: &'a BTreeMap<Id, Arc<Object>>, failures: &'a Failures) -> Self {
        Self {
            live,
            failures,
            kept: BTreeSet::new(),
            list: Vec::new(),
        }
    }

    pub fn live(&self, id: &Id) -> Option<&'a Object> {
        self.live.get(id).map(Arc::as_ref)
    }

    /// The state of whatever needs this step: under way, or blocked if such a step has just failed.
    pub fn awaiting(&self, step: &Step) -> Unmet {
        let failure = self.failures.get(&step.key()).cloned();
        failure.map_or(Unmet::UnderWay, Unmet::Blocked)
    }

    pub fn take(&mut self, step: Step) -> Progress {
        let unmet = self.awaiting(&step);
        self.list.push(step);
        Err(unmet)
    }

    /// Spares an object from [`Self::unwanted`], whatever its content.
    pub fn keep(&mut self, id: Id) {
        self.kept.insert(id);
    }

    /// Brings an object to the state of `manifest`.
    pub fn want(&mut self, manifest: &Manifest) -> Progress {
        let id = manifest.id.clone();
        self.keep(id.clone());
        let step = match self.live(&id) {
            None => Step::on_absent(id, Action::Apply(manifest.to_value())),
            Some(live) if live.is_deleting() => {
                return Err(Problem::new(
                    Reason::Pending,
                    format!("{id} is being deleted; it is made anew once it is gone"),
                )
                .into());
            }
            Some(live) if manifest.must_replace(live) => Step::on(id.kind, live, Action::Delete),
            Some(live) => match manifest.removal(live) {
                Some(patch) => Step::on(id.kind, live, Action::Merge(patch)),
                None if manifest.is_met_by(live) => return Ok(()),
                None => Step::on(id.kind, live, Action::Apply(manifest.to_value())),
            },
        };
        self.take(step)
    }

    /// Deletions of the objects that are `ours` and that nothing has wanted or kept.
    pub fn unwanted(&self, ours: impl Fn(&Id, &Object) -> bool) -> Vec<Step> {
        self.live
            .iter()
            .filter(|(id, object)| {
                !self.kept.contains(id) && !object.is_deleting() && ours(id, object)
            })
            .map(|(id, object)| Step::on(id.kind, &**object, Action::Delete))
            .collect()
    }
}
