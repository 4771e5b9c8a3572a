//! Links to the tunnel, with a token that is renewed for as long as the gateway gives one.

use std::time::Duration;

use kbind_api::gateway::paths;
use kbind_api::tunnel::TunnelToken;
use kbind_client::tunnel::{Endpoint, Pool, PoolOptions, Slot};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use crate::account;
use crate::failure::{Failure, Result};
use crate::gateway::Gateway;
use crate::options::Global;

/// Less than half of a token's life, so that one renewal may fail.
const RENEWAL: Duration = Duration::from_mins(4);
const RETRY: Duration = Duration::from_secs(5);

pub struct Session {
    pool: Pool,
    grant: String,
    token: watch::Sender<String>,
    /// Told when there is no link, which a new token may mend or explain.
    doubted: Notify,
}

async fn ask(gateway: &Gateway, grant: &str) -> Result<TunnelToken> {
    let answer = gateway.post(&paths::tunnel(grant), &()).await;
    answer.map_err(|failure| match failure.status {
        Some(404) => Failure::new(format!(
            "the Grant {grant} has been revoked, or is no longer yours"
        ))
        .status(404)
        .next("`kbind bind` binds its service again."),
        Some(409) => Failure::new(failure.cause)
            .status(409)
            .next("`kbind catalog NAME` shows whether a service offers Services, logs or verbs."),
        _ => failure,
    })
}

pub async fn enter(gateway: &Gateway, grant: &str) -> Result<(Endpoint, String)> {
    let TunnelToken { url, token, .. } = ask(gateway, grant).await?;
    let endpoint = Endpoint::new(&url, gateway.authority.as_deref().map(str::as_bytes));
    Ok((endpoint.map_err(|error| unreachable(&error))?, token))
}

pub fn unreachable(cause: &dyn std::fmt::Display) -> Failure {
    Failure::new(cause.to_string())
        .next("Check your network and any proxy, or tell the provider's admin.")
}

impl Session {
    pub async fn start(gateway: &Gateway, grant: &str) -> Result<Self> {
        let (endpoint, token) = enter(gateway, grant).await?;
        let (token, renewals) = watch::channel(token);
        Ok(Self {
            pool: Pool::start(endpoint, renewals, PoolOptions::default()),
            grant: grant.to_owned(),
            token,
            doubted: Notify::new(),
        })
    }

    pub async fn slot(&self) -> Result<Slot> {
        self.pool.slot().await.map_err(|cause| {
            self.doubted.notify_one();
            unreachable(&cause)
        })
    }

    /// Runs `work`, unless the gateway refuses a new token first.
    pub async fn during(
        &self,
        global: &Global,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let renew = async {
            loop {
                let _ = timeout(RENEWAL, self.doubted.notified()).await;
                // The login is read each time, so a new one counts.
                let gateway = account::session(global)?;
                match ask(&gateway, &self.grant).await {
                    Ok(renewed) => drop(self.token.send_replace(renewed.token)),
                    Err(failure) if failure.status.is_none() || failure.is_transient() => {
                        self.doubted.notify_one();
                    }
                    Err(failure) => return Err(failure),
                }
                sleep(RETRY).await;
            }
        };
        tokio::select! {
            outcome = work => outcome,
            outcome = renew => outcome,
        }
    }
}
