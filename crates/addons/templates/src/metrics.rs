//! The service's metrics. No label holds a name, so their number does not grow with the tenants.

use std::sync::LazyLock;

use kbind_client::Write;
use kbind_service::metrics::register;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGauge, Opts};

static WRITES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let opts = Opts::new("kbind_templates_writes_total", "Writes to the API server.");
    register(IntCounterVec::new(opts, &["method", "result"]))
});
pub static RECONCILE_SECONDS: LazyLock<HistogramVec> = LazyLock::new(|| {
    let opts = HistogramOpts::new(
        "kbind_templates_pass_seconds",
        "How long one reconcile took.",
    );
    register(HistogramVec::new(opts, &["controller"]))
});
pub static QUEUE: LazyLock<IntGauge> = LazyLock::new(|| {
    register(IntGauge::new(
        "kbind_templates_queue_depth",
        "Objects that wait for a reconcile.",
    ))
});
pub static RETRYING: LazyLock<IntGauge> = LazyLock::new(|| {
    register(IntGauge::new(
        "kbind_templates_retrying",
        "Objects whose last reconcile was held up and will be tried again.",
    ))
});

pub fn count_write(write: Write<'_>) {
    let result = write.failure.map_or("ok", |_| "failed");
    WRITES
        .with_label_values(&[write.method.as_str(), result])
        .inc();
}
