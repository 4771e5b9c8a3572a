//! How other tasks speak to a link's driver, and what it tells them.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};

use tokio::sync::{mpsc, oneshot};

use crate::socket::Socket;

/// Why a stream did not end in order.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The other side has refused it or reset it. The text is that side's.
    #[error("{0}")]
    Reset(String),
    /// The socket on this side has failed or stalled.
    #[error("{0}")]
    Socket(String),
    #[error("the link has ended: {0}")]
    Link(String),
}

pub enum Event<'a> {
    /// The other side has opened a stream with this request.
    Opened(Incoming, &'a str),
    Token(&'a str),
    /// No more streams should be opened: the other side is stopping, or the link is ending.
    Drain,
    /// This many bytes of frames have gone out.
    Sent(usize),
    Received(usize),
    /// A few seconds have passed, and this many streams are open.
    Tick {
        streams: usize,
    },
}

pub(crate) type Done = oneshot::Sender<Result<(), Error>>;

pub(crate) enum Command {
    Open(u64, String, Box<dyn Socket>, Done),
    Accept(u64, Box<dyn Socket>, Done),
    Reset(u64, String),
    /// Drops this, once the commands before it have been obeyed.
    Release(Box<dyn Socket>),
    Token(String),
    Drain,
    Close(String),
}

/// A handle on a link. Once its driver has ended, each call does nothing and each new stream fails.
#[derive(Clone)]
pub struct Link {
    commands: mpsc::UnboundedSender<Command>,
    next_stream: Arc<AtomicU64>,
}

impl Link {
    pub(crate) fn new() -> (Self, mpsc::UnboundedReceiver<Command>) {
        let (commands, receiver) = mpsc::unbounded_channel();
        let link = Self {
            commands,
            next_stream: Arc::default(),
        };
        (link, receiver)
    }

    /// Joins `socket` to whatever the other side gives for `request`. No answer is waited for, so
    /// its first bytes travel with the request.
    pub fn open(&self, request: String, socket: impl Socket) -> Stream {
        let id = self.next_stream.fetch_add(1, Ordering::Relaxed);
        let (done, outcome) = oneshot::channel();
        self.send(Command::Open(id, request, Box::new(socket), done));
        Stream {
            guard: Incoming::new(self, id),
            outcome,
        }
    }

    pub fn send_token(&self, token: &str) {
        self.send(Command::Token(token.to_owned()));
    }

    /// Asks the other side to open no more streams here.
    pub fn drain(&self) {
        self.send(Command::Drain);
    }

    /// Resets every stream, and tells the other side why.
    pub fn close(&self, reason: &str) {
        self.send(Command::Close(reason.to_owned()));
    }

    fn send(&self, command: Command) {
        if let Err(mpsc::error::SendError(Command::Open(.., socket, _))) =
            self.commands.send(command)
        {
            socket.abort();
        }
    }
}

/// A stream that has no socket on this side yet. Dropping it resets the stream.
pub struct Incoming {
    link: Link,
    /// It is `None` once there is nothing left to reset.
    id: Option<u64>,
}

impl Incoming {
    pub(crate) fn new(link: &Link, id: u64) -> Self {
        Self {
            link: link.clone(),
            id: Some(id),
        }
    }

    pub fn accept(self, socket: impl Socket) -> Stream {
        let (done, outcome) = oneshot::channel();
        if let Some(id) = self.id {
            self.link.send(Command::Accept(id, Box::new(socket), done));
        }
        Stream {
            guard: self,
            outcome,
        }
    }

    pub fn refuse(mut self, reason: &str) {
        self.reset(reason);
    }

    fn reset(&mut self, reason: &str) {
        if let Some(id) = self.id.take() {
            self.link.send(Command::Reset(id, reason.to_owned()));
        }
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        self.reset("the other side has closed it");
    }
}

/// A stream that is being carried. As a future it gives its end, and dropping it resets it.
#[must_use]
pub struct Stream {
    guard: Incoming,
    outcome: oneshot::Receiver<Result<(), Error>>,
}

impl Stream {
    pub fn reset(self, reason: &str) {
        self.guard.refuse(reason);
    }

    /// Resets it, and only then closes `peer`, whose end would otherwise pass for that of the data.
    pub(crate) fn reset_before(&mut self, reason: &str, peer: impl Socket) {
        self.guard.reset(reason);
        self.guard.link.send(Command::Release(Box::new(peer)));
    }

    /// How it has ended, if it has.
    pub(crate) fn try_outcome(&mut self) -> Option<Result<(), Error>> {
        match self.outcome.try_recv() {
            Err(oneshot::error::TryRecvError::Empty) => None,
            outcome => Some(outcome.unwrap_or_else(|_| Err(Self::lost()))),
        }
    }

    fn lost() -> Error {
        Error::Link("it was closed".to_owned())
    }
}

impl Future for Stream {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = ready!(Pin::new(&mut self.outcome).poll(context));
        self.guard.id = None;
        Poll::Ready(outcome.unwrap_or_else(|_| Err(Self::lost())))
    }
}
