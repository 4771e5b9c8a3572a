//! Runs one command at a time, without a shell and without the app's environment.

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::routing::post;
use axum::{Json, Router};
use kbind_dev::EXECUTOR_PORT;
use kbind_dev::exec::{Answer, DEFAULT_SECONDS, MAX_OUTPUT_BYTES, Request, State};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::{Mutex, oneshot};
use tokio::time::sleep;

use crate::children::{self, Child};
use crate::{Outcome, http};

pub const RUN: &str = "/run";

pub async fn run(workdir: PathBuf, loopback: IpAddr) -> Outcome {
    children::start_reaping()?;
    let turn = Arc::new(Mutex::new(workdir));
    let run = async move |Json(request): Json<Request>| {
        let (mut sender, answer) = oneshot::channel();
        // The task outlives a client that leaves, which is how a command is canceled.
        tokio::spawn(async move {
            let answer = execute(&request, &turn.lock().await, sender.closed()).await;
            let _ = sender.send(answer.unwrap_or_else(|error| not_started(&request, &error)));
        });
        Json(answer.await.unwrap_or_default())
    };
    http::serve(
        &[(loopback, EXECUTOR_PORT).into()],
        Router::new().route(RUN, post(run)),
    )
    .await?;
    children::kill_all().await;
    Ok(())
}

/// With the exit codes that a shell gives.
fn not_started(request: &Request, error: &io::Error) -> Answer {
    let program = request.argv.first().map_or("", String::as_str);
    Answer {
        state: State::Failed,
        exit_code: Some(if error.kind() == io::ErrorKind::NotFound {
            127
        } else {
            126
        }),
        stderr: format!("cannot run {program}: {error}\n"),
        ..Answer::default()
    }
}

async fn execute(
    request: &Request,
    workdir: &Path,
    canceled: impl Future<Output = ()>,
) -> io::Result<Answer> {
    let (program, arguments) = request
        .argv
        .split_first()
        .ok_or(io::ErrorKind::InvalidInput)?;
    let ((out, stdout), (err, stderr)) = (children::pipe()?, children::pipe()?);
    let mut command = Command::new(program);
    command
        .args(arguments)
        .current_dir(workdir.join(&request.work_dir))
        .env_clear()
        .env(
            "PATH",
            std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into()),
        )
        .envs([("HOME", "/tmp"), ("TMPDIR", "/tmp"), ("LANG", "C.UTF-8")])
        .stdout(stdout)
        .stderr(stderr);
    let child = Child::spawn(command)?;
    let or = |given: u32, default: u32| if given == 0 { default } else { given };
    let deadline = Duration::from_millis(or(request.timeout_ms, DEFAULT_SECONDS * 1000).into());
    let (limit, seen) = (
        or(request.max_output_bytes, MAX_OUTPUT_BYTES) as usize,
        AtomicUsize::new(0),
    );
    let end = async {
        let end = tokio::select! {
            code = child.exit_code() => (if code == 0 { State::Succeeded } else { State::Failed }, Some(code)),
            () = sleep(deadline) => (State::TimedOut, None),
            () = canceled => (State::Canceled, None),
        };
        children::kill_all().await;
        end
    };
    let ((state, exit_code), stdout, stderr) =
        tokio::join!(end, collect(out, limit, &seen), collect(err, limit, &seen));
    Ok(Answer {
        state,
        exit_code,
        stdout,
        stderr,
        truncated: seen.into_inner() > limit,
        ..Answer::default()
    })
}

/// Reads to the end, and keeps what comes before both pipes together have `seen` the `limit`.
async fn collect(mut pipe: Receiver, limit: usize, seen: &AtomicUsize) -> String {
    let (mut kept, mut buffer) = (Vec::new(), vec![0; 64 << 10]);
    while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
        let room = limit.saturating_sub(seen.fetch_add(count, Ordering::Relaxed));
        kept.extend_from_slice(&buffer[..count.min(room)]);
    }
    String::from_utf8_lossy(&kept).into_owned()
}
