//! The large blobs, one file each.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::Key;

pub(crate) struct BlobFiles(pub(crate) PathBuf);

impl BlobFiles {
    fn path(&self, key: &Key) -> PathBuf {
        self.0.join(key.to_string())
    }

    pub(crate) fn read(&self, key: &Key) -> io::Result<Vec<u8>> {
        fs_err::read(self.path(key))
    }

    /// Writes the file whole or not at all, and returns the disk space that it takes.
    pub(crate) fn write(&self, key: &Key, bytes: &[u8]) -> io::Result<u64> {
        let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
        file.write_all(bytes)?;
        Ok(space(&file.persist(self.path(key))?.metadata()?))
    }

    pub(crate) fn remove(&self, key: &Key) {
        // Most keys have no file.
        let _ = std::fs::remove_file(self.path(key));
    }

    /// Removes every file but those of the keys to `keep`, leftovers of a crash included.
    pub(crate) fn sweep(&self, keep: impl Fn(&Key) -> bool) -> io::Result<()> {
        for entry in fs_err::read_dir(&self.0)? {
            let entry = entry?;
            if !Key::from_hex(entry.file_name().as_encoded_bytes()).is_ok_and(|key| keep(&key)) {
                fs_err::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}

/// The disk space that `path` and everything under it take. What vanishes meanwhile counts as none.
pub(crate) fn disk_use(path: &Path) -> u64 {
    let Ok(metadata) = path.symlink_metadata() else { return 0 };
    let entries = metadata.is_dir().then(|| path.read_dir().ok()).flatten();
    let below = entries.into_iter().flatten().flatten().map(|entry| disk_use(&entry.path()));
    space(&metadata) + below.sum::<u64>()
}

/// A file's blocks, or its length where it has holes that may yet be filled.
fn space(metadata: &std::fs::Metadata) -> u64 {
    (metadata.blocks() * 512).max(metadata.len())
}
