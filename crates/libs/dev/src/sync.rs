//! `POST /sync`.

use serde::{Deserialize, Serialize};

pub const MAX_SYNC_BYTES: usize = 16 << 20;

/// With a revision and a digest it is authoritative: `files` is then the whole tree.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Sync {
    pub files: Vec<File>,
    pub delete_paths: Vec<String>,
    pub restart: Restart,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_revision: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_digest: Option<String>,
    /// kbind's own: the files come from a folder that the workspace follows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirror: Option<Mirror>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Mirror {
    /// All paths of the folder. Files that came from it earlier, and that it now lacks, are deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paths: Option<Vec<String>>,
    /// Whether that may delete every one of them, which is what a wrong folder would do.
    pub replace: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct File {
    pub path: String,
    #[serde(default)]
    pub content: String,
    /// kbind's own, for a file that is not text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encoding: Option<Encoding>,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    Base64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Restart {
    Always,
    /// If the process is down, or a reload rule has fired.
    Auto,
    /// No reload command runs either.
    #[default]
    #[serde(other)]
    None,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Synced {
    pub phase: String,
    pub changed: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deleted: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reload_runs: Vec<String>,
    pub restarted: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reload_error: Option<String>,
    /// kbind's own, for a mirror. It changes when the workspace has been replaced by an empty one.
    #[serde(rename = "workspaceID", skip_serializing_if = "Option::is_none")]
    pub workspace_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_revision: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_digest: Option<String>,
}
