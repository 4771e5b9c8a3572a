//! Which of one reconciler's steps are due. A queue backs off a whole key, such as a tenant. Here a
//! step that fails, or that something keeps undoing, waits by itself and holds up no other step.

use std::collections::{BTreeMap, BTreeSet};

use kbind_api::conditions::Reason;
use kbind_api::names;
use kbind_client::Failure;
use kbind_controller::{Problem, RepairLog};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::limits::{BACKOFF, IN_FLIGHT};
use crate::kind::Id;
use crate::step::{Action, Event, Failures, Step, StepKey};

/// This many conflicts over one state of an object take 10 s, which no mere race does.
const RACES: u32 = 8;

/// The last failure of a step.
struct Failed {
    version: Option<String>,
    is_race: bool,
    count: u32,
    problem: Option<Problem>,
    due: Instant,
}

#[derive(Default)]
pub struct Attempts {
    failed: BTreeMap<StepKey, Failed>,
    repairs: RepairLog<StepKey>,
}

impl Attempts {
    pub fn failures(&self) -> Failures {
        let contested = self.repairs.contested().into_iter();
        let fights = contested.map(|key| (key.clone(), contested_problem(&key.0)));
        let failed = self.failed.iter();
        let failed =
            failed.filter_map(|(key, failed)| Some((key.clone(), failed.problem.clone()?)));
        fights.chain(failed).collect()
    }

    /// The steps that are due, the most urgent first, and when the next of the others is.
    pub fn schedule(&mut self, mut steps: Vec<Step>) -> (Vec<Step>, Option<Instant>) {
        let now = Instant::now();
        if !self.failed.is_empty() {
            let planned: BTreeSet<_> = steps.iter().map(Step::key).collect();
            self.failed.retain(|key, _| planned.contains(key));
        }
        let mut waits = Vec::new();
        steps.retain(|step| {
            let wait = self.due(step).filter(|due| *due > now);
            waits.extend(wait);
            wait.is_none()
        });
        // A reconcile takes only so many steps. Those that keep failing come last, and take turns.
        steps.sort_by_cached_key(|step| self.failed.get(&step.key()).map(|failed| failed.due));
        let is_revocation = |step: &mut Step| matches!(step.action, Action::Revoke { .. });
        let mut first: Vec<_> = steps
            .extract_if(.., is_revocation)
            .take(IN_FLIGHT)
            .collect();
        first.append(&mut steps);
        (first, waits.into_iter().min())
    }

    fn due(&self, step: &Step) -> Option<Instant> {
        let failed = self.failed.get(&step.key());
        let failed =
            failed.filter(|failed| !failed.is_race || failed.version.as_deref() == step.version());
        let repair = self.repairs.delay(&step.key(), &intent(step));
        failed.map(|failed| failed.due).max(repair)
    }

    pub fn failed(&mut self, step: &Step, failure: &Failure, is_race: bool) {
        let earlier = self.failed.get(&step.key());
        let earlier =
            earlier.filter(|failed| !is_race || failed.version.as_deref() == step.version());
        let count = earlier.map_or(0, |failed| failed.count.saturating_add(1));
        let message = format!("cannot {} {}: {failure}", step.action.verb(), step.id);
        let failed = Failed {
            version: step.version().map(str::to_owned),
            is_race,
            count,
            problem: (!is_race || count >= RACES)
                .then(|| Problem::new(Reason::ProvisioningFailed, message)),
            due: Instant::now()
                + BACKOFF
                    .after(count)
                    .max(failure.retry_after().unwrap_or_default()),
        };
        self.failed.insert(step.key(), failed);
    }

    pub fn succeeded(&mut self, step: &Step) {
        self.failed.remove(&step.key());
    }

    /// Notes a write that has taken effect. The same one twice in a row is a repair. It gives the
    /// Event to publish if the next repair has to wait.
    pub fn took_effect(&mut self, step: &Step) -> Option<Event> {
        if matches!(step.action, Action::Revoke { .. }) {
            // To create again what a revocation has deleted is no repair.
            self.repairs.forget_uncontested();
            return None;
        }
        // Nor is it one to create again what the issuer has deleted, or the reverse.
        for verb in Action::VERBS
            .into_iter()
            .filter(|verb| *verb != step.action.verb())
        {
            self.repairs.forget(&(step.id.clone(), verb));
        }
        self.repairs.wrote(&step.key(), &intent(step)).then(|| {
            let Problem {
                reason, message, ..
            } = contested_problem(&step.id);
            Event {
                resource: step.id.kind.resource(),
                key: step.id.key.clone(),
                uid: step.uid().unwrap_or_default().to_owned(),
                reason,
                message,
            }
        })
    }
}

fn contested_problem(id: &Id) -> Problem {
    let message = format!(
        "something keeps undoing the issuer's writes to {id}, so it repairs that less and less often; \
         its managedFields name the other writer"
    );
    Problem::new(Reason::Contested, message)
}

/// A digest of what a step asks for, without the timestamps.
fn intent(step: &Step) -> String {
    let content = match &step.action {
        Action::Apply(content) | Action::Create(content) | Action::Merge(content) => {
            content.clone()
        }
        Action::Metadata(metadata) => json!([step.uid(), metadata]),
        Action::Status(status) => {
            let mut status = status.clone();
            let conditions = status.get_mut("conditions").and_then(Value::as_array_mut);
            for condition in conditions.into_iter().flatten() {
                condition["lastTransitionTime"].take();
            }
            json!([step.uid(), status])
        }
        Action::FillQuota => json!([step.uid()]),
        Action::Delete | Action::Revoke { .. } => step.action.verb().into(),
    };
    names::digest(content.to_string(), 16)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::kind::Kind;

    fn step(name: &str, action: Action) -> Step {
        Step::on_absent(Id::new(Kind::Role, "a", name), action)
    }

    fn apply(name: &str) -> Step {
        step(name, Action::Apply(json!({})))
    }

    fn names(steps: &[Step]) -> Vec<&str> {
        steps.iter().map(|step| &*step.id.key.name).collect()
    }

    #[test]
    fn a_failed_step_waits_alone_as_long_as_the_server_asks_and_a_revocation_goes_first() {
        let (mut attempts, wait) = (Attempts::default(), Duration::from_secs(40));
        attempts.failed(
            &apply("refused"),
            &Failure::answered(429, Some(wait), b""),
            false,
        );
        let revocation = step("revoked", Action::Revoke { home: None });
        let (due, next) = attempts.schedule(vec![apply("refused"), apply("other"), revocation]);
        assert_eq!(names(&due), ["revoked", "other"]);
        assert!(next.unwrap() > Instant::now() + wait / 2);
        assert_eq!(
            attempts.failures()[&apply("refused").key()].reason,
            Reason::ProvisioningFailed
        );
    }

    #[test]
    fn only_writes_that_something_else_undoes_are_slowed_down() {
        let is_contested = |undo: Option<Step>| {
            let mut attempts = Attempts::default();
            for _ in 0..5 {
                attempts.took_effect(&apply("a"));
                undo.as_ref().and_then(|undo| attempts.took_effect(undo));
            }
            attempts.schedule(vec![apply("a")]).0.is_empty()
        };
        assert!(is_contested(None));
        assert!(!is_contested(Some(step("a", Action::Delete))));
        assert!(!is_contested(Some(step(
            "grant",
            Action::Revoke { home: None }
        ))));
    }
}
