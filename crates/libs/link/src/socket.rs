//! What a stream is joined to at each end.

use std::io;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio::net::TcpStream;

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin + 'static {
    /// Has the peer see a reset, and not an orderly end, when this is dropped.
    fn abort(&self) {}

    /// Takes that back.
    fn spare(&self) {}

    /// Why it has broken, for a socket that is not being read.
    fn error(&self) -> Option<io::Error> {
        None
    }
}

impl Socket for DuplexStream {}

impl Socket for TcpStream {
    fn abort(&self) {
        // It fails only on a socket that has broken already.
        let _ = self.set_zero_linger();
    }

    fn spare(&self) {
        let _ = SockRef::from(self).set_linger(None);
    }

    fn error(&self) -> Option<io::Error> {
        self.take_error().unwrap_or_else(Some)
    }
}

/// Has a socket send small writes at once, and notice within a minute that its peer has vanished.
pub fn prepare(socket: &TcpStream) -> io::Result<()> {
    let probes = TcpKeepalive::new()
        .with_time(Duration::from_secs(15))
        .with_interval(Duration::from_secs(5));
    socket.set_nodelay(true)?;
    SockRef::from(socket).set_tcp_keepalive(&probes)
}
