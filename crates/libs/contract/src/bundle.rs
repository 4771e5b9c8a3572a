//! A contract with its files: in a folder, or packed as the one layer of an image.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use kbind_api::contracts::Issue;
use kbind_oci::Files;
use kbind_text::yaml;
use serde_json::Value;

pub const CONTRACT_FILE: &str = "pacto.yaml";
/// The most that all files of a bundle may hold.
pub const MAX_BYTES: usize = 50 << 20;
const MAX_FILE_BYTES: usize = 10 << 20;
const MAX_FILES: usize = 10_000;
pub const TOO_LARGE: &str = "BUNDLE_TOO_LARGE";
pub const INVALID: &str = "INVALID_BUNDLE";

#[derive(Clone)]
pub struct Bundle {
    contract: Bytes,
    files: Source,
}

#[derive(Clone)]
enum Source {
    None,
    /// Its files are read when they are asked for, since it may be the root of a large repository.
    Folder(PathBuf),
    Unpacked(Arc<Files>),
}

impl Bundle {
    /// A contract alone, whose files are not asked for.
    pub fn inline(text: &str) -> Self {
        Self {
            contract: text.to_owned().into(),
            files: Source::None,
        }
    }

    /// The bundle in a folder. A file counts as the pacto.yaml of its folder.
    pub fn open(path: &Path) -> Result<Self, String> {
        let file = if path.is_dir() {
            path.join(CONTRACT_FILE)
        } else {
            path.to_owned()
        };
        let failed = |error: io::Error| format!("cannot read {}: {error}", file.display());
        let contract = read(&file).map_err(failed)?;
        let folder = file
            .parent()
            .filter(|it| *it != Path::new(""))
            .unwrap_or(Path::new("."));
        Ok(Self {
            contract,
            files: Source::Folder(folder.canonicalize().map_err(failed)?),
        })
    }

    /// The bundle in a layer. `path` is what an issue is said to be about.
    pub fn unpack(layer: &[u8], path: &str) -> Result<Self, Issue> {
        let files = Files::of_tar_without_links(layer).map_err(|error| {
            Issue::new(
                if error.is_about_size() {
                    TOO_LARGE
                } else {
                    INVALID
                },
                path,
                error,
            )
        })?;
        check_size(&files).map_err(|why| Issue::new(TOO_LARGE, path, why))?;
        let contract = files.get(CONTRACT_FILE).cloned();
        let contract = contract
            .ok_or_else(|| Issue::new(INVALID, path, "it has no pacto.yaml at its root"))?;
        Ok(Self {
            contract,
            files: Source::Unpacked(Arc::new(files)),
        })
    }

    /// Exactly what a push would hold, which is all but the hidden files of its folder.
    pub fn packed(&self) -> Result<Self, String> {
        let files = Source::Unpacked(Arc::new(self.files()?));
        Ok(Self {
            contract: self.contract.clone(),
            files,
        })
    }

    pub fn files(&self) -> Result<Files, String> {
        let mut files = Files::default();
        for path in self.list("")? {
            files
                .insert(&path, self.file(&path)?)
                .map_err(|error| error.0)?;
        }
        files
            .insert(CONTRACT_FILE, self.contract.clone())
            .map_err(|error| error.0)?;
        check_size(&files).map(|()| files)
    }

    /// The bytes of its pacto.yaml.
    pub fn contract(&self) -> &[u8] {
        &self.contract
    }

    pub fn has_files(&self) -> bool {
        !matches!(self.files, Source::None)
    }

    /// Where it is, if it is in a folder.
    pub fn folder(&self) -> Option<&Path> {
        match &self.files {
            Source::Folder(folder) => Some(folder),
            _ => None,
        }
    }

    pub fn file(&self, path: &str) -> Result<Bytes, String> {
        let (clean, missing) = (Files::clean(path).map_err(|error| error.0)?, || {
            format!("the bundle has no file {path:?}")
        });
        match &self.files {
            Source::None => Err(missing()),
            Source::Unpacked(files) => files.get(&clean).cloned().ok_or_else(missing),
            Source::Folder(folder) => match folder.join(clean).canonicalize() {
                Ok(real) if !real.starts_with(folder) => Err(format!(
                    "{path:?} is a link that leaves the bundle's folder"
                )),
                Ok(real) if real.is_file() => {
                    read(&real).map_err(|error| format!("cannot read {path:?}: {error}"))
                }
                _ => Err(missing()),
            },
        }
    }

    /// The content of a YAML file, or else of a JSON file.
    pub fn document(&self, path: &str) -> Result<Value, String> {
        let bytes = self.file(path)?;
        let failed = |why: &dyn std::fmt::Display| format!("cannot read {path:?}: {why}");
        if is_yaml(path) {
            let documents = yaml::strict_documents(&bytes).map_err(|error| failed(&error))?;
            return Ok(documents.into_iter().next().unwrap_or_default());
        }
        let text = yaml::text(&bytes).map_err(|error| failed(&error))?;
        serde_json::from_str(&text)
            .map_err(|error| failed(&format!("it is not valid JSON: {error}")))
    }

    /// The paths of the files under one of its folders.
    pub(crate) fn list(&self, folder: &str) -> Result<Vec<String>, String> {
        let mut paths = Vec::new();
        match &self.files {
            Source::Unpacked(files) => {
                paths.extend(files.under(folder).map(|(path, _)| path.to_owned()));
            }
            Source::Folder(root) if root.join(folder).is_dir() => {
                walk(root, folder, &mut paths)
                    .map_err(|error| format!("cannot read {}: {error}", root.display()))?;
            }
            _ => {}
        }
        Ok(paths)
    }
}

pub(crate) fn is_yaml(path: &str) -> bool {
    Path::new(path)
        .extension()
        .is_some_and(|end| end.eq_ignore_ascii_case("yaml") || end.eq_ignore_ascii_case("yml"))
}

fn read(path: &Path) -> io::Result<Bytes> {
    let mut bytes = Vec::new();
    if File::open(path)?
        .take(MAX_FILE_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?
        > MAX_FILE_BYTES
    {
        return Err(io::Error::other(format!(
            "it is larger than {} MiB",
            MAX_FILE_BYTES >> 20
        )));
    }
    Ok(bytes.into())
}

/// Hidden entries are passed over: `.git` and `.env` are no part of a contract.
fn walk(root: &Path, folder: &str, paths: &mut Vec<String>) -> io::Result<()> {
    for entry in fs::read_dir(root.join(folder))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let path = if folder.is_empty() {
            name.clone()
        } else {
            format!("{folder}/{name}")
        };
        match entry.file_type()? {
            _ if name.starts_with('.') => {}
            _ if paths.len() > MAX_FILES => {
                return Err(io::Error::other(format!(
                    "it has more than {MAX_FILES} files"
                )));
            }
            kind if kind.is_dir() => walk(root, &path, paths)?,
            _ if entry.path().is_dir() => {
                return Err(io::Error::other(format!("{path:?} is a link to a folder")));
            }
            _ => paths.push(path),
        }
    }
    Ok(())
}

fn check_size(files: &Files) -> Result<(), String> {
    let sizes = || files.under("").map(|(path, content)| (path, content.len()));
    match sizes().find(|(_, size)| *size > MAX_FILE_BYTES) {
        Some((path, _)) => Err(format!(
            "{path:?} is larger than {} MiB",
            MAX_FILE_BYTES >> 20
        )),
        None if sizes().count() > MAX_FILES => Err(format!("it has more than {MAX_FILES} files")),
        None if sizes().map(|(_, size)| size).sum::<usize>() > MAX_BYTES => {
            Err(format!("its files take more than {} MiB", MAX_BYTES >> 20))
        }
        None => Ok(()),
    }
}
