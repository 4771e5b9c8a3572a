//! A watch that keeps nothing: each event goes straight to its reader.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use kbind_client::Failure;
use kbind_client::watch::{self, Event, Query};
use kube::Client;
use serde::de::DeserializeOwned;

use super::cache::PATIENCE;
use crate::work::{Task, Wake};

pub struct Feed {
    health: Rc<Health>,
    _watch: Task,
}

#[derive(Default)]
struct Health {
    listed: Cell<bool>,
    failures: Cell<u32>,
    failure: RefCell<Option<Failure>>,
}

impl Feed {
    /// `wake` hears when the feed has listed, and when it begins or ceases to fail.
    pub fn start<T: DeserializeOwned + 'static>(
        client: &Client,
        query: Query,
        wake: &Wake,
        mut sink: impl FnMut(Event<T>) + 'static,
    ) -> Self {
        let (health, wake) = (Rc::<Health>::default(), wake.clone());
        let seen = health.clone();
        let watch = watch::run(client.clone(), query, move |event| {
            if seen.note(&event) {
                wake.now();
            }
            sink(event);
        });
        Self {
            health,
            _watch: Task::spawn(watch),
        }
    }

    pub fn has_listed(&self) -> bool {
        self.health.listed.get()
    }

    /// Why it keeps failing, if it does.
    pub fn failure(&self) -> Option<Failure> {
        self.health.failure.borrow().clone()
    }

    pub fn is_denied(&self) -> bool {
        self.health
            .failure
            .borrow()
            .as_ref()
            .is_some_and(Failure::is_denied)
    }
}

impl Health {
    fn note<T>(&self, event: &Event<T>) -> bool {
        match event {
            Event::Listed(_) => !self.listed.replace(true),
            Event::Watching => {
                self.failures.set(0);
                self.failure.take().is_some()
            }
            Event::Failed(failure) => {
                self.failures.set(self.failures.get().saturating_add(1));
                self.failures.get() >= PATIENCE
                    && self.failure.replace(Some(failure.clone())).is_none()
            }
            _ => false,
        }
    }
}
