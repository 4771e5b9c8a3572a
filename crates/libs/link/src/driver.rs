//! The task behind a link. It moves frames between the WebSocket and the streams, and pings.

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::{SinkExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval, timeout};
use tokio_tungstenite::tungstenite::Message;

use crate::budget::Budget;
use crate::frame::{Frame, Malformed};
use crate::handle::{Command, Event, Incoming, Link};
use crate::streams::Streams;
use crate::websocket::WebSocket;

/// Well below the time after which proxies close what is idle.
const PING: Duration = Duration::from_secs(5);
/// How long the other side may send nothing, or take nothing.
const PATIENCE: Duration = Duration::from_secs(20);
/// How long the last message gets to leave.
const FAREWELL: Duration = Duration::from_secs(1);
/// Each ping is answered, also to a side that reads nothing, so only this many may come between ours.
const MAX_PINGS: u32 = 32;

/// Why the link has ended.
type Ended = String;

#[must_use]
pub struct Driver {
    socket: WebSocket,
    link: Link,
    commands: mpsc::UnboundedReceiver<Command>,
    streams: Streams,
    began: Instant,
    ticks: Interval,
    heard: Instant,
    pings: u32,
    /// When the message that is still being written was handed over.
    sending_since: Option<Instant>,
}

impl Driver {
    pub(crate) fn new(socket: WebSocket, budget: Budget) -> (Link, Self) {
        let ((link, commands), mut ticks) = (Link::new(), interval(PING));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let driver = Self {
            socket,
            link: link.clone(),
            commands,
            streams: Streams::new(budget),
            began: Instant::now(),
            ticks,
            heard: Instant::now(),
            pings: 0,
            sending_since: None,
        };
        (link, driver)
    }

    /// Carries the streams until the link ends, and says why it has. `listener` must not block.
    pub async fn run(mut self, listener: &mut (dyn FnMut(Event<'_>) + Send)) -> String {
        let reason = poll_fn(|context| match self.turn(context, listener) {
            Ok(()) => Poll::Pending,
            Err(reason) => Poll::Ready(reason),
        })
        .await;
        listener(Event::Drain);
        self.streams.end_all(&reason);
        self.commands.close();
        while let Ok(command) = self.commands.try_recv() {
            if let Command::Open(.., socket, _) | Command::Accept(_, socket, _) = command {
                socket.abort();
            }
        }
        Frame::Close(&reason).write(&mut self.streams.outbox);
        let farewell = async {
            while let Some(message) = self.streams.next_message() {
                self.socket.send(Message::Binary(message)).await?;
            }
            self.socket.close(None).await
        };
        // The other side may be gone.
        let _ = timeout(FAREWELL, farewell).await;
        reason
    }

    /// Works until nothing more can be done. tokio's budget makes that happen under load too.
    fn turn(
        &mut self,
        context: &mut Context<'_>,
        listener: &mut dyn FnMut(Event<'_>),
    ) -> Result<(), Ended> {
        loop {
            let has_received = self.receive(context, listener)?;
            while let Poll::Ready(Some(command)) = self.commands.poll_recv(context) {
                self.obey(command)?;
            }
            while self.ticks.poll_tick(context).is_ready() {
                self.tick()?;
                let streams = self.streams.count();
                listener(Event::Tick { streams });
            }
            self.streams.attend(context.waker());
            if !self.send(context, listener)? && !has_received {
                return Ok(());
            }
        }
    }

    /// Takes in one message, if there is one.
    fn receive(
        &mut self,
        context: &mut Context<'_>,
        listener: &mut dyn FnMut(Event<'_>),
    ) -> Result<bool, Ended> {
        let Poll::Ready(message) = self.socket.poll_next_unpin(context) else {
            return Ok(false);
        };
        let bytes = match message.transpose().map_err(|error| error.to_string())? {
            Some(Message::Binary(bytes)) => bytes,
            Some(Message::Ping(_) | Message::Pong(_)) => {
                return self.count_ping().map(|()| true).map_err(malformed);
            }
            Some(Message::Close(_)) | None => return Err("the other side has closed it".into()),
            Some(_) => return Err(malformed("it is in a message that is not binary")),
        };
        self.heard = Instant::now();
        listener(Event::Received(bytes.len()));
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            match Frame::read(&mut rest).map_err(malformed)? {
                Frame::Close(reason) => return Err(reason.to_owned()),
                frame => self.dispatch(frame, listener).map_err(malformed)?,
            }
        }
        self.streams.shed(Budget::is_far_exceeded, Duration::ZERO);
        Ok(true)
    }

    fn dispatch(
        &mut self,
        frame: Frame<'_>,
        listener: &mut dyn FnMut(Event<'_>),
    ) -> Result<(), Malformed> {
        match frame {
            Frame::Open(id, request) => {
                self.streams.add(id)?;
                listener(Event::Opened(Incoming::new(&self.link, id), request));
            }
            Frame::Data(id, _)
            | Frame::End(id)
            | Frame::Delivered(id)
            | Frame::Reset(id, _)
            | Frame::Credit(id, _) => self.streams.receive(id, frame)?,
            Frame::Ping(number) => {
                self.count_ping()?;
                Frame::Pong(number).write(&mut self.streams.outbox);
            }
            Frame::Pong(sent) => {
                let took = self.began.elapsed();
                let took = took.saturating_sub(Duration::from_micros(sent));
                let shortest = self.streams.round_trip.get_or_insert(took);
                *shortest = took.min(*shortest);
            }
            Frame::Token(token) => listener(Event::Token(token)),
            Frame::Drain | Frame::Close(_) => listener(Event::Drain),
        }
        Ok(())
    }

    fn count_ping(&mut self) -> Result<(), Malformed> {
        self.pings += 1;
        (self.pings <= MAX_PINGS)
            .then_some(())
            .ok_or("it is one of too many pings")
    }

    fn obey(&mut self, command: Command) -> Result<(), Ended> {
        let streams = &mut self.streams;
        match command {
            Command::Open(id, request, socket, done) => {
                streams.add(id).map_err(malformed)?;
                Frame::Open(id, &request).write(&mut streams.outbox);
                streams.join(id, socket, done);
            }
            Command::Accept(id, socket, done) => streams.join(id, socket, done),
            Command::Reset(id, reason) => streams.reset(id, &reason),
            Command::Release(socket) => drop(socket),
            Command::Token(token) => Frame::Token(&token).write(&mut streams.outbox),
            Command::Drain => Frame::Drain.write(&mut streams.outbox),
            Command::Close(reason) => return Err(reason),
        }
        Ok(())
    }

    fn tick(&mut self) -> Result<(), Ended> {
        if self.heard.elapsed() > PATIENCE {
            return Err(format!("the other side was silent for {PATIENCE:?}"));
        }
        if self.sending_since.is_some_and(|at| at.elapsed() > PATIENCE) {
            return Err(format!("the other side read nothing for {PATIENCE:?}"));
        }
        let now = self.began.elapsed().as_micros();
        Frame::Ping(now.try_into().unwrap_or_default()).write(&mut self.streams.outbox);
        self.pings = 0;
        self.streams.sweep();
        Ok(())
    }

    /// Hands one message to the WebSocket, if that has written the last one and there is another.
    fn send(
        &mut self,
        context: &mut Context<'_>,
        listener: &mut dyn FnMut(Event<'_>),
    ) -> Result<bool, Ended> {
        if !self.flush(context)? {
            // Sockets are not read meanwhile, so only answers to the other side's frames pile up.
            if self.streams.is_choked() {
                return Err("the other side sends without reading".to_owned());
            }
            return Ok(false);
        }
        self.streams.collect();
        let Some(message) = self.streams.next_message() else {
            return Ok(false);
        };
        listener(Event::Sent(message.len()));
        self.sending_since = Some(Instant::now());
        let handed = self.socket.start_send_unpin(Message::Binary(message));
        handed.map_err(|error| error.to_string())?;
        self.flush(context)
    }

    /// Whether all that was handed over has been written.
    fn flush(&mut self, context: &mut Context<'_>) -> Result<bool, Ended> {
        if self.sending_since.is_some() {
            let flushed = self.socket.poll_flush_unpin(context);
            if flushed.map_err(|error| error.to_string())?.is_ready() {
                self.sending_since = None;
            }
        }
        Ok(self.sending_since.is_none())
    }
}

fn malformed(why: Malformed) -> Ended {
    format!("a frame is malformed: {why}")
}
