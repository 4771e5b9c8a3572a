//! The konnector when nothing changes: waiting until it has finished, and what it uses from then on.

use std::time::Duration;

use kbind_e2e::{AuditEntry, Result};
use tokio::time::{Instant, sleep};

use crate::{
    pair::Pair,
    report::{Target, judge, note, real},
};

/// Longer than the konnector holds back a binding's counts.
const STILL: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_mins(1);

/// What the konnector did in a span of time in which nothing was asked of it.
pub struct Rest {
    pub span: Duration,
    /// Its share of one core, in percent.
    pub cpu: f64,
    /// To the consumer, and to the provider.
    pub requests: [Vec<AuditEntry>; 2],
}

impl Rest {
    pub async fn measure(pair: &mut Pair, span: Duration) -> Result<Self> {
        let marks = pair.audit_marks()?;
        let (clock, began) = (pair.usage()?.start_clock()?, Instant::now());
        sleep(span).await;
        Ok(Self {
            span,
            cpu: 100.0 * clock.elapsed()?.div_duration_f64(began.elapsed()),
            requests: pair.requests_since(marks)?,
        })
    }

    /// All of its writes but heartbeats.
    fn writes(&self) -> impl Iterator<Item = &AuditEntry> {
        let requests = self.requests.iter().flatten();
        requests.filter(|request| request.is_write())
    }

    /// Quiet is no write but heartbeats, and at most `most_cpu` percent of a core.
    pub fn judge(&self, most_cpu: f64) {
        let requests = self.requests.iter().flatten().count();
        note(&format!("requests in {:?} at rest", self.span), requests);
        judge(
            "writes at rest, without heartbeats",
            real(self.writes().count()),
            "",
            Target::AtMost(0.0),
        );
        if let Some(write) = self.writes().next() {
            note("the first", format!("{} {}", write.verb, write.uri));
        }
        judge(
            "CPU at rest, of one core",
            self.cpu,
            "%",
            Target::AtMost(most_cpu),
        );
    }
}

/// Waits until the konnector has stopped writing and uses at most `most_cpu` percent of a core. If
/// it never does, the scenario goes on, and its figures show by how much the target is missed.
pub async fn settle(pair: &mut Pair, most_cpu: f64) -> Result<()> {
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        let rest = Rest::measure(pair, STILL).await?;
        if rest.writes().next().is_none() && rest.cpu <= most_cpu {
            return Ok(());
        }
    }
    note("the konnector is still busy after", format!("{PATIENCE:?}"));
    Ok(())
}
