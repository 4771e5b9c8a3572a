//! All streams of a link: which have something to do, and the frames that they have to send.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Wake, Waker};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::task::AtomicWaker;

use crate::budget::Budget;
use crate::frame::{Frame, Malformed};
use crate::handle::{Done, Error};
use crate::socket::Socket;
use crate::stream::{State, TURN};
use crate::websocket::MAX_MESSAGE;

/// A backlog up to this size is no reason to end a stream: each new one may have a request waiting.
const HARMLESS_BACKLOG: usize = 8 << 10;

/// A socket that has taken nothing for this long has stopped reading, and is not merely slow.
const STALL: Duration = Duration::from_secs(1);
/// The most that waits while the WebSocket is busy. Opening 10,000 streams at once takes less.
const MAX_OUTBOX: usize = 4 << 20;

/// The streams whose sockets have become ready.
#[derive(Default)]
struct Woken {
    streams: Mutex<Vec<u64>>,
    driver: AtomicWaker,
}

struct StreamWaker(u64, Arc<Woken>);

impl Wake for StreamWaker {
    fn wake(self: Arc<Self>) {
        let Self(id, woken) = &*self;
        let streams = woken.streams.lock();
        streams.unwrap_or_else(PoisonError::into_inner).push(*id);
        woken.driver.wake();
    }
}

pub struct Streams {
    all: HashMap<u64, Box<State>>,
    woken: Arc<Woken>,
    /// Those that may have bytes to send. They take turns.
    line: VecDeque<u64>,
    budget: Budget,
    /// The shortest that has been measured.
    pub round_trip: Option<Duration>,
    /// The frames of the next message.
    pub outbox: BytesMut,
    /// How much of that the budget has been told of.
    charged: usize,
}

impl Drop for Streams {
    fn drop(&mut self) {
        self.budget.count(self.charged, 0);
    }
}

impl Streams {
    pub fn new(budget: Budget) -> Self {
        Self {
            all: HashMap::new(),
            woken: Arc::default(),
            line: VecDeque::new(),
            budget,
            round_trip: None,
            outbox: BytesMut::new(),
            charged: 0,
        }
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn add(&mut self, id: u64) -> Result<(), Malformed> {
        if self.all.contains_key(&id) {
            return Err("it opens a stream that is open");
        }
        let waker = Waker::from(Arc::new(StreamWaker(id, self.woken.clone())));
        let state = State::new(id, waker, self.budget.clone());
        self.all.insert(id, Box::new(state));
        Ok(())
    }

    pub fn join(&mut self, id: u64, socket: Box<dyn Socket>, done: Done) {
        if let Some(state) = self.all.get_mut(&id) {
            state.join(socket, done);
            self.advance(id, &[]);
            self.line_up(id);
        } else {
            socket.abort();
            let _ = done.send(Err(Error::Reset("it was reset as it began".to_owned())));
        }
    }

    /// Takes in a frame of the stream `id`. One for a stream that has ended here was on its way.
    pub fn receive(&mut self, id: u64, frame: Frame<'_>) -> Result<(), Malformed> {
        let Some(state) = self.all.get_mut(&id) else {
            return Ok(());
        };
        state.note(frame)?;
        match frame {
            Frame::Reset(_, reason) => self.remove(id, Err(Error::Reset(reason.to_owned()))),
            Frame::Data(_, bytes) => self.advance(id, bytes),
            Frame::Credit(..) => self.line_up(id),
            _ => self.advance(id, &[]),
        }
        Ok(())
    }

    /// Ends a stream on both sides.
    pub fn reset(&mut self, id: u64, reason: &str) {
        if self.all.contains_key(&id) {
            Frame::Reset(id, reason).write(&mut self.outbox);
            self.remove(id, Err(Error::Socket(reason.to_owned())));
        }
    }

    /// Writes to the sockets that have become ready, and lines them up to be read.
    pub fn attend(&mut self, driver: &Waker) {
        self.woken.driver.register(driver);
        let woken = self.woken.streams.lock();
        let woken = std::mem::take(&mut *woken.unwrap_or_else(PoisonError::into_inner));
        for id in woken {
            self.advance(id, &[]);
            self.line_up(id);
        }
    }

    /// Reads sockets in turn, until the outbox has a message's worth or none has more.
    pub fn collect(&mut self) {
        while self.outbox.len() < TURN
            && let Some(id) = self.line.pop_front()
        {
            let Some(state) = self.all.get_mut(&id) else {
                continue;
            };
            state.is_in_line = false;
            match state.collect(&mut self.outbox) {
                Ok(true) => self.line_up(id),
                Ok(false) => {}
                Err(error) => self.fail(id, &error),
            }
        }
    }

    /// Takes as many whole frames from the outbox as a message may have.
    pub fn next_message(&mut self) -> Option<Bytes> {
        self.budget.count(std::mem::take(&mut self.charged), 0);
        let mut length = self.outbox.len();
        if length > MAX_MESSAGE {
            let mut rest = &self.outbox[..];
            while Frame::read(&mut rest).is_ok() && self.outbox.len() - rest.len() <= MAX_MESSAGE {
                length = self.outbox.len() - rest.len();
            }
        }
        (length > 0).then(|| self.outbox.split_to(length).freeze())
    }

    /// Counts the outbox against the budget while it cannot leave, and says whether it is too much.
    pub fn is_choked(&mut self) -> bool {
        self.budget.count(
            std::mem::replace(&mut self.charged, self.outbox.len()),
            self.outbox.len(),
        );
        self.charged
            > if self.budget.is_exceeded() {
                MAX_MESSAGE
            } else {
                MAX_OUTBOX
            }
    }

    /// Of the streams that have stood still for `stall`, ends those that hold the most. The budget
    /// also counts other links, whose stalled streams must not cost this one a stream that moves.
    pub fn shed(&mut self, is_needed: fn(&Budget) -> bool, stall: Duration) {
        while is_needed(&self.budget) {
            let stalled = self
                .all
                .iter()
                .filter(|(_, state)| state.moved.elapsed() >= stall);
            let backlogs = stalled.map(|(id, state)| (state.backlog(), *id));
            match backlogs.max() {
                Some((bytes, id)) if bytes > HARMLESS_BACKLOG => {
                    self.reset(id, "too many connections have stopped reading");
                }
                _ => return,
            }
        }
    }

    /// Ends the streams whose sockets have broken while they were not being read, or hold too much.
    pub fn sweep(&mut self) {
        self.shed(Budget::is_exceeded, STALL);
        let broken = self.all.iter();
        let broken = broken.filter_map(|(id, state)| Some((*id, state.unseen_error()?)));
        for (id, error) in broken.collect::<Vec<_>>() {
            self.fail(id, &error);
        }
    }

    pub fn end_all(&mut self, reason: &str) {
        for (_, mut state) in self.all.drain() {
            state.end(Err(Error::Link(reason.to_owned())));
        }
    }

    fn advance(&mut self, id: u64, bytes: &[u8]) {
        let Some(state) = self.all.get_mut(&id) else {
            return;
        };
        let round_trip = self.round_trip.unwrap_or_default();
        match state.deliver(bytes, round_trip, &mut self.outbox) {
            Ok(()) if state.is_finished() => self.remove(id, Ok(())),
            Ok(()) => {}
            Err(error) => {
                // A peer that has closed may have said why, and its client would get to read that.
                if self.outbox.len() < TURN {
                    let _ = state.read(&mut self.outbox);
                }
                self.fail(id, &error);
            }
        }
    }

    fn line_up(&mut self, id: u64) {
        if let Some(state) = self.all.get_mut(&id)
            && state.can_send()
            && !std::mem::replace(&mut state.is_in_line, true)
        {
            self.line.push_back(id);
        }
    }

    fn fail(&mut self, id: u64, error: &io::Error) {
        self.reset(id, &error.kind().to_string());
    }

    fn remove(&mut self, id: u64, outcome: Result<(), Error>) {
        if let Some(mut state) = self.all.remove(&id) {
            state.end(outcome);
        }
    }
}
