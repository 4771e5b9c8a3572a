//! The files of a project that are one component's, and their changes.
//!
//! It looks again and again, which unlike notifications works on every file system, and takes no
//! watch for each of the folders that are ignored.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ignore::WalkBuilder;
use kbind_api::catalog::Source;
use kbind_dev::{Encoding, File};
use tokio::time::{Instant, sleep};

use super::within;
use crate::failure::{Failure, Result};
use crate::screen;

const MAX_FILES: usize = 50_000;
const MAX_FILE_BYTES: u64 = 8 << 20;
const NEVER_SENT: [&str; 3] = [".git", "node_modules", ".faros-workspace-manifest.json"];
/// Between two looks, unless a look takes so long that it would keep a core busy.
const PAUSE: Duration = Duration::from_millis(150);
/// An editor may save in several steps.
const SETTLING: Duration = Duration::from_millis(30);

/// The size of each file and the time of its last change, which no copy preserves, by its path within
/// the component.
pub type Snapshot = BTreeMap<String, (u64, i64, i64)>;

pub struct Folder {
    root: PathBuf,
    source: Source,
    /// What has been said of files that are not sent.
    warned: BTreeSet<String>,
}

fn unreadable(path: &Path, error: &dyn std::fmt::Display) -> Failure {
    Failure::new(format!("cannot read {}: {error}", path.display()))
}

/// Refuses a folder that is no project.
pub fn check(root: &Path) -> Result<()> {
    let whole = fs::read_dir(root).and_then(|_| root.canonicalize());
    let whole = whole.map_err(|error| unreadable(root, &error))?;
    let home = dirs::home_dir().and_then(|it| it.canonicalize().ok());
    if home.is_some_and(|home| home.starts_with(&whole)) {
        return Err(Failure::new(format!(
            "{} holds your home folder, whose keys would be sent too",
            whole.display()
        ))
        .next("Run this in the project's own folder."));
    }
    Ok(())
}

/// The files, and a sentence for each that cannot be sent.
fn walk(root: &Path, source: &Source) -> Result<(Snapshot, Vec<String>)> {
    // A folder that has gone must not be taken for one whose files were all deleted.
    let root = root
        .canonicalize()
        .map_err(|error| unreadable(root, &error))?;
    let in_repository = root.ancestors().any(|it| it.join(".git").exists());
    let own = root.join(&source.workspace_path);
    let walk = WalkBuilder::new(&root)
        .hidden(false)
        .ignore(false)
        .require_git(in_repository)
        .parents(in_repository)
        .filter_entry(move |it| {
            !NEVER_SENT.iter().any(|name| it.file_name() == *name)
                && (it.path().starts_with(&own) || own.starts_with(it.path()))
        })
        .build();
    let (mut files, mut skipped) = (Snapshot::new(), Vec::new());
    for entry in walk {
        let (metadata, entry) = match entry.and_then(|it| Ok((it.metadata()?, it))) {
            Err(error)
                if error
                    .io_error()
                    .is_some_and(|it| it.kind() == ErrorKind::NotFound) =>
            {
                continue;
            }
            found => found.map_err(|error| {
                unreadable(&root, &error)
                    .next("Name it in .gitignore if the program does not need it.")
            })?,
        };
        if metadata.is_dir() {
            // The rules after a byte that is no UTF-8 would be dropped, and what they hide be sent.
            let rules = entry.path().join(".gitignore");
            match fs::read_to_string(&rules) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(unreadable(&rules, &error).next("Save it as UTF-8."));
                }
                _ => continue,
            }
        }
        let path = entry.path().strip_prefix(&root).unwrap_or(entry.path());
        let why = match path.to_str().filter(|it| !it.contains('\\')) {
            None => "its name is no UTF-8, or has a backslash",
            _ if !metadata.is_file() => "it is a symbolic link, or no ordinary file",
            _ if metadata.len() > MAX_FILE_BYTES => "it is larger than 8 MiB",
            Some(path) => {
                let stamp = (metadata.len(), metadata.ctime(), metadata.ctime_nsec());
                files.extend(within(source, path).map(|path| (path.to_owned(), stamp)));
                if files.len() > MAX_FILES {
                    return Err(Failure::new(format!(
                        "{} has more than 50,000 files",
                        root.display()
                    ))
                    .next("Name what the program does not need in .gitignore."));
                }
                continue;
            }
        };
        skipped.push(format!("{} is not sent: {why}", path.display()));
    }
    if files.is_empty() {
        skipped.push(format!(
            "{} has no file yet for the component {}",
            root.join(&source.workspace_path)
                .components()
                .as_path()
                .display(),
            source.name
        ));
    }
    Ok((files, skipped))
}

impl Folder {
    pub fn new(root: &Path, source: &Source) -> Self {
        Self {
            root: root.to_owned(),
            source: source.clone(),
            warned: BTreeSet::new(),
        }
    }

    pub async fn scan(&mut self) -> Result<Snapshot> {
        let (root, source) = (self.root.clone(), self.source.clone());
        let walked = tokio::task::spawn_blocking(move || walk(&root, &source)).await;
        let (files, skipped) = walked.map_err(|error| unreadable(&self.root, &error))??;
        for sentence in skipped {
            if self.warned.insert(sentence.clone()) {
                screen::warn(&sentence);
            }
        }
        Ok(files)
    }

    /// Waits until the files differ from `known`, or until the deadline.
    pub async fn next_change(&mut self, known: &Snapshot, deadline: Instant) -> Result<Snapshot> {
        loop {
            let began = Instant::now();
            if self.scan().await? != *known || deadline <= began {
                sleep(SETTLING).await;
                return self.scan().await;
            }
            sleep(PAUSE.max(began.elapsed() * 3)).await;
        }
    }

    /// There is none if it has gone or outgrown the limit meanwhile, which the next scan shows.
    pub fn read(&self, name: &str) -> Result<Option<File>> {
        let path = self.root.join(&self.source.workspace_path).join(name);
        let mut bytes = Vec::new();
        match fs::File::open(&path).and_then(|it| {
            io::Read::read_to_end(&mut io::Read::take(it, MAX_FILE_BYTES + 1), &mut bytes)
        }) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(unreadable(&path, &error));
            }
            Ok(count) if count as u64 <= MAX_FILE_BYTES => {}
            _ => return Ok(None),
        }
        // Whatever a file holds, base64 has a known size in JSON.
        let (content, encoding) = (BASE64_STANDARD.encode(bytes), Some(Encoding::Base64));
        Ok(Some(File {
            path: name.to_owned(),
            content,
            encoding,
        }))
    }
}
