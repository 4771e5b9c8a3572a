//! Gives each queued name its turn, and remembers how that went.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use kbind_runtime::backoff::Backoff;
use tokio::time::Instant;

use super::sync::{Setback, Turn};
use super::{Related, Side, Slot, Trouble};
use crate::problem::Problem;

/// For each realm.
const IN_FLIGHT: usize = 8;
const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
/// A failure is only reported when it is not a passing one.
const QUIET_FAILURES: u32 = 2;

impl Related {
    pub(super) async fn run(self: Rc<Self>) -> Infallible {
        let work = async |slot: &Slot, _| {
            let again = self.take_turn(slot).await;
            self.context.wake.soon();
            again
        };
        self.queue.run(IN_FLIGHT, work).await
    }

    async fn take_turn(&self, slot: &Slot) -> Option<Duration> {
        let wants = self.wants(&slot.realm);
        let Some(first) = wants
            .iter()
            .find(|want| want.active && want.reaches(&slot.key.namespace))
        else {
            self.troubles.borrow_mut().remove(slot);
            return None;
        };
        let mut turn = Turn {
            related: self,
            slot,
            wants: &wants,
            objects: [None, None],
            read: false,
            selected: false,
            trouble: None,
        };
        let began = Instant::now();
        let setback = turn.run(first).await.err();

        let mut known = self.known.borrow_mut();
        let entry = known.entry(slot.clone()).or_default();
        let ours = turn.objects.each_ref().map(|object| {
            object
                .as_ref()
                .is_some_and(|object| slot.owns(object, &wants))
        });
        entry.versions = turn
            .objects
            .each_ref()
            .map(|object| object.as_ref().map(|object| object.version.clone()));
        entry.sent_up = if turn.read {
            ours[Side::There as usize]
        } else {
            entry.sent_up
        };
        let (mut trouble, mut again) = match setback {
            None => (turn.trouble, None),
            Some(Setback(mut trouble, wait)) => {
                if let Some(trouble) = &mut trouble {
                    trouble.problem.settling |= entry.retries < QUIET_FAILURES;
                }
                (
                    trouble,
                    Some(RETRY.after(entry.retries).max(wait.unwrap_or_default())),
                )
            }
        };
        entry.retries = again.map_or(0, |_| entry.retries.saturating_add(1));
        entry.unconfirmed.take_if(|(until, _)| *until <= began);
        if let Some((until, binding)) = &entry.unconfirmed {
            trouble.get_or_insert_with(|| Trouble {
                binding: binding.clone(),
                problem: Problem::settling("a create may still land"),
            });
            again.get_or_insert(*until - Instant::now());
        }
        if again.is_none() && turn.read && !turn.selected && ours == [false; 2] {
            known.remove(slot);
        }
        let mut troubles = self.troubles.borrow_mut();
        let earlier = troubles.remove(slot).map(|earlier| earlier.problem);
        if let Some(trouble) = trouble {
            if !trouble.problem.settling && earlier.as_ref() != Some(&trouble.problem) {
                tracing::warn!(kind = slot.kind.kind(), name = %slot.key, reason = %trouble.problem.reason, "{}", trouble.problem.message);
            }
            troubles.insert(slot.clone(), trouble);
        }
        again
    }
}
