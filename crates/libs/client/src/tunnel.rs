//! Reaching a provider's tunnel server.
//!
//! An [`Endpoint`] dials one link, and a [`Pool`] keeps links ready through restarts and renewals.
//! [`api_server`] leads a Kubernetes client through the tunnel.

pub mod api_server;
mod endpoint;
mod pool;

pub use self::endpoint::{Endpoint, lines};
pub use self::pool::{Pool, PoolOptions, Slot};
