//! Finding the fatbins in a bare file, an object, an archive, a shared library or an executable.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use fs_err::File;
use object::read::archive::ArchiveFile;
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, archive, elf};

use crate::fatbin::{self, ContainerHeader, EntryHeader};
use crate::span::{Lazy, Span};
use crate::{Error, Result};

/// How a 64-bit little-endian ELF file starts.
pub(crate) const ELF_64_LE: &[u8] = b"\x7fELF\x02\x01";
/// Where `pack` puts images. GNU ld keeps `.lrodata.*` clear of host code by itself.
pub(crate) const PACKED_SECTION: &str = ".lrodata.ptxfarm";
/// Sections that hold fatbins; nvcc's `-rdc` fills the second.
pub(crate) const FATBIN_SECTIONS: [&str; 3] = [".nv_fatbin", "__nv_relfatbin", PACKED_SECTION];
/// Begins the name of each section of SYCL or OpenMP device code.
pub(crate) const BUNDLE_PREFIX: &str = "__CLANG_OFFLOAD_BUNDLE__";
/// Holds an address and a size for each SYCL image.
pub(crate) const IMAGE_LIST_SECTION: &str = ".tgtimg";

/// Calls `visit` with each fatbin in the file at `path`, in order, reading only their headers.
/// An object without device code has none; a file of another kind is an error.
pub fn visit_fatbins<E: From<Error>>(
    path: &Path,
    mut visit: impl FnMut(Fatbin<'_>) -> Result<(), E>,
) -> Result<(), E> {
    visit_objects(path, &mut |object| {
        let spans = match &object.layout {
            Layout::Fatbins => vec![object.span],
            Layout::Cubin => Vec::new(),
            Layout::Host { sections, .. } => (sections.iter())
                .filter(|section| FATBIN_SECTIONS.contains(&&*section.name))
                .filter_map(|section| section.contents)
                .collect(),
        };
        (spans.into_iter().flat_map(|span| fatbins(object.name, span))).try_for_each(|f| visit(f?))
    })
}

/// One container, still on disk.
#[derive(Clone, Copy, Debug)]
pub struct Fatbin<'a> {
    /// The file that holds it, or `archive(member)`.
    pub object: &'a str,
    entries: Span<'a>,
}

/// One image of a [`Fatbin`], still on disk.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    /// Its kind, architecture and sizes.
    pub header: EntryHeader,
    object: &'a str,
    head: Span<'a>,
    pub(crate) payload: Span<'a>,
}

impl<'a> Fatbin<'a> {
    /// Its images, in order. The first error ends them.
    pub fn entries(&self) -> impl Iterator<Item = Result<Entry<'a>>> + use<'a> {
        let object = self.object;
        records(self.entries, move |rest| {
            let header = EntryHeader::parse(&rest.head(EntryHeader::SIZE)?, rest.len)
                .map_err(|why| Error::damaged(object, why))?;
            let (whole, rest) = rest.split(header.size);
            let (head, payload) = whole.split(header.header_size);
            Ok((Some(Entry { header, object, head, payload }), rest))
        })
    }
}

impl Entry<'_> {
    /// For PTX, the words that nvcc recorded for ptxas.
    pub fn ptxas_options(&self) -> Result<Vec<String>> {
        let head = self.head.head(1 << 20)?;
        fatbin::ptxas_options(&head).map_err(|why| Error::damaged(self.object, why))
    }

    /// Reads the image and decompresses it, or gives `None` if it has more than `limit` bytes.
    pub fn contents(&self, limit: u64) -> Result<Option<Vec<u8>>> {
        if self.header.contents_size().max(self.payload.len) > limit {
            return Ok(None);
        }
        let payload = self.payload.head(usize::MAX)?;
        let contents =
            fatbin::Entry { header: self.header, head: &[], payload: &payload }.contents(limit);
        Ok(Some(contents.map_err(|why| Error::damaged(self.object, why))?.into_owned()))
    }
}

/// The containers in a file or a section, skipping the zeros that align them.
pub(crate) fn fatbins<'a>(
    object: &'a str,
    span: Span<'a>,
) -> impl Iterator<Item = Result<Fatbin<'a>>> {
    records(span, move |rest| {
        let head = rest.head(4096)?;
        match head.iter().take_while(|byte| **byte == 0).count() {
            0 => {}
            zeros => return Ok((None, rest.split(zeros as u64).1)),
        }
        let header =
            ContainerHeader::parse(&head, rest.len).map_err(|why| Error::damaged(object, why))?;
        let (whole, rest) = rest.split(header.size);
        Ok((Some(Fatbin { object, entries: whole.split(header.header_size).1 }), rest))
    })
}

/// Applies `take`, which gives a record or nothing and the rest, until `span` is used up.
fn records<'a, T>(
    mut span: Span<'a>,
    take: impl Fn(Span<'a>) -> Result<(Option<T>, Span<'a>)>,
) -> impl Iterator<Item = Result<T>> {
    std::iter::from_fn(move || {
        while span.len > 0 {
            let (record, rest) = match take(span) {
                Ok((record, rest)) => (record.map(Ok), rest),
                Err(error) => (Some(Err(error)), span.split(span.len).1),
            };
            span = rest;
            if record.is_some() {
                return record;
            }
        }
        None
    })
}

/// A file, or a member of an archive.
pub(crate) struct Object<'a> {
    pub name: &'a str,
    pub span: Span<'a>,
    pub layout: Layout<'a>,
}

pub(crate) enum Layout<'a> {
    Fatbins,
    Cubin,
    Host { linked: bool, sections: Vec<Section<'a>> },
}

pub(crate) struct Section<'a> {
    pub name: String,
    pub flags: elf::SectionFlags,
    pub address: u64,
    pub size: u64,
    /// `None` for a section such as `.bss` that takes no room in the file.
    pub contents: Option<Span<'a>>,
}

impl<'a> Object<'a> {
    /// `None` if `span` is neither a fatbin nor a 64-bit little-endian ELF file.
    pub fn recognise(name: &'a str, span: Span<'a>) -> Result<Option<Self>> {
        let head = span.head(ELF_64_LE.len())?;
        let layout = if head.starts_with(&fatbin::MAGIC) {
            Layout::Fatbins
        } else if head == ELF_64_LE {
            let cut_short = || Error::damaged(name, "its ELF headers are cut short or corrupt");
            Layout::of_elf(span).ok_or_else(cut_short)?
        } else {
            return Ok(None);
        };
        Ok(Some(Self { name, span, layout }))
    }
}

impl<'a> Layout<'a> {
    fn of_elf(span: Span<'a>) -> Option<Self> {
        let lazy = span.lazy();
        let header = elf::FileHeader64::<LE>::parse(&lazy).ok()?;
        if header.e_machine(LE) == elf::EM_CUDA {
            return Some(Self::Cubin);
        }
        let sections = (named_sections(&lazy)?.into_iter()).map(|(name, section)| {
            Some(Section {
                name: String::from_utf8_lossy(name).into(),
                flags: section.sh_flags(LE),
                address: section.sh_addr(LE),
                size: section.sh_size(LE),
                contents: match section.file_range(LE) {
                    Some((offset, size)) => Some(span.part(offset, size)?),
                    None => None,
                },
            })
        });
        let linked = header.e_type(LE) != elf::ET_REL;
        Some(Self::Host { linked, sections: sections.collect::<Option<_>>()? })
    }
}

/// Each section of an ELF file with its name.
pub(crate) fn named_sections<'a>(
    file: impl object::ReadRef<'a>,
) -> Option<Vec<(&'a [u8], &'a elf::SectionHeader64<LE>)>> {
    let sections = elf::FileHeader64::<LE>::parse(file).ok()?.sections(LE, file).ok()?;
    sections
        .iter()
        .map(|section| Some((sections.section_name(LE, section).ok()?, section)))
        .collect()
}

/// Visits the file, or each member of it if it is an archive.
pub(crate) fn visit_objects<E: From<Error>>(
    path: &Path,
    visit: &mut dyn FnMut(Object<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let name = path.display().to_string();
    if path.is_dir() {
        return Err(unknown_kind(&name).into());
    }
    let file = File::open(path).map_err(Error::from)?;
    let span = Span::whole(&file).map_err(Error::from)?;
    if let Some(object) = Object::recognise(&name, span)? {
        return visit(object);
    }
    for member in members(&name, span)? {
        let name = format!("{name}({})", member.name.display());
        let outside;
        let span = match member.inside {
            Some(span) => span,
            None => {
                outside = File::open(path.with_file_name(&member.name)).map_err(Error::from)?;
                Span::whole(&outside).map_err(Error::from)?
            }
        };
        // Archives also hold bitcode and text.
        Object::recognise(&name, span)?.map_or(Ok(()), &mut *visit)?;
    }
    Ok(())
}

fn unknown_kind(file: &str) -> Error {
    let expected = "a fatbin, a cubin, an object, an archive, a library or an executable";
    Error::WrongKind { file: file.into(), expected }
}

struct Member<'a> {
    name: Box<OsStr>,
    /// `None` in a thin archive, whose members are files beside it.
    inside: Option<Span<'a>>,
}

fn members<'a>(name: &str, span: Span<'a>) -> Result<Vec<Member<'a>>> {
    let magic = span.head(archive::MAGIC.len())?;
    if magic != archive::MAGIC && magic != archive::THIN_MAGIC {
        return Err(unknown_kind(name));
    }
    let list = |lazy: &Lazy<'_>| {
        let members = ArchiveFile::parse(lazy).ok()?.members().map(|member| {
            let member = member.ok()?;
            let (offset, size) = member.file_range();
            let inside = if member.is_thin() { None } else { Some(span.part(offset, size)?) };
            Some(Member { name: OsStr::from_bytes(member.name()).into(), inside })
        });
        members.collect::<Option<_>>()
    };
    list(&span.lazy()).ok_or_else(|| Error::damaged(name, "the archive is cut short or corrupt"))
}
