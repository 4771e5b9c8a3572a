//! Creates that got no answer, and may still land.

use std::cell::Cell;

use kbind_client::Failure;
use tokio::time::Instant;

use super::may_land_until;

#[derive(Default)]
pub struct Unconfirmed(Cell<Option<Instant>>);

impl Unconfirmed {
    /// A create has just failed in this way.
    pub fn note(&self, failure: &Failure) {
        self.0.update(|until| until.max(may_land_until(failure)));
    }

    /// When the last of them can no longer land, if that is still to come.
    pub fn until(&self) -> Option<Instant> {
        self.0.get().filter(|until| *until > Instant::now())
    }
}
