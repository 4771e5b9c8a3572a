//! Starts the konnector's parts and runs them side by side.
//!
//! The caches and the background tasks leave marks. The snapshot follows those and fills the
//! queues, which the reconcilers work off.

use std::convert::Infallible;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use kbind_controller::Problem;
use kbind_service::Service;
use tokio::time::sleep;

use crate::context::Context;
use crate::objects::ApiSyncers;
use crate::options::Options;
use crate::related::Related;
use crate::snapshot::{SharedSnapshot, Snapshot};
use crate::{metrics, provider, reconcilers};

/// How often the age of each Connection's last contact is published.
const CONTACT_AGES: Duration = Duration::from_secs(5);

pub async fn run(service: &Service, options: &Options) -> Infallible {
    let cluster = provider::own_identity(&service.client).await;
    let context = Rc::new(Context::new(service, options, cluster));
    context.key.load().await;
    // A scrape shows it before any API is bound.
    LazyLock::force(&metrics::QUEUE_DEPTH);
    let syncers = ApiSyncers::default();
    let related = Related::start(&context, &syncers);
    let shared = Rc::new(SharedSnapshot::new(&context, syncers, related));
    let _reconcilers = reconcilers::start(&shared);

    let mut logged = None;
    let report = |outcome: Result<(), Problem>| match outcome {
        Ok(()) => service.set_ready(true),
        Err(problem) if !problem.is_transient && logged.as_ref() != Some(&problem) => {
            tracing::error!("{problem}");
            logged = Some(problem);
        }
        Err(_) => {}
    };
    tokio::select! {
        never = shared.follow_changes(report) => never,
        never = context.changes.run_timers() => never,
        never = context.key.follow(&context.caches.secrets.cache, &context.changes) => never,
        never = provider::tunnel_tokens::gather(&context.caches.secrets, &context.namespace) => never,
        never = crate::tunnel_agent::follow(&context) => never,
        never = publish_contact_ages(&shared) => never,
    }
}

async fn publish_contact_ages(shared: &SharedSnapshot) -> Infallible {
    let publish = |snapshot: &Snapshot| {
        for state in snapshot.connections() {
            metrics::set_last_contact(&state.name, state.last_contact());
            metrics::set_token_overdue(&state.name, state.token_overdue());
        }
    };
    loop {
        shared.read(publish).await;
        sleep(CONTACT_AGES).await;
    }
}
