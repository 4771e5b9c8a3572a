//! Ends logins on every replica, through a ConfigMap that all of them watch.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kbind_api::{
    logouts::{CONFIG_MAP, Logouts, Session},
    names::manager::GATEWAY,
};
use kbind_client::{Api, Failure, Key};
use kbind_controller::{Cache, Writer};
use kbind_service::Service;

use crate::error::{Error, Result};

/// An ended login is remembered at least this long, in case `--session-ttl` was once higher.
const REMEMBER: Duration = Duration::from_hours(30 * 24);
const ATTEMPTS: usize = 20;

pub struct Register {
    maps: Writer<ConfigMap, Logouts>,
    key: Key,
    longest: i64,
}

impl Register {
    pub fn start(service: &Service, ttl: Duration) -> Self {
        let api = Api::of::<ConfigMap>(&kbind_client::retrying(service.client.clone()), GATEWAY);
        let query = api.query(&service.namespace).essential();
        let cache = Cache::builder(
            &service.client,
            query.fields(format!("metadata.name={CONFIG_MAP}")),
        )
        .project(|map: ConfigMap| Logouts(map.data.unwrap_or_default()));
        Self {
            maps: Writer::new(api, cache.start()),
            key: Key::new(&service.namespace, CONFIG_MAP),
            longest: ttl.max(REMEMBER).as_secs().try_into().unwrap_or(i64::MAX),
        }
    }

    pub async fn loaded(&self) {
        self.maps.cache.synced().await;
    }

    /// Fails if the login has ended. Through an outage it goes by what was last read.
    pub fn check(&self, subject: &str, session: &Session) -> Result<()> {
        let cache = &self.maps.cache;
        if !cache.status("").is_some_and(|status| status.is_synced) {
            return Err(Error::unavailable(format!(
                "the gateway has not yet been able to read the ConfigMap {}; try again shortly",
                self.key
            )));
        }
        match cache.last_read(&self.key) {
            Some(logouts) if logouts.has_ended(subject, session) => Err(Error::unauthorized(
                "this login was signed out; log in again",
            )),
            _ => Ok(()),
        }
    }

    pub async fn end(&self, subject: &str, session: &Session) -> Result<()> {
        let mut attempts = 1..ATTEMPTS;
        loop {
            match self.record(subject, session).await {
                Err(failure) if failure.is_conflict() && attempts.next().is_some() => {}
                outcome => {
                    return outcome.map_err(|failure| Error::cluster("end the login", &failure));
                }
            }
        }
    }

    async fn record(&self, subject: &str, session: &Session) -> Result<(), Failure> {
        let (api, now) = (&self.maps.api, Timestamp::now().as_second());
        let mut map: ConfigMap = api.get(&self.key).await?.unwrap_or_default();
        let mut logouts = Logouts(map.data.take().unwrap_or_default());
        logouts.prune(now, self.longest);
        logouts.end(subject, session, now);
        map.data = Some(logouts.0);
        // If the chart's ConfigMap is gone, the API server's refusal names it.
        map.metadata.name = Some(CONFIG_MAP.to_owned());
        self.maps.cache.observe(api.replace(&self.key, &map).await?);
        Ok(())
    }
}
