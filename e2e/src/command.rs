//! Commands that run to their end: kubectl, helm and the CLI.

use std::{ffi::OsStr, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::{io::AsyncWriteExt, process::Command};

use crate::machine::binary;

const LIMIT: Duration = Duration::from_mins(5);

/// The CLI, with `home` as the user's home and config folder, and no kubeconfig or login of ours.
pub fn kbind(home: &Path) -> Result<Run> {
    let mut run = Run::new(binary("kbind")?)
        .env("HOME", home)
        .env("XDG_CONFIG_HOME", home.join(".config"));
    for name in ["KUBECONFIG", "KBIND_TOKEN", "KBIND_SERVER"] {
        run.command.env_remove(name);
    }
    Ok(run)
}

/// A command about to run.
#[must_use]
pub struct Run {
    command: Command,
    input: Vec<u8>,
}

/// What a command printed, and its exit code.
#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self {
            command: Command::new(program),
            input: Vec::new(),
        }
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.input = input.into();
        self
    }

    /// The command itself, for [`Process::spawn`](crate::Process::spawn).
    pub fn command(&self) -> &std::process::Command {
        self.command.as_std()
    }

    /// Runs it, whatever its exit code.
    pub async fn output(mut self) -> Result<Output> {
        let line = self.line();
        let mut child = self
            .command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("starting `{line}` (hack/tools fetches what tests need)"))?;
        let mut stdin = child.stdin.take().context("no input pipe")?;
        // A command may end without reading its input.
        let feed = async move { stdin.write_all(&self.input).await.ok() };
        let finish = tokio::time::timeout(LIMIT, child.wait_with_output());
        let (_, output) = tokio::join!(feed, finish);
        let output = output.with_context(|| format!("`{line}` did not end"))??;
        Ok(Output {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        })
    }

    /// Runs it, requires success, and returns its standard output.
    pub async fn ok(self) -> Result<String> {
        let line = self.line();
        let Output {
            code,
            stdout,
            stderr,
        } = self.output().await?;
        ensure!(code == Some(0), "`{line}` failed:\n{stdout}{stderr}");
        Ok(stdout)
    }

    /// Runs it, requires success, and parses its standard output.
    pub async fn json(self) -> Result<Value> {
        let text = self.ok().await?;
        serde_json::from_str(&text).with_context(|| format!("not JSON: {text}"))
    }

    /// Runs it, requires failure, and returns its standard error.
    pub async fn fails(self) -> Result<String> {
        let line = self.line();
        let Output {
            code,
            stdout,
            stderr,
        } = self.output().await?;
        ensure!(
            code != Some(0),
            "`{line}` should have failed:\n{stdout}{stderr}"
        );
        Ok(stderr)
    }

    fn line(&self) -> String {
        let words = std::iter::once(self.command().get_program()).chain(self.command().get_args());
        words
            .map(OsStr::to_string_lossy)
            .collect::<Vec<_>>()
            .join(" ")
    }
}
