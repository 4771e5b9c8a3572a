//! What is said to and by the agent in a development instance. It has no I/O.
//!
//! The routes and their fields are those of faros, so that its Templates work unchanged. A field that
//! only kbind has says so.

pub mod exec;
mod reload;
mod sync;

use sha2::{Digest, Sha256};

pub use self::reload::{Rule, Strategy};
pub use self::sync::{Encoding, File, MAX_SYNC_BYTES, Mirror, Restart, Sync, Synced};

/// The port of every route but `/exec`.
pub const CONTROL_PORT: u16 = 7070;
pub const EXEC_PORT: u16 = 7071;
/// On loopback, in the container that runs the developer's program.
pub const SUPERVISOR_PORT: u16 = 7072;
/// On loopback, in the container that runs commands.
pub const EXECUTOR_PORT: u16 = 7073;

/// Carries the instance's control token.
pub const TOKEN_HEADER: &str = "x-sandbox-control-token";
/// On an answer of `/logs`: what to give as `?after=` to wait for the lines that follow. kbind's own.
pub const CURSOR_HEADER: &str = "kbind-log-cursor";

/// The agent's environment.
pub mod env {
    /// The developer's program sees no variable that begins with this.
    pub const PREFIX: &str = "FAROS_DEV_";
    pub const WORKDIR: &str = "FAROS_DEV_WORKDIR";
    pub const START_COMMAND: &str = "FAROS_DEV_START_COMMAND";
    pub const PORT: &str = "FAROS_DEV_PORT";
    pub const RELOAD_STRATEGY: &str = "FAROS_DEV_RELOAD_STRATEGY";
    pub const RELOAD_RULES: &str = "FAROS_DEV_RELOAD_RULES";
    pub const CONTROL_TOKEN: &str = "FAROS_DEV_CONTROL_TOKEN";
    pub const STATE_DIR: &str = "FAROS_DEV_STATE_DIR";
}

/// The SHA-256 in hex of `parts`, with a NUL after each. That of a source tree has the path and the
/// content of each file, in the order of the paths.
pub fn digest(parts: impl IntoIterator<Item: AsRef<[u8]>>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part);
        hash.update([0]);
    }
    hex::encode(hash.finalize())
}

/// A digest without its optional prefix.
pub fn bare(digest: &str) -> &str {
    digest.strip_prefix("sha256:").unwrap_or(digest)
}
