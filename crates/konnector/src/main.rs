//! `kbind-konnector`: syncs bound APIs between a consumer cluster and its providers.
//!
//! The modules form layers, and each uses only the ones before it.
//!
//! 1. Configuration and caches: [`options`], [`store`], [`changes`], [`caches`] and [`context`].
//! 2. [`provider`] keeps a client, a heartbeat and the claims for each Connection.
//! 3. [`routing`] is pure. It says which binding answers for each object.
//! 4. [`crd`], [`objects`], [`related`] and [`events`] each keep one sort of thing in sync. [`copy`]
//!    says what of an object crosses.
//! 5. The [`snapshot`] derives their input from the caches, and [`status`] words the result.
//! 6. The [`reconcilers`] write to Connections, bindings, CRDs and Leases. The [`manager`] wires it all.
//!
//! All of it runs on one thread, so whatever is read between two awaits is consistent. Three rules
//! come before all others: only a deletion deletes; what is not ours is never touched; the
//! provider is not trusted with this cluster.

mod caches;
mod changes;
mod clone_check;
mod cluster_key;
mod context;
mod copy;
mod crd;
mod events;
mod live;
mod manager;
mod metrics;
mod objects;
mod options;
mod problem;
mod provider;
mod queues;
mod reconcilers;
mod related;
mod routing;
mod snapshot;
mod status;
mod store;
mod task;
mod tunnel_agent;

use std::convert::Infallible;
use std::process::ExitCode;

use kbind_service::flags;
use tokio::task::LocalSet;

fn main() -> ExitCode {
    let options: options::Options = flags::parse();
    kbind_service::run_on_one_thread("kbind-konnector", &options.service, async |service| {
        let tasks = LocalSet::new();
        let manager = tasks.run_until(manager::run(&service, &options));
        Box::pin(service.shutdown.run_until_cancelled(manager)).await;
        Ok::<_, Infallible>(())
    })
}
