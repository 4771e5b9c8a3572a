//! Withdraws the tunnel agent's word that Services can be reached, once no agent is left to do that.

use std::convert::Infallible;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use kbind_api::conditions::{self, SERVICES_REACHABLE};
use kbind_api::core::Binding;
use kbind_api::tunnel::AGENT;
use kbind_client::{Failure, Item, Key};

use crate::context::Context;
use crate::status;
use crate::store::resources;

const INTERVAL: Duration = Duration::from_secs(10);
/// Three times the length of the agent's Lease.
const SILENCE: SignedDuration = SignedDuration::from_secs(45);

pub async fn follow(context: &Context) -> Infallible {
    loop {
        tokio::time::sleep(INTERVAL).await;
        if let Err(failure) = check(context).await {
            tracing::debug!("cannot check on the tunnel agent: {failure}");
        }
    }
}

async fn check(context: &Context) -> Result<(), Failure> {
    let caches = &context.caches;
    let kinds = [&caches.cluster_bindings, &caches.bindings];
    let mut vouched: Vec<_> = kinds
        .iter()
        .flat_map(|kind| kind.writer.cache.all())
        .collect();
    vouched.retain(|it| {
        it.status
            .iter()
            .any(|it| conditions::is_true(&it.conditions, SERVICES_REACHABLE))
    });
    if vouched.is_empty() {
        return Ok(());
    }
    let key = Key::new(&context.namespace, AGENT);
    let lease: Option<Lease> = resources::of::<Lease>(&context.client).get(&key).await?;
    let renewed = lease.and_then(|it| it.spec?.renew_time);
    if renewed.is_some_and(|at| at.0 + SILENCE > Timestamp::now()) {
        return Ok(());
    }
    for binding in vouched {
        let (binding, mut status): (&Binding, _) =
            (&binding, binding.status.clone().unwrap_or_default());
        status::without_agent(&mut status);
        let writer = &caches.binding_kind(&binding.key()).writer;
        writer
            .set_status(binding, binding.status.as_ref(), &status)
            .await?;
    }
    Ok(())
}
