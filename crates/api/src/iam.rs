//! `iam.kbind.io`: who holds credentials for what, and the namespaces that they ask for.

mod claim;
pub mod clusters;
pub mod expiry;
mod grant;
pub mod holders;
mod identity;
mod notice;
pub mod offboarding;
pub mod reissue;
pub mod released;
pub mod retained;
mod terms;
#[cfg(test)]
mod tests;

pub use claim::{NamespaceClaim, NamespaceClaimSpec, NamespaceClaimStatus};
pub use grant::{Grant, GrantSpec, GrantStatus, Rotation, Scope};
pub use identity::Identity;
pub use notice::Notice;
pub use terms::{Reach, Terms};
