//! Reading fatbins: from a slice, or header by header for a caller that streams.

use std::borrow::Cow;

use super::{
    ARCH_SPECIFIC, Arch, Error, FAMILY_SPECIFIC, KIND_CUBIN, KIND_LTO, KIND_PTX, LZ4, MAGIC,
    Suffix, ZSTD,
};

/// What an entry holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// PTX text.
    Ptx,
    /// Machine code.
    Cubin,
    /// NVVM bitcode for link-time optimisation.
    Lto,
    /// A kind that this crate has no name for.
    Other(u16),
}

/// The start of a container.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContainerHeader {
    /// Where the first entry starts.
    pub header_size: u64,
    /// The whole container, this header included.
    pub size: u64,
}

impl ContainerHeader {
    /// How many bytes [`Self::parse`] needs.
    pub const SIZE: usize = 16;

    /// Reads the header at the start of `head`, for a container that has `room` bytes to fit in.
    pub fn parse(head: &[u8], room: u64) -> Result<Self, Error> {
        if !head.starts_with(&MAGIC) {
            return Err(Error::NotAFatbin);
        }
        let head = head.get(..Self::SIZE).ok_or(Error::Truncated("a fatbin"))?;
        let header_size = field::<2>(head, 6);
        if field::<2>(head, 4) != 1 || header_size < Self::SIZE as u64 {
            return Err(Error::Malformed("a header of an unknown version"));
        }
        let size = header_size.checked_add(field::<8>(head, 8)).filter(|size| *size <= room);
        Ok(Self { header_size, size: size.ok_or(Error::Truncated("a fatbin"))? })
    }
}

/// The start of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EntryHeader {
    /// What the entry holds.
    pub kind: Kind,
    /// The architecture that it was compiled for.
    pub arch: Arch,
    /// Where the payload starts.
    pub header_size: u64,
    /// The whole entry as stored, this header included.
    pub size: u64,
    flags: u64,
    compressed_size: u64,
    uncompressed_size: u64,
}

impl EntryHeader {
    /// How many bytes [`Self::parse`] needs.
    pub const SIZE: usize = 64;

    /// Reads the header at the start of `head`, for an entry that has `room` bytes to fit in.
    pub fn parse(head: &[u8], room: u64) -> Result<Self, Error> {
        const TRUNCATED: Error = Error::Truncated("an entry of a fatbin");
        let head = head.get(..Self::SIZE).ok_or(TRUNCATED)?;
        let (header_size, flags) = (field::<4>(head, 4), field::<8>(head, 40));
        if header_size < Self::SIZE as u64 {
            return Err(Error::Malformed("an entry with too short a header"));
        }
        let size = header_size.checked_add(field::<8>(head, 8)).filter(|size| *size <= room);
        let suffix = if flags & ARCH_SPECIFIC != 0 {
            Suffix::Specific
        } else if flags & FAMILY_SPECIFIC != 0 {
            Suffix::Family
        } else {
            Suffix::None
        };
        Ok(Self {
            kind: match field::<2>(head, 0) as u16 {
                KIND_PTX => Kind::Ptx,
                KIND_CUBIN => Kind::Cubin,
                KIND_LTO => Kind::Lto,
                other => Kind::Other(other),
            },
            arch: Arch { number: field::<4>(head, 28) as u32, suffix },
            header_size,
            size: size.ok_or(TRUNCATED)?,
            flags,
            compressed_size: field::<4>(head, 16),
            uncompressed_size: field::<8>(head, 56),
        })
    }

    /// The target as nvcc's `-code` names it: `sm_90a`, `compute_90a` or `lto_90a`.
    pub fn target(&self) -> String {
        let prefix = match self.kind {
            Kind::Ptx => "compute",
            Kind::Cubin => "sm",
            Kind::Lto => "lto",
            Kind::Other(_) => "other",
        };
        format!("{prefix}_{}{}", self.arch.number, self.arch.suffix)
    }

    /// Whether the payload is stored compressed.
    pub fn is_compressed(&self) -> bool {
        self.flags & (LZ4 | ZSTD) != 0
    }

    /// The size of the payload once decompressed.
    pub fn contents_size(&self) -> u64 {
        if self.is_compressed() { self.uncompressed_size } else { self.size - self.header_size }
    }
}

/// One container.
#[derive(Clone, Copy, Debug)]
pub struct Container<'a> {
    /// All of it, from the magic number on.
    pub bytes: &'a [u8],
    entries: &'a [u8],
}

/// One image in a container.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    /// Its kind, architecture and sizes.
    pub header: EntryHeader,
    /// The header as stored, with the name and the options that follow it.
    pub head: &'a [u8],
    /// Its bytes as stored: padded, and perhaps compressed.
    pub payload: &'a [u8],
}

/// The containers in a file's or a section's bytes. The first error ends them.
pub fn containers(mut bytes: &[u8]) -> impl Iterator<Item = Result<Container<'_>, Error>> {
    std::iter::from_fn(move || {
        let rest = std::mem::take(&mut bytes);
        let rest = &rest[rest.iter().position(|byte| *byte != 0)?..];
        Some(ContainerHeader::parse(rest, rest.len() as u64).map(|header| {
            let whole;
            (whole, bytes) = rest.split_at(header.size as usize);
            Container { bytes: whole, entries: &whole[header.header_size as usize..] }
        }))
    })
}

impl<'a> Container<'a> {
    /// Its images, in order. The first error ends them.
    pub fn entries(&self) -> impl Iterator<Item = Result<Entry<'a>, Error>> + use<'a> {
        let mut bytes = self.entries;
        std::iter::from_fn(move || {
            let rest = Some(std::mem::take(&mut bytes)).filter(|rest| !rest.is_empty())?;
            Some(EntryHeader::parse(rest, rest.len() as u64).map(|header| {
                let whole;
                (whole, bytes) = rest.split_at(header.size as usize);
                let (head, payload) = whole.split_at(header.header_size as usize);
                Entry { header, head, payload }
            }))
        })
    }
}

impl<'a> Entry<'a> {
    /// The image, decompressed; PTX comes without its closing NULs. An image of more than `limit`
    /// bytes is refused before anything is allocated.
    pub fn contents(&self, limit: u64) -> Result<Cow<'a, [u8]>, Error> {
        let size = self.header.contents_size();
        if size > limit {
            return Err(Error::TooLarge { size, limit });
        }
        let text_length = |bytes: &[u8]| match self.header.kind {
            Kind::Ptx => bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1),
            _ => bytes.len(),
        };
        if !self.header.is_compressed() {
            return Ok(Cow::Borrowed(&self.payload[..text_length(self.payload)]));
        }
        let mut contents =
            self.decompress().ok_or(Error::Malformed("a corrupt compressed image"))?;
        contents.truncate(text_length(&contents));
        Ok(Cow::Owned(contents))
    }

    fn decompress(&self) -> Option<Vec<u8>> {
        let packed = self.payload.get(..self.header.compressed_size as usize)?;
        let mut contents = vec![0; usize::try_from(self.header.uncompressed_size).ok()?];
        let written = match self.header.flags & ZSTD {
            0 => lz4_flex::block::decompress_into(packed, &mut contents).ok()?,
            _ => zstd::bulk::decompress_to_buffer(packed, &mut contents).ok()?,
        };
        (written == contents.len()).then_some(contents)
    }
}

/// The little-endian number of `N` bytes at `offset`.
pub(super) fn field<const N: usize>(head: &[u8], offset: usize) -> u64 {
    let mut bytes = [0; 8];
    bytes[..N].copy_from_slice(&head[offset..offset + N]);
    u64::from_le_bytes(bytes)
}
