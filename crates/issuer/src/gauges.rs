//! From the caches to the gauges that count Grants, Exports, claims and namespaces by state.

use std::convert::Infallible;
use std::time::Duration;

use kbind_api::conditions::{self, GRANT_WARNINGS, READY};
use kbind_api::iam::Grant;
use kbind_api::names::label;
use kbind_service::metrics::register;
use prometheus::{IntGaugeVec, Opts};

use crate::caches::Caches;

/// Counts the cached objects by state, for ever.
pub async fn run(caches: &Caches) -> Infallible {
    let gauge = |name, help, label| register(IntGaugeVec::new(Opts::new(name, help), &[label]));
    let grants = gauge("kbind_issuer_grants", "Grants by state.", "state");
    let warnings = gauge(
        "kbind_issuer_grant_warnings",
        "Grants on which a warning condition is true.",
        "condition",
    );
    let exports = gauge("kbind_issuer_exports", "Exports by readiness.", "ready");
    let claims = gauge(
        "kbind_issuer_claims",
        "NamespaceClaims by readiness.",
        "ready",
    );
    let namespaces = gauge(
        "kbind_issuer_tenant_namespaces",
        "Tenant namespaces by state.",
        "state",
    );

    loop {
        let all = caches.grants.cache.all();
        count_by(
            &grants,
            &["ready", "not_ready", "awaiting_approval", "revoking"],
            &all,
            |grant, name| state(grant) == name,
        );
        count_by(&warnings, &GRANT_WARNINGS, &all, |grant, name| {
            grant
                .status
                .as_ref()
                .is_some_and(|status| conditions::is_true(&status.conditions, name))
        });
        count_by(
            &exports,
            &["true", "false"],
            &caches.exports.cache.all(),
            |export, name| export.is_ready() == (name == "true"),
        );
        count_by(
            &claims,
            &["true", "false"],
            &caches.claims.cache.all(),
            |claim, name| {
                claim
                    .status
                    .as_ref()
                    .is_some_and(|status| conditions::is_true(&status.conditions, READY))
                    == (name == "true")
            },
        );
        count_by(
            &namespaces,
            &["active", "retained"],
            &caches.tenant_namespaces(),
            |namespace, name| {
                namespace.labels.get(label::CONSUMER_NAMESPACE).is_some()
                    && namespace.labels.get(label::RETAINED).is_some() == (name == "retained")
            },
        );
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

fn count_by<T>(
    gauge: &IntGaugeVec,
    names: &[&str],
    items: &[T],
    counts: impl Fn(&T, &str) -> bool,
) {
    for name in names {
        let count = items.iter().filter(|item| counts(item, name)).count();
        gauge
            .with_label_values(&[name])
            .set(count.try_into().unwrap_or(i64::MAX));
    }
}

fn state(grant: &Grant) -> &'static str {
    match grant {
        _ if grant.metadata.deletion_timestamp.is_some() => "revoking",
        _ if grant.spec.awaits_approval() => "awaiting_approval",
        _ if grant.is_ready() => "ready",
        _ => "not_ready",
    }
}
