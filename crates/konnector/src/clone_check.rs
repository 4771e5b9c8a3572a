//! Lets new Connections share their search for the Leases of a clone.
//!
//! Before its first renewal, a Connection lists all Leases in its provider namespace. If each of
//! many did so, adding them would take quadratic time. A result that is a moment old is as good as
//! one's own, since the Connection might have been made that moment earlier.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::time::Duration;

use kbind_api::core::Place;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, timeout};

/// How long a search that found nothing stands.
const STANDS: Duration = Duration::from_secs(5);
/// How long one Connection waits for another's search, whose route to the provider may be dead.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct CloneChecks(RefCell<BTreeMap<Place, Weak<CloneCheck>>>);

impl CloneChecks {
    /// The one that the Connections to this place share.
    pub fn at(&self, place: &Place) -> Rc<CloneCheck> {
        let mut checks = self.0.borrow_mut();
        if let Some(check) = checks.get(place).and_then(Weak::upgrade) {
            return check;
        }
        checks.retain(|_, check| check.strong_count() > 0);
        let check = Rc::default();
        checks.insert(place.clone(), Rc::downgrade(&check));
        check
    }
}

#[derive(Default)]
pub struct CloneCheck {
    turn: Mutex<()>,
    passed: Cell<Option<Instant>>,
}

/// A search that is under way.
pub struct Search<'a> {
    check: &'a CloneCheck,
    began: Instant,
    _turn: Option<MutexGuard<'a, ()>>,
}

impl CloneCheck {
    /// `None` if no search is needed.
    pub async fn begin(&self) -> Option<Search<'_>> {
        let turn = timeout(PATIENCE, self.turn.lock()).await.ok();
        let stands = self.passed.get().is_some_and(|at| at.elapsed() < STANDS);
        (!stands).then(|| Search {
            check: self,
            began: Instant::now(),
            _turn: turn,
        })
    }
}

impl Search<'_> {
    /// It has seen every Lease, and none is a clone's.
    pub fn pass(self) {
        self.check.passed.set(Some(self.began));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_recent_search_that_passed_at_the_same_place_spares_another() {
        let (checks, here) = (CloneChecks::default(), Place::default());
        let elsewhere = Place {
            consumer_id: "other".to_owned(),
            ..Place::default()
        };
        let (first, second) = (checks.at(&here), checks.at(&here));
        let hanging = first.begin().await.unwrap();
        drop(second.begin().await.unwrap());
        drop(hanging);
        first.begin().await.unwrap().pass();
        assert!(second.begin().await.is_none());
        assert!(checks.at(&elsewhere).begin().await.is_some());
        first.passed.set(Some(Instant::now() - STANDS));
        assert!(second.begin().await.is_some());
    }
}
