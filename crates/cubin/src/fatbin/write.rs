//! Writing fatbins, with the very headers that `fatbinary` gives uncompressed images.

use object::elf::{EM_CUDA, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, ReadRef};

use super::{
    ARCH_SPECIFIC, Arch, ContainerHeader, EntryHeader, Error, FAMILY_SPECIFIC, HAS_COMPAT,
    KIND_CUBIN, KIND_PTX, LINUX_64_BIT, MAGIC, Suffix,
};

/// One image to put in a container.
#[derive(Clone, Copy, Debug)]
pub enum Image<'a> {
    /// A cubin, which names its own architecture.
    Cubin(&'a [u8]),
    /// PTX, for the driver to compile on GPUs that no cubin suits.
    Ptx {
        /// The module, without a closing NUL.
        text: &'a [u8],
        /// Its `.target`.
        arch: Arch,
        /// Its `.version`, as major and minor.
        version: (u16, u16),
    },
}

/// One container of `images`, uncompressed and in this order.
pub fn write(images: &[Image<'_>]) -> Result<Vec<u8>, Error> {
    let mut fatbin = vec![0; ContainerHeader::SIZE];
    for image in images {
        let (label, bytes, size) = match *image {
            Image::Cubin(cubin) => (Label::of_cubin(cubin)?, cubin, cubin.len()),
            Image::Ptx { text, arch, version } => {
                (Label { kind: KIND_PTX, arch, version, options: Some(&[]) }, text, text.len() + 1)
            }
        };
        let padded = size.next_multiple_of(8);
        fatbin.extend(label.header(padded as u64));
        let end = fatbin.len() + padded;
        fatbin.extend(bytes);
        fatbin.resize(end, 0);
    }
    let header = container_header((fatbin.len() - ContainerHeader::SIZE) as u64);
    fatbin[..ContainerHeader::SIZE].copy_from_slice(&header);
    Ok(fatbin)
}

/// What turns one cubin into a container, for a caller that streams the cubin itself: these
/// headers, the cubin, and zeros up to a multiple of 8.
#[derive(Clone, Debug)]
pub struct Frame {
    /// The cubin's architecture.
    pub arch: Arch,
    /// The bytes that go before it.
    pub headers: Vec<u8>,
}

impl Frame {
    /// Reads only the cubin's tables, and refuses a cubin that is cut short.
    pub fn of_cubin<'a>(cubin: impl ReadRef<'a>) -> Result<Self, Error> {
        let label = Label::of_cubin(cubin)?;
        let padded = cubin.len().map_err(|()| Error::NotACubin)?.next_multiple_of(8);
        let entry = label.header(padded);
        let headers = [container_header(entry.len() as u64 + padded), entry].concat();
        Ok(Self { arch: label.arch, headers })
    }
}

fn container_header(entries_size: u64) -> Vec<u8> {
    [&MAGIC[..], &[1, 0, ContainerHeader::SIZE as u8, 0], &entries_size.to_le_bytes()].concat()
}

/// What an entry's header says of its image.
struct Label<'a> {
    kind: u16,
    arch: Arch,
    version: (u16, u16),
    options: Option<&'a [u8]>,
}

impl<'a> Label<'a> {
    fn of_cubin(cubin: impl ReadRef<'a>) -> Result<Self, Error> {
        const TRUNCATED: Error = Error::Truncated("the cubin");
        let elf = FileHeader64::<LE>::parse(cubin).map_err(|_| Error::NotACubin)?;
        if elf.e_machine(LE) != EM_CUDA {
            return Err(Error::NotACubin);
        }
        // The two tables are the last things in a cubin.
        elf.program_headers(LE, cubin).map_err(|_| TRUNCATED)?;
        let sections = elf.sections(LE, cubin).map_err(|_| TRUNCATED)?;
        let section = |name: &str| match sections.section_by_name(LE, name.as_bytes()) {
            Some((_, section)) => section.data(LE, cubin).map_err(|_| TRUNCATED),
            None => Ok(&[][..]),
        };
        let (abi, flags) = (elf.e_ident.abi_version, elf.e_flags(LE).0);
        let compat = section(".nv.compat")?;
        let (number, flagged_specific) = match abi {
            ..8 => (flags & 0xff, flags & 0x800 != 0),
            _ => (flags >> 8 & 0xff, flags & 0x8 != 0),
        };
        // Only the note with ptxas's command line tells sm_100f from sm_100.
        let family = format!("sm_{number}f");
        let suffix = if flagged_specific || compat_says_specific(compat) {
            Suffix::Specific
        } else if memchr::memmem::find(section(".note.nv.tkinfo")?, family.as_bytes()).is_some() {
            Suffix::Family
        } else {
            Suffix::None
        };
        Ok(Self {
            kind: KIND_CUBIN,
            arch: Arch { number, suffix },
            version: (1, abi.into()),
            options: Some(compat).filter(|compat| number >= 100 && !compat.is_empty()),
        })
    }

    fn header(&self, payload_size: u64) -> Vec<u8> {
        const RECORD: u32 = EntryHeader::SIZE as u32;
        let mut record = Vec::new();
        let mut flags = LINUX_64_BIT;
        if let Some(options) = self.options {
            record.extend((RECORD + 8).to_le_bytes());
            record.extend((options.len() as u32).to_le_bytes());
            record.push(0);
            record.extend(options);
            record.resize(record.len().next_multiple_of(8), 0);
            flags |= if options.is_empty() { 0 } else { HAS_COMPAT };
        }
        flags |= match self.arch.suffix {
            Suffix::None => 0,
            Suffix::Family => FAMILY_SPECIFIC,
            Suffix::Specific => ARCH_SPECIFIC,
        };
        [
            &self.kind.to_le_bytes()[..],
            &[1, 1],
            &(RECORD + record.len() as u32).to_le_bytes(),
            &payload_size.to_le_bytes(),
            &[0; 4],
            &self.options.map_or(0, |_| RECORD).to_le_bytes(),
            &self.version.1.to_le_bytes(),
            &self.version.0.to_le_bytes(),
            &self.arch.number.to_le_bytes(),
            &[0; 8],
            &flags.to_le_bytes(),
            &[0; 16],
            &record,
        ]
        .concat()
    }
}

/// `.nv.compat` is a run of {u8 format, u8 attribute, u16 value}; in format 4 the value is the
/// length of data that follows.
fn compat_says_specific(mut records: &[u8]) -> bool {
    const SIZED: u8 = 4;
    const ACCELERATOR_TARGET: u8 = 9;
    while let [format, attribute, low, high, rest @ ..] = records {
        if *attribute == ACCELERATOR_TARGET {
            return *low != 0;
        }
        let data = if *format == SIZED { u16::from_le_bytes([*low, *high]) } else { 0 };
        records = rest.get(data.into()..).unwrap_or_default();
    }
    false
}
