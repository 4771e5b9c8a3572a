//! Learns how many streams the server allows on a connection, from the SETTINGS frame with which
//! every HTTP/2 server begins (RFC 9113, sections 3.4 and 6.5). hyper's pooled client does not tell.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// kube-apiserver's default, and the least that the standard recommends.
const USUAL: usize = 100;
/// A connection that breaks takes all of its watches with it.
const MOST: usize = 1000;
/// A frame's header and more settings than are defined.
const OPENING: usize = 9 + 6 * 32;
const SETTINGS: u8 = 4;
const MAX_CONCURRENT_STREAMS: [u8; 2] = [0, 3];

/// What the latest connection was told.
#[derive(Clone)]
pub struct Limit(Arc<AtomicUsize>);

impl Default for Limit {
    fn default() -> Self {
        Self(Arc::new(USUAL.into()))
    }
}

impl Limit {
    pub fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub fn learn_from<T>(self, stream: T) -> Overheard<T> {
        Overheard {
            stream,
            opening: Vec::new(),
            limit: self,
        }
    }
}

/// `None` while the bytes do not say, which those of HTTP/1.1 never do.
fn announced(opening: &[u8]) -> Option<usize> {
    let [0, high, low, SETTINGS, _, 0, 0, 0, 0, ref rest @ ..] = *opening else {
        return None;
    };
    let (settings, _) = rest
        .get(..u16::from_be_bytes([high, low]).into())?
        .as_chunks::<6>();
    let mut settings = settings.iter();
    let [_, _, value @ ..] = settings.rfind(|setting| setting[..2] == MAX_CONCURRENT_STREAMS)?;
    let streams = usize::try_from(u32::from_be_bytes(*value)).ok()?;
    Some(streams.clamp(1, MOST))
}

/// A connection whose first bytes are read twice.
pub struct Overheard<T> {
    stream: T,
    opening: Vec<u8>,
    limit: Limit,
}

impl<T: AsyncRead + Unpin> AsyncRead for Overheard<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (start, room) = (buffer.filled().len(), OPENING - self.opening.len());
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        if room > 0 {
            self.opening
                .extend(buffer.filled()[start..].iter().take(room));
            if let Some(streams) = announced(&self.opening) {
                self.limit.0.store(streams, Ordering::Relaxed);
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Overheard<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

impl<T: Connection> Connection for Overheard<TokioIo<T>> {
    fn connected(&self) -> Connected {
        self.stream.inner().connected()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_settings_frame_gives_a_limit() {
        let frame = |streams: u32| {
            let start = [0, 0, 12, SETTINGS, 0, 0, 0, 0, 0, 0, 5, 0, 16, 0, 0, 0, 3];
            [&start[..], &streams.to_be_bytes()].concat()
        };
        for (sent, used) in [(250, 250), (0, 1), (u32::MAX, MOST)] {
            assert_eq!(announced(&frame(sent)), Some(used));
        }
        assert_eq!(announced(&frame(250)[..20]), None);
        assert_eq!(announced(b"HTTP/1.1 200 OK\r\n\r\n"), None);
    }
}
