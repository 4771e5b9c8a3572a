//! The tunnel beside its [`rivals`]. Each is a [`Path`] to the same [`backends`], with TLS or SSH on
//! the way, and they take turns at each of the [`measures`].

mod backends;
mod measures;
mod ours;
mod rivals;

use std::{net::SocketAddr, time::Duration};

use kbind_e2e::{Result, Run, ensure};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use self::ours::Ours;
use crate::{
    Flags,
    report::{Samples, Target, judge, note},
    usage::Usage,
};

const ROUND_TRIP: Duration = Duration::from_millis(20);
const ROUNDS: usize = 5;

/// Where a client finds iperf3, PostgreSQL and the echo server.
#[derive(Clone, Copy)]
struct Path {
    iperf: SocketAddr,
    postgres: SocketAddr,
    echo: SocketAddr,
}

/// Prints the median of each path's rounds, and judges the first path against the second.
async fn compare(
    what: &str,
    paths: &[(&str, Path)],
    target: Target,
    measure: impl AsyncFn(Path) -> Result<f64>,
) -> Result<()> {
    let mut figures = vec![Vec::new(); paths.len()];
    for _ in 0..ROUNDS {
        for ((_, path), own) in paths.iter().zip(&mut figures) {
            own.push(measure(*path).await?);
        }
    }
    for ((name, _), own) in paths.iter().zip(&mut figures) {
        own.sort_by(f64::total_cmp);
        note(
            &format!("{what}: {name}"),
            format!(
                "{:.2} ({:.2} to {:.2})",
                own[ROUNDS / 2],
                own[0],
                own[ROUNDS - 1]
            ),
        );
    }
    judge(
        "to HAProxy",
        figures[0][ROUNDS / 2] / figures[1][ROUNDS / 2],
        "×",
        target,
    );
    Ok(())
}

async fn memory(ours: &mut Ours, count: usize) -> Result<()> {
    let sides = [
        ("server", Usage::of(&mut ours.server)?),
        ("agent", Usage::of(&mut ours.agent)?),
    ];
    let mut sockets = Vec::new();
    for (count, most) in [(0, 15.0), (count, 150.0)] {
        while sockets.len() < count {
            let mut socket = TcpStream::connect(ours.path.echo).await?;
            socket.write_u8(1).await?;
            socket.read_u8().await?;
            sockets.push(socket);
        }
        for (side, usage) in sides {
            judge(
                &format!("the {side} with {count} idle connections"),
                usage.peak_mib()?,
                "MiB",
                Target::AtMost(most),
            );
        }
    }
    Ok(())
}

pub async fn run(flags: &Flags) -> Result<()> {
    for program in ["haproxy", "iperf3", "ssh", "pgbench"] {
        let found = Run::new("sh")
            .args(["-c", "command -v \"$0\"", program])
            .ok()
            .await;
        ensure!(
            found.is_ok(),
            "{program} is not on PATH; see hack/bench --help"
        );
    }
    let mut ours = Box::pin(Ours::start(flags)).await?;
    let _backends = backends::start(ours.behind).await?;
    memory(&mut ours, flags.count(10_000)).await?;

    let (pool, _agent) = ours.with_a_link_for_each().await?;
    let (haproxy, _haproxy) = rivals::haproxy(ours.behind, None).await?;
    let (ssh, _ssh) = rivals::ssh(ours.behind, None).await?;
    let paths = [
        ("kbind", ours.path),
        ("HAProxy", haproxy),
        ("ssh -L", ssh),
        ("kbind, a link each", pool),
    ];
    let (span, level) = (flags.span(Duration::from_secs(3)), Target::AtLeast(1.0));
    for streams in [1, 8] {
        let what = format!("Gbit/s in {streams} streams");
        compare(&what, &paths, level, async |path| {
            measures::gigabits(path, streams, span).await
        })
        .await?;
    }
    compare("pgbench a second", &paths, level, async |path| {
        measures::transactions(path, span).await
    })
    .await?;
    let beside = async |path| measures::beside_a_stream(path, span).await;
    compare(
        "p99 ms beside a stream",
        &paths,
        Target::AtMost(1.0),
        beside,
    )
    .await?;

    ours.delay(ROUND_TRIP).await?;
    let (haproxy, _haproxy) = rivals::haproxy(ours.behind, Some(ROUND_TRIP)).await?;
    let (ssh, _ssh) = rivals::ssh(ours.behind, Some(ROUND_TRIP)).await?;
    for (name, path) in [("HAProxy", haproxy), ("ssh -L", ssh), ("kbind", ours.path)] {
        let samples: Samples = measures::first_bytes(path).await?;
        note(&format!("first byte, 20 ms away: {name}"), &samples);
        note(
            &format!("Gbit/s, 20 ms away: {name}"),
            format!("{:.2}", measures::gigabits(path, 1, span).await?),
        );
        if name == "kbind" {
            let trips = samples.percentile(50) / (ROUND_TRIP.as_secs_f64() * 1000.0);
            judge(
                "whole round trips to the first byte",
                trips.floor(),
                "",
                Target::AtMost(1.0),
            );
        }
    }
    Ok(())
}
