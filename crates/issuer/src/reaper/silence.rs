//! From the reaper's own observations to whether a consumer has been silent. This goes by the
//! issuer's monotonic clock, because a restore or a wrong clock makes the dates in Leases lie.

use std::collections::HashMap;
use std::time::Duration;

use kbind_api::iam::Grant;
use kbind_api::names;
use serde_json::json;
use tokio::time::Instant;

use super::heartbeat::Heartbeat;
use crate::settings::Reaper;

/// The first and the last of an unbroken run of answers from the API server.
#[derive(Default)]
pub struct ApiUptime(Option<(Instant, Instant)>);

impl ApiUptime {
    /// Notes an answer, and says whether the run has lasted a TTL. A server that hangs breaks the
    /// run just as one that refuses does.
    pub fn answered(
        &mut self,
        now: Instant,
        last_failure: Option<Instant>,
        settings: &Reaper,
    ) -> bool {
        let unbroken = self.0.filter(|(first, last)| {
            now - *last <= settings.interval + settings.ttl / 2
                && last_failure.is_none_or(|at| at < *first)
        });
        let first = unbroken.map_or(now, |(first, _)| first);
        self.0 = Some((first, now));
        now - first >= settings.ttl
    }
}

/// Since when a Grant and its Leases have stood still.
pub struct Silence {
    state: String,
    since: Instant,
    /// False while the reaper has seen no other state.
    follows_change: bool,
}

/// By the Grant's UID.
pub type Silences = HashMap<Option<String>, Silence>;

/// What the reaper has itself seen of a Grant's consumer within the last TTL.
#[derive(Clone, Copy, PartialEq)]
pub enum Activity {
    Active,
    Silent,
    /// It has not been listening for that long.
    Unknown,
}

impl Silence {
    pub fn after(earlier: Option<Self>, grant: &Grant, heartbeats: &[&Heartbeat]) -> Self {
        let versions: Vec<_> = heartbeats
            .iter()
            .map(|heartbeat| &heartbeat.version)
            .collect();
        let token = grant.status.as_ref().map(|status| &status.token_secret);
        let state = json!([grant.metadata.generation, token, versions]);
        let state = names::digest(state.to_string(), 16);
        match earlier {
            Some(earlier) if earlier.state == state => earlier,
            earlier => Self {
                state,
                since: Instant::now(),
                follows_change: earlier.is_some(),
            },
        }
    }

    pub fn activity(&self, now: Instant, may_act: bool, ttl: Duration) -> Activity {
        match now.saturating_duration_since(self.since) >= ttl {
            true if may_act => Activity::Silent,
            false if self.follows_change => Activity::Active,
            _ => Activity::Unknown,
        }
    }
}
