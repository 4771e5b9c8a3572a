//! Unpacking zip, tar and tar.gz archives, and the layers of an image.

use std::io::{self, Cursor, Read};

use flate2::Compression;
use flate2::read::{GzEncoder, MultiGzDecoder};
use tar::EntryType;

use crate::files::{MAX_ENTRIES, too_large, too_many};
use crate::{Error, Files, MAX_BYTES, Result};

const GZIP: &[u8] = b"\x1f\x8b";
const ZIP: &[u8] = b"PK\x03\x04";
/// In a layer, a file whose name begins with this removes what an earlier layer has there.
const WHITEOUT: &str = ".wh.";
/// Headers, padding and entries that are passed over take room in a tar stream too.
const MAX_STREAM: u64 = (MAX_BYTES + MAX_ENTRIES * 2048) as u64;

impl Files {
    /// Whether `bytes` begin like an archive.
    pub fn is_archive(bytes: &[u8]) -> bool {
        bytes.starts_with(GZIP) || bytes.starts_with(ZIP) || bytes.get(257..262) == Some(b"ustar")
    }

    /// The files of an archive.
    pub fn of_archive(bytes: &[u8]) -> Result<Self> {
        let mut files = Self::default();
        if bytes.starts_with(ZIP) {
            files.add_zip(bytes)?;
        } else {
            let links = files.add_tar(bytes)?;
            files.add_links(&links)?;
        }
        Ok(files)
    }

    /// The files of a tar or tar.gz archive that may hold no link.
    pub fn of_tar_without_links(bytes: &[u8]) -> Result<Self> {
        let mut files = Self::default();
        match files.add_tar(bytes)?.first() {
            Some((path, _)) => Err(Error(format!(
                "{path:?} is a link, which could leave its folder"
            ))),
            None => Ok(files),
        }
    }

    /// The files as a tar archive, and as that compressed. Neither has a time or an owner in it.
    pub fn to_tar(&self) -> io::Result<(Vec<u8>, Vec<u8>)> {
        let mut archive = tar::Builder::new(Vec::new());
        for (path, content) in self.under("") {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            header.set_mode(0o644);
            header.set_mtime(0);
            archive.append_data(&mut header, path, &content[..])?;
        }
        let (tar, mut compressed) = (archive.into_inner()?, Vec::new());
        GzEncoder::new(&tar[..], Compression::default()).read_to_end(&mut compressed)?;
        Ok((tar, compressed))
    }

    /// Lays one layer of an image over the files.
    pub fn add_layer(&mut self, bytes: &[u8]) -> Result<()> {
        let mut layer = Self::of_archive(bytes)?;
        let paths: Vec<_> = layer.under("").map(|(path, _)| path.to_owned()).collect();
        for path in paths {
            let (folder, name) = path.rsplit_once('/').unwrap_or(("", &path));
            match name.strip_prefix(WHITEOUT) {
                None => continue,
                Some(".wh..opq") => self.remove(folder),
                Some(name) => self.remove(&Self::clean(&format!("./{folder}/{name}"))?),
            }
            layer.remove(&path);
        }
        self.mount("", layer)
    }

    /// Adds the plain files, and gives the links with where they lead.
    fn add_tar(&mut self, bytes: &[u8]) -> Result<Vec<(String, String)>> {
        let stream: Box<dyn Read> = if bytes.starts_with(GZIP) {
            Box::new(MultiGzDecoder::new(bytes))
        } else {
            Box::new(bytes)
        };
        let (mut stream, mut links) = (stream.take(MAX_STREAM), Vec::new());
        let mut read = || {
            let mut archive = tar::Archive::new(&mut stream);
            for (count, entry) in archive.entries().map_err(broken)?.enumerate() {
                let entry = entry.map_err(broken)?;
                let path = Self::clean(&String::from_utf8_lossy(&entry.path_bytes()))?;
                let target = entry.link_name_bytes().unwrap_or_default();
                let target = String::from_utf8_lossy(&target).into_owned();
                match entry.header().entry_type() {
                    _ if count >= MAX_ENTRIES => return Err(too_many()),
                    EntryType::Regular => self.add_file(&path, entry)?,
                    EntryType::Link => links.push((path, target)),
                    EntryType::Symlink => links.push((path.clone(), beside(&path, &target))),
                    _ => {}
                }
            }
            Ok(())
        };
        let outcome = read();
        if stream.limit() == 0 {
            return Err(too_large());
        }
        outcome.map(|()| links)
    }

    fn add_zip(&mut self, bytes: &[u8]) -> Result<()> {
        let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(broken)?;
        if archive.len() > MAX_ENTRIES {
            return Err(too_many());
        }
        let mut links = Vec::new();
        for index in 0..archive.len() {
            let entry = archive.by_index(index).map_err(broken)?;
            // Windows tools write backslashes, and the Finder adds a folder of its own.
            let path = Self::clean(&String::from_utf8_lossy(entry.name_raw()).replace('\\', "/"))?;
            if entry.is_symlink() {
                let target = io::read_to_string(entry.take(4096)).map_err(broken)?;
                links.push((path.clone(), beside(&path, &target)));
            } else if entry.is_file() && !path.starts_with("__MACOSX/") {
                self.add_file(&path, entry)?;
            }
        }
        self.add_links(&links)
    }

    fn add_file(&mut self, path: &str, entry: impl Read) -> Result<()> {
        // macOS's tar puts a file of attributes beside each one, with the same ending.
        if path
            .rsplit('/')
            .next()
            .is_some_and(|name| name.starts_with("._"))
        {
            return Ok(());
        }
        let mut content = Vec::new();
        let mut entry = entry.take(self.room() as u64 + 1);
        entry.read_to_end(&mut content).map_err(broken)?;
        self.insert(path, content)
    }

    /// A link becomes a copy of what it leads to. One that leads out of the archive is left out,
    /// since images and repositories have such links among files that no template reads.
    fn add_links(&mut self, links: &[(String, String)]) -> Result<()> {
        let mut copies = 0;
        for (path, target) in links {
            let Ok(target) = Self::clean(target) else {
                continue;
            };
            let copy = |(name, content): (&str, &bytes::Bytes)| {
                (format!("{path}/{}", &name[target.len()..]), content.clone())
            };
            for (path, content) in self.under(&target).map(copy).collect::<Vec<_>>() {
                copies += 1;
                if copies > MAX_ENTRIES {
                    return Err(too_many());
                }
                self.insert(&path, content)?;
            }
        }
        Ok(())
    }
}

/// Where a symbolic link at `path` leads.
fn beside(path: &str, target: &str) -> String {
    if target.starts_with('/') {
        target.to_owned()
    } else {
        format!("{path}/../{target}")
    }
}

fn broken(error: impl std::fmt::Display) -> Error {
    Error(format!("the archive cannot be read: {error}"))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::write::GzEncoder;

    use super::*;

    /// Content that begins with `->` makes a symbolic link.
    fn tar_gz(entries: &[(&str, &[u8])]) -> Vec<u8> {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for (path, content) in entries {
            let (mut header, mut content) = (tar::Header::new_gnu(), *content);
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            if let Some(target) = content.strip_prefix(b"->") {
                header.set_entry_type(EntryType::Symlink);
                header.set_link_name_literal(target).unwrap();
                content = b"";
            }
            header.set_size(content.len() as u64);
            header.set_cksum();
            archive.append(&header, content).unwrap();
        }
        archive.into_inner().unwrap().finish().unwrap()
    }

    fn zipped(path: &str, content: &[u8]) -> Vec<u8> {
        let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
        archive
            .start_file(path, zip::write::SimpleFileOptions::default())
            .unwrap();
        archive.write_all(content).unwrap();
        archive.finish().unwrap().into_inner()
    }

    fn paths(files: &Files) -> Vec<&str> {
        files.under("").map(|(path, _)| path).collect()
    }

    #[test]
    fn no_entry_leaves_the_folder() {
        for path in ["../x", "a/../../x", "/etc/x"] {
            for archive in [tar_gz(&[(path, b"x")]), zipped(path, b"x")] {
                let error = Files::of_archive(&archive).unwrap_err().0;
                assert!(error.contains("leaves its folder"), "{path}: {error}");
            }
        }
    }

    #[test]
    fn a_link_is_a_copy_of_what_is_inside_and_nothing_else() {
        let archive = tar_gz(&[
            ("a/x.yml", b"x"),
            ("a/._x.yml", b"attributes"),
            ("b/file", b"->../a/x.yml"),
            ("b/folder", b"->../a"),
            ("up", b"->../a/x.yml"),
            ("absolute", b"->/a/x.yml"),
        ]);
        let files = Files::of_archive(&archive).unwrap();
        assert_eq!(paths(&files), ["a/x.yml", "b/file", "b/folder/x.yml"]);
    }

    #[test]
    fn an_archive_expands_only_so_far() {
        let large = vec![0; MAX_BYTES / 8 + 1];
        let mut entries = vec![("large", &large[..])];
        entries.extend(["1", "2", "3", "4", "5", "6", "7"].map(|name| (name, &b"->large"[..])));
        assert_eq!(
            Files::of_archive(&tar_gz(&entries)).unwrap_err(),
            too_large()
        );
        let many = tar_gz(&vec![("x", &b""[..]); MAX_ENTRIES + 1]);
        assert_eq!(Files::of_archive(&many).unwrap_err(), too_many());
    }

    #[test]
    fn a_layer_removes_what_it_whites_out() {
        let first = tar_gz(&[("a/x", b""), ("a/y", b""), ("b/x", b""), ("bb", b"")]);
        let mut files = Files::of_archive(&first).unwrap();
        let second = tar_gz(&[("a/.wh.x", b""), ("b/new", b""), ("b/.wh..wh..opq", b"")]);
        files.add_layer(&second).unwrap();
        assert_eq!(paths(&files), ["a/y", "b/new", "bb"]);
    }
}
