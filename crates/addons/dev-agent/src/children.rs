//! Starts processes, and ends them with all that they have started.
//!
//! The agent is the first process of its container, so every orphan becomes its child. One loop here
//! waits for all of them, and nothing else may.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use tokio::net::unix::pipe::Receiver;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::sleep;

/// Who is told the exit code of each process that is running.
static WAITING: Mutex<BTreeMap<Pid, watch::Sender<Option<i32>>>> = Mutex::new(BTreeMap::new());

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn start_reaping() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;
    let mut ends = signal(SignalKind::child())?;
    tokio::spawn(async move {
        while ends.recv().await.is_some() {
            let mut waiting = lock(&WAITING);
            loop {
                let (pid, code) = match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                    Ok(WaitStatus::Exited(pid, code)) => (pid, code),
                    Ok(WaitStatus::Signaled(pid, signal, _)) => (pid, 128 + signal as i32),
                    _ => break,
                };
                waiting.remove(&pid).map(|it| it.send_replace(Some(code)));
            }
        }
    });
    Ok(())
}

/// The leader of a process group.
#[derive(Clone)]
pub struct Child {
    pid: Pid,
    code: watch::Receiver<Option<i32>>,
}

/// The end to read, and the end to give to a process.
pub fn pipe() -> io::Result<(Receiver, OwnedFd)> {
    let (reader, writer) = io::pipe()?;
    Ok((Receiver::from_owned_fd(reader.into())?, writer.into()))
}

impl Child {
    /// It takes the command, which would otherwise keep its pipes open.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let mut waiting = lock(&WAITING);
        let id = command.process_group(0).stdin(Stdio::null()).spawn()?.id();
        let (pid, (sender, code)) = (Pid::from_raw(id.cast_signed()), watch::channel(None));
        waiting.insert(pid, sender);
        Ok(Self { pid, code })
    }

    pub fn is_running(&self) -> bool {
        self.code.borrow().is_none()
    }

    pub async fn exit_code(&self) -> i32 {
        let mut code = self.code.clone();
        let ended = code.wait_for(Option::is_some).await;
        ended.ok().and_then(|code| *code).unwrap_or(-1)
    }

    /// Whether any process of its group was left to get the signal.
    pub fn signal_group(&self, signal: Option<Signal>) -> bool {
        killpg(self.pid, signal).is_ok()
    }
}

/// Kills every descendant, also those that have left their group. Each round kills the children, whose
/// own then become ours.
pub async fn kill_all() {
    kill_all_but(&[]).await;
}

pub async fn kill_all_but(spared: &[Pid]) {
    for _ in 0..500 {
        let mut children = own_children();
        children.retain(|pid| !spared.contains(pid));
        if children.is_empty() {
            return;
        }
        for pid in children {
            // Either fails only for what has gone already.
            let _ = (killpg(pid, Signal::SIGKILL), kill(pid, Signal::SIGKILL));
        }
        sleep(Duration::from_millis(10)).await;
    }
}

pub fn own_children() -> Vec<Pid> {
    let own = std::process::id().to_string();
    let processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let children = processes.filter_map(|entry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // The state and the parent follow the name, which may hold anything.
        let stat = String::from_utf8_lossy(&stat);
        (stat.rsplit_once(") ")?.1.split(' ').nth(1)? == own).then(|| Pid::from_raw(pid))
    });
    children.collect()
}
