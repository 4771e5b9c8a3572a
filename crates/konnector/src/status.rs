//! The status of bindings and Connections, worked out from the snapshot without any call.

mod binding;
mod connection;
mod notice;
mod services;

pub use binding::of_binding;
pub use connection::of_connection;
pub use services::without_agent;
