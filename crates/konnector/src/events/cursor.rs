//! Passes on each Event of one collection once, whether a watch or a list has read it.

use std::cell::Cell;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use tokio::sync::mpsc;
use tokio::time::Instant;

/// An Event that has not been passed on before, and when it arrived.
pub type News = (Instant, Box<Event>);

/// How far one collection has been read, by watches and lists alike.
pub struct Cursor {
    sender: mpsc::Sender<News>,
    version: Cell<Option<u64>>,
    /// Stands in for the version before the first list, and where versions are not numbers.
    time: Cell<Timestamp>,
}

impl Cursor {
    /// Events from before `since` are not news.
    pub fn new(sender: mpsc::Sender<News>, since: Timestamp) -> Self {
        Self {
            sender,
            version: Cell::default(),
            time: since.into(),
        }
    }

    pub fn reach(&self, version: &str) {
        self.version.set(version.parse().ok());
        self.time.set(Timestamp::now());
    }

    pub fn listed(&self, event: Event) {
        let is_new = match self.version.get().zip(version(&event).parse::<u64>().ok()) {
            Some((reached, version)) => version > reached,
            None => last_seen(&event).is_some_and(|time| time > self.time.get()),
        };
        if is_new {
            self.pass_on(event);
        }
    }

    pub fn watched(&self, event: Event) {
        self.reach(version(&event));
        self.pass_on(event);
    }

    fn pass_on(&self, event: Event) {
        let _ = self.sender.try_send((Instant::now(), Box::new(event)));
    }
}

fn version(event: &Event) -> &str {
    event
        .metadata
        .resource_version
        .as_deref()
        .unwrap_or_default()
}

fn last_seen(event: &Event) -> Option<Timestamp> {
    let series = event
        .series
        .as_ref()
        .and_then(|series| series.last_observed_time.as_ref());
    let precise = series.or(event.event_time.as_ref()).map(|time| time.0);
    precise.or(event
        .last_timestamp
        .as_ref()
        .or(event.metadata.creation_timestamp.as_ref())
        .map(|time| time.0))
}
