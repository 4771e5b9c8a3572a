//! iperf3, PostgreSQL and an echo server, on the cluster IP of one Service.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::PathBuf,
};

use kbind_e2e::{Context, Process, Result, Run, scratch_dir};
use tempfile::TempDir;
use tokio::net::TcpStream;

use super::{Path, measures};

/// Starts a program, and waits until it takes a connection at `address`.
pub async fn serving(run: &Run, address: std::net::SocketAddr) -> Result<Process> {
    let mut process = Process::spawn(run.command(), scratch_dir("server")?.join("log"))?;
    process
        .until("its port", async || Ok(TcpStream::connect(address).await?))
        .await?;
    Ok(process)
}

pub async fn start(at: Path) -> Result<([Process; 3], TempDir)> {
    let host = at.iperf.ip().to_string();
    let iperf = Run::new("iperf3").args([
        "--server",
        "--bind",
        &host,
        "--port",
        &at.iperf.port().to_string(),
    ]);
    let echo = Run::new(std::env::current_exe()?).arg(format!("--echo={}", at.echo));
    let homes = fs::read_dir("/usr/lib/postgresql").context("postgresql is not installed")?;
    let home: PathBuf = homes
        .flatten()
        .map(|it| it.path())
        .max()
        .context("postgresql is not installed")?;
    let dir = tempfile::tempdir()?;
    let is_root = dir.path().metadata()?.uid() == 0;
    fs::set_permissions(
        &dir,
        fs::Permissions::from_mode(if is_root { 0o777 } else { 0o700 }),
    )?;
    let program = |name: &str| {
        // PostgreSQL refuses to run as root.
        let user = [
            "setpriv",
            "--reuid=65534",
            "--regid=65534",
            "--clear-groups",
        ];
        let run = Run::new("env").args(user.iter().filter(|_| is_root));
        run.arg(home.join("bin").join(name))
            .arg("-D")
            .arg(dir.path().join("db"))
    };
    program("initdb")
        .args(["--username=postgres", "--auth=trust", "--no-sync"])
        .ok()
        .await?;
    fs::write(
        dir.path().join("db/pg_hba.conf"),
        "host all all 127.0.0.0/8 trust\n",
    )?;
    let postgres =
        program("postgres").args(["-h", &host, "-p", &at.postgres.port().to_string(), "-k", ""]);
    let all = [
        serving(&iperf, at.iperf).await?,
        serving(&echo, at.echo).await?,
        serving(&postgres, at.postgres).await?,
    ];
    kbind_e2e::eventually("pgbench's tables", async || {
        measures::pgbench(at).arg("--initialize").ok().await
    })
    .await?;
    Ok((all, dir))
}
