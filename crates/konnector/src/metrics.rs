//! The konnector's metrics. Label values are bounded by the number of Connections and bound APIs.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use kbind_service::metrics::register;
use prometheus::core::Collector;
use prometheus::proto::{LabelPair, MetricFamily};
use prometheus::{GaugeVec, HistogramVec, IntCounterVec, IntGauge, histogram_opts, opts};

use crate::binding::Bound;
use crate::manager::Snapshot;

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

static QUEUE_DEPTH: LazyLock<IntGauge> = LazyLock::new(|| {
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

static CONNECTION_READY: LazyLock<GaugeVec> = LazyLock::new(|| {
    let help = "1 while the Connection is Ready.";
    register(GaugeVec::new(
        opts!("kbind_connection_ready", help),
        &["connection"],
    ))
});

/// Sets the gauges to what this reconcile has found.
pub fn publish<'a>(snapshot: &Snapshot<'_>, bindings: impl Iterator<Item = &'a Bound<'a>>) {
    let depth: usize = snapshot
        .context
        .syncers
        .all()
        .iter()
        .map(|syncer| syncer.depth())
        .sum();
    QUEUE_DEPTH.set(i64::try_from(depth).unwrap_or(i64::MAX));

    let mut objects = BTreeMap::<_, f64>::new();
    for api in bindings.flat_map(|bound| &bound.apis) {
        let Some(counts) = &api.counts else {
            continue;
        };
        let related = snapshot.related.failures(&api.route.uid, api.name);
        for (state, count) in [
            ("synced", counts.synced),
            ("conflict", counts.conflicts + related.conflicts),
            ("failed", counts.failed + related.failed),
            ("stranded", counts.recovery.missing),
            ("pending", counts.pending),
        ] {
            *objects.entry(vec![api.name, state]).or_default() += f64::from(count);
        }
    }
    replace(&OBJECTS, &objects);

    let connections = || snapshot.connections.values().filter(|state| state.in_shard);
    let ready = connections().map(|state| (vec![state.name()], f64::from(state.is_ready())));
    replace(&CONNECTION_READY, &ready.collect());
    let ages = connections().filter_map(|state| {
        Some((
            vec![state.name()],
            state.last_contact?.elapsed().as_secs_f64(),
        ))
    });
    replace(&LAST_CONTACT, &ages.collect());
}

/// Unlike a reset, this shows no gap to a scrape on another thread.
fn replace(gauges: &GaugeVec, values: &BTreeMap<Vec<&str>, f64>) {
    for metric in gauges.collect().iter().flat_map(MetricFamily::get_metric) {
        let labels: Vec<_> = metric.get_label().iter().map(LabelPair::value).collect();
        if !values.contains_key(&labels) {
            let _ = gauges.remove_label_values(&labels);
        }
    }
    for (labels, value) in values {
        gauges.with_label_values(labels).set(*value);
    }
}
