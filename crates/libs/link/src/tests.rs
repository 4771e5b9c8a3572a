use std::time::Duration;

use bytes::BytesMut;
use futures::{SinkExt, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::Role;

use crate::frame::Frame;
use crate::websocket::{WebSocket, upgraded};
use crate::{Budget, Driver, Error, Event, Link, Pipe, budget, window};

/// A server that echoes each stream, but never reads one whose request is `deaf`.
async fn server(transport: DuplexStream, budget: Budget) -> JoinHandle<String> {
    let (_, driver) = Driver::new(upgraded(Box::new(transport), Role::Server).await, budget);
    tokio::spawn(async move {
        let mut serve = |event: Event<'_>| {
            if let Event::Opened(incoming, request) = event
                && request != "refused"
            {
                let (is_deaf, (near, far)) = (request == "deaf", duplex(4096));
                let stream = incoming.accept(far);
                tokio::spawn(async move {
                    let (mut reader, mut writer) = tokio::io::split(near);
                    if !is_deaf {
                        let _ = tokio::io::copy(&mut reader, &mut writer).await;
                        let _ = writer.shutdown().await;
                    }
                    stream.await
                });
            }
        };
        driver.run(&mut serve).await
    })
}

async fn pair(budget: Budget) -> Link {
    let (near, far) = duplex(64 << 10);
    server(far, budget).await;
    let socket = upgraded(Box::new(near), Role::Client).await;
    let (link, driver) = Driver::new(socket, Budget::default());
    tokio::spawn(async move { driver.run(&mut |_| {}).await });
    link
}

async fn raw_pair(budget: Budget) -> (WebSocket, JoinHandle<String>) {
    let (near, far) = duplex(64 << 10);
    let socket = upgraded(Box::new(near), Role::Client).await;
    (socket, server(far, budget).await)
}

fn open(link: &Link, request: &str) -> Pipe {
    Pipe::new(|socket| link.open(request.to_owned(), socket))
}

async fn echo(link: &Link, sent: &[u8]) -> Vec<u8> {
    let ((mut reader, mut writer), mut back) = (tokio::io::split(open(link, "echo")), Vec::new());
    let sending = async {
        writer.write_all(sent).await?;
        writer.shutdown().await
    };
    tokio::try_join!(sending, reader.read_to_end(&mut back)).expect("the stream ends in order");
    back
}

fn message(frames: &[Frame<'_>]) -> Message {
    let mut bytes = BytesMut::new();
    for frame in frames {
        frame.write(&mut bytes);
    }
    Message::Binary(bytes.freeze())
}

fn random_frame<'a>(random: &mut fastrand::Rng, data: &'a [u8]) -> Frame<'a> {
    let (id, text) = (
        random.u64(..6),
        ["echo", "deaf", "é", ""][random.usize(..4)],
    );
    match random.u8(..16) {
        0..4 => Frame::Open(id, text),
        4..8 => Frame::Data(id, &data[..random.usize(..data.len())]),
        8 => Frame::End(id),
        9 => Frame::Delivered(id),
        10 => Frame::Reset(id, text),
        11 => Frame::Credit(id, random.u32(..) >> random.u32(..32)),
        12 => Frame::Ping(random.u64(..)),
        13 => Frame::Pong(random.u64(..) >> random.u32(..64)),
        14 => Frame::Token(text),
        _ => [Frame::Drain, Frame::Close(text)][usize::from(id == 0)],
    }
}

/// Valid frames, of which some messages then have a byte changed or lose their end.
fn fuzzed(random: &mut fastrand::Rng, data: &[u8]) -> BytesMut {
    let mut bytes = BytesMut::new();
    for _ in 0..random.usize(1..4) {
        random_frame(random, data).write(&mut bytes);
    }
    let at = random.usize(..bytes.len().min(64));
    match random.u8(..12) {
        0 => bytes[at] = random.u8(..),
        1 => bytes.truncate(at),
        _ => {}
    }
    bytes
}

#[test]
fn whatever_is_read_of_fuzzed_bytes_is_written_back_the_same() {
    let (mut random, mut counts) = (fastrand::Rng::with_seed(1), [0; 2]);
    for _ in 0..100_000 {
        let bytes = fuzzed(&mut random, b"some data");
        let (mut rest, mut again) = (&bytes[..], BytesMut::new());
        while let Ok(frame) = Frame::read(&mut rest) {
            frame.write(&mut again);
        }
        assert!(bytes.starts_with(&again), "{bytes:?}");
        counts[usize::from(again == bytes)] += 1;
    }
    assert!(counts.iter().all(|count| *count > 1000), "{counts:?}");
}

#[tokio::test(start_paused = true)]
async fn fuzzed_frames_end_only_their_link_and_leave_nothing_held() {
    let (budget, data, mut malformed) = (Budget::default(), vec![7; 100_000], 0);
    let bystander = pair(budget.clone()).await;
    for seed in 0..1000 {
        let (mut random, (socket, ended)) = (
            fastrand::Rng::with_seed(seed),
            raw_pair(budget.clone()).await,
        );
        let (mut sink, answers) = socket.split();
        tokio::spawn(answers.count());
        for _ in 0..30 {
            let bytes = fuzzed(&mut random, &data).freeze();
            if sink.send(Message::Binary(bytes)).await.is_err() {
                break;
            }
        }
        let _ = sink.close().await;
        malformed += u32::from(ended.await.unwrap().starts_with("a frame is malformed"));
        assert_eq!(budget.held(), 0, "seed {seed}");
    }
    assert!(malformed > 100, "{malformed}");
    assert_eq!(echo(&bystander, &data).await, data);
}

#[tokio::test(start_paused = true)]
async fn a_frame_that_breaks_a_rule_ends_the_link_with_its_cause() {
    let (open, data) = (Frame::Open(1, "deaf"), vec![0; window::LEAST as usize + 1]);
    for (sent, cause) in [
        (message(&[open, open]), "that is open"),
        (message(&[open, Frame::Data(1, &data)]), "window allows"),
        (
            message(&[open, Frame::End(1), Frame::Data(1, b"a")]),
            "follows the end",
        ),
        (message(&[open, Frame::Delivered(1)]), "was not sent"),
        (
            message(&[open, Frame::Credit(1, window::MOST)]),
            "more credit",
        ),
        (Message::Binary(vec![0; 13].into()), "kind is unknown"),
        (Message::Binary(vec![0; 600_000].into()), "too long"),
        (Message::Text("a".into()), "not binary"),
    ] {
        let (mut socket, ended) = raw_pair(Budget::default()).await;
        let _ = socket.send(sent).await;
        let reason = ended.await.unwrap();
        assert!(reason.contains(cause), "{reason}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_side_that_falls_silent_or_never_reads_loses_its_link() {
    let (_socket, ended) = raw_pair(Budget::default()).await;
    let began = Instant::now();
    assert!(ended.await.unwrap().contains("silent"));
    assert!(began.elapsed() < Duration::from_secs(30));

    // Each of these streams is answered, since it is refused.
    let opens: Vec<_> = (0..2000).map(|id| Frame::Open(id, "refused")).collect();
    let (opens, ping) = (message(&opens), message(&[Frame::Ping(0)]));
    for (sent, pause, cause) in [
        (&opens, 1000, "read nothing"),
        (&opens, 1, "without reading"),
        (&ping, 1, "too many pings"),
        (&Message::Ping("a".into()), 1, "too many pings"),
    ] {
        let budget = Budget::default();
        let (mut socket, ended) = raw_pair(budget.clone()).await;
        while socket.send(sent.clone()).await.is_ok() {
            sleep(Duration::from_millis(pause)).await;
        }
        let reason = ended.await.unwrap();
        assert!(reason.contains(cause) && budget.held() == 0, "{reason}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_outlives_hours_of_silence_and_a_stalled_neighbour() {
    let budget = Budget::default();
    let link = pair(budget.clone()).await;
    let (mut quiet, mut stalled) = (open(&link, "echo"), open(&link, "deaf"));
    let flood = tokio::spawn(async move { stalled.write_all(&vec![0; 4 << 20]).await });
    sleep(Duration::from_hours(3)).await;
    assert!(!flood.is_finished());
    assert!((1..=window::LEAST as usize).contains(&budget.held()));

    quiet.write_u8(7).await.unwrap();
    assert_eq!(quiet.read_u8().await.unwrap(), 7);
    let data: Vec<_> = (0..=255).cycle().take(3 << 20).collect();
    assert!(echo(&link, &data).await == data);
}

#[tokio::test(start_paused = true)]
async fn stalled_streams_beyond_the_budget_are_reset_and_a_working_one_is_not() {
    let budget = Budget::default();
    let (link, (failed, mut failures)) = (pair(budget.clone()).await, mpsc::unbounded_channel());
    let mut working = open(&link, "echo");
    for _ in 0..budget::OWN_LIMIT / window::LEAST as usize + 20 {
        let (mut stalled, failed) = (open(&link, "deaf"), failed.clone());
        tokio::spawn(async move {
            loop {
                if let Err(error) = stalled.write_all(&[0; 16 << 10]).await {
                    return failed.send(error.downcast::<Error>());
                }
            }
        });
    }
    sleep(Duration::from_secs(1)).await;
    // Another link of the same budget has a stream that is behind for a moment.
    let data = vec![7; 1 << 20];
    assert!(budget.is_exceeded() && echo(&pair(budget.clone()).await, &data).await == data);
    sleep(Duration::from_secs(5)).await;
    let stopped = Error::Reset("too many connections have stopped reading".into());
    assert_eq!(failures.try_recv().unwrap().unwrap(), stopped);
    assert!(budget.held() <= budget::OWN_LIMIT && failures.len() < 40);
    working.write_u8(7).await.unwrap();
    assert_eq!(working.read_u8().await.unwrap(), 7);
}
