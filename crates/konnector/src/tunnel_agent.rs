//! Withdraws the tunnel agent's word that Services can be reached, once no agent is left to do that.

use std::convert::Infallible;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kbind_api::conditions::{self, SERVICES_REACHABLE};
use kbind_api::core::Binding;
use kbind_api::tunnel::AGENT;
use kbind_client::{Failure, Item, Key};

use crate::context::Context;
use crate::status;
use crate::store::resources;

const INTERVAL: Duration = Duration::from_secs(10);
/// For how many checks a Lease that has a holder may stand still: twice its length.
const PATIENCE: u32 = 3;

/// The Lease's version at the last check, and for how many checks it has had that. No other
/// machine's clock counts.
type Seen = Option<(Option<String>, u32)>;

pub async fn follow(context: &Context) -> Infallible {
    let mut seen = None;
    loop {
        tokio::time::sleep(INTERVAL).await;
        if let Err(failure) = Box::pin(check(context, &mut seen)).await {
            tracing::debug!("cannot check on the tunnel agent: {failure}");
        }
    }
}

async fn check(context: &Context, seen: &mut Seen) -> Result<(), Failure> {
    let (caches, last) = (&context.caches, seen.take());
    let kinds = [&caches.cluster_bindings, &caches.bindings];
    let mut vouched: Vec<_> = kinds
        .iter()
        .flat_map(|kind| kind.writer.cache.all())
        .collect();
    vouched.retain(|it| {
        it.status.iter().any(|it| {
            !it.services.is_empty() || conditions::is_true(&it.conditions, SERVICES_REACHABLE)
        })
    });
    if vouched.is_empty() {
        return Ok(());
    }
    let key = Key::new(&context.namespace, AGENT);
    let lease: Option<Lease> = resources::of::<Lease>(&context.client).get(&key).await?;
    let Lease { metadata, spec } = lease.unwrap_or_default();
    let last = last.filter(|(version, _)| *version == metadata.resource_version);
    let still = last.map_or(0, |(_, count)| count + 1);
    *seen = Some((metadata.resource_version, still));
    let is_held = spec.is_some_and(|it| it.holder_identity.is_some());
    if still < if is_held { PATIENCE } else { 1 } {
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
