//! Gives each queued name its turn, and remembers how that went.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use kbind_api::conditions::Reason;
use kbind_client::backoff::Backoff;
use kbind_controller::{Limits, Problem};
use tokio::time::Instant;

use super::sync::{Setback, Turn};
use super::want::Want;
use super::{Related, Side, Slot, Trouble};

/// For each realm.
const IN_FLIGHT: usize = 8;
const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
/// A failure is only reported when it is not a passing one.
const QUIET_FAILURES: u32 = 2;

impl Related {
    pub(super) async fn run(self: Rc<Self>) -> Infallible {
        let related = &self;
        let work = |slot: Slot, _| async move {
            let again = related.take_turn(&slot).await;
            related.context.wake.soon();
            Ok(again.into())
        };
        self.queue.run(Limits::per_group(IN_FLIGHT), work).await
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
        if self.is_off_limits(slot) {
            self.refuse(slot, &wants).await;
            return None;
        }
        let mut turn = Turn {
            related: self,
            slot,
            wants: &wants,
            objects: [None, None],
            read: false,
            selected: false,
            outfought: false,
            trouble: None,
        };
        let began = Instant::now();
        let setback = turn.run(first).await.err();
        let (trouble, again) = self.conclude(&mut turn, first, setback, began);
        let here = turn.objects[Side::Here as usize].as_ref();
        self.report(slot, &wants, trouble, here).await;
        again
    }

    async fn refuse(&self, slot: &Slot, wants: &[Want]) {
        let naming = |want: &&Want| want.active && !self.namers(slot, want).is_empty();
        let trouble = wants.iter().find(naming).map(|want| {
            let message = match &*slot.key.namespace {
                "" => "a cluster-scoped object has no namespace to sync it in".to_owned(),
                namespace if self.is_reserved(namespace) => format!(
                    "nothing in the system namespace {namespace} is synced; use another namespace"
                ),
                _ => "every namespace has its own of this name, which is never synced".to_owned(),
            };
            Trouble::new(&want.uid, Problem::new(Reason::RelatedSkipped, message))
        });
        if trouble.is_none() {
            self.known.borrow_mut().remove(slot);
        }
        self.report(slot, wants, trouble, None).await;
    }

    /// Remembers a turn, and gives its trouble and the time until the next.
    fn conclude(
        &self,
        turn: &mut Turn<'_>,
        first: &Want,
        setback: Option<Setback>,
        began: Instant,
    ) -> (Option<Trouble>, Option<Duration>) {
        let (slot, wants) = (turn.slot, turn.wants);
        let mut known = self.known.borrow_mut();
        let entry = known.entry(slot.clone()).or_default();
        let ours = turn.objects.each_ref().map(|object| {
            object
                .as_ref()
                .is_some_and(|object| slot.owns(object, wants))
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
            None => {
                // No event says that an object which names nothing any more is gone.
                let reason = turn.trouble.as_ref().map(|trouble| trouble.problem.reason);
                let again = reason == Some(Reason::RelatedMissing);
                (
                    turn.trouble.take(),
                    again.then(|| RETRY.after(entry.retries)),
                )
            }
            Some(Setback(mut trouble, wait)) => {
                if let Some(trouble) = &mut trouble {
                    trouble.problem.is_transient |= entry.retries < QUIET_FAILURES;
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
            let problem = Problem::transient("a create may still land");
            trouble.get_or_insert_with(|| Trouble::new(binding, problem));
            again.get_or_insert(*until - Instant::now());
        }
        if let Some(next) = entry
            .repairs
            .next()
            .filter(|_| turn.outfought || entry.repairs.must_wait())
            && turn.selected
        {
            let message = "something else keeps changing or deleting its copy, which is repaired less and less often; stop that writer";
            let problem = Problem::new(Reason::Contested, message);
            let asking = wants
                .iter()
                .find(|want| want.way(slot).is_some() && want.has_rules(slot.kind));
            trouble.get_or_insert_with(|| Trouble::new(&asking.unwrap_or(first).uid, problem));
            again.get_or_insert(next - Instant::now());
        }
        if again.is_none() && turn.read && !turn.selected && ours == [false; 2] {
            known.remove(slot);
        }
        (trouble, again)
    }
}
