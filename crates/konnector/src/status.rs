//! The status of bindings and Connections, as pure functions of the snapshot.

mod binding;
mod connection;

pub use binding::of_binding;
pub use connection::of_connection;
