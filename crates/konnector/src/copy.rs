//! What bound objects and related Secrets have in common.
//!
//! A source gives the [`Content`] that crosses, which is compared with a copy for its [`Currency`].
//! A [`Writer`] then creates, updates or adopts the copy, each only on the state that was planned on.

mod content;
mod fields;
mod sent;
mod write;

pub use content::{Content, Currency};
pub use sent::sent_part;
pub use write::{Writer, is_server_error, refusal};
