//! Files, read a piece at a time.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::SystemTime;

use fs_err::File;
use fs_err::os::unix::fs::FileExt;
use object::ReadCache;

use crate::{Error, Result};

/// A range of an open file: an archive's member, a section, an image.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span<'a> {
    file: &'a File,
    start: u64,
    pub len: u64,
}

impl<'a> Span<'a> {
    pub fn whole(file: &'a File) -> io::Result<Self> {
        Ok(Self { file, start: 0, len: file.metadata()?.len() })
    }

    /// `len` bytes from `offset`, if they are all there.
    pub fn part(self, offset: u64, len: u64) -> Option<Self> {
        (offset.checked_add(len)? <= self.len).then(|| Self {
            start: self.start + offset,
            len,
            ..self
        })
    }

    /// The first `len` bytes, or all there are, and the rest.
    pub fn split(self, len: u64) -> (Self, Self) {
        let len = len.min(self.len);
        (Self { len, ..self }, Self { start: self.start + len, len: self.len - len, ..self })
    }

    /// Reads the first `len` bytes, or all there are.
    pub fn head(self, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.len.min(len as u64) as usize];
        self.file.read_exact_at(&mut bytes, self.start)?;
        Ok(bytes)
    }

    /// The span as `object` parses it: only what it asks for is read, and kept.
    pub fn lazy(self) -> Lazy<'a> {
        ReadCache::new(Cursor { span: self, position: 0 })
    }
}

pub(crate) type Lazy<'a> = ReadCache<Cursor<'a>>;

pub(crate) struct Cursor<'a> {
    span: Span<'a>,
    position: u64,
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (_, rest) = self.span.split(self.position);
        let wanted = rest.len.min(buffer.len() as u64) as usize;
        let read = rest.file.read_at(&mut buffer[..wanted], rest.start)?;
        self.position += read as u64;
        Ok(read)
    }
}

impl Seek for Cursor<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(offset) => self.span.len.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// A file whose contents we have hashed and will copy later.
#[derive(Clone, Debug)]
pub(crate) struct Hashed {
    pub path: PathBuf,
    pub len: u64,
    pub digest: blake3::Hash,
    modified: SystemTime,
}

impl Hashed {
    pub fn of(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let whole = Span { file, start: 0, len: metadata.len() };
        let digest = blake3::Hasher::new().update_reader(whole.lazy().into_inner())?.finalize();
        Ok(Self {
            path: file.path().into(),
            len: whole.len,
            digest,
            modified: metadata.modified()?,
        })
    }

    /// Copies it to `offset` in `object`, inside the kernel where the file system allows.
    pub fn copy_to(&self, object: &mut File, offset: u64) -> Result<()> {
        let image = File::open(&self.path)?;
        object.seek(SeekFrom::Start(offset))?;
        let copied =
            io::copy(&mut image.file().take(self.len), object.file_mut()).map_err(|source| {
                Error::Copy { image: self.path.clone(), object: object.path().into(), source }
            })?;
        let now = image.metadata()?;
        if (copied, now.len(), now.modified()?) != (self.len, self.len, self.modified) {
            return Err(Error::Changed(self.path.clone()));
        }
        Ok(())
    }
}
