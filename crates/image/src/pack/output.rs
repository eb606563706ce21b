//! Bringing a pack's files up to date: all of them, or none.

use std::collections::HashSet;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use fs_err::File;
use fs_err::os::unix::fs::FileExt;

use super::input::Image;
use crate::span::Span;
use crate::{Result, shard};

/// One file of a pack.
pub(super) struct Output<'a> {
    pub name: String,
    /// Its start, which determines the rest.
    pub head: Vec<u8>,
    /// How many bytes follow: `images`, with zeros between them.
    pub tail: u64,
    pub images: Vec<Placed<'a>>,
}

pub(super) struct Placed<'a> {
    /// From the end of the head to the image. Its frame comes just before.
    pub offset: u64,
    pub image: &'a Image,
}

impl Output<'_> {
    pub fn plain(name: String, contents: Vec<u8>) -> Self {
        Self { name, head: contents, tail: 0, images: Vec::new() }
    }

    fn len(&self) -> u64 {
        self.head.len() as u64 + self.tail
    }

    fn is_at(&self, path: &Path) -> io::Result<bool> {
        let file = File::open(path)?;
        let span = Span::whole(&file)?;
        Ok(span.len == self.len() && span.head(self.head.len())? == self.head)
    }

    fn write_to(&self, path: &Path) -> Result<()> {
        let mut file = File::create(path)?;
        file.write_all(&self.head)?;
        for Placed { offset, image } in &self.images {
            let offset = self.head.len() as u64 + offset;
            file.write_all_at(&image.frame, offset - image.frame.len() as u64)?;
            image.file.copy_to(&mut file, offset)?;
        }
        Ok(file.set_len(self.len())?)
    }
}

/// The folder of one pack, which no other process is writing to.
pub(super) struct Folder<'a> {
    path: PathBuf,
    pack: &'a str,
    _lock: File,
}

impl<'a> Folder<'a> {
    pub fn lock(path: &Path, pack: &'a str) -> Result<Self> {
        fs_err::create_dir_all(path)?;
        let lock = File::open(path)?;
        // NFS can't lock a folder, which is no reason not to pack there.
        lock.file().lock().ok();
        Ok(Self { path: std::path::absolute(path)?, pack, _lock: lock })
    }

    pub fn path_of(&self, output: &Output<'_>) -> PathBuf {
        self.path.join(&output.name)
    }

    /// Makes `outputs` the whole pack, and says which of them had to be written.
    pub fn replace(&self, outputs: &[Output<'_>], jobs: NonZeroUsize) -> Result<Vec<bool>> {
        // One fixed name, so that each run clears away what a killed one left.
        let name = format!(".{}.partial", self.pack);
        fs_err::remove_dir_all(self.path.join(&name)).ok();
        let staging =
            tempfile::Builder::new().prefix(&name).rand_bytes(0).tempdir_in(&self.path)?;
        let written = shard::in_parallel(outputs, jobs, |output| {
            let stale = !output.is_at(&self.path_of(output)).unwrap_or(false);
            if stale {
                output.write_to(&staging.path().join(&output.name))?;
            }
            Ok(stale)
        })?;
        for (output, _) in outputs.iter().zip(&written).filter(|(_, written)| **written) {
            fs_err::rename(staging.path().join(&output.name), self.path_of(output))?;
        }
        self.remove_shards_but(outputs.iter().map(|output| &*output.name).collect())?;
        Ok(written)
    }

    fn remove_shards_but(&self, current: HashSet<&str>) -> Result<()> {
        let prefix = format!("{}.shard", self.pack);
        let is_shard = |name: &str| {
            let label = name.strip_prefix(&prefix).and_then(|rest| rest.strip_suffix(".o"));
            label.is_some_and(|label| label.chars().all(|bit| matches!(bit, '0' | '1')))
        };
        for entry in fs_err::read_dir(&self.path)? {
            let entry = entry?;
            if entry.file_name().to_str().is_some_and(|n| is_shard(n) && !current.contains(n)) {
                fs_err::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}
