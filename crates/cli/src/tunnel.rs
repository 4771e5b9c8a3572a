//! `port-forward` and `logs`: a person's use of the provider's tunnel.
//!
//! The gateway says where the [`target`] lives, and gives the token of a [`session`].

mod logs;
mod port_forward;
mod session;
mod target;

pub use logs::{Logs, last_lines};
pub use port_forward::PortForward;
