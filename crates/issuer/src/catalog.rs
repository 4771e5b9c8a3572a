//! What belongs to no tenant. From Exports, exported CRDs and Grants come the status of the
//! [`exports`], each API's schema [`history`], and the [`roles`] through which the issuer and the
//! gateway read those APIs.

mod exports;
mod history;
mod roles;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt;
use std::sync::{Arc, Mutex};

use kbind_api::names::tenant_in;
use kbind_client::Key;
use kbind_controller::{Limits, Outcome, Priority, Queue, Requeue, lock};

pub use self::exports::isolation;
use crate::caches::{self, BY_API, Caches};
use crate::context::Context;
use crate::execute::{BACKOFF, Executor, IN_FLIGHT};
use crate::kind::Kind;
use crate::metrics;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Work {
    Roles,
    /// The schema history of the API with this name.
    History(Arc<str>),
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Roles => f.write_str("the services' roles"),
            Self::History(api) => write!(f, "the schema history of {api}"),
        }
    }
}

pub async fn run(context: &Context) -> Infallible {
    let queue = Queue::default().with_backoff(BACKOFF);
    subscribe(&context.caches, &queue);
    let executors = Mutex::<BTreeMap<Work, Executor>>::default();
    let reconcile = async |work: Work| {
        let mut executor = lock(&executors).remove(&work).unwrap_or_default();
        let outcome = reconcile(context, &work, &mut executor).await;
        // A revision is written once, so only its failures are worth remembering.
        if work == Work::Roles || outcome != Ok(Requeue::OnChange) {
            lock(&executors).insert(work, executor);
        }
        outcome
    };
    tokio::select! {
        never = exports::run(context) => never,
        never = queue.run(Limits::total(IN_FLIGHT), |work, _| reconcile(work)) => never,
    }
}

/// Queues all work now, and from now on what each change concerns.
fn subscribe(caches: &Caches, queue: &Queue<Work>) {
    let adder = || {
        let queue = queue.clone();
        move |work| queue.add(work, &Arc::default(), Priority::Normal)
    };
    let add = adder();
    caches.crds.subscribe(move |change| {
        if let Some(key) = change.key() {
            add(Work::Roles);
            add(Work::History(key.name.clone()));
        }
    });
    let add = adder();
    caches.revisions.cache.subscribe(move |change| {
        for revision in change.objects() {
            add(Work::History(revision.spec.api.as_str().into()));
        }
    });
    for kind in roles::KINDS.into_iter().chain([Kind::Namespace]) {
        let add = adder();
        caches.objects(kind).subscribe(move |change| {
            let is_read =
                |key: &Key| roles::NAMES.contains(&&*key.name) || tenant_in(&key.name).is_some();
            if change.key().is_some_and(is_read) && caches::is_relevant(change) {
                add(Work::Roles);
            }
        });
    }
    let histories = caches
        .exported()
        .into_keys()
        .map(|api| Work::History(api.into()));
    [Work::Roles].into_iter().chain(histories).for_each(adder());
}

async fn reconcile(context: &Context, work: &Work, executor: &mut Executor) -> Outcome {
    let _timer = metrics::time_reconcile("catalog");
    let Context {
        caches, settings, ..
    } = context;
    let steps = match work {
        Work::Roles => roles::plan(&roles::observe(caches), &executor.failures(), settings),
        Work::History(api) => {
            let key = Key::cluster(api);
            let crd = caches
                .crds
                .last_read(&key)
                .filter(|_| !caches.crds.unreadable().contains(&key));
            let revisions = caches.revisions.cache.by_index(BY_API, api);
            Vec::from_iter(crd.and_then(|crd| history::plan(&crd, &revisions)))
        }
    };
    executor.run(context, steps).await
}
