//! Declaring metrics. Each is served on `/metrics` from its first use.

use prometheus::core::Collector;

/// Registers a metric, for use in a `LazyLock`.
///
/// # Panics
///
/// If its name or labels are not valid, or are taken: both are mistakes in the source.
pub fn register<M: Collector + Clone + 'static>(metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("a metric's name and labels are valid");
    prometheus::register(Box::new(metric.clone())).expect("a metric's name is used once");
    metric
}
