//! A tree of files in memory, with bounds on its size.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use bytes::Bytes;

use crate::{Error, Result};

/// The most that a download, or all files of a tree together, may hold.
pub const MAX_BYTES: usize = 64 << 20;
pub(crate) const MAX_ENTRIES: usize = 20_000;
const MAX_PATH: usize = 1024;

/// Files by their paths, which are relative and have no `.` or `..` in them.
#[derive(Clone, Debug, Default)]
pub struct Files {
    files: BTreeMap<String, Bytes>,
    size: usize,
}

impl Files {
    /// `path` in its one spelling. The root is the empty path.
    pub fn clean(path: &str) -> Result<String> {
        let mut parts = Vec::new();
        let leaves = || Error(format!("the path {path:?} leaves its folder"));
        if path.len() > MAX_PATH {
            return Err(Error(format!("a path is longer than {MAX_PATH} bytes")));
        } else if path.starts_with('/') {
            return Err(leaves());
        }
        for part in path.split('/') {
            match part {
                "" | "." => {}
                ".." => drop(parts.pop().ok_or_else(leaves)?),
                name => parts.push(name),
            }
        }
        Ok(parts.join("/"))
    }

    /// Adds a file, or replaces one.
    pub fn insert(&mut self, path: &str, content: impl Into<Bytes>) -> Result<()> {
        let (path, content) = (Self::clean(path)?, content.into());
        if path.is_empty() {
            return Err(Error("a file has no name".into()));
        }
        self.size += content.len();
        self.size -= self.files.insert(path, content).map_or(0, |old| old.len());
        if self.size > MAX_BYTES {
            Err(too_large())
        } else if self.files.len() > MAX_ENTRIES {
            Err(too_many())
        } else {
            Ok(())
        }
    }

    /// Adds the files of `other` in `folder`.
    pub fn mount(&mut self, folder: &str, other: Self) -> Result<()> {
        let folder = Self::clean(folder)?;
        let mut files = other.files.into_iter();
        files.try_for_each(|(path, content)| self.insert(&format!("./{folder}/{path}"), content))
    }

    pub fn get(&self, path: &str) -> Option<&Bytes> {
        self.files.get(&Self::clean(path).ok()?)
    }

    /// The file at a clean path, or those in the folder there, in the order of their paths.
    pub fn under<'a>(&'a self, path: &str) -> impl Iterator<Item = (&'a str, &'a Bytes)> + use<'a> {
        let folder = if path.is_empty() {
            String::new()
        } else {
            format!("{path}/")
        };
        let inside = self.files.range(folder.clone()..);
        let inside = inside.take_while(move |(name, _)| name.starts_with(&folder));
        let all = self.files.get_key_value(path).into_iter().chain(inside);
        all.map(|(name, content)| (name.as_str(), content))
    }

    /// `path` as a clean one, if it is a file or a folder here.
    pub fn existing(&self, path: &str) -> Result<String> {
        let clean = Self::clean(path)?;
        let found = self.under(&clean).next().map(|_| clean);
        found.ok_or_else(|| Error(format!("the fetched files have nothing at {path:?}")))
    }

    /// Only what is in one folder, with that as the root. A file stays alone under its name.
    pub fn folder(self, path: &str) -> Result<Self> {
        if path.is_empty() {
            return Ok(self);
        }
        let (path, mut inner) = (self.existing(path)?, Self::default());
        for (name, content) in self.under(&path) {
            let name = match &name[path.len()..] {
                "" => name.rsplit('/').next().unwrap_or(name),
                rest => rest.trim_start_matches('/'),
            };
            inner.insert(name, content.clone())?;
        }
        Ok(inner)
    }

    /// Removes the file or the folder at a clean path.
    pub fn remove(&mut self, path: &str) {
        let names: Vec<_> = self.under(path).map(|(name, _)| name.to_owned()).collect();
        for name in names {
            self.size -= self.files.remove(&name).map_or(0, |old| old.len());
        }
    }

    /// How many more bytes fit.
    pub(crate) fn room(&self) -> usize {
        MAX_BYTES.saturating_sub(self.size)
    }

    /// Writes the files into a folder that is new or empty.
    pub fn write_to(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        if fs::read_dir(folder)?.next().is_some() {
            return Err(io::Error::other("it is not empty"));
        }
        for (name, content) in &self.files {
            let path = folder.join(name);
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            fs::write(path, content)?;
        }
        Ok(())
    }
}

impl Error {
    /// Whether it says that files are too large or too many.
    pub fn is_about_size(&self) -> bool {
        *self == too_large() || *self == too_many()
    }
}

pub(crate) fn too_large() -> Error {
    Error(format!("the files take more than {} MiB", MAX_BYTES >> 20))
}

pub(crate) fn too_many() -> Error {
    Error(format!("there are more than {MAX_ENTRIES} files"))
}
