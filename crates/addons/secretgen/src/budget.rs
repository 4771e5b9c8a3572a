//! Live reads, within a bound on the memory that all passes hold together.
//!
//! A pass may hold [`SMALL`] without asking. Beyond that it takes its turn at the one large place,
//! so large objects wait for each other and hold up no small one.

use std::cell::{Cell, RefCell};

use kbind_client::Failure;
use kbind_client::rest;
use kbind_client::untrusted::Untrusted;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::job::Job;
use crate::object::Object;
use crate::pass::Pass;
use crate::problem::Problem;

const SMALL: usize = 1 << 20;
const LARGE: usize = 96 << 20;

static LARGE_PLACE: Semaphore = Semaphore::const_new(1);

/// The memory that one pass holds.
#[derive(Default)]
pub struct Budget {
    pub spent: Cell<usize>,
    place: RefCell<Option<SemaphorePermit<'static>>>,
}

impl Budget {
    /// Makes room for this JSON text to be parsed.
    pub async fn admit(&self, json: &[u8]) -> Result<(), Problem> {
        let count = |text: &[u8]| json.windows(text.len()).filter(|at| *at == text).count();
        // The text, its values and a copy of them; a slot for each item; a tree node for each map.
        let cost = 3 * json.len() + 96 * count(b",") + 640 * count(b"{\"");
        let spent = self.spent.get() + cost;
        if spent > LARGE {
            return Err(Problem::Unreadable(format!(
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

impl Pass<'_> {
    /// `what` is the object's name for a message.
    pub async fn parse<T: DeserializeOwned>(&self, what: &str, json: &str) -> Result<T, Problem> {
        self.budget.admit(json.as_bytes()).await?;
        let parsed = serde_json::from_str::<Untrusted<T>>(json).ok();
        parsed.and_then(|parsed| parsed.object).ok_or_else(|| {
            Problem::Unreadable(format!(
                "{what} cannot be read: it may nest deeper than 128 levels"
            ))
        })
    }

    /// `None` only if the API server says that this very object does not exist.
    pub async fn read<T: DeserializeOwned>(
        &self,
        what: &str,
        path: &str,
    ) -> Result<Option<T>, Problem> {
        let is_absent = |failure: &Failure| {
            let details = failure.status().and_then(|status| status.details.as_ref());
            failure.code() == Some(404)
                && details.is_some_and(|missing| {
                    path.ends_with(&format!(
                        "/{}/{}",
                        missing.kind,
                        rest::escape(&missing.name)
                    ))
                })
        };
        match rest::get::<Box<RawValue>>(self.client, path).await {
            Ok(json) => self.parse(what, json.get()).await.map(Some),
            Err(failure) if is_absent(&failure) => Ok(None),
            Err(failure) => Err(Problem::call(format!("read {what}"))(failure)),
        }
    }

    /// An object of one of our kinds.
    pub async fn object(&self, job: &Job) -> Result<Option<Object>, Problem> {
        self.read(&format!("a {}", job.kind.name()), &job.path())
            .await
    }
}
