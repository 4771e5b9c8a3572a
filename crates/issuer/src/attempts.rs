//! What one controller remembers of its writes: which fail, and which something keeps undoing.
//! Each of those waits by itself, so it holds up no other.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kbind_api::conditions::Reason;
use kbind_api::names;
use kbind_client::Failure;
use kbind_client::backoff::Backoff;
use kbind_controller::Repairs;
use kube::api::ObjectMeta;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::execute::IN_FLIGHT;
use crate::object::Id;
use crate::step::{Action, Event, Failures, Key, Problem, Step};

pub const RETRY: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(15));
/// After so many conflicts over one state of an object, which take 10 s, it is no race.
const RACES: u32 = 8;
/// For how long after it is due a write can still count as a repair.
const MEMORY: Duration = Duration::from_mins(1);

struct Failed {
    version: Option<String>,
    is_race: bool,
    count: u32,
    problem: Option<Problem>,
    due: Instant,
}

/// The last write that took effect on an object.
struct Written {
    verb: &'static str,
    digest: String,
    at: Instant,
    repairs: Repairs,
}

#[derive(Default)]
pub struct Attempts {
    failed: BTreeMap<Key, Failed>,
    written: BTreeMap<Id, Written>,
}

impl Attempts {
    pub fn failures(&self) -> Failures {
        let fights = self
            .written
            .iter()
            .filter(|(_, last)| last.repairs.must_wait());
        let fights = fights.map(|(id, last)| ((id.clone(), last.verb), contested(id)));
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
        self.written
            .retain(|_, last| now < last.repairs.next().unwrap_or(last.at) + MEMORY);
        let mut waits = Vec::new();
        steps.retain(|step| {
            let wait = self.due(step).filter(|due| *due > now);
            waits.extend(wait);
            wait.is_none()
        });
        // What keeps failing must not use up the pass, and takes turns in what is left of it.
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
        let failed = failed.filter(|failed| !failed.is_race || failed.version == step.version);
        let repair = self
            .written
            .get(&step.id)
            .and_then(|last| last.repairs.next().filter(|_| last.digest == digest(step)));
        failed.map(|failed| failed.due).max(repair)
    }

    pub fn failed(&mut self, step: &Step, failure: &Failure, is_race: bool) {
        let earlier = self.failed.get(&step.key());
        let earlier = earlier.filter(|failed| !is_race || failed.version == step.version);
        let count = earlier.map_or(0, |failed| failed.count.saturating_add(1));
        let message = format!("cannot {} {}: {failure}", step.action.verb(), step.id);
        let failed = Failed {
            version: step.version.clone(),
            is_race,
            count,
            problem: (!is_race || count >= RACES)
                .then(|| Problem::new(Reason::ProvisioningFailed, message)),
            due: Instant::now() + RETRY.after(count),
        };
        self.failed.insert(step.key(), failed);
    }

    pub fn succeeded(&mut self, step: &Step) {
        self.failed.remove(&step.key());
    }

    /// Notes a write whose effect is known. The same one twice in a row is a repair. Gives the Event
    /// to publish if the next repair has to wait.
    pub fn settled(&mut self, step: &Step) -> Option<Event> {
        if matches!(step.action, Action::Revoke { .. }) {
            // To make again what it has deleted is no repair.
            self.written.retain(|_, last| last.repairs.must_wait());
            return None;
        }
        let (id, digest) = (&step.id, digest(step));
        let Some(last) = self
            .written
            .get_mut(id)
            .filter(|last| last.digest == digest)
        else {
            let first = Written {
                verb: step.action.verb(),
                digest,
                at: Instant::now(),
                repairs: Repairs::default(),
            };
            self.written.insert(id.clone(), first);
            return None;
        };
        last.repairs.made().then(|| {
            let about = ObjectMeta {
                namespace: Some(id.namespace.clone()).filter(|namespace| !namespace.is_empty()),
                name: Some(id.name.clone()),
                uid: step.uid.clone(),
                ..ObjectMeta::default()
            };
            let Problem { reason, message } = contested(id);
            Event::new(
                id.kind.api_version(),
                &id.kind.to_string(),
                &about,
                reason,
                message,
            )
        })
    }
}

fn contested(id: &Id) -> Problem {
    let message = format!(
        "something keeps undoing the issuer's writes to {id}, so it repairs that less and less often; \
         its managedFields name the other writer"
    );
    Problem::new(Reason::Contested, message)
}

/// What a step asks for, apart from the time.
fn digest(step: &Step) -> String {
    let content = match &step.action {
        Action::Apply(content) | Action::Create(content) | Action::Merge(content) => {
            content.clone()
        }
        Action::Metadata(metadata) => json!([step.uid, metadata]),
        Action::Status(status) => {
            let mut status = status.clone();
            let conditions = status.get_mut("conditions").and_then(Value::as_array_mut);
            for condition in conditions.into_iter().flatten() {
                condition["lastTransitionTime"].take();
            }
            json!([step.uid, status])
        }
        Action::FillQuota => json!([step.uid]),
        Action::Delete | Action::Revoke { .. } => step.action.verb().into(),
    };
    names::digest(content.to_string(), 16)
}
