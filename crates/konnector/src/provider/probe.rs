//! Asks a cluster who it is, again and again.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use kbind_client::Failure;
use kbind_client::backoff::Backoff;
use kbind_client::rest;
use kbind_controller::Problem;
use kbind_service::readiness::Obstacle;
use kube::Client;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::changes::Marker;
use crate::problem;
use crate::task::Task;

/// It takes two failed probes to call a provider dead, which this lets happen within a minute.
const INTERVAL: Duration = Duration::from_secs(20);
const DEADLINE: Duration = Duration::from_secs(10);
/// Probes are at least this far apart, however often one is asked for.
const MIN_INTERVAL: Duration = Duration::from_secs(2);
const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub uid: String,
    pub is_kcp: bool,
}

async fn identify(client: &Client, is_kcp: Option<bool>) -> Result<Identity, Failure> {
    let is_kcp = match is_kcp {
        Some(known) => known,
        // Without rights on it, a resource that is not served answers 403. Discovery tells the truth.
        None => match rest::get::<Value>(client, "/apis/core.kcp.io").await {
            Ok(_) => true,
            Err(failure) if failure.is_inaccessible() => false,
            Err(failure) => return Err(failure),
        },
    };
    let path = if is_kcp {
        "/apis/core.kcp.io/v1alpha1/logicalclusters/cluster"
    } else {
        "/api/v1/namespaces/kube-system"
    };
    let object: Value = rest::get(client, path).await?;
    let uid = object["metadata"]["uid"]
        .as_str()
        .filter(|uid| (1..=128).contains(&uid.len()));
    let uid = uid.ok_or_else(|| {
        Failure::unanswered("the server does not answer like a Kubernetes API server")
    })?;
    Ok(Identity {
        uid: uid.to_owned(),
        is_kcp,
    })
}

/// This cluster's identity, however long that takes.
pub async fn own_identity(client: &Client) -> String {
    let (mut backoff, mut obstacle) = (RETRY, None);
    loop {
        let answer = timeout(DEADLINE, identify(client, None)).await;
        let cause = match answer.unwrap_or_else(|_| Err(Failure::timed_out())) {
            Ok(identity) => return identity.uid,
            Err(failure) => format!("cannot read this cluster's identity: {failure}"),
        };
        tracing::warn!("{cause}");
        drop(obstacle.replace(Obstacle::new(cause)));
        sleep(backoff.failed()).await;
    }
}

pub struct Probe {
    findings: Rc<Findings>,
    _task: Task,
}

struct Findings {
    identity: RefCell<Option<Identity>>,
    problem: RefCell<Option<Problem>>,
    /// When the cluster last answered. Until it first has, this is when the probe began.
    contact: Cell<Instant>,
    trigger: Rc<Notify>,
}

impl Probe {
    pub fn start(client: &Client, marker: &Marker) -> Self {
        let findings = Rc::new(Findings {
            identity: RefCell::default(),
            problem: RefCell::new(Some(Problem::transient("contacting the provider"))),
            contact: Cell::new(Instant::now()),
            trigger: Rc::default(),
        });
        Self {
            _task: Task::spawn(findings.clone().gather(client.clone(), marker.clone())),
            findings,
        }
    }

    /// The cluster that answered last.
    pub fn identity(&self) -> Option<Identity> {
        self.findings.identity.borrow().clone()
    }

    pub fn problem(&self) -> Option<Problem> {
        self.findings.problem.borrow().clone()
    }

    pub fn last_contact(&self) -> Instant {
        self.findings.contact.get()
    }

    /// Notifying this brings the next probe forward.
    pub fn trigger(&self) -> Rc<Notify> {
        self.findings.trigger.clone()
    }
}

impl Findings {
    async fn gather(self: Rc<Self>, client: Client, marker: Marker) -> Infallible {
        let mut failures = 0;
        loop {
            let is_kcp = self
                .identity
                .borrow()
                .as_ref()
                .filter(|_| failures == 0)
                .map(|known| known.is_kcp);
            let answer = timeout(DEADLINE, identify(&client, is_kcp)).await;
            match answer.unwrap_or_else(|_| Err(Failure::timed_out())) {
                Ok(identity) => {
                    failures = 0;
                    self.contact.set(Instant::now());
                    let was_failing = self.problem.take().is_some();
                    if self.identity.replace(Some(identity.clone())) != Some(identity)
                        || was_failing
                    {
                        marker.now();
                    }
                    sleep(MIN_INTERVAL).await;
                    let _ = timeout(
                        INTERVAL.saturating_sub(MIN_INTERVAL),
                        self.trigger.notified(),
                    )
                    .await;
                }
                Err(failure) => {
                    // One lost answer is no outage.
                    if failures > 0 {
                        self.problem.replace(Some(problem::remote(
                            "read the cluster's identity",
                            &failure,
                        )));
                        marker.now();
                    }
                    sleep(
                        RETRY
                            .after(failures)
                            .max(failure.retry_after().unwrap_or_default()),
                    )
                    .await;
                    failures = failures.saturating_add(1);
                }
            }
        }
    }
}
