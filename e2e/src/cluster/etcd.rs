//! One etcd member as a child process, and copies of its data.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Mutex,
};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use tokio::net::TcpStream;

use super::control_plane::server;
use crate::{
    machine::{free_port, lock, scratch_dir},
    process::Process,
};

/// etcd's data at one moment. It lasts as long as the test binary.
#[derive(Clone)]
pub struct Backup(PathBuf);

pub(super) struct Etcd {
    dir: PathBuf,
    port: u16,
    url: String,
    command: Command,
    process: Mutex<Option<Process>>,
}

impl Etcd {
    pub(super) async fn start(dir: &Path, backup: Option<&Backup>) -> Result<Self> {
        let port = free_port()?;
        let url = format!("http://127.0.0.1:{port}");
        let peer = format!("http://127.0.0.1:{}", free_port()?);
        let mut command = server("etcd", dir);
        command
            .args([
                "--data-dir=etcd",
                "--unsafe-no-fsync",
                // The full flood of large claims passes the default of 2 GiB before it is compacted.
                "--quota-backend-bytes=8589934592",
                "--logger=zap",
                "--log-level=warn",
            ])
            .args([
                format!("--listen-client-urls={url}"),
                format!("--advertise-client-urls={url}"),
                format!("--listen-peer-urls={peer}"),
                format!("--initial-advertise-peer-urls={peer}"),
                format!("--initial-cluster=default={peer}"),
            ]);
        let etcd = Self {
            dir: dir.into(),
            port,
            url,
            command,
            process: Mutex::default(),
        };
        match backup {
            Some(backup) => etcd.restore(backup).await?,
            None => etcd.run().await?,
        }
        Ok(etcd)
    }

    pub(super) fn url(&self) -> &str {
        &self.url
    }

    async fn run(&self) -> Result<()> {
        let mut process = Process::spawn(&self.command, self.dir.join("etcd.log"))?;
        let listens = async || Ok(TcpStream::connect(("127.0.0.1", self.port)).await?);
        process
            .until("etcd (hack/tools fetches it)", listens)
            .await?;
        *lock(&self.process) = Some(process);
        Ok(())
    }

    /// Holds etcd still while its files are copied, as a snapshot of its disk does.
    pub(super) fn backup(&self) -> Result<Backup> {
        let backup = Backup(scratch_dir("backup")?.join("etcd"));
        let process = lock(&self.process);
        let process = process.as_ref().context("etcd is stopped")?;
        process.signal(Signal::SIGSTOP)?;
        let copied = copy(&self.dir.join("etcd"), &backup.0);
        process.signal(Signal::SIGCONT)?;
        copied.map(|()| backup)
    }

    pub(super) async fn restore(&self, backup: &Backup) -> Result<()> {
        lock(&self.process).take();
        let data = self.dir.join("etcd");
        if data.exists() {
            fs::remove_dir_all(&data)?;
        }
        copy(&backup.0, &data)?;
        self.run().await
    }
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    let status = Command::new("cp").arg("-Rp").args([from, to]).status()?;
    ensure!(status.success(), "cannot copy {}", from.display());
    Ok(())
}
