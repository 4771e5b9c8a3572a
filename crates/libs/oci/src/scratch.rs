//! Temporary folders for what may be secret: downloads, values and credentials.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;

const PREFIX: &str = "kbind-scratch-";

/// A temporary folder that only its user can enter. It is removed when dropped.
pub struct Scratch {
    folder: TempDir,
    /// Marks the folder as in use. The system releases it however the process ends.
    _lock: File,
}

impl Scratch {
    pub fn new() -> io::Result<Self> {
        Self::new_in(&std::env::temp_dir())
    }

    fn new_in(parent: &Path) -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)?;
        let lock = File::open(folder.path())?;
        lock.lock()?;
        Ok(Self {
            folder,
            _lock: lock,
        })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// Removes the folders in `parent` that a killed process has left. A pod's `/tmp` outlives its
/// containers, and would otherwise fill up until the pod is evicted.
pub(crate) fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX);
        if is_ours && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            // A folder stays if it is in use, or if this user may not remove it.
            let _ = remove_unless_locked(&entry.path());
        }
    }
}

fn remove_unless_locked(folder: &Path) -> io::Result<()> {
    let lock = File::open(folder)?;
    lock.try_lock()?;
    // An empty one may be so new that its process has not locked it yet.
    if fs::read_dir(folder)?.next().is_some() {
        fs::remove_dir_all(folder)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_user_can_enter_it() {
        let scratch = Scratch::new().unwrap();
        let mode = fs::metadata(scratch.path()).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o700);
    }

    #[test]
    fn only_an_abandoned_folder_is_removed() {
        let parent = tempfile::tempdir().unwrap();
        let in_use = Scratch::new_in(parent.path()).unwrap();
        let [abandoned, new, link, other] = [
            "kbind-scratch-abandoned",
            "kbind-scratch-new",
            "kbind-scratch-link",
            "other",
        ]
        .map(|name| parent.path().join(name));
        fs::create_dir(&new).unwrap();
        for folder in [in_use.path(), &abandoned, &other] {
            fs::create_dir_all(folder).unwrap();
            fs::write(folder.join("file"), "").unwrap();
        }
        std::os::unix::fs::symlink(&other, &link).unwrap();

        remove_abandoned(parent.path());
        assert!(!abandoned.exists());
        assert!(new.exists());
        for folder in [in_use.path(), &link, &other] {
            assert!(folder.join("file").exists(), "{folder:?}");
        }
    }
}
