//! Runs a controller for each of our kinds, and a queue for pull Secrets.
//!
//! A reconcile reads its object live, does its kind's work, and writes the status if that changed.

use std::sync::{Arc, LazyLock};

use futures::future::join_all;
use kbind_api::secretgen::Status;
use kbind_client::{Failure, Item, Object};
use kbind_controller::{Limits, Outcome, Requeue, Retry};
use kbind_service::metrics::register;
use kube::Client;
use prometheus::{IntCounterVec, opts};
use tokio::time::Instant;

use crate::caches::{Caches, Row};
use crate::error::Error;
use crate::kind::{Kind, Request};
use crate::reconcile::Reconcile;
use crate::{generate, share, status, template};

const PULL_SECRETS_AT_ONCE: usize = 8;

static RECONCILES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Reconciles of an object, by its kind and how they ended.";
    register(IntCounterVec::new(
        opts!("kbind_secretgen_passes_total", help),
        &["kind", "reason"],
    ))
});

pub async fn run(client: &Client, caches: &Caches) {
    let reconcile =
        |kind, key| async move { reconcile(client, caches, &Request { kind, key }).await };
    let controllers = caches
        .triggers
        .controllers
        .iter()
        .map(|(&kind, controller)| {
            controller.run(&caches.writer(kind).cache, move |row: Arc<Row>| {
                reconcile(kind, row.key.clone())
            })
        });
    let pull_secrets = caches
        .triggers
        .pull_secrets
        .run(Limits::total(PULL_SECRETS_AT_ONCE), |key, _| {
            reconcile(Kind::PullSecret, key)
        });
    tokio::join!(join_all(controllers), pull_secrets);
}

async fn reconcile(client: &Client, caches: &Caches, request: &Request) -> Outcome {
    let mut reconcile = Reconcile::new(client, caches, request);
    let (object, outcome) = match request.kind {
        Kind::PullSecret => (None, share::fill_pull_secret(&reconcile).await),
        kind => match reconcile.object(kind, &request.key).await {
            Ok(Some(object)) if !object.is_deleting() => {
                let outcome = work(&mut reconcile, &object).await;
                (Some(object), outcome)
            }
            // The garbage collector takes its Secret.
            Ok(_) => return Ok(Requeue::OnChange),
            Err(error) => (None, Err(error)),
        },
    };
    let error = with_contest(&reconcile, outcome.err());
    let error = error.as_ref();
    if error.is_some_and(Error::is_race) {
        return Err(Retry::default());
    }
    let reason = error.map_or("AsExpected", Error::reason);
    RECONCILES
        .with_label_values(&[reconcile.api.resource().kind.as_str(), reason])
        .inc();
    match (&object, error) {
        (Some(object), _) => report(&reconcile, object, error).await?,
        (None, Some(error)) => tracing::warn!(object = reconcile.path(), "{error}"),
        (None, None) => {}
    }
    match error {
        Some(Error::Call { failure, .. }) if failure.is_retryable() => Err(Retry {
            cause: None,
            not_before: failure.retry_after(),
        }),
        Some(error) if error.is_retryable() => Err(Retry::default()),
        _ => reconcile.outcome.into_inner(),
    }
}

async fn work(reconcile: &mut Reconcile<'_>, object: &Object) -> Result<(), Error> {
    match reconcile.request.kind {
        Kind::Password => generate::password(reconcile, object).await,
        Kind::Certificate => generate::certificate(reconcile, object).await,
        Kind::RsaKey => generate::rsa_key(reconcile, object).await,
        Kind::SshKey => generate::ssh_key(reconcile, object).await,
        Kind::Template => template::build(reconcile, object).await,
        Kind::Export => share::export(reconcile, object).await,
        Kind::Import => share::import(reconcile, object).await,
        Kind::PullSecret => share::fill_pull_secret(reconcile).await,
    }
}

/// A Secret counts as contested until it has been left alone for the whole wait before its next
/// repair.
fn with_contest(reconcile: &Reconcile<'_>, error: Option<Error>) -> Option<Error> {
    let until = reconcile.caches.repairs.contested_until(reconcile.request);
    match (error, until) {
        (None, None) => None,
        (None | Some(Error::Contested), until) => {
            reconcile.requeue_after(
                until
                    .map(|until| until - Instant::now())
                    .unwrap_or_default(),
            );
            Some(Error::Contested)
        }
        (other, _) => other,
    }
}

async fn report(
    reconcile: &Reconcile<'_>,
    object: &Object,
    error: Option<&Error>,
) -> Result<(), Failure> {
    let (shown, status) = (
        object.parse_status::<Status>(),
        status::of(reconcile, object, error),
    );
    let writer = reconcile.caches.writer(reconcile.request.kind);
    if writer
        .set_status(reconcile.target(object), shown.as_ref(), &status)
        .await?
        .is_some()
    {
        let reason = error.map_or("AsExpected", Error::reason);
        tracing::info!(object = reconcile.path(), reason, "status changed");
    }
    Ok(())
}
