//! Tells of a related resource that is not delivered: in its API's counts, and by an Event on each
//! object that names it.

use std::rc::Rc;
use std::sync::Arc;

use kbind_api::conditions::Reason;
use kbind_api::core::Direction;
use kbind_client::Object;
use kbind_controller::Problem;
use kbind_controller::events::Note;

use super::need::NamedBy;
use super::want::Want;
use super::{Related, Slot, Trouble};
use crate::connection::events;
use crate::objects::{Lane, Tally};

/// The most objects that get an Event about one name.
const MAX_TOLD: usize = 32;

impl Trouble {
    /// The problem, for a place where a bound object is expected.
    fn titled(&self, slot: &Slot) -> Problem {
        let (kind, name) = (slot.kind.kind(), &slot.key.name);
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
    pub fn failures(&self, binding_uid: &str, api: &str) -> Tally {
        let mut tally = Tally::default();
        for (slot, trouble) in self.troubles.borrow().iter() {
            if trouble.binding == binding_uid && trouble.api == api && trouble.is_failure() {
                tally.add_problem(&slot.key, &trouble.titled(slot));
            }
        }
        tally
    }

    /// The objects that name this slot in either direction.
    pub(super) fn namers(&self, slot: &Slot, want: &Want) -> Vec<(Rc<Lane>, Arc<Object>)> {
        [Direction::FromProvider, Direction::FromConsumer]
            .into_iter()
            .filter_map(|direction| want.namers(slot, direction, &self.context.lanes))
            .flatten()
            .collect()
    }

    /// Keeps how a turn went, and announces what is new. `here` is this cluster's object.
    pub(super) async fn report(
        &self,
        slot: &Slot,
        wants: &[Want],
        trouble: Option<Trouble>,
        here: Option<&Object>,
    ) {
        let earlier = self.troubles.borrow_mut().remove(slot);
        let Some(mut trouble) = trouble else {
            return;
        };
        let earlier = earlier.filter(|earlier| earlier.problem == trouble.problem);
        let mut namers = Vec::new();
        if let Some(want) = wants.iter().find(|want| want.uid == trouble.binding)
            && !trouble.problem.is_transient
        {
            if earlier.is_none() {
                tracing::warn!(kind = slot.kind.kind(), name = %slot.key, reason = %trouble.problem.reason, "{}", trouble.problem.message);
            }
            namers = self.namers(slot, want);
            if namers.is_empty() && trouble.problem.reason == Reason::RelatedMissing {
                let record = here.and_then(NamedBy::of);
                namers.extend(record.and_then(|record| record.object(slot, &self.context.lanes)));
            }
            namers.truncate(MAX_TOLD);
            let api = namers.first().map(|(lane, _)| &lane.shape.api);
            trouble.api = api.or(want.apis.first()).cloned().unwrap_or_default();
        }
        trouble.told = namers.iter().map(|(_, named)| named.uid.clone()).collect();
        let problem = trouble.titled(slot);
        self.troubles.borrow_mut().insert(slot.clone(), trouble);

        let mut told = earlier.map(|earlier| earlier.told).unwrap_or_default();
        for (lane, object) in namers {
            if told.insert(object.uid.clone()) {
                let note = Note {
                    warning: true,
                    reason: problem.reason.as_str(),
                    message: &problem.message,
                };
                let event = events::recorder(&self.context.client).build(
                    lane.reference(&object),
                    &problem.message,
                    note,
                );
                events::recorder(&self.context.client).write(&event).await;
            }
        }
    }
}
