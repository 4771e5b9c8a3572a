//! Talking to Kubernetes API servers.
//!
//! A [`kubeconfig`] becomes a client through [`connect`]. An [`Api`] makes the calls on one
//! resource, and [`watch`] turns a collection into a series of events. Both read into any type,
//! such as the compact [`Object`]. Every call that fails gives a [`Failure`], whose [`Class`] says
//! what to do next. A [`tunnel`] leads to a provider's Services, and may lead to its API server.

mod api;
pub mod backoff;
mod connect;
pub mod discovery;
pub mod failure;
mod item;
mod key;
pub mod kubeconfig;
pub mod metrics;
pub mod object;
pub mod owners;
mod path;
pub mod proxy;
pub mod rest;
pub mod tunnel;
pub mod untrusted;
pub mod watch;

pub use api::{Api, Precondition, Write};
pub use connect::{Token, connect, connect_with, impersonating, retrying, was_not_taken};
pub use failure::{Class, Failure};
pub use item::{Item, Target};
pub use key::Key;
pub use object::Object;
pub use path::ConnectError;
