//! A bound on the memory that all reconciles hold together.
//!
//! A reconcile may hold [`SMALL`] without asking. Beyond that it waits for the one large place, so
//! large objects wait for each other and hold up no small one.

use std::cell::{Cell, RefCell};

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::error::Error;

const SMALL: usize = 1 << 20;
const LARGE: usize = 96 << 20;

static LARGE_PLACE: Semaphore = Semaphore::const_new(1);

/// The memory that one reconcile holds.
#[derive(Default)]
pub struct Budget {
    pub spent: Cell<usize>,
    place: RefCell<Option<SemaphorePermit<'static>>>,
}

impl Budget {
    /// Makes room for this JSON text to be parsed.
    pub async fn admit(&self, json: &[u8]) -> Result<(), Error> {
        let count = |text: &[u8]| json.windows(text.len()).filter(|at| *at == text).count();
        // The text, its values and a copy of them; a slot for each item; a tree node for each map.
        let cost = 3 * json.len() + 96 * count(b",") + 640 * count(b"{\"");
        let spent = self.spent.get() + cost;
        if spent > LARGE {
            return Err(Error::Unreadable(format!(
                "what it reads would take more than {} MiB of memory",
                LARGE >> 20
            )));
        }
        if spent > SMALL && self.place.borrow().is_none() {
            self.place.replace(LARGE_PLACE.acquire().await.ok());
        }
        self.spent.set(spent);
        Ok(())
    }
}
