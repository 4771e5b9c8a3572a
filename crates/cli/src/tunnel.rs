//! `port-forward`, `logs`, `call` and `exec`: a person's use of the provider's tunnel.
//!
//! The gateway says where the [`target`] lives, and gives the token of a [`session`].

mod call;
mod exec;
mod logs;
mod port_forward;
mod session;
mod target;
mod verbs;

pub use call::Call;
pub use exec::Exec;
pub use logs::{Logs, last_lines};
pub use port_forward::PortForward;
pub use target::Target;
pub use verbs::Verbs;
