//! The API server's own record of who asked for what. The admin's requests are left out.

use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::Value;

use super::Cluster;
use crate::{process::read_log, wait::holds};

/// No line is written this long after its answer, so the search for a mark can end there.
const MAX_LOG_DELAY: Duration = Duration::from_secs(20);

/// One request.
#[derive(Debug, Clone)]
pub struct AuditEntry {
    pub user: String,
    pub verb: String,
    /// The plural, with any subresource: `widgets`, `widgets/status`.
    pub resource: String,
    pub group: String,
    pub namespace: String,
    pub name: String,
    pub uri: String,
    pub code: u64,
}

impl AuditEntry {
    /// Whether it tried to change anything. Lease renewals, which never stop, do not count.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch") && self.resource != "leases"
    }

    fn parse(line: &str) -> Option<Self> {
        let event: Value = serde_json::from_str(line).ok()?;
        let text = |pointer| {
            event
                .pointer(pointer)
                .and_then(Value::as_str)
                .unwrap_or_default()
                .to_owned()
        };
        // A watch is logged when it starts and again when it ends.
        if event["verb"] == "watch" && event["stage"] != "ResponseStarted" {
            return None;
        }
        let resource = format!(
            "{}/{}",
            text("/objectRef/resource"),
            text("/objectRef/subresource")
        );
        Some(Self {
            user: text("/user/username"),
            verb: text("/verb"),
            resource: resource.trim_end_matches('/').into(),
            group: text("/objectRef/apiGroup"),
            namespace: text("/objectRef/namespace"),
            name: text("/objectRef/name"),
            uri: text("/requestURI"),
            code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
        })
    }
}

/// A point in time, for [`Cluster::requests_since`]. It is not a place in the log, because a request
/// is logged a moment after its effect can be seen.
#[derive(Clone, Copy, Debug)]
pub struct AuditMark(Timestamp);

impl AuditMark {
    pub const START: Self = Self(Timestamp::UNIX_EPOCH);
}

/// A time of a line of the log, found without parsing all of it.
fn time_of(line: &str, field: &str) -> Option<Timestamp> {
    let (_, rest) = line.rsplit_once(field)?;
    rest.split('"').nth(2)?.parse().ok()
}

impl Cluster {
    pub fn audit_mark(&self) -> Result<AuditMark> {
        self.control_plane().map(|_| AuditMark(Timestamp::now()))
    }

    /// The answered requests that arrived since `mark`, from anyone but the admin.
    pub fn requests_since(&self, AuditMark(mark): AuditMark) -> Result<Vec<AuditEntry>> {
        let log = read_log(&self.control_plane()?.audit_log());
        let (earliest, lines) = (mark - MAX_LOG_DELAY, log.lines().rev());
        let mut requests: Vec<_> = lines
            .take_while(|line| time_of(line, "stageTimestamp").is_none_or(|time| time > earliest))
            .filter(|line| time_of(line, "requestReceivedTimestamp") >= Some(mark))
            .filter_map(AuditEntry::parse)
            .collect();
        requests.reverse();
        Ok(requests)
    }

    /// Requires that no write that `concerns` us is even attempted for all of `span`.
    pub async fn stays_quiet(
        &self,
        span: Duration,
        concerns: impl Fn(&AuditEntry) -> bool,
    ) -> Result<()> {
        let mark = self.audit_mark()?;
        holds(span, "nothing is written", async || {
            let mut writes = self.requests_since(mark)?;
            writes.retain(|request| request.is_write() && concerns(request));
            ensure!(writes.is_empty(), "{writes:#?}");
            Ok(())
        })
        .await
    }
}
