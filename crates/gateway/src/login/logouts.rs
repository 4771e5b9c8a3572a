//! Ends logins on every replica, through a ConfigMap that all of them watch.

use std::time::Duration;

use jiff::Timestamp;
use kbind_api::logouts::{CONFIG_MAP, Logouts, Session};
use kbind_service::Service;

use crate::error::{Error, Result};
use crate::record::Record;

/// An ended login is remembered at least this long, in case `--session-ttl` was once higher.
const REMEMBER: Duration = Duration::from_hours(30 * 24);

pub struct Register {
    record: Record<Logouts>,
    longest: i64,
}

impl Register {
    pub fn start(service: &Service, ttl: Duration) -> Self {
        Self {
            record: Record::watch(service, CONFIG_MAP, true, Logouts),
            longest: ttl.max(REMEMBER).as_secs().try_into().unwrap_or(i64::MAX),
        }
    }

    pub async fn loaded(&self) {
        self.record.maps.cache.synced().await;
    }

    /// Fails if the login has ended. Through an outage it goes by what was last read.
    pub fn check(&self, subject: &str, session: &Session) -> Result<()> {
        let cache = &self.record.maps.cache;
        if !cache.status("").is_some_and(|status| status.is_synced) {
            return Err(Error::unavailable(format!(
                "the gateway has not yet been able to read the ConfigMap {}; try again shortly",
                self.record.key
            )));
        }
        match cache.last_read(&self.record.key) {
            Some(logouts) if logouts.has_ended(subject, session) => Err(Error::unauthorized(
                "this login was signed out; log in again",
            )),
            _ => Ok(()),
        }
    }

    /// Ends one login, or with `None` all that the subject has now.
    pub async fn end(&self, subject: &str, session: Option<&Session>) -> Result<()> {
        let now = Timestamp::now().as_second();
        let ended = self.record.edit(|data| {
            let mut logouts = Logouts(data);
            logouts.prune(now, self.longest);
            match session {
                Some(session) => logouts.end(subject, session, now),
                None => logouts.end_all(subject, now),
            }
            logouts.0
        });
        ended
            .await
            .map_err(|failure| Error::cluster("end the login", &failure))
    }
}
