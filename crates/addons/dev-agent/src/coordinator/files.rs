//! The files of one folder. No path leads out of it, whatever the developer's program does meanwhile.

use std::collections::BTreeSet;
use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::http::{Result, bad, conflict};

/// In the workspace: what the last authoritative sync has put there.
pub const MANIFEST: &str = ".faros-workspace-manifest.json";
/// A file's name until it is whole.
const UNFINISHED: &str = ".faros-unfinished";
const MAX_PATH: usize = 1024;
/// No request can have written a larger file.
const MAX_READ: u64 = 32 << 20;

pub struct Files(Dir);

/// A path of a request in its one spelling.
pub fn clean(path: &str) -> Result<String> {
    let given = path.replace('\\', "/");
    let names: Vec<_> = given
        .split('/')
        .filter(|it| !matches!(*it, "" | "."))
        .collect();
    let problem = if names.is_empty() {
        "is empty"
    } else if given.starts_with('/') || names.contains(&"..") {
        "must stay within the workspace: it may not be absolute, or have .. in it"
    } else if names[0] == MANIFEST || names.contains(&UNFINISHED) {
        "is the agent's own"
    } else if given.len() > MAX_PATH
        || given.contains('\0')
        || names.iter().any(|it| it.len() > 255)
    {
        "is too long, or has a NUL in it"
    } else {
        return Ok(names.join("/"));
    };
    Err(bad(format!(
        "the path {:?} {problem}",
        &path[..path.floor_char_boundary(200)]
    )))
}

/// The folders that a path lies in, the outermost first.
pub fn folders(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.match_indices('/').map(|(at, _)| &path[..at])
}

impl Files {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let dir = Dir::open_ambient_dir(folder, cap_std::ambient_authority());
        dir.map(Self)
            .map_err(|error| io::Error::other(format!("{}: {error}", folder.display())))
    }

    /// That of a symbolic link itself.
    pub fn metadata(&self, path: &str) -> Option<Metadata> {
        self.0.symlink_metadata(path).ok()
    }

    pub fn refuse_links<'a>(&self, paths: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let mut paths = paths.into_iter();
        match paths.find(|it| self.metadata(it).is_some_and(|it| it.is_symlink())) {
            Some(link) => Err(conflict(format!(
                "{link} is a symbolic link in the workspace, and none is followed"
            ))),
            None => Ok(()),
        }
    }

    /// Refuses a path at which no file could be written once those of `deleted` have gone.
    pub fn check_writable(&self, path: &str, deleted: &BTreeSet<String>) -> Result<()> {
        for step in folders(path).chain([path]) {
            let Some(found) = self.metadata(step).filter(|_| !deleted.contains(step)) else {
                break;
            };
            self.refuse_links([step])?;
            if step == path && !found.is_file() && !self.is_emptied(path, deleted) {
                return Err(conflict(format!(
                    "{path} is not a file in the workspace; delete it first"
                )));
            } else if step != path && !found.is_dir() {
                return Err(conflict(format!(
                    "{step} is not a folder in the workspace; delete it first"
                )));
            }
        }
        Ok(())
    }

    /// Whether a folder goes with these paths.
    fn is_emptied(&self, folder: &str, deleted: &BTreeSet<String>) -> bool {
        let is_folder =
            folder.len() <= MAX_PATH && self.metadata(folder).is_some_and(|it| it.is_dir());
        let names = if is_folder {
            self.names(folder)
        } else {
            Vec::new()
        };
        let mut paths = names.iter().map(|name| format!("{folder}/{name}"));
        !names.is_empty() && paths.all(|it| deleted.contains(&it) || self.is_emptied(&it, deleted))
    }

    /// The content of a regular file.
    pub fn read(&self, path: &str) -> Option<Vec<u8>> {
        self.metadata(path)
            .filter(|it| it.is_file() && it.len() <= MAX_READ)?;
        self.0.read(path).ok()
    }

    pub fn has(&self, path: &str, content: &[u8]) -> bool {
        self.metadata(path)
            .is_some_and(|it| it.len() == content.len() as u64)
            && self.read(path).is_some_and(|it| it == content)
    }

    /// A file that exists is written in place, since a watcher such as Node's loses one that is replaced.
    pub fn write(&self, path: &str, content: &[u8]) -> io::Result<()> {
        let is_own = self
            .metadata(path)
            .is_some_and(|it| it.is_file() && it.nlink() == 1);
        let existing = is_own.then(|| self.0.open_with(path, OpenOptions::new().write(true)).ok());
        let Some(mut file) = existing.flatten() else {
            return self.replace(path, content);
        };
        let written = file
            .write_all(content)
            .and_then(|()| file.set_len(content.len() as u64));
        written.map_err(|error| io::Error::other(format!("cannot write {path}: {error}")))
    }

    /// Nobody sees half of the file, even after a crash.
    fn replace(&self, path: &str, content: &[u8]) -> io::Result<()> {
        let write = || {
            let folder = folders(path).next_back().unwrap_or(".");
            self.0.create_dir_all(folder)?;
            let unfinished = format!("{folder}/{UNFINISHED}");
            let _ = self.0.remove_file(&unfinished);
            let mut file = self.0.create(&unfinished)?.into_std();
            file.set_permissions(Permissions::from_mode(0o644))?;
            file.write_all(content)?;
            self.0.rename(&unfinished, &self.0, path)
        };
        write().map_err(|error| io::Error::other(format!("cannot write {path}: {error}")))
    }

    /// Deletes a file or a whole folder, and the folders that this empties.
    pub fn delete(&self, path: &str) -> io::Result<()> {
        let deleted = match self.metadata(path) {
            Some(found) if found.is_dir() => self.0.remove_dir_all(path),
            Some(_) => self.0.remove_file(path),
            None => Ok(()),
        };
        deleted.map_err(|error| io::Error::other(format!("cannot delete {path}: {error}")))?;
        let _ = folders(path)
            .rev()
            .try_for_each(|folder| self.0.remove_dir(folder));
        Ok(())
    }

    /// The names in a folder, in order.
    pub fn names(&self, folder: &str) -> Vec<String> {
        let entries = self.0.read_dir(folder).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries
            .filter_map(|it| it.file_name().into_string().ok())
            .collect();
        names.retain(|name| name != MANIFEST && name != UNFINISHED);
        names.sort();
        names
    }

    pub fn load<T: DeserializeOwned>(&self, path: &str) -> Option<T> {
        serde_json::from_slice(&self.read(path)?).ok()
    }

    pub fn save(&self, path: &str, value: &impl Serialize) -> io::Result<()> {
        let json = serde_json::to_vec(value)?;
        if self.has(path, &json) {
            Ok(())
        } else {
            self.replace(path, &json)
        }
    }
}
