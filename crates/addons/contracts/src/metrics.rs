//! The service's own metrics.

use std::convert::Infallible;
use std::sync::LazyLock;
use std::time::Duration;

use kbind_api::contracts::{Compliance, Pacto};
use kbind_controller::Cache;
use kbind_service::metrics::register;
use prometheus::{IntCounterVec, IntGaugeVec, opts};

static PACTOS: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    register(IntGaugeVec::new(
        opts!("kbind_contracts_pactos", "Pactos by their contractStatus"),
        &["status"],
    ))
});
static POLLS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Lookups of a bundle or of its other versions, and probes";
    register(IntCounterVec::new(
        opts!("kbind_contracts_polls_total", help),
        &["kind", "result"],
    ))
});

pub fn polled<T, E>(kind: &str, outcome: Result<T, E>) -> Result<T, E> {
    let result = if outcome.is_ok() {
        "success"
    } else {
        "failure"
    };
    POLLS.with_label_values(&[kind, result]).inc();
    outcome
}

/// Counts the Pactos after a change, at most once a second.
pub async fn count(pactos: &Cache<Pacto>) -> Infallible {
    let mut events = pactos.events();
    loop {
        let of = |pacto: &Pacto| {
            pacto
                .status
                .as_ref()
                .and_then(|it| it.contract_status)
                .unwrap_or(Compliance::Unknown)
        };
        let all: Vec<_> = pactos.all().iter().map(|pacto| of(pacto)).collect();
        for status in Compliance::ALL {
            let count = all.iter().filter(|it| **it == status).count();
            PACTOS
                .with_label_values(&[status.to_string()])
                .set(count.try_into().unwrap_or(i64::MAX));
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        // The sender lives as long as the cache.
        let _ = events.changed().await;
    }
}
