//! Taking the next connection from a listener.

use std::net::IpAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};

use crate::metrics;

/// Gives the socket, set up to be carried, and the address that it comes from.
pub async fn next(listener: &TcpListener) -> (TcpStream, IpAddr) {
    loop {
        match listener.accept().await {
            Ok((socket, peer)) => {
                // This fails only if the peer has gone, which the first read shows too.
                let _ = kbind_link::prepare(&socket);
                return (socket, peer.ip().to_canonical());
            }
            // Most likely the process has no file descriptor left.
            Err(error) => {
                metrics::failed(
                    metrics::Cause::Limit,
                    &format!("cannot accept a connection: {error}"),
                );
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }
}
