//! The konnector's metrics. Label values are bounded by the number of Connections and bound APIs.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use kbind_client::Key;
use kbind_service::metrics::register;
use prometheus::{GaugeVec, HistogramVec, IntCounterVec, IntGauge, histogram_opts, opts};
use tokio::time::Instant;

pub static SYNC_LAG: LazyLock<HistogramVec> = LazyLock::new(|| {
    let buckets = vec![
        0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0,
    ];
    let help =
        "Time from seeing a change to having written it: up to the provider, or down from it.";
    register(HistogramVec::new(
        histogram_opts!("kbind_sync_lag_seconds", help, buckets),
        &["direction"],
    ))
});

pub static COPIES_DELETED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Copies that were deleted at the provider while their objects lived.";
    register(IntCounterVec::new(
        opts!("kbind_copies_deleted_total", help),
        &["api"],
    ))
});

pub static QUEUE_DEPTH: LazyLock<IntGauge> = LazyLock::new(|| {
    register(IntGauge::new(
        "kbind_queue_depth",
        "Objects that wait for their turn.",
    ))
});

static OBJECTS: LazyLock<GaugeVec> = LazyLock::new(|| {
    register(GaugeVec::new(
        opts!("kbind_objects", "Bound objects by state."),
        &["api", "state"],
    ))
});

static LAST_CONTACT: LazyLock<GaugeVec> = LazyLock::new(|| {
    let help = "Time since the provider last answered a probe.";
    register(GaugeVec::new(
        opts!("kbind_last_contact_age_seconds", help),
        &["connection"],
    ))
});

static TOKEN_OVERDUE: LazyLock<GaugeVec> = LazyLock::new(|| {
    let help = "For how long the renewal of a Connection's token has been due and has failed.";
    register(GaugeVec::new(
        opts!("kbind_token_overdue_seconds", help),
        &["connection"],
    ))
});

static CONNECTION_READY: LazyLock<GaugeVec> = LazyLock::new(|| {
    let help = "1 while the Connection is Ready.";
    register(GaugeVec::new(
        opts!("kbind_connection_ready", help),
        &["connection"],
    ))
});

/// Sets whether a Connection is Ready. With `None` it has gone or left this shard, and so does its
/// series.
pub fn set_connection_ready(connection: &str, is_ready: Option<bool>) {
    set(&CONNECTION_READY, connection, is_ready.map(f64::from));
}

pub fn set_last_contact(connection: &str, contact: Option<Instant>) {
    let age = contact.map(|contact| contact.elapsed().as_secs_f64());
    set(&LAST_CONTACT, connection, age);
}

pub fn set_token_overdue(connection: &str, overdue: Option<Duration>) {
    set(
        &TOKEN_OVERDUE,
        connection,
        overdue.map(|it| it.as_secs_f64()),
    );
}

fn set(gauges: &GaugeVec, label: &str, value: Option<f64>) {
    match value {
        Some(value) => gauges.with_label_values(&[label]).set(value),
        // An error only says that there was no such series.
        None => drop(gauges.remove_label_values(&[label])),
    }
}

const STATES: [&str; 5] = ["synced", "conflict", "failed", "stranded", "pending"];

/// An API, and how many of one binding's objects are in each of the [`STATES`].
pub type ObjectCounts = (String, [i32; STATES.len()]);

/// Keeps `kbind_objects` as the sum over all bindings, by adding what has changed for one.
#[derive(Default)]
pub struct ObjectGauges {
    by_binding: BTreeMap<Key, Vec<ObjectCounts>>,
    /// How many bindings have counts for each API. Its series go with the last of them.
    bindings_of: BTreeMap<String, usize>,
}

impl ObjectGauges {
    pub fn set(&mut self, binding: &Key, new: Vec<ObjectCounts>) {
        let old = self.by_binding.remove(binding).unwrap_or_default();
        let mut changes = BTreeMap::<_, [i32; STATES.len()]>::new();
        for (rows, sign) in [(&new, 1), (&old, -1)] {
            for (api, counts) in rows {
                let bindings = self.bindings_of.entry(api.clone()).or_default();
                *bindings = bindings.saturating_add_signed(sign as isize);
                for (change, count) in changes.entry(api).or_default().iter_mut().zip(counts) {
                    *change += sign * count;
                }
            }
        }
        for (api, changes) in changes {
            let is_unbound = self.bindings_of.get(api) == Some(&0);
            for (state, change) in STATES.into_iter().zip(changes) {
                if is_unbound {
                    let _ = OBJECTS.remove_label_values(&[api, state]);
                } else {
                    OBJECTS.with_label_values(&[api, state]).add(change.into());
                }
            }
            if is_unbound {
                self.bindings_of.remove(api);
            }
        }
        if !new.is_empty() {
            self.by_binding.insert(binding.clone(), new);
        }
    }
}

#[cfg(test)]
mod tests {
    use prometheus::core::Collector;
    use prometheus::proto::MetricFamily;

    use super::*;

    #[test]
    fn the_objects_of_an_api_are_summed_over_its_bindings_and_go_with_the_last() {
        let synced = || {
            let families = OBJECTS.collect();
            let mut series = families.iter().flat_map(MetricFamily::get_metric);
            let found = series.find(|it| it.get_label().iter().any(|it| it.value() == "synced"));
            found.map(|it| it.get_gauge().get_value())
        };
        let mut gauges = ObjectGauges::default();
        for (binding, count, sum) in [
            ("a", Some(2), Some(2.0)),
            ("b", Some(3), Some(5.0)),
            ("a", Some(1), Some(4.0)),
            ("b", None, Some(1.0)),
            ("a", None, None),
        ] {
            let rows = count.map(|count| ("w.x.io".to_owned(), [count, 0, 0, 0, 0]));
            gauges.set(&Key::cluster(binding), rows.into_iter().collect());
            assert_eq!(synced(), sum);
        }
    }
}
