//! Links that are open before they are needed, so that no connection waits for a handshake.
//!
//! A stream takes a [`Slot`] on the first link that has room. A link whose server is stopping takes
//! no more, and is closed once its last stream has ended.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kbind_link::{Budget, Driver, Event, Link};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::endpoint::Endpoint;
use crate::backoff::Backoff;

/// Another link is dialled when there is room for fewer streams than this.
const SPARE: usize = 16;
const REDIAL: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(3));
/// How long a stream waits for a link. Once there has been none for this long, it fails at once.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub struct PoolOptions {
    pub streams_per_link: usize,
    /// It hears of all that happens on each link, for metrics.
    pub on_event: fn(&Event<'_>),
}

impl Default for PoolOptions {
    fn default() -> Self {
        Self {
            // A link that breaks takes all of its streams with it.
            streams_per_link: 1000,
            on_event: |_| {},
        }
    }
}

/// Dropping it cuts its links.
pub struct Pool {
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    options: PoolOptions,
    members: Mutex<Vec<Arc<Member>>>,
    /// Since when no dial has worked, and why the last did not. Each new link marks it as changed.
    outage: watch::Sender<Option<(Instant, String)>>,
    needs_attention: Notify,
}

struct Member {
    link: Link,
    streams: AtomicUsize,
    /// Cancelled when its server is stopping, or it has ended.
    retired: CancellationToken,
}

/// Room for one stream on a link.
pub struct Slot {
    member: Arc<Member>,
    shared: Arc<Shared>,
}

impl Pool {
    /// Each new value of `token` goes to the open links too.
    pub fn start(endpoint: Endpoint, token: watch::Receiver<String>, options: PoolOptions) -> Self {
        let shared = Arc::new(Shared {
            options,
            members: Mutex::default(),
            outage: watch::Sender::new(None),
            needs_attention: Notify::new(),
        });
        let task = tokio::spawn(shared.clone().maintain(endpoint, token));
        Self {
            shared,
            _task: AbortOnDropHandle::new(task),
        }
    }

    /// Room for a stream, or why there is no link.
    pub async fn slot(&self) -> Result<Slot, String> {
        let (began, mut outage) = (Instant::now(), self.shared.outage.subscribe());
        loop {
            let failing = outage.borrow_and_update().clone();
            if let Some(slot) = self.shared.take_slot() {
                return Ok(slot);
            }
            // A dial that is under way has a deadline of its own.
            let Some((since, cause)) = failing else {
                let _ = outage.changed().await;
                continue;
            };
            let deadline = since.min(began) + PATIENCE;
            if timeout_at(deadline, outage.changed()).await.is_err() {
                return Err(cause);
            }
        }
    }
}

impl Slot {
    pub fn link(&self) -> &Link {
        &self.member.link
    }

    /// Waits until a stream that has no end of its own should move to another link.
    pub async fn retired(&self) {
        self.member.retired.cancelled().await;
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if self.member.streams.fetch_sub(1, Relaxed) == 1 {
            self.shared.needs_attention.notify_one();
        }
    }
}

impl Shared {
    fn members(&self) -> MutexGuard<'_, Vec<Arc<Member>>> {
        self.members.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn room(&self, member: &Member) -> usize {
        let room = self.options.streams_per_link - member.streams.load(Relaxed);
        if member.retired.is_cancelled() {
            0
        } else {
            room
        }
    }

    fn take_slot(self: &Arc<Self>) -> Option<Slot> {
        let members = self.members();
        let member = members.iter().find(|it| self.room(it) > 0)?.clone();
        member.streams.fetch_add(1, Relaxed);
        if self.room(&member) < SPARE {
            self.needs_attention.notify_one();
        }
        let shared = self.clone();
        Some(Slot { member, shared })
    }

    /// Closes the unused links that are retired or too many, and gives the room that is left.
    fn tidy(&self) -> usize {
        let mut members = self.members();
        let mut total: usize = members.iter().map(|it| self.room(it)).sum();
        members.retain(|member| {
            let room = self.room(member);
            let is_spare = room == 0 || total - room >= 2 * SPARE;
            let goes = is_spare && member.streams.load(Relaxed) == 0;
            if goes {
                member.link.close("it is no longer needed");
                total -= room;
            }
            !goes
        });
        total
    }

    async fn maintain(self: Arc<Self>, endpoint: Endpoint, mut token: watch::Receiver<String>) {
        let (mut drivers, mut redial, budget) = (JoinSet::new(), REDIAL, Budget::default());
        loop {
            let mut pause = None;
            if self.tidy() < SPARE {
                // A token that changes during the dial is sent afterwards.
                let current = token.borrow().clone();
                match endpoint.dial(&current, budget.clone()).await {
                    Ok((link, driver)) => {
                        drivers.spawn(self.clone().drive(self.add(link), driver));
                        redial.reset();
                        self.needs_attention.notify_one();
                    }
                    Err(cause) => {
                        self.outage.send_modify(|outage| {
                            let since = outage.take().map_or_else(Instant::now, |(at, _)| at);
                            *outage = Some((since, cause));
                        });
                        pause = Some(redial.failed());
                    }
                }
            }
            tokio::select! {
                Ok(()) = token.changed() => {
                    for member in &*self.members() {
                        member.link.send_token(&token.borrow());
                    }
                }
                () = sleep(pause.unwrap_or_default()), if pause.is_some() => {}
                () = self.needs_attention.notified(), if pause.is_none() => {}
                // A server that ends each link at once must not be dialled without pause.
                Some(_) = drivers.join_next() => sleep(REDIAL.after(0)).await,
            }
        }
    }

    fn add(&self, link: Link) -> Arc<Member> {
        let member = Arc::new(Member {
            link,
            streams: AtomicUsize::new(0),
            retired: CancellationToken::new(),
        });
        self.members().push(member.clone());
        self.outage.send_replace(None);
        member
    }

    async fn drive(self: Arc<Self>, member: Arc<Member>, driver: Driver) {
        let mut listener = |event: Event<'_>| {
            (self.options.on_event)(&event);
            if let Event::Drain = event {
                member.retired.cancel();
                self.needs_attention.notify_one();
            }
        };
        let reason = driver.run(&mut listener).await;
        tracing::debug!("a link to the tunnel has ended: {reason}");
    }
}
