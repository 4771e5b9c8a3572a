//! A stream that this process itself reads and writes.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use hyper_util::client::legacy::connect::{Connected, Connection};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, DuplexStream, ReadBuf};

use crate::handle::{Error, Stream};

const BUFFER: usize = 64 << 10;

/// A read fails with the cause if the stream was reset, so a cut is never taken for the end.
pub struct Pipe {
    bytes: DuplexStream,
    stream: Stream,
    outcome: Option<Result<(), Error>>,
}

impl Pipe {
    /// `join` opens or accepts a stream with the socket that it is given.
    pub fn new(join: impl FnOnce(DuplexStream) -> Stream) -> Self {
        let (bytes, far_end) = tokio::io::duplex(BUFFER);
        Self {
            bytes,
            stream: join(far_end),
            outcome: None,
        }
    }

    /// Ends what was written, and waits until the other side has it or has left.
    pub async fn finish(mut self) {
        if self.bytes.shutdown().await.is_ok() {
            let _ = tokio::io::copy(&mut self, &mut tokio::io::sink()).await;
        }
        if self.outcome.is_none() {
            let _ = (&mut self.stream).await;
        }
    }

    pub fn reset(&mut self, reason: &str) {
        let bytes = std::mem::replace(&mut self.bytes, tokio::io::duplex(1).0);
        self.stream.reset_before(reason, bytes);
    }

    fn check(&mut self) -> io::Result<()> {
        if self.outcome.is_none() {
            self.outcome = self.stream.try_outcome();
        }
        let outcome = self.outcome.clone().unwrap_or(Ok(()));
        outcome.map_err(io::Error::other)
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.reset("the other side has closed it");
    }
}

impl AsyncRead for Pipe {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.bytes).poll_read(context, buffer))?;
        if buffer.filled().len() == before {
            self.check()?;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.bytes).poll_write(context, bytes));
        Poll::Ready(written.map_err(|error| self.check().err().unwrap_or(error)))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.bytes).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.bytes).poll_shutdown(context)
    }
}

impl Connection for Pipe {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}
