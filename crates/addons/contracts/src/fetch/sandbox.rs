//! Unpacking and validating a bundle in a child process with limits.
//!
//! A JSON Schema of a few lines can take hours to evaluate, or overflow the stack, and a thread
//! cannot be stopped. The child is this same program. It reads the overrides as a line of JSON and
//! then the layer, and prints the verdict.

use std::fmt::Display;
use std::io::{self, BufRead, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, Stdio};

use bytes::Bytes;
use kbind_api::contracts::{Issue, Override};
use kbind_contract::{Bundle, Verdict};
use rustix::process::{Resource, Rlimit, Signal, setrlimit};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::REFERENCE_PATH;
use crate::checks::UNOBSERVED;

pub const COMMAND: &str = "judge-bundle";
/// CPU time, so that a busy node does not change a verdict.
const SECONDS: u64 = 5;
const MEMORY_MIB: u64 = 256;

/// The verdict on a layer, as JSON.
pub async fn judge(layer: &[u8], overrides: &[Override]) -> Result<Bytes, Issue> {
    let mut command = Command::new(std::env::current_exe().map_err(broken)?);
    command.arg(COMMAND).env_clear().kill_on_drop(true);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .map_err(broken)?;
    if let Some(mut input) = child.stdin.take() {
        input
            .write_all(format!("{}\n", json!(overrides)).as_bytes())
            .await
            .map_err(broken)?;
        input.write_all(layer).await.map_err(broken)?;
    }
    let output = child.wait_with_output().await.map_err(broken)?;
    match output.status.signal().and_then(Signal::from_named_raw) {
        _ if output.status.success() => Ok(output.stdout.into()),
        Some(Signal::XCPU | Signal::ABORT | Signal::SEGV) => {
            let message = format!(
                "validating it takes more than {SECONDS} s or {MEMORY_MIB} MiB; simplify its schemas"
            );
            let verdict =
                Verdict::refused(Issue::new("BUNDLE_TOO_COMPLEX", REFERENCE_PATH, message));
            Ok(json!(verdict).to_string().into())
        }
        _ => Err(broken(output.status)),
    }
}

pub fn broken(why: impl Display) -> Issue {
    Issue::new(
        UNOBSERVED,
        REFERENCE_PATH,
        format!("the process that validates the bundle has failed: {why}"),
    )
}

/// The whole of the child.
pub fn main() -> ExitCode {
    let run = || -> io::Result<()> {
        // At the hard limit of CPU time the signal would be KILL, which tells nothing.
        for (resource, soft, hard) in [
            (Resource::Core, 0, 0),
            (Resource::Cpu, SECONDS, SECONDS + 1),
            (Resource::Data, MEMORY_MIB << 20, MEMORY_MIB << 20),
        ] {
            setrlimit(
                resource,
                Rlimit {
                    current: Some(soft),
                    maximum: Some(hard),
                },
            )?;
        }
        let (mut input, mut line, mut layer) = (io::stdin().lock(), String::new(), Vec::new());
        input.read_line(&mut line)?;
        input.read_to_end(&mut layer)?;
        let (overrides, bundle) = (
            serde_json::from_str::<Vec<_>>(&line)?,
            Bundle::unpack(&layer, REFERENCE_PATH),
        );
        drop(layer);
        let verdict = bundle.map_or_else(Verdict::refused, |bundle| {
            kbind_contract::validate(&bundle, &overrides)
        });
        Ok(serde_json::to_writer(io::stdout().lock(), &verdict)?)
    };
    if run().is_ok() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
