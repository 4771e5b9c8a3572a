//! Leader election: compare-and-swap on a Lease, with deadlines on the local monotonic clock.
//!
//! The leader gives up [`RENEW_DEADLINE`] after *sending* its last successful renewal. A rival
//! waits [`DURATION`] after *seeing* that renewal. So the leader has stopped before a rival starts,
//! whatever the two wall clocks say.

use std::sync::LazyLock;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kbind_client::Failure;
use kbind_client::metrics::register;
use kube::api::PostParams;
use kube::{Api, Client};
use prometheus::IntGauge;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

const DURATION: u16 = 15;
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const POLL_EVERY: Duration = Duration::from_secs(1);
const CALL_DEADLINE: Duration = Duration::from_secs(4);

static LEADING: LazyLock<IntGauge> = LazyLock::new(|| {
    register(IntGauge::new(
        "kbind_leader",
        "1 while this replica holds the leader Lease.",
    ))
});

/// What the Lease said of the last leader when this process won it.
#[derive(Clone, Copy, Debug)]
pub struct Predecessor {
    /// Its last renewal, by its own clock.
    pub renewed: jiff::Timestamp,
    /// It gave the Lease up, so it has ended.
    pub resigned: bool,
}

pub struct Elector {
    leases: Api<Lease>,
    name: String,
    identity: String,
    /// The last version of a rival's Lease, and when it was first seen.
    seen: Option<(Option<String>, Instant)>,
    renewed: Instant,
    predecessor: Option<Predecessor>,
}

impl Elector {
    pub fn new(client: Client, namespace: &str, name: &str) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "kbind".to_owned());
        Self {
            leases: Api::namespaced(client, namespace),
            name: name.to_owned(),
            identity: format!("{host}_{:016x}", fastrand::u64(..)),
            seen: None,
            renewed: Instant::now(),
            predecessor: None,
        }
    }

    pub fn predecessor(&self) -> Option<Predecessor> {
        self.predecessor
    }

    /// Waits to become the leader. Calls `standing_by` whenever another replica is seen to lead.
    pub async fn win(&mut self, standing_by: impl Fn()) {
        tracing::info!(lease = self.name, "waiting to lead");
        LEADING.set(0);
        loop {
            match self.attempt().await {
                Some(true) => {
                    tracing::info!(lease = self.name, "leading");
                    LEADING.set(1);
                    return;
                }
                Some(false) => standing_by(),
                None => {}
            }
            sleep(POLL_EVERY).await;
        }
    }

    /// Renews until the leadership may be lost, then says why.
    pub async fn hold(&mut self) -> String {
        let mut next = self.renewed + RENEW_EVERY;
        loop {
            let deadline = self.renewed + RENEW_DEADLINE;
            let renewal = async {
                sleep_until(next).await;
                self.attempt().await
            };
            match timeout_at(deadline, renewal).await {
                Ok(Some(true)) => next = self.renewed + RENEW_EVERY,
                Ok(None) => next = Instant::now() + POLL_EVERY,
                Ok(Some(false)) => return format!("another replica took the Lease {}", self.name),
                Err(_) => return format!("could not renew the Lease {} in time", self.name),
            }
        }
    }

    /// Lets a standby take over at once.
    pub async fn release(self) {
        let release = async {
            let mut lease = self.leases.get(&self.name).await?;
            let spec = lease.spec.get_or_insert_default();
            if spec
                .holder_identity
                .take_if(|holder| *holder == self.identity)
                .is_some()
            {
                self.leases
                    .replace(&self.name, &PostParams::default(), &lease)
                    .await?;
            }
            Ok::<_, kube::Error>(())
        };
        if !matches!(timeout(CALL_DEADLINE, release).await, Ok(Ok(()))) {
            tracing::warn!(
                lease = self.name,
                "could not release the Lease; it will expire"
            );
        }
    }

    /// Whether we hold the Lease now; `None` if that is not known.
    async fn attempt(&mut self) -> Option<bool> {
        let failure = match timeout(CALL_DEADLINE, self.take()).await {
            Ok(Ok(held)) => return Some(held),
            Ok(Err(error)) => Failure::from(error),
            Err(_) => Failure::timed_out(),
        };
        if !failure.is_conflict() {
            tracing::warn!(lease = self.name, "leader election: {failure}");
        }
        None
    }

    async fn take(&mut self) -> Result<bool, kube::Error> {
        let mut lease = self.leases.get_opt(&self.name).await?.unwrap_or_default();
        let version = lease.metadata.resource_version.clone();
        let spec = lease.spec.get_or_insert_default();
        let holder = spec.holder_identity.as_deref().unwrap_or_default();
        let now = MicroTime(jiff::Timestamp::now());
        if holder != self.identity {
            // A rival whose Lease was deleted under it still believes that it leads.
            if !holder.is_empty() || (version.is_none() && self.seen.is_some()) {
                self.seen.take_if(|(seen, _)| *seen != version);
                let (_, since) = self.seen.get_or_insert((version.clone(), Instant::now()));
                if since.elapsed() < Duration::from_secs(DURATION.into()) {
                    return Ok(false);
                }
            }
            self.predecessor = spec.renew_time.as_ref().map(|time| Predecessor {
                renewed: time.0,
                resigned: holder.is_empty(),
            });
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |n| n.saturating_add(1)));
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = Some(DURATION.into());
        lease.metadata.name = Some(self.name.clone());
        let sent = Instant::now();
        match version {
            Some(_) => {
                self.leases
                    .replace(&self.name, &PostParams::default(), &lease)
                    .await?
            }
            None => self.leases.create(&PostParams::default(), &lease).await?,
        };
        self.renewed = sent;
        self.seen = None;
        Ok(true)
    }
}
