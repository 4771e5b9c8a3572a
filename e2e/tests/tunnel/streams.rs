//! A carried connection behaves like TCP.

use std::time::Duration;

use futures::future::try_join_all;
use kbind_e2e::{Result, ensure};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use crate::{OTHER_PORT, Ordered, SERVICE, connect, ping, world};

/// What one end of a connection does. Both ends derive both parts from the connection's seed.
struct Part {
    bytes: Vec<u8>,
    /// It sends only once it has the other end's half-close.
    waits: bool,
    /// It resets the connection after this many bytes.
    cut: Option<usize>,
}

fn parts(seed: u64) -> [Part; 2] {
    let mut random = fastrand::Rng::with_seed(seed);
    let (waiter, cutter) = (random.usize(..4), random.usize(..8));
    [0, 1].map(|end| {
        let mut bytes = vec![0; random.usize(..2 << 20) >> random.usize(..3).pow(4)];
        random.fill(&mut bytes);
        Part {
            waits: waiter == end,
            cut: (cutter == end).then(|| random.usize(..=bytes.len())),
            bytes,
        }
    })
}

/// Plays one end, and says whether the connection was one with a cut.
async fn play(mut socket: TcpStream, seed: u64, end: usize) -> Result<bool> {
    let parts = parts(seed);
    let (own, other, mut random) = (&parts[end], &parts[1 - end], fastrand::Rng::with_seed(seed));
    let mut received = Vec::new();
    let outcome = async {
        let (mut reader, mut writer) = socket.split();
        if own.waits {
            reader.read_to_end(&mut received).await?;
        }
        let sending = async {
            let mut rest = &own.bytes[..own.cut.unwrap_or(own.bytes.len())];
            while !rest.is_empty() {
                let (piece, later) = rest.split_at(random.usize(1..=rest.len().min(100_000)));
                writer.write_all(piece).await?;
                rest = later;
            }
            match own.cut {
                Some(_) => Err(std::io::ErrorKind::Interrupted.into()),
                None => writer.shutdown().await,
            }
        };
        tokio::try_join!(sending, reader.read_to_end(&mut received))
    };
    let outcome = outcome.await;
    ensure!(
        other.bytes.starts_with(&received),
        "seed {seed}: other bytes arrived"
    );
    if own.cut.is_some() {
        socket.set_zero_linger()?;
    } else if other.cut.is_some() {
        ensure!(outcome.is_err(), "seed {seed}: a cut passed for the end");
    } else {
        outcome?;
        ensure!(
            Sha256::digest(&received) == Sha256::digest(&other.bytes),
            "seed {seed}: bytes are missing"
        );
    }
    Ok(own.cut.or(other.cut).is_some())
}

#[tokio::test]
async fn random_data_arrives_whole_both_ways_through_half_closes_and_no_cut_passes_for_an_end()
-> Result<()> {
    const COUNT: u64 = 100;
    let (world, _) = world().await?;
    let order = Ordered::new(&world).await?;
    let listener = TcpListener::bind((order.backend, OTHER_PORT)).await?;
    let address = world
        .consumer
        .agent_address(order.widget.namespace(), SERVICE, "other")
        .await?;
    let servers = (0..COUNT).map(async |_| {
        let (mut socket, _) = listener.accept().await?;
        let seed = socket.read_u64().await?;
        socket.write_u8(0).await?;
        play(socket, seed, 1).await
    });
    let clients = (0..COUNT).map(async |seed| {
        let mut socket = connect(order.pod, address).await?;
        socket.write_u64(seed).await?;
        socket.read_u8().await?;
        play(socket, seed, 0).await
    });
    let all = async { tokio::try_join!(try_join_all(servers), try_join_all(clients)) };
    let (_, cuts) = timeout(Duration::from_mins(2), all).await??;
    assert!((10..50).contains(&cuts.iter().filter(|it| **it).count()));
    Ok(())
}

#[tokio::test]
async fn a_client_that_never_reads_is_held_back_and_slows_no_other() -> Result<()> {
    let (world, _) = world().await?;
    let order = Ordered::new(&world).await?;
    let (mut deaf, mut other, mut sent) = (order.connect().await?, order.connect().await?, 0);
    let block = vec![7; 1 << 20];
    while let Ok(written) = timeout(Duration::from_secs(2), deaf.write(&block)).await {
        sent += written?;
        assert!(sent < 100 << 20, "nothing holds it back");
    }
    for _ in 0..20 {
        ping(&mut other).await?;
        order.connect().await?;
        sleep(Duration::from_millis(10)).await;
    }
    deaf.shutdown().await?;
    assert_eq!(
        tokio::io::copy(&mut deaf, &mut tokio::io::sink()).await?,
        u64::try_from(sent)?
    );
    Ok(())
}
