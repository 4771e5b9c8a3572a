//! The writes that are not about one synced object or related resource.
//!
//! The snapshot queues a key. Its reconciler reads the snapshot, plans one step without awaiting,
//! and carries that out. After an await it reads the snapshot again before it decides anything
//! else. What it has learned goes back to the snapshot as a mark.
//!
//! | Module | Key | Writes |
//! |---|---|---|
//! | [`connection`] | Connection | its finalizer and status, and through [`auto_bind`] its ClusterBinding |
//! | [`binding`] | Binding, ClusterBinding | its finalizer, which [`unbind`] guards, and its status |
//! | [`lease`] | Connection | the heartbeat Lease at the provider |
//! | [`claims`] | Connection | deletes the NamespaceClaims that are no longer needed |
//! | [`crd`] | API | installs, updates and removes its CRD |
//! | [`secret`] | Secret | the finalizer on a kubeconfig |
//! | [`roles`] | role | the finalizer on a bundle's role and its binding |
//! | [`stranded`] | binding | restores or deletes copies that have no object |

mod auto_bind;
mod binding;
mod claims;
mod connection;
mod crd;
mod execute;
mod lease;
mod roles;
mod secret;
mod stranded;
mod unbind;

use std::convert::Infallible;
use std::rc::Rc;

use kbind_client::{Item, Key};
use kbind_controller::{Limits, Outcome, Requeue};

use crate::changes::Mark;
use crate::snapshot::SharedSnapshot;
use crate::task::Task;

/// For work that calls only this cluster.
const LOCAL: Limits = Limits::total(8);
/// For work that has one key for each provider, so that one that hangs holds up no other.
const UNLIMITED: Limits = Limits::total(usize::MAX);
/// For each Connection. A large CRD takes megabytes here, and seconds of the API server's CPU.
const CRD_WRITES: Limits = Limits::per_group(2);

/// Runs each controller and each queue in a task of its own.
pub fn start(shared: &Rc<SharedSnapshot>) -> [Task; 11] {
    [
        spawn(shared, async |shared| {
            let cache = &shared.context.caches.connections.writer.cache;
            let controller = &shared.queues.connections;
            controller
                .run(cache, |object| connection::reconcile(shared, object.key()))
                .await
        }),
        spawn(shared, async |shared| {
            let cache = &shared.context.caches.cluster_bindings.writer.cache;
            let controller = &shared.queues.cluster_bindings;
            controller
                .run(cache, |object| binding::reconcile(shared, object.key()))
                .await
        }),
        spawn(shared, async |shared| {
            let cache = &shared.context.caches.bindings.writer.cache;
            let controller = &shared.queues.bindings;
            controller
                .run(cache, |object| binding::reconcile(shared, object.key()))
                .await
        }),
        spawn(shared, async |shared| {
            let reconcile = |name, _| lease::reconcile(shared, name);
            shared.queues.leases.run(UNLIMITED, reconcile).await
        }),
        spawn(shared, async |shared| {
            let reconcile = |name, _| claims::reconcile(shared, name);
            shared.queues.claims.run(UNLIMITED, reconcile).await
        }),
        spawn(shared, async |shared| {
            let reconcile = |api, _| crd::read(shared, api);
            shared.queues.crd_reads.run(LOCAL, reconcile).await
        }),
        spawn(shared, async |shared| {
            let reconcile = |api, _| crd::write(shared, api);
            shared.queues.crd_writes.run(CRD_WRITES, reconcile).await
        }),
        spawn(shared, async |shared| {
            let reconcile = |key, _| secret::reconcile(shared, key);
            shared.queues.secrets.run(LOCAL, reconcile).await
        }),
        spawn(shared, async |shared| {
            let reconcile = |key, attempt| roles::reconcile(shared, key, attempt);
            shared.queues.roles.run(LOCAL, reconcile).await
        }),
        spawn(shared, async |shared| {
            let reconcile = |key, _| stranded::reconcile(shared, key);
            shared.queues.stranded.run(UNLIMITED, reconcile).await
        }),
        spawn(shared, async |shared| {
            let reconcile = |object, _| report_unreadable(shared, object);
            shared.queues.unreadable.run(LOCAL, reconcile).await
        }),
    ]
}

fn spawn(
    shared: &Rc<SharedSnapshot>,
    run: impl AsyncFnOnce(&SharedSnapshot) -> Infallible + 'static,
) -> Task {
    let shared = shared.clone();
    Task::spawn(async move { run(&shared).await })
}

/// A controller skips an object that it cannot read, so such an object is told here.
async fn report_unreadable(shared: &SharedSnapshot, object: Mark) -> Outcome {
    let caches = &shared.context.caches;
    match object {
        Mark::Binding(key) => caches.binding_kind(&key).report_unreadable(&key).await?,
        Mark::Connection(name) => {
            let key = Key::cluster(&name);
            caches.connections.report_unreadable(&key).await?;
        }
        _ => {}
    }
    Ok(Requeue::OnChange)
}
