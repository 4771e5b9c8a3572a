//! The issuer's counters and timers. No label holds a name, so their number does not grow with the
//! tenants.

use std::sync::LazyLock;

use kbind_service::metrics::register;
use prometheus::{HistogramOpts, HistogramTimer, HistogramVec, IntCounterVec, IntGauge, Opts};

use crate::kind::Kind;

static WRITES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let opts = Opts::new("kbind_issuer_writes_total", "Writes to the API server.");
    register(IntCounterVec::new(opts, &["kind", "result"]))
});
pub static REAPED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let opts = Opts::new(
        "kbind_issuer_reaped_total",
        "Grants and namespaces that the reaper deleted.",
    );
    register(IntCounterVec::new(opts, &["kind"]))
});
static RECONCILE_SECONDS: LazyLock<HistogramVec> = LazyLock::new(|| {
    let opts = HistogramOpts::new("kbind_issuer_pass_seconds", "How long one reconcile took.");
    register(HistogramVec::new(opts, &["controller"]))
});
pub static QUEUE_DEPTH: LazyLock<IntGauge> = LazyLock::new(|| {
    register(IntGauge::new(
        "kbind_issuer_queue_depth",
        "Tenants that wait for a reconcile.",
    ))
});

/// Counts one step, however many calls it took.
pub fn count_write(kind: Kind, result: &str) {
    WRITES.with_label_values(&[&kind.to_string(), result]).inc();
}

/// Times a reconcile until the result is dropped.
pub fn time_reconcile(controller: &str) -> HistogramTimer {
    RECONCILE_SECONDS
        .with_label_values(&[controller])
        .start_timer()
}
