//! `/workspace/<operation>`: reading the workspace, and changing it by compare and swap.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Query, State};
use axum::routing::{MethodRouter, post};
use axum::{Json, Router};
use cap_std::fs::MetadataExt;
use kbind_dev::{File, Restart};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::files::{clean, folders};
use super::sync::{Change, Manifest, Tree, digest, tree_of};
use super::{Coordinator, Shared};
use crate::http::{self, Result, bad, conflict, detached, missing, too_large};

const MAX_FILES: usize = 512;
const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_REQUEST_BYTES: usize = 8 << 20;

pub fn routes() -> Router<Arc<Coordinator>> {
    let by_query =
        async |State(it): Shared, Query(request)| it.list(&request).map(|answer| it.signed(answer));
    let unknown =
        async || missing("the operations are seed, list, read, mutate, diff and checkpoint");
    Router::new()
        .route("/seed", operation(Coordinator::seed))
        .route(
            "/list",
            operation(async |it, request| it.list(&request)).get(by_query),
        )
        .route("/read", operation(async |it, request| it.read(&request)))
        .route("/mutate", operation(Coordinator::mutate))
        .route("/diff", operation(async |it, request| it.diff(request)))
        .route("/checkpoint", operation(Coordinator::checkpoint))
        .fallback(unknown)
}

/// Each takes its turn, and its answer says what the workspace then holds.
fn operation<T: DeserializeOwned + Send + 'static, F: Future<Output = Result<Value>> + Send>(
    work: impl Fn(Arc<Coordinator>, T) -> F + Clone + Send + Sync + 'static,
) -> MethodRouter<Arc<Coordinator>> {
    post(async move |State(coordinator): Shared, body: Body| {
        let request = http::read(body, MAX_REQUEST_BYTES).await?;
        detached(async move {
            let _turn = coordinator.turn.lock().await;
            Ok(coordinator.signed(work(coordinator.clone(), request).await?))
        })
        .await
    })
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Seed {
    files: Vec<File>,
    restart: Restart,
    source_revision: Option<u64>,
    source_digest: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct List {
    path: String,
    recursive: bool,
    max_entries: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Read {
    paths: Vec<String>,
    max_bytes: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Mutate {
    expected_revision: u64,
    expected_digest: String,
    operations: Vec<Edit>,
    #[serde(default)]
    restart: Restart,
}

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "lowercase", deny_unknown_fields)]
enum Edit {
    Write {
        path: String,
        #[serde(default)]
        content: String,
    },
    Delete {
        path: String,
        #[serde(default, rename = "content")]
        _content: String,
    },
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Diff {
    #[serde(rename = "checkpointID")]
    checkpoint_id: Option<String>,
    files: Vec<File>,
    delete_paths: Vec<String>,
}

fn check_sizes(sizes: impl IntoIterator<Item = usize>) -> Result<()> {
    let mut sizes = sizes.into_iter().enumerate();
    if sizes.any(|(index, size)| index >= MAX_FILES || size > MAX_FILE_BYTES) {
        return Err(too_large(
            "an operation takes at most 512 files, of 1 MiB each",
        ));
    }
    Ok(())
}

/// Zero stands for the limit.
fn at_most(given: usize, limit: usize) -> usize {
    if given == 0 { limit } else { given.min(limit) }
}

fn file_digest(content: &[u8]) -> String {
    hex::encode(Sha256::digest(content))
}

impl Coordinator {
    fn signed(&self, mut answer: Value) -> Json<Value> {
        self.manifest().sign(&mut answer);
        Json(answer)
    }

    pub(super) fn seeded(&self) -> Result<(Manifest, Tree)> {
        let manifest = self.manifest();
        if manifest.source_revision == 0 {
            return Err(conflict("the workspace has no revision yet; seed it first"));
        }
        let tree = self.managed(&manifest);
        Ok((manifest, tree))
    }

    /// Makes `change` the next revision.
    pub(super) async fn commit(&self, mut change: Change) -> Result<Value> {
        let next = self.manifest().source_revision.saturating_add(1);
        change
            .source
            .get_or_insert_with(|| (next, digest(&change.files)));
        Ok(json!(self.apply(change).await?))
    }

    async fn seed(self: Arc<Self>, request: Seed) -> Result<Value> {
        let files = tree_of(request.files)?;
        check_sizes(files.values().map(Vec::len))?;
        let next = self.manifest().source_revision.saturating_add(1);
        let revision = request.source_revision.filter(|it| *it > 0).unwrap_or(next);
        let given = request.source_digest.filter(|it| !it.is_empty());
        let source = Some((revision, given.unwrap_or_else(|| digest(&files))));
        self.commit(Change {
            files,
            restart: request.restart,
            source,
            ..Change::default()
        })
        .await
    }

    fn list(&self, request: &List) -> Result<Value> {
        let root = match &*request.path {
            "" | "." => ".".to_owned(),
            path => clean(path)?,
        };
        self.workspace
            .refuse_links(folders(&root).chain([&*root]))?;
        if !self.workspace.metadata(&root).is_some_and(|it| it.is_dir()) {
            return Err(missing(format!("the workspace has no folder {root}")));
        }
        let within = |folder: &str| {
            let names = self.workspace.names(folder).into_iter().rev();
            let prefix = if folder == "." {
                String::new()
            } else {
                format!("{folder}/")
            };
            names.map(move |name| format!("{prefix}{name}"))
        };
        let (mut waiting, mut entries) = (within(&root).collect::<Vec<_>>(), Vec::new());
        while entries.len() < at_most(request.max_entries, MAX_FILES)
            && let Some(path) = waiting.pop()
        {
            let Some(found) = self.workspace.metadata(&path) else {
                continue;
            };
            let kind = match found.file_type() {
                it if it.is_dir() => "directory",
                it if it.is_symlink() => "symlink",
                _ => "file",
            };
            if request.recursive && found.is_dir() {
                waiting.extend(within(&path));
            }
            entries.push(json!({"path": path, "type": kind, "size": found.len(), "mode": found.mode() & 0o777}));
        }
        Ok(json!({"path": root, "entries": entries, "truncated": !waiting.is_empty()}))
    }

    fn read(&self, request: &Read) -> Result<Value> {
        check_sizes(request.paths.iter().map(|_| 0))?;
        let (mut room, mut files) = (at_most(request.max_bytes, MAX_REQUEST_BYTES), Vec::new());
        for path in &request.paths {
            let path = clean(path)?;
            self.workspace
                .refuse_links(folders(&path).chain([&*path]))?;
            let found = self
                .workspace
                .metadata(&path)
                .filter(cap_std::fs::Metadata::is_file);
            let size = found
                .ok_or_else(|| missing(format!("the workspace has no file {path}")))?
                .len();
            if size > room.min(MAX_FILE_BYTES) as u64 {
                return Err(too_large(format!(
                    "{path} has {size} bytes, which is more than is left of maxBytes, or than 1 MiB"
                )));
            }
            let content = self
                .workspace
                .read(&path)
                .and_then(|it| String::from_utf8(it).ok());
            let content = content.ok_or_else(|| bad(format!("{path} cannot be read as text")))?;
            room = room.saturating_sub(content.len());
            files.push(json!({"path": path, "bytes": content.len(), "digest": file_digest(content.as_bytes()), "content": content}));
        }
        Ok(json!({"files": files}))
    }

    async fn mutate(self: Arc<Self>, request: Mutate) -> Result<Value> {
        let (manifest, before) = self.seeded()?;
        let revision = manifest.source_revision;
        if !manifest.is(request.expected_revision, &request.expected_digest) {
            return Err(conflict(format!(
                "the workspace is at revision {revision}, with the digest {}",
                manifest.source_digest
            )));
        } else if !manifest.is(revision, &digest(&before)) {
            return Err(conflict(format!(
                "the files have changed since revision {revision}; seed the workspace again"
            )));
        }
        let mut change = Change {
            files: before.clone(),
            restart: request.restart,
            ..Change::default()
        };
        let mut sizes = Vec::new();
        for edit in request.operations {
            match edit {
                Edit::Write { path, content } => {
                    sizes.push(content.len());
                    change.files.insert(clean(&path)?, content.into_bytes());
                }
                Edit::Delete { path, .. } => {
                    let path = clean(&path)?;
                    sizes.push(0);
                    change
                        .files
                        .retain(|it, _| *it != path && !folders(it).any(|it| it == path));
                    change
                        .deleted
                        .extend(self.workspace.metadata(&path).map(|_| path));
                }
            }
        }
        check_sizes(sizes)?;
        if change.files == before && change.deleted.is_empty() {
            return Ok(json!({"phase": "Unchanged", "changed": [], "deleted": []}));
        }
        let mut answer = self.commit(change).await?;
        answer["phase"] = "Mutated".into();
        answer["deleted"] = json!(answer["deleted"].as_array().unwrap_or(&Vec::new()));
        Ok(answer)
    }

    /// From a checkpoint to the workspace, or from the workspace to the given files.
    fn diff(&self, request: Diff) -> Result<Value> {
        let (_, current) = self.seeded()?;
        let (before, after) = if let Some(id) = &request.checkpoint_id {
            (self.checkpointed(id)?, current)
        } else {
            let (given, mut after) = (tree_of(request.files)?, current.clone());
            check_sizes(given.values().map(Vec::len))?;
            for path in &request.delete_paths {
                after.remove(&clean(path)?);
            }
            after.extend(given);
            (current, after)
        };
        let paths: BTreeSet<_> = before.keys().chain(after.keys()).collect();
        let changes = paths.into_iter().filter_map(|path| {
            let sides = [("before", before.get(path)), ("after", after.get(path))];
            let kind = match sides.map(|(_, content)| content) {
                [old, new] if old == new => return None,
                [None, _] => "added",
                [_, None] => "deleted",
                _ => "modified",
            };
            let mut change = json!({"path": path, "kind": kind});
            for (side, content) in sides {
                if let Some(content) = content {
                    change[format!("{side}Digest")] = file_digest(content).into();
                    change[format!("{side}Bytes")] = content.len().into();
                }
            }
            Some(change)
        });
        Ok(json!({"changes": changes.collect::<Vec<_>>()}))
    }
}
