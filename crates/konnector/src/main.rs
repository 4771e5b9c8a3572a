//! `kbind-konnector`: syncs bound APIs between a consumer cluster and its providers.
//!
//! Watches fill caches ([`store`]). The [`manager`] reconciles Connections and bindings into routes, and
//! keeps a [`connection`] link for each provider, the CRDs ([`schema`]), a syncer for each API
//! ([`objects`]) and the [`related`] Secrets in step with them.
//!
//! All of it runs on one thread, so whatever is read between two awaits is consistent. Three rules
//! come before all others: only a deletion deletes; what is not ours is never touched; the
//! provider is not trusted with this cluster.

mod binding;
mod copy;
mod crd;
mod live;
mod manager;
mod metrics;
mod objects;
mod options;
mod problem;
mod provider;
mod related;
mod routing;
mod store;
mod work;

use std::convert::Infallible;
use std::process::ExitCode;

use kbind_service::flags;
use tokio::task::LocalSet;

fn main() -> ExitCode {
    let options: options::Options = flags::parse();
    kbind_service::run_on_one_thread("kbind-konnector", &options.service, async |service| {
        let tasks = LocalSet::new();
        let manager = tasks.run_until(manager::run(&service, &options));
        service.shutdown.run_until_cancelled(manager).await;
        Ok::<_, Infallible>(())
    })
}
