//! Connections. A Secret becomes a client, and a [`probe`] says which cluster answers it. Only for
//! the pinned one is there a [`ProviderClient`], with its [`heartbeat`], [`lineage`], [`claims`], exports and
//! [`mirror`]. A [`session`] holds all that, and gives each reconcile a [`ConnectionState`]; [`report`] writes it
//! back.

mod claims;
mod client;
pub mod events;
mod heartbeat;
mod lineage;
mod mirror;
mod probe;
mod report;
mod secret;
mod session;

pub use client::{Mapped, ProviderClient};
pub use probe::own_identity;
pub use report::reconcile;
pub use secret::reconcile_secret_finalizers;
pub use session::{ConnectionState, Sessions};
