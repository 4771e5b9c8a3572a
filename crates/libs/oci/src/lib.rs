//! Downloads from [registries](Registry) and [web servers](Web), and the archives that they hold.
//!
//! What has a digest is downloaded once and kept in a [`Store`]. An archive is unpacked into
//! [`Files`] in memory, so nothing in it can reach a path on the disk.

mod archive;
mod failure;
mod files;
mod login;
mod reference;
mod registry;
mod scratch;
mod store;
mod web;

pub use failure::{Cause, Failure};
pub use files::{Files, MAX_BYTES};
pub use login::{Login, Logins};
pub use reference::Reference;
pub use registry::{Descriptor, Image, Manifest, Registry};
pub use scratch::Scratch;
use sha2::{Digest, Sha256};
pub use store::Store;
pub use web::{Web, shown};

/// Why something cannot be had. It never holds a credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

pub type Result<T> = std::result::Result<T, Error>;

/// The digest of `bytes`, as `sha256:<hex>`.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

/// Requires that the download `what` has the digest `expected`.
pub fn verify(what: &str, bytes: &[u8], expected: &str) -> Result<()> {
    let actual = digest(bytes);
    if actual.eq_ignore_ascii_case(expected) {
        return Ok(());
    }
    Err(Error(format!(
        "{what} has the digest {actual}, and not {expected}"
    )))
}
