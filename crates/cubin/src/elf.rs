//! ELF64 records as they are in the file.
//!
//! A merge must reproduce gaps, overlaps and dead strings that general ELF libraries tidy away.

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

pub(crate) const HEADER_SIZE: usize = 64;
pub(crate) const SECTION_HEADER_SIZE: usize = 64;
pub(crate) const PROGRAM_HEADER_SIZE: usize = 56;
pub(crate) const SYMBOL_SIZE: usize = 24;
pub(crate) const ET_REL: u16 = 1;
pub(crate) const SHN_LORESERVE: u32 = 0xff00;
pub(crate) const SHN_XINDEX: u16 = 0xffff;
/// CUDA's own type for reserved shared memory.
pub(crate) const SHT_RESERVED: u32 = 0x7000_0015;
pub(crate) const STT_FUNC: u8 = 2;
pub(crate) const STT_SECTION: u8 = 3;

/// The fields of the file header that do not depend on the layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// `e_ident`, `e_type`, `e_machine`, `e_version` and `e_entry`.
    pub start: [u8; 32],
    pub flags: u32,
    /// `e_phentsize`, which is not always 0 where there are no segments.
    pub segment_header_size: u16,
}

impl Identity {
    pub fn is_relocatable(&self) -> bool {
        self.start[16..18] == ET_REL.to_le_bytes()
    }

    /// Whether `flags` has the newer form, with a section index in its top byte.
    pub fn has_note_index(&self) -> bool {
        self.start[8] >= 8
    }

    /// The target's number: 90 for sm_90a.
    pub fn sm(&self) -> u8 {
        self.flags.to_le_bytes()[usize::from(self.has_note_index())]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SectionHeader {
    pub name: u32,
    pub kind: u32,
    pub flags: u64,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub link: u32,
    pub info: u32,
    pub align: u64,
    pub entry_size: u64,
}

impl SectionHeader {
    fn read(mut from: &[u8]) -> Result<Self> {
        Ok(Self {
            name: from.try_get_u32_le()?,
            kind: from.try_get_u32_le()?,
            flags: from.try_get_u64_le()?,
            address: from.try_get_u64_le()?,
            offset: from.try_get_u64_le()?,
            size: from.try_get_u64_le()?,
            link: from.try_get_u32_le()?,
            info: from.try_get_u32_le()?,
            align: from.try_get_u64_le()?,
            entry_size: from.try_get_u64_le()?,
        })
    }

    pub fn write(&self, to: &mut Vec<u8>) {
        to.put_u32_le(self.name);
        to.put_u32_le(self.kind);
        to.put_u64_le(self.flags);
        to.put_u64_le(self.address);
        to.put_u64_le(self.offset);
        to.put_u64_le(self.size);
        to.put_u32_le(self.link);
        to.put_u32_le(self.info);
        to.put_u64_le(self.align);
        to.put_u64_le(self.entry_size);
    }

    /// Not so for `SHT_NULL`, `SHT_NOBITS`, and CUDA's own types for global and shared memory.
    pub fn has_bytes(&self) -> bool {
        !matches!(self.kind, 0 | 8 | 0x7000_0007 | 0x7000_000a)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RawSymbol {
    pub name: u32,
    pub info: u8,
    pub other: u8,
    pub section: u16,
    pub value: u64,
    pub size: u64,
}

impl RawSymbol {
    /// What ptxas leaves of a symbol once it has resolved the relocations against it.
    pub const ERASED: Self = Self { name: 0, info: 0, other: 1, section: 0, value: 0, size: 0 };

    pub fn read(mut from: &[u8]) -> Result<Self> {
        Ok(Self {
            name: from.try_get_u32_le()?,
            info: from.try_get_u8()?,
            other: from.try_get_u8()?,
            section: from.try_get_u16_le()?,
            value: from.try_get_u64_le()?,
            size: from.try_get_u64_le()?,
        })
    }

    pub fn write(&self, to: &mut Vec<u8>) {
        to.put_u32_le(self.name);
        to.put_u8(self.info);
        to.put_u8(self.other);
        to.put_u16_le(self.section);
        to.put_u64_le(self.value);
        to.put_u64_le(self.size);
    }

    pub fn kind(&self) -> u8 {
        self.info & 0xf
    }
}

pub(crate) struct RawSection<'a> {
    pub name: &'a str,
    pub header: SectionHeader,
    pub data: &'a [u8],
}

pub(crate) struct Elf<'a> {
    pub identity: Identity,
    pub sections: Vec<RawSection<'a>>,
}

impl<'a> Elf<'a> {
    pub fn read(file: &'a [u8]) -> Result<Self> {
        let (&start, mut header) = file.split_first_chunk().ok_or(Error::Malformed)?;
        if !file.starts_with(b"\x7fELF\x02\x01") {
            return Err(Error::Malformed);
        }
        let (_segments, table) = (header.try_get_u64_le()?, header.try_get_u64_le()?);
        let (flags, _size) = (header.try_get_u32_le()?, header.try_get_u16_le()?);
        let identity = Identity { start, flags, segment_header_size: header.try_get_u16_le()? };
        let _more_sizes = header.try_get_u32_le()?;
        let (count, names) = (header.try_get_u16_le()?, header.try_get_u16_le()?);

        let first = SectionHeader::read(slice(file, table, SECTION_HEADER_SIZE as u64)?)?;
        let count = if count == 0 { first.size } else { count.into() };
        let headers = slice(file, table, count.saturating_mul(SECTION_HEADER_SIZE as u64))?
            .chunks(SECTION_HEADER_SIZE)
            .map(SectionHeader::read)
            .collect::<Result<Vec<_>>>()?;
        let data = |header: &SectionHeader| match header.has_bytes() {
            true => slice(file, header.offset, header.size),
            false => Ok(&[][..]),
        };
        let names = data(headers.get(usize::from(names)).ok_or(Error::Malformed)?)?;
        let sections = headers.iter().map(|&header| {
            Ok(RawSection { name: string(names, header.name)?, header, data: data(&header)? })
        });
        Ok(Self { identity, sections: sections.collect::<Result<_>>()? })
    }

    pub fn section(&self, name: &str) -> Option<&RawSection<'a>> {
        self.sections.iter().find(|section| section.name == name)
    }
}

fn slice(file: &[u8], offset: u64, size: u64) -> Result<&[u8]> {
    let range = || Some(usize::try_from(offset).ok()?..offset.checked_add(size)?.try_into().ok()?);
    range().and_then(|range| file.get(range)).ok_or(Error::Malformed)
}

/// The string at `offset` in a string table.
pub(crate) fn string(table: &[u8], offset: u32) -> Result<&str> {
    let text = || std::ffi::CStr::from_bytes_until_nul(table.get(offset as usize..)?).ok();
    text().and_then(|text| text.to_str().ok()).ok_or(Error::Malformed)
}

pub(crate) fn u32_at(data: &[u8], offset: usize) -> Result<u32> {
    Ok(data.get(offset..).unwrap_or_default().try_get_u32_le()?)
}

pub(crate) fn u64_at(data: &[u8], offset: usize) -> Result<u64> {
    Ok(data.get(offset..).unwrap_or_default().try_get_u64_le()?)
}
