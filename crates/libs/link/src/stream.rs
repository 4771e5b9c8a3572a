//! One stream inside the driver: its socket, its two directions, and what waits for the socket.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::AsyncWrite;
use tokio::time::Instant;
use tokio_util::io::poll_read_buf;

use crate::budget::Budget;
use crate::frame::{self, Frame, Malformed};
use crate::handle::{Done, Error};
use crate::socket::Socket;
use crate::window::{self, Window};

/// The most that one stream reads before the next has its turn.
pub const TURN: usize = 128 << 10;

/// How far one direction has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Open,
    /// Its source has no more bytes.
    Ended,
    /// Its destination has all of them, and their end.
    Delivered,
}

pub struct State {
    id: u64,
    /// It is `None` until the stream is accepted.
    joined: Option<(Box<dyn Socket>, Done)>,
    /// Waking it puts the stream's number on the driver's list.
    waker: Waker,
    outward: Progress,
    /// What we may still send.
    credit: u32,
    /// It is in the line of those that are to be read.
    pub is_in_line: bool,
    inward: Progress,
    window: Window,
    backlog: BytesMut,
    /// How much of the backlog's buffer has been written, and is still held.
    spent: usize,
    /// When the backlog began, or the socket last took some of it.
    pub moved: Instant,
    budget: Budget,
}

impl State {
    pub fn new(id: u64, waker: Waker, budget: Budget) -> Self {
        Self {
            id,
            joined: None,
            waker,
            outward: Progress::Open,
            credit: window::LEAST,
            is_in_line: false,
            inward: Progress::Open,
            window: Window::new(),
            backlog: BytesMut::new(),
            spent: 0,
            moved: Instant::now(),
            budget,
        }
    }

    pub fn join(&mut self, socket: Box<dyn Socket>, done: Done) {
        // From here on, the end of this process resets the socket too.
        socket.abort();
        self.joined.get_or_insert((socket, done));
    }

    pub fn backlog(&self) -> usize {
        self.backlog.len()
    }

    pub fn can_send(&self) -> bool {
        self.joined.is_some() && self.outward == Progress::Open && self.credit > 0
    }

    pub fn is_finished(&self) -> bool {
        (self.outward, self.inward) == (Progress::Delivered, Progress::Delivered)
    }

    /// Why its socket has broken, where no read would show that.
    pub fn unseen_error(&self) -> Option<io::Error> {
        let (socket, _) = self.joined.as_ref().filter(|_| !self.can_send())?;
        socket.error()
    }

    /// Checks a frame of this stream, and notes all but its data.
    pub fn note(&mut self, frame: Frame<'_>) -> Result<(), Malformed> {
        match frame {
            Frame::Data(..) | Frame::End(_) if self.inward != Progress::Open => {
                return Err("it follows the end of its stream");
            }
            Frame::Data(_, bytes) if !self.window.admit(bytes.len()) => {
                return Err("it has more data than its stream's window allows");
            }
            Frame::End(_) => self.inward = Progress::Ended,
            Frame::Delivered(_) if self.outward != Progress::Ended => {
                return Err("it confirms an end that was not sent");
            }
            Frame::Delivered(_) => self.outward = Progress::Delivered,
            Frame::Credit(_, bytes) => {
                let credit = self.credit.checked_add(bytes);
                let credit = credit.filter(|credit| *credit <= window::MOST);
                self.credit = credit.ok_or("it gives more credit than a window has")?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Writes the backlog and then `bytes` to the socket, and keeps what that does not take.
    pub fn deliver(
        &mut self,
        mut bytes: &[u8],
        round_trip: Duration,
        outbox: &mut BytesMut,
    ) -> io::Result<()> {
        let before = self.backlog.len();
        let mut context = Context::from_waker(&self.waker);
        let mut written = Ok(());
        if let Some((socket, _)) = &mut self.joined {
            written = write(socket, &mut context, &mut self.backlog);
            self.spent += before - self.backlog.len();
            if self.spent > self.backlog.len() {
                (self.backlog, self.spent) = (BytesMut::from(&self.backlog[..]), 0);
            }
            if self.backlog.is_empty() {
                written = written.and_then(|()| write(socket, &mut context, &mut bytes));
            }
        }
        if self.backlog.len() < before || (before == 0 && !bytes.is_empty()) {
            self.moved = Instant::now();
        }
        self.backlog.extend_from_slice(bytes);
        self.budget.count(before, self.backlog.len());
        written?;

        let Some((socket, _)) = &mut self.joined else {
            return Ok(());
        };
        if self.inward == Progress::Open {
            if let Some(credit) = self.window.grant(self.backlog.len(), round_trip) {
                Frame::Credit(self.id, credit).write(outbox);
            }
        } else if self.inward == Progress::Ended
            && self.backlog.is_empty()
            && Pin::new(socket).poll_shutdown(&mut context)?.is_ready()
        {
            self.inward = Progress::Delivered;
            Frame::Delivered(self.id).write(outbox);
        }
        Ok(())
    }

    /// Reads the socket once, straight into a frame. It says whether another read may give more.
    pub fn collect(&mut self, outbox: &mut BytesMut) -> io::Result<bool> {
        let read = self.read(outbox)?;
        if read == Poll::Ready(0) {
            self.outward = Progress::Ended;
            Frame::End(self.id).write(outbox);
        }
        Ok(read.is_ready() && self.can_send())
    }

    /// Reads data into a frame. It is pending, too, while the stream may not send.
    pub fn read(&mut self, outbox: &mut BytesMut) -> Poll<io::Result<usize>> {
        let can_send = self.can_send();
        let Some((socket, _)) = self.joined.as_mut().filter(|_| can_send) else {
            return Poll::Pending;
        };
        let (start, most) = (outbox.len(), TURN.min(self.credit as usize));
        outbox.reserve(frame::HEADER + most);
        Frame::Data(self.id, &[]).write(outbox);
        let mut context = Context::from_waker(&self.waker);
        let read = poll_read_buf(Pin::new(socket), &mut context, &mut outbox.limit(most));
        match read {
            Poll::Ready(Ok(count @ 1..)) => {
                frame::set_length(&mut outbox[start..]);
                self.credit -= u32::try_from(count).unwrap_or(self.credit);
            }
            _ => outbox.truncate(start),
        }
        read
    }

    /// Tells whoever waits for the stream, and closes its socket.
    pub fn end(&mut self, outcome: Result<(), Error>) {
        if let Some((socket, done)) = self.joined.take() {
            // A reset would discard what the kernel has yet to send of a stream that is whole.
            if self.inward == Progress::Delivered && self.outward != Progress::Open {
                socket.spare();
            }
            // Nobody may be waiting. Whoever is must hear it before the socket closes.
            let _ = done.send(outcome);
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.end(Err(Error::Link("it was closed".to_owned())));
        self.budget.count(self.backlog.len(), 0);
    }
}

/// Writes as much as the socket takes now.
fn write(
    socket: &mut Box<dyn Socket>,
    context: &mut Context<'_>,
    bytes: &mut impl Buf,
) -> io::Result<()> {
    while bytes.has_remaining() {
        match Pin::new(&mut *socket).poll_write(context, bytes.chunk())? {
            Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
            Poll::Ready(count) => bytes.advance(count),
            Poll::Pending => break,
        }
    }
    Ok(())
}
