//! What a client does over one path.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    time::{Duration, Instant},
};

use kbind_e2e::{Context, Result, Run, eventually};
use tokio::{task::spawn_blocking, time::sleep};

use super::Path;
use crate::report::Samples;

pub async fn gigabits(path: Path, streams: usize, span: Duration) -> Result<f64> {
    let flags = [
        format!("--client={}", path.iperf.ip()),
        format!("--port={}", path.iperf.port()),
        format!("--parallel={streams}"),
        format!("--time={}", span.as_secs()),
    ];
    // Between two tests the server does not listen for a moment.
    eventually("iperf3", async || {
        sleep(Duration::from_millis(300)).await;
        let report = Run::new("iperf3").arg("--json").args(&flags).json().await?;
        let rate = report["end"]["sum_received"]["bits_per_second"].as_f64();
        Ok(rate.with_context(|| report["error"].to_string())? / 1e9)
    })
    .await
}

pub fn pgbench(path: Path) -> Run {
    Run::new("pgbench").arg(format!(
        "postgresql://postgres@{}/postgres?sslmode=disable",
        path.postgres
    ))
}

pub async fn transactions(path: Path, span: Duration) -> Result<f64> {
    let flags = ["--select-only", "--no-vacuum", "--client=16", "--jobs=2"];
    let report = pgbench(path)
        .args(flags)
        .arg(format!("--time={}", span.as_secs()))
        .ok()
        .await?;
    let rate = report
        .split("tps = ")
        .nth(1)
        .and_then(|rest| rest.split(' ').next());
    Ok(rate.context("pgbench gave no rate")?.parse()?)
}

fn connect(address: SocketAddr) -> Result<TcpStream> {
    let socket = TcpStream::connect(address)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(Duration::from_secs(10)))?;
    Ok(socket)
}

fn exchange(socket: &mut TcpStream) -> Result<()> {
    socket.write_all(&[0; 64])?;
    Ok(socket.read_exact(&mut [0; 64])?)
}

/// The p99 in milliseconds of requests of 64 bytes, with a millisecond between them.
pub async fn beside_a_stream(path: Path, span: Duration) -> Result<f64> {
    let requests = spawn_blocking(move || {
        let (mut socket, mut samples) = (connect(path.echo)?, Samples::default());
        std::thread::sleep(Duration::from_secs(1));
        let end = Instant::now() + span;
        while Instant::now() < end {
            let began = Instant::now();
            exchange(&mut socket)?;
            samples.0.push(began.elapsed());
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(samples.percentile(99))
    });
    gigabits(path, 1, span + Duration::from_secs(1)).await?;
    requests.await?
}

/// From each new connection's start to the answer to its first request.
pub async fn first_bytes(path: Path) -> Result<Samples> {
    let one = move |_| {
        let began = Instant::now();
        exchange(&mut connect(path.echo)?).map(|()| began.elapsed())
    };
    Ok(Samples(
        spawn_blocking(move || (0..30).map(one).collect::<Result<_>>()).await??,
    ))
}
