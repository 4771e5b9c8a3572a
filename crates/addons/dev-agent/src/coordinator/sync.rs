//! One sync: all of it is checked, then the files change, then the reload commands run, and then the
//! program is restarted.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kbind_dev::{Encoding, File, Restart, Rule, Sync, Synced, bare};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::task::block_in_place;
use tokio::time::Instant;

use super::Coordinator;
use super::files::{MANIFEST, clean, folders};
use crate::http::{Result, ask, bad, conflict};
use crate::supervisor::{self, Reload, Status};

/// For all commands of one sync.
const RELOAD_DEADLINE: Duration = Duration::from_mins(5);
/// In the state: the paths that have come from a developer's folder.
const MIRRORED: &str = "mirrored.json";
const NEVER_MANAGED: [&str; 3] = [".git", "node_modules", ".assistant-snapshots"];
/// Where no rule is declared, a change of one of these restarts the program.
const STARTUP_FILES: &str = "package.json package-lock.json npm-shrinkwrap.json yarn.lock \
    pnpm-lock.yaml bun.lock bun.lockb server.js vite.config.*";

/// The content of each file, by its path.
pub type Tree = BTreeMap<String, Vec<u8>>;

/// Until the first authoritative sync, its revision is 0.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Manifest {
    pub source_revision: u64,
    pub source_digest: String,
    files: BTreeSet<String>,
    pending_reload_commands: Vec<String>,
    /// See [`Synced::workspace_id`].
    #[serde(rename = "workspaceID", skip_serializing_if = "Option::is_none")]
    workspace_id: Option<String>,
}

impl Manifest {
    /// Adds the revision and the digest to an answer, if there are any.
    pub fn sign(&self, answer: &mut Value) {
        if self.source_revision > 0 {
            answer["sourceRevision"] = self.source_revision.into();
            answer["sourceDigest"] = self.source_digest.as_str().into();
        }
    }

    pub fn is(&self, revision: u64, digest: &str) -> bool {
        self.source_revision == revision
            && bare(&self.source_digest).eq_ignore_ascii_case(bare(digest))
    }
}

pub fn digest(tree: &Tree) -> String {
    kbind_dev::digest(
        tree.iter()
            .flat_map(|(path, content)| [path.as_bytes(), content]),
    )
}

pub fn tree_of(files: Vec<File>) -> Result<Tree> {
    let mut tree = Tree::new();
    for file in files {
        let path = clean(&file.path)?;
        let content = match file.encoding {
            None => Ok(file.content.into_bytes()),
            Some(Encoding::Base64) => BASE64_STANDARD.decode(file.content),
        };
        let content = content.map_err(|_| bad(format!("the content of {path} is not base64")))?;
        if tree.insert(path.clone(), content).is_some() {
            return Err(bad(format!("{path} is given twice")));
        }
    }
    Ok(tree)
}

/// What is asked of the workspace, with clean paths.
#[derive(Default)]
pub struct Change {
    pub files: Tree,
    pub deleted: BTreeSet<String>,
    pub restart: Restart,
    /// The revision and the digest, if `files` is the whole tree.
    pub source: Option<(u64, String)>,
}

impl Coordinator {
    /// The developer's program can write this file, so its paths are checked like a request's.
    pub(super) fn manifest(&self) -> Manifest {
        let mut manifest: Manifest = self.workspace.load(MANIFEST).unwrap_or_default();
        manifest
            .files
            .retain(|path| clean(path).is_ok_and(|it| it == *path));
        manifest
    }

    /// The files of `manifest` as they are now.
    pub(super) fn managed(&self, manifest: &Manifest) -> Tree {
        let paths = manifest.files.iter();
        paths
            .filter_map(|path| Some((path.clone(), self.workspace.read(path)?)))
            .collect()
    }

    /// The manifest, while the files match it and no command is pending.
    pub(super) fn settled(&self) -> Option<Manifest> {
        Some(self.manifest()).filter(|it| {
            it.source_revision > 0
                && it.pending_reload_commands.is_empty()
                && it.is(it.source_revision, &digest(&self.managed(it)))
        })
    }

    /// The caller holds the turn, here and for [`Self::apply`].
    pub(super) async fn sync(&self, request: Sync) -> Result<Synced> {
        let source = match (request.source_revision, request.source_digest) {
            (None, None) => None,
            (Some(revision @ 1..), Some(digest)) => Some((revision, digest)),
            _ => {
                return Err(bad(
                    "give both a sourceRevision from 1 on and a sourceDigest, or neither",
                ));
            }
        };
        let deleted = request.delete_paths.iter().map(|path| clean(path));
        let mut change = Change {
            deleted: deleted.collect::<Result<_>>()?,
            files: tree_of(request.files)?,
            restart: request.restart,
            source,
        };
        let Some(mirror) = request.mirror else {
            return self.apply(change).await;
        };
        let mut mirrored: BTreeSet<String> = self.state.load(MIRRORED).unwrap_or_default();
        if let Some(paths) = mirror.paths {
            let paths = paths
                .iter()
                .map(|it| clean(it))
                .collect::<Result<BTreeSet<_>>>()?;
            let is_file =
                |path: &&String| self.workspace.metadata(path).is_none_or(|it| !it.is_dir());
            let mut present = mirrored
                .iter()
                .filter(|it| self.workspace.metadata(it).is_some());
            if let Some(file) = present
                .next()
                .filter(|_| !mirror.replace && mirrored.is_disjoint(&paths))
            {
                return Err(conflict(format!(
                    "this folder has none of the files that were sent before, such as {file}; if it is the right one, pass --replace to delete those"
                )));
            }
            change
                .deleted
                .extend(mirrored.difference(&paths).filter(is_file).cloned());
        }
        mirrored.retain(|path| !change.deleted.contains(path));
        mirrored.extend(change.files.keys().cloned());
        let mut synced = self.apply(change).await?;
        self.state.save(MIRRORED, &mirrored)?;
        let mut manifest = self.manifest();
        let new = || kbind_dev::digest([format!("{:?}", SystemTime::now())]);
        synced.workspace_id = Some(manifest.workspace_id.get_or_insert_with(new).clone());
        self.workspace.save(MANIFEST, &manifest)?;
        Ok(synced)
    }

    pub(super) async fn apply(&self, mut change: Change) -> Result<Synced> {
        let mut manifest = self.manifest();
        let is_repeat = block_in_place(|| self.check(&mut change, &manifest))?;
        let mut synced = Synced {
            phase: "Synced".to_owned(),
            source_revision: change.source.as_ref().map(|it| it.0),
            source_digest: change.source.as_ref().map(|it| it.1.clone()),
            ..Synced::default()
        };
        if is_repeat {
            return Ok(synced);
        }
        let mut is_down = false;
        if change.restart != Restart::None {
            is_down = !ask::<Status>(self.supervisor, supervisor::STATUS, &())
                .await?
                .running;
        }
        let needs_restart = block_in_place(|| self.write(&change, &mut manifest, &mut synced))?;
        if change.restart == Restart::None {
            return Ok(synced);
        }
        synced.reload_error = self.reload(&mut manifest, &mut synced.reload_runs).await?;
        if change.source.is_some() && !synced.reload_runs.is_empty() {
            // A command such as `npm install` rewrites files, and the revision says what they hold.
            for (path, content) in &change.files {
                if !self.workspace.has(path, content) {
                    self.workspace.write(path, content)?;
                }
            }
        }
        synced.restarted = synced.reload_error.is_none()
            && (change.restart == Restart::Always || is_down || needs_restart);
        if synced.restarted {
            let () = ask(self.supervisor, supervisor::RESTART, &()).await?;
        }
        Ok(synced)
    }

    /// Refuses what cannot be done whole, and says whether it has been done already.
    fn check(&self, change: &mut Change, manifest: &Manifest) -> Result<bool> {
        if let Some((revision, given)) = &change.source {
            for (path, content) in &change.files {
                if path.split('/').any(|name| NEVER_MANAGED.contains(&name)) {
                    return Err(bad(format!("{path} is in a folder that no revision holds")));
                } else if content.contains(&0) || str::from_utf8(content).is_err() {
                    return Err(bad(format!(
                        "{path} is not text, and a revision holds only that"
                    )));
                }
            }
            let (actual, current) = (digest(&change.files), manifest.source_revision);
            if !actual.eq_ignore_ascii_case(bare(given)) {
                return Err(conflict(format!(
                    "sourceDigest is not that of the files, which is {actual}"
                )));
            } else if *revision <= current && !manifest.is(*revision, given) {
                return Err(conflict(format!(
                    "the workspace is at revision {current}; give a later one"
                )));
            } else if *revision == current && self.settled().is_some() {
                return Ok(true);
            }
            change.deleted.extend(manifest.files.iter().cloned());
        }
        change
            .deleted
            .retain(|path| !change.files.contains_key(path));
        self.workspace
            .refuse_links(change.deleted.iter().flat_map(|path| folders(path)))?;
        for path in change.files.keys() {
            if let Some(file) = folders(path).find(|it| change.files.contains_key(*it)) {
                return Err(bad(format!(
                    "{file} is given both as a file and as a folder"
                )));
            }
            self.workspace.check_writable(path, &change.deleted)?;
        }
        Ok(false)
    }

    /// Changes the files, and says whether that calls for a restart.
    fn write(&self, change: &Change, manifest: &mut Manifest, synced: &mut Synced) -> Result<bool> {
        let (workspace, before) = (&self.workspace, manifest.clone());
        let is_cleared = |path: &str| folders(path).any(|it| change.deleted.contains(it));
        let differs = |(path, content): &(&String, &Vec<u8>)| {
            is_cleared(path) || !workspace.has(path, content)
        };
        synced.changed = change
            .files
            .iter()
            .filter(differs)
            .map(|(path, _)| path.clone())
            .collect();
        synced.deleted = change
            .deleted
            .iter()
            .filter(|it| workspace.metadata(it).is_some())
            .cloned()
            .collect();
        let touched: Vec<_> = synced
            .changed
            .iter()
            .chain(&synced.deleted)
            .map(String::as_str)
            .collect();

        let mut due = Vec::new();
        for rule in &self.rules {
            let is_due =
                before.pending_reload_commands.contains(&rule.command) || rule.fires_for(&touched);
            if is_due && !due.contains(&rule.command) {
                due.push(rule.command.clone());
            }
        }
        // Noted first: if the writes fail halfway, the next sync finds these files unchanged.
        manifest.pending_reload_commands = due;
        if *manifest != before {
            workspace.save(MANIFEST, manifest)?;
        }
        for path in &synced.deleted {
            workspace.delete(path)?;
        }
        for path in &synced.changed {
            workspace.write(path, &change.files[path])?;
        }
        if let Some((revision, digest)) = change.source.clone() {
            (manifest.source_revision, manifest.source_digest) = (revision, digest);
            manifest.files = change.files.keys().cloned().collect();
            workspace.save(MANIFEST, manifest)?;
        }
        let startup = Rule {
            paths: STARTUP_FILES
                .split_whitespace()
                .map(str::to_owned)
                .collect(),
            command: String::new(),
        };
        Ok(!manifest.pending_reload_commands.is_empty()
            || (self.rules.is_empty() && startup.fires_for(&touched)))
    }

    /// Runs the pending commands until one fails, and gives why. That one and the rest stay pending.
    async fn reload(
        &self,
        manifest: &mut Manifest,
        runs: &mut Vec<String>,
    ) -> Result<Option<String>> {
        let deadline = Instant::now() + RELOAD_DEADLINE;
        while let Some(command) = manifest.pending_reload_commands.first().cloned() {
            runs.push(command.clone());
            let reload = Reload {
                command,
                within: deadline - Instant::now(),
            };
            if let Some(error) = ask(self.supervisor, supervisor::RELOAD, &reload).await? {
                return Ok(Some(error));
            }
            manifest.pending_reload_commands.remove(0);
            self.workspace.save(MANIFEST, manifest)?;
        }
        Ok(None)
    }
}
