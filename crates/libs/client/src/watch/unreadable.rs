//! Logs and counts the objects that a watch cannot read.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use prometheus::{IntGauge, IntGaugeVec, Opts};
use serde_json::value::RawValue;

use super::{Event, Query};
use crate::key::Key;
use crate::metrics::register;

static UNREADABLE: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let help = "Watched objects that cannot be read.";
    register(IntGaugeVec::new(
        Opts::new("kbind_unreadable_objects", help),
        &["resource"],
    ))
});

pub struct Unreadable {
    resource: String,
    /// It is made at once, since an alert needs the series to be there before it counts anything.
    gauge: IntGauge,
    keys: BTreeSet<Key>,
    /// During a list: those of `keys` that it has not shown.
    unseen: BTreeSet<Key>,
}

impl Unreadable {
    pub fn new(query: &Query) -> Self {
        Self {
            resource: query.resource().to_owned(),
            gauge: UNREADABLE.with_label_values(&[query.resource()]),
            keys: BTreeSet::new(),
            unseen: BTreeSet::new(),
        }
    }

    pub fn note<T>(&mut self, event: &Event<T>) {
        match event {
            Event::Listing => self.unseen = self.keys.clone(),
            Event::Unreadable(key) => {
                self.unseen.remove(key);
                if self.keys.insert(key.clone()) {
                    // The parser's error stays out of the log, as it may quote the object.
                    tracing::warn!(resource = self.resource, object = %key, "cannot read an object");
                    self.gauge.inc();
                }
            }
            Event::UnreadableDeleted(key) => self.forget(key),
            Event::Listed(_) => {
                for key in std::mem::take(&mut self.unseen) {
                    self.forget(&key);
                }
            }
            _ => {}
        }
    }

    pub fn was_read(&mut self, object: &RawValue) {
        if !self.keys.is_empty()
            && let Ok(key) = Key::of_raw(object)
        {
            self.forget(&key);
        }
    }

    fn forget(&mut self, key: &Key) {
        if self.keys.remove(key) {
            self.gauge.dec();
        }
    }
}

impl Drop for Unreadable {
    fn drop(&mut self) {
        for key in self.keys.clone() {
            self.forget(&key);
        }
    }
}
