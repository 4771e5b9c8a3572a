//! Running a command: a [`Call`] to the data plane becomes a [`Request`] to the agent.

use serde::{Deserialize, Serialize};

pub const DEFAULT_SECONDS: u32 = 30;
pub const MAX_SECONDS: u32 = 120;
/// Of standard output and standard error together.
pub const MAX_OUTPUT_BYTES: u32 = 256 << 10;
/// Room for the longest command, escaped.
pub const MAX_BODY_BYTES: usize = 2 << 20;
const MAX_ARGUMENTS: usize = 64;
const MAX_ARGUMENT_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Start,
    Poll,
    Cancel,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Call {
    pub action: Option<Action>,
    #[serde(rename = "sessionID")]
    pub session_id: String,
    #[serde(rename = "requestID")]
    pub request_id: String,
    pub argv: Vec<String>,
    pub workdir: String,
    pub timeout_seconds: u32,
    pub source_revision: u64,
    pub source_digest: String,
    /// kbind's own, in place of a revision and a digest: run on whatever the workspace holds.
    pub any_source: bool,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Request {
    pub action: Option<Action>,
    #[serde(rename = "sessionID")]
    pub session_id: String,
    #[serde(rename = "requestID")]
    pub request_id: String,
    pub caller_key: String,
    pub fingerprint: String,
    pub argv: Vec<String>,
    pub work_dir: String,
    pub timeout_ms: u32,
    pub max_output_bytes: u32,
    pub source_revision: u64,
    pub source_digest: String,
    /// See [`Call::any_source`].
    pub any_source: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Queued,
    Running,
    Succeeded,
    Failed,
    TimedOut,
    Canceled,
}

impl State {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Answer {
    #[serde(rename = "sessionID")]
    pub session_id: String,
    #[serde(rename = "requestID")]
    pub request_id: String,
    pub state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub stdout: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub stderr: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
}

impl Request {
    /// Its action, or what is wrong with it.
    pub fn check(&self) -> Result<Action, String> {
        let is_hex = |text: &str, digits| {
            text.len() == digits && text.bytes().all(|it| it.is_ascii_hexdigit())
        };
        let need = |holds: bool, problem: &str| holds.then_some(()).ok_or(problem.to_owned());
        let action = self.action.ok_or("action must be start, poll or cancel")?;
        need(
            is_hex(&self.session_id, 32),
            "sessionID must be 32 hex digits",
        )?;
        need(
            (1..=256).contains(&self.caller_key.len()) && self.request_id.len() <= 256,
            "callerKey must be given, and neither it nor requestID may be longer than 256 bytes",
        )?;
        if action != Action::Start {
            return need(self.argv.is_empty(), "poll and cancel take only the ids")
                .map(|()| action);
        }
        need(!self.request_id.is_empty(), "start needs a requestID")?;
        need(
            is_hex(&self.fingerprint, 64),
            "fingerprint must be 64 hex digits",
        )?;
        let fits = |it: &String| it.len() <= MAX_ARGUMENT_BYTES && !it.contains('\0');
        need(
            (1..=MAX_ARGUMENTS).contains(&self.argv.len())
                && !self.argv[0].is_empty()
                && self.argv.iter().all(fits),
            "argv must have 1 to 64 arguments, each of at most 4096 bytes and without NUL",
        )?;
        need(
            self.timeout_ms <= MAX_SECONDS * 1000 && self.max_output_bytes <= MAX_OUTPUT_BYTES,
            "a command has at most 120 s, and 256 KiB of output",
        )?;
        need(
            self.any_source
                || (self.source_revision > 0 && is_hex(crate::bare(&self.source_digest), 64)),
            "start needs the sourceRevision and the sourceDigest of an authoritative sync, or anySource: true",
        )?;
        Ok(action)
    }
}
