//! What a controller is made of.
//!
//! A [`Watch`] fills a [`Cache`], whose changes name the keys that need a reconcile. The objects of
//! a kind of our own are reconciled by a [`Controller`], which is kube-runtime's. Other keys, such
//! as a tenant or an object of a kind that is found at run time, wait in a [`Queue`]. A reconcile
//! reads caches, plans, and writes through a [`Writer`], which shows the cache its own writes at
//! once. It ends with a [`Requeue`] or a [`Retry`], and tells people through status or a
//! [`Recorder`].

pub mod apply;
pub mod cache;
mod controller;
mod dependents;
pub mod drift;
pub mod events;
mod outcome;
mod places;
mod polls;
mod problem;
pub mod queue;
mod rate_limit;
mod repairs;
mod watch;
mod writer;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use cache::{ALL_NAMESPACES, Cache, Change, Lookup};
pub use controller::Controller;
pub use dependents::Dependents;
pub use events::Recorder;
pub use outcome::{Outcome, Requeue, Retry, in_own_task};
pub use places::Places;
pub use polls::{Polled, Polls};
pub use problem::Problem;
pub use queue::{Attempt, Limits, Priority, Queue};
pub use repairs::{RepairLog, Repairs};
pub use watch::{Watch, WatchStatus};
pub use writer::Writer;

/// Locks a mutex. A panic ends the process, so none is left poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
