//! The last lines of the developer's program and of the reload commands.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::watch;
use tokio::time::timeout;

const MAX_LINES: usize = 500;
/// A longer line is broken.
const MAX_LINE: u64 = 16 << 10;
/// How many lines of a command that fails are shown with its error.
const LAST_LINES: usize = 20;
/// How long a reader waits for a new line. Proxies commonly give up after 30 s.
const WAIT: Duration = Duration::from_secs(20);

#[derive(Deserialize, Serialize)]
pub struct Lines {
    pub text: String,
    /// The number of the next line.
    pub cursor: u64,
}

struct Kept {
    lines: VecDeque<String>,
    /// The number of the next line.
    next: u64,
    attempt: u64,
    /// The number of that attempt's first line.
    first: u64,
}

pub struct Log(watch::Sender<Kept>);

impl Default for Log {
    /// Lines are numbered from the time in microseconds, so that a cursor outlives the container.
    fn default() -> Self {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        let next = now.try_into().unwrap_or_default();
        let lines = VecDeque::new();
        Self(watch::Sender::new(Kept {
            lines,
            next,
            attempt: 0,
            first: next,
        }))
    }
}

impl Log {
    pub fn begin_attempt(&self) {
        self.0
            .send_modify(|kept| (kept.attempt, kept.first) = (kept.attempt + 1, kept.next));
    }

    pub fn attempt(&self) -> u64 {
        self.0.borrow().attempt
    }

    pub fn say(&self, news: &str) {
        self.push(format!("[kbind] {news}\n"));
    }

    fn push(&self, line: String) {
        // The container's own log has it too, for `kbind logs`.
        let _ = std::io::stdout().write_all(line.as_bytes());
        self.0.send_modify(|kept| {
            if kept.lines.len() == MAX_LINES {
                kept.lines.pop_front();
            }
            kept.lines.push_back(line);
            kept.next += 1;
        });
    }

    /// Takes in all that a process writes, and gives the end of that.
    pub async fn copy(self: Arc<Self>, output: Receiver) -> String {
        let (mut output, mut last) = (BufReader::new(output), VecDeque::new());
        loop {
            let mut bytes = Vec::new();
            let read = (&mut output)
                .take(MAX_LINE)
                .read_until(b'\n', &mut bytes)
                .await;
            if !matches!(read, Ok(1..)) {
                return last.into_iter().collect();
            }
            let line = String::from_utf8_lossy(&bytes)
                .trim_end_matches(['\r', '\n'])
                .to_owned()
                + "\n";
            if last.len() == LAST_LINES {
                last.pop_front();
            }
            last.push_back(line.clone());
            self.push(line);
            // A program that prints without end must not keep the rest from running.
            tokio::task::consume_budget().await;
        }
    }

    /// The lines of the current attempt, or those from a cursor on, once there is one.
    pub async fn read(&self, after: Option<u64>) -> Lines {
        if let Some(cursor) = after {
            let _ = timeout(
                WAIT,
                self.0.subscribe().wait_for(|kept| kept.next != cursor),
            )
            .await;
        }
        let kept = self.0.borrow();
        let count = kept.next.saturating_sub(after.unwrap_or(kept.first));
        let skipped = kept
            .lines
            .len()
            .saturating_sub(count.try_into().unwrap_or(usize::MAX));
        Lines {
            text: kept.lines.range(skipped..).map(String::as_str).collect(),
            cursor: kept.next,
        }
    }
}
