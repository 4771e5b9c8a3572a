//! A *link* carries many byte *streams* over one WebSocket. It knows nothing of Kubernetes.
//!
//! The [`websocket`] handshake gives a [`Link`] and its [`Driver`], which is one task that owns every
//! socket. It reads whichever sockets have bytes into one message of [`frame`]s, and writes the
//! frames that it receives straight to their sockets. So an idle stream has no buffer, and many
//! small writes share one system call. A stream sends only what its [`window`] allows, so one that
//! stalls holds up no other, and what waits for a stalled socket counts against a [`Budget`].

mod budget;
mod driver;
mod frame;
mod handle;
mod pipe;
mod socket;
mod stream;
mod streams;
#[cfg(test)]
mod tests;
pub mod websocket;
mod window;

pub use budget::Budget;
pub use driver::Driver;
pub use handle::{Error, Event, Incoming, Link, Stream};
pub use pipe::Pipe;
pub use socket::{Socket, prepare};
