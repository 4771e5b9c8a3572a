//! Whether a watch works, and a watch that keeps no objects.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use kbind_client::watch::{self, Event, Query};
use kbind_client::{Class, Failure};
use kbind_service::readiness::Obstacle;
use kube::Client;
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::lock;

/// New rights and new CRDs take a moment to reach the whole API server. This many failures in a
/// row take more than a second.
const PATIENCE: u32 = 4;

#[derive(Clone, Debug, Default)]
pub struct WatchStatus {
    /// It has listed at least once.
    pub is_synced: bool,
    /// A list is under way, or is waiting to be tried again.
    pub is_listing: bool,
    /// The latest failure since the watch was last open.
    pub last_error: Option<Failure>,
    /// Why it keeps failing, if it does.
    pub error: Option<Failure>,
    /// It has been open at least once, which takes the right to watch as well as to list.
    pub has_opened: bool,
    /// The lack of a right, or of the resource, that it kept failing for. Unlike `error`, this
    /// lasts through an outage, until the watch is open again.
    pub refusal: Option<Failure>,
    /// When it last failed, even if it works again.
    pub failed_at: Option<Instant>,
}

impl WatchStatus {
    /// Whether it keeps failing for lack of a right.
    pub fn is_denied(&self) -> bool {
        self.error.as_ref().is_some_and(Failure::is_denied)
    }

    /// Whether the watch is unbroken. Through a break, a cache answers with what it last saw, which
    /// a restore of etcd may have undone.
    pub fn is_current(&self) -> bool {
        self.is_synced && !self.is_listing && self.last_error.is_none()
    }
}

/// Works out a watch's status from its events, and fails `/readyz` for an essential one.
pub(crate) struct Health {
    pub status: WatchStatus,
    pub query: Query,
    failures: u32,
    obstacle: Option<Obstacle>,
    /// This is cancelled at the end of the first list.
    first_list: CancellationToken,
}

impl Health {
    pub fn new(query: Query) -> Self {
        Self {
            status: WatchStatus::default(),
            query,
            failures: 0,
            obstacle: None,
            first_list: CancellationToken::new(),
        }
    }

    /// Says whether the watch has begun or ceased to fail for good, or fails in a new way.
    pub fn note<T>(&mut self, event: &Event<T>) -> bool {
        let status = &mut self.status;
        match event {
            Event::Listing => status.is_listing = true,
            Event::Listed(_) => {
                status.is_listing = false;
                if !std::mem::replace(&mut status.is_synced, true) {
                    status.error = None;
                    self.first_list.cancel();
                }
            }
            Event::Watching => {
                (self.failures, self.obstacle, status.last_error) = (0, None, None);
                (status.has_opened, status.refusal) = (true, None);
                return status.error.take().is_some();
            }
            Event::Failed(failure) => return self.failed(failure),
            _ => {}
        }
        false
    }

    fn failed(&mut self, failure: &Failure) -> bool {
        let (status, resource) = (&mut self.status, self.query.resource());
        self.failures = self.failures.saturating_add(1);
        (status.last_error, status.failed_at) = (Some(failure.clone()), Some(Instant::now()));
        // Through an outage, what was listed still serves, and no other replica does better.
        // A proxy's 403 counts as a refusal too.
        let is_forbidden = failure.code() == Some(403);
        let is_refusal = is_forbidden || failure.class() != Class::Unavailable;
        if self.query.essential && (!status.is_synced || (is_refusal && self.failures >= PATIENCE))
        {
            self.obstacle = Some(Obstacle::new(format!("cannot watch {resource}: {failure}")));
        }
        // A time-out has taken long enough by itself.
        if self.failures < PATIENCE && *failure != Failure::timed_out() {
            return false;
        }
        if is_forbidden || failure.class() == Class::NotFound {
            status.refusal = Some(failure.clone());
        }
        let before = status.error.replace(failure.clone());
        let is_news = before.is_none_or(|before| before.code() != failure.code());
        if is_news && self.query.essential {
            tracing::warn!("cannot watch {resource}: {failure}");
        }
        is_news
    }
}

/// A watch whose events go straight to its reader. It ends when it is dropped.
pub struct Watch {
    health: Arc<Mutex<Health>>,
    _task: AbortOnDropHandle<Infallible>,
}

impl Watch {
    /// `sink` gets each event, and whether that has changed [`WatchStatus::error`].
    pub fn start<T: DeserializeOwned + Send + 'static>(
        client: &Client,
        query: Query,
        sink: impl FnMut(Event<T>, bool) + Send + 'static,
    ) -> Self {
        let (health, work) = follow(client.clone(), query, sink);
        Self {
            health,
            _task: AbortOnDropHandle::new(tokio::spawn(work)),
        }
    }

    /// [`Self::start`], for a service on one thread.
    pub fn start_local<T: DeserializeOwned + 'static>(
        client: &Client,
        query: Query,
        sink: impl FnMut(Event<T>, bool) + 'static,
    ) -> Self {
        let (health, work) = follow(client.clone(), query, sink);
        Self {
            health,
            _task: AbortOnDropHandle::new(tokio::task::spawn_local(work)),
        }
    }

    /// Waits until it has listed.
    pub async fn synced(&self) {
        let first_list = lock(&self.health).first_list.clone();
        first_list.cancelled().await;
    }

    pub fn status(&self) -> WatchStatus {
        lock(&self.health).status.clone()
    }
}

fn follow<T: DeserializeOwned>(
    client: Client,
    query: Query,
    mut sink: impl FnMut(Event<T>, bool),
) -> (Arc<Mutex<Health>>, impl Future<Output = Infallible>) {
    let health = Arc::new(Mutex::new(Health::new(query.clone())));
    let noted = health.clone();
    let work = watch::run(client, query, move |event| {
        let has_changed = lock(&noted).note(&event);
        sink(event, has_changed);
    });
    (health, work)
}
