//! What runs for each Connection, and what is known of its provider.
//!
//! A Connection's [`secret`] becomes a client, and a [`probe`] says which cluster answers it. Only
//! for the pinned cluster is there a [`ProviderClient`], with its [`heartbeat`], [`lineage`],
//! [`claims`], [`notice`] and [`exports`]. A [`session`] holds all that, and sums it up as a [`ConnectionState`].
//! A Connection with a [`gateway`] has its secret written by the renewal of its [`token`].
//! Each part leaves a mark when it learns something.

mod claims;
mod client;
mod exports;
mod gateway;
mod heartbeat;
mod lineage;
mod notice;
pub mod openapi;
mod probe;
mod secret;
mod session;
mod state;
mod token;
pub mod tunnel_tokens;

pub use claims::{Claims, Listing, Mapped};
pub use client::ProviderClient;
pub use exports::Offer;
pub use heartbeat::{Beat, Heartbeat, Report};
pub use probe::own_identity;
pub use session::Session;
pub use state::ConnectionState;
