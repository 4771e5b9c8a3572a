//! Commands on a consumer cluster. They edit specs and annotations, and read the konnector's status.

mod bind;
mod bindings;
mod credentials;
mod konnector;
mod pause;
mod rbac;
mod recover;
pub mod services;
pub mod status;
mod unbind;
mod uninstall;
mod unready;
mod upgrade;

pub use bind::Bind;
pub use bindings::{Bound, Readiness, Setup};
pub use credentials::{ensure_may_write, ensure_same_provider, stored_kubeconfig};
pub use konnector::{Connect, Konnector};
pub use pause::Pause;
pub use rbac::Rbac;
pub use recover::{Prune, Recover};
pub use status::Status;
pub use unbind::Unbind;
pub use uninstall::Uninstall;
pub use upgrade::Upgrade;

pub const SEE_CHECK: &str =
    "`kbind status` shows how far it is, and `kbind check` looks for the cause.";
