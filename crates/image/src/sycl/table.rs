//! The driver's table of images: a line of titles such as `[Code|Properties|Symbols]`, then a line
//! of paths for each image.

use std::io::{self, BufReader, Read};
use std::num::NonZeroUsize;
use std::path::Path;

use fs_err::File;
use object::elf::{FileHeader64, SectionHeader64};
use object::read::elf::SectionHeader;
use object::{LittleEndian as LE, ReadRef};

use crate::fatbin::{self, ContainerHeader};
use crate::scan::ELF_64_LE;
use crate::shard::{self, Item};
use crate::span::{Hashed, Span};
use crate::{Error, Result};

pub(super) struct Table {
    pub columns: Columns,
    pub rows: Vec<Row>,
}

pub(super) struct Columns {
    titles: Vec<String>,
    code: usize,
}

pub(super) struct Row {
    line: String,
    pub code: Hashed,
    /// Of the contents of all its files.
    pub digest: blake3::Hash,
    /// Of its kernels' names, which an edit to their code leaves alone.
    identity: blake3::Hash,
    bytes: u64,
}

impl Item for Row {
    fn identity(&self) -> &blake3::Hash {
        &self.identity
    }

    fn bytes(&self) -> u64 {
        self.bytes
    }
}

impl Table {
    /// Reads the table, and checks and hashes each file in it.
    pub fn read(path: &Path, jobs: NonZeroUsize) -> Result<Self> {
        let bad = |line, why: String| Error::BadTable { table: path.into(), line, why };
        let text = fs_err::read_to_string(path)?;
        let mut lines = (1..).zip(text.lines());
        let columns = lines.next().and_then(|(_, titles)| Columns::parse(titles));
        let columns = columns
            .ok_or_else(|| bad(1, "expected titles like [Code|Properties|Symbols]".into()))?;
        let lines: Vec<_> = lines.filter(|(_, line)| !line.is_empty()).collect();
        let rows = shard::in_parallel(&lines, jobs, |&(number, line)| {
            let cells: Vec<_> = line.split('|').collect();
            match (cells.len(), columns.titles.len()) {
                (found, wanted) if found != wanted => {
                    Err(bad(number, format!("expected {wanted} columns, found {found}")))
                }
                _ if cells[columns.code].is_empty() => Err(bad(number, "no code is named".into())),
                _ => Row::read(&cells, &columns),
            }
        })?;
        Ok(Self { columns, rows })
    }
}

impl Columns {
    fn parse(line: &str) -> Option<Self> {
        let titles: Vec<_> =
            line.strip_prefix('[')?.strip_suffix(']')?.split('|').map(String::from).collect();
        Some(Self { code: titles.iter().position(|title| title == "Code")?, titles })
    }

    pub fn title_line(&self) -> String {
        format!("[{}]\n", self.titles.join("|"))
    }

    /// The line for `row`, with `code` in place of its image.
    pub fn row_line(&self, row: &Row, code: &Path) -> String {
        let code = code.to_string_lossy();
        let mut cells: Vec<_> = row.line.split('|').collect();
        cells[self.code] = &code;
        cells.join("|") + "\n"
    }
}

impl Row {
    fn read(cells: &[&str], columns: &Columns) -> Result<Self> {
        let image = File::open(cells[columns.code])?;
        check_whole(&image)?;
        let code = Hashed::of(&image)?;
        let (mut contents, mut identity, mut bytes) =
            (blake3::Hasher::new(), code.digest, code.len);
        contents.update(code.digest.as_bytes());
        for (cell, title) in cells.iter().zip(&columns.titles).filter(|(_, title)| *title != "Code")
        {
            if cell.is_empty() {
                contents.update(&[0; blake3::OUT_LEN]);
                continue;
            }
            let file = Hashed::of(&File::open(cell)?)?;
            contents.update(file.digest.as_bytes());
            bytes += file.len;
            if title == "Symbols" && file.len > 0 {
                identity = file.digest;
            }
        }
        Ok(Self { line: cells.join("|"), code, digest: contents.finalize(), identity, bytes })
    }
}

/// Refuses an image only if its own format shows it to be cut short: SPIR-V, ELF or a fatbin.
fn check_whole(image: &File) -> Result<()> {
    const SPIRV_MAGIC: [u8; 4] = 0x0723_0203_u32.to_le_bytes();
    let span = Span::whole(image)?;
    let head = span.head(ContainerHeader::SIZE)?;
    let whole = if head.starts_with(&SPIRV_MAGIC) {
        spirv_is_whole(span)?
    } else if head.starts_with(ELF_64_LE) {
        elf_sections_fit(span).is_some()
    } else {
        !matches!(ContainerHeader::parse(&head, span.len), Err(fatbin::Error::Truncated(_)))
    };
    if whole { Ok(()) } else { Err(Error::damaged(image.path().display(), "it is cut short")) }
}

/// Checks nothing else, since Intel's ahead-of-time images are not quite valid ELF.
fn elf_sections_fit(span: Span<'_>) -> Option<()> {
    let lazy = &span.lazy();
    let header: &FileHeader64<LE> = lazy.read_at(0).ok()?;
    let sections: &[SectionHeader64<LE>] =
        lazy.read_slice_at(header.e_shoff.get(LE), header.e_shnum.get(LE).into()).ok()?;
    let mut ranges = sections.iter().filter_map(|section| section.file_range(LE));
    ranges.all(|(offset, size)| size == 0 || span.part(offset, size).is_some()).then_some(())
}

/// After five words of header, each instruction starts with its opcode and its length in words.
fn spirv_is_whole(span: Span<'_>) -> io::Result<bool> {
    const HEADER: u64 = 20;
    const OP_FUNCTION: u16 = 54;
    const OP_FUNCTION_END: u16 = 56;
    let mut words = BufReader::with_capacity(1 << 16, span.split(HEADER).1.lazy().into_inner());
    let (mut offset, mut in_function) = (HEADER, false);
    while offset + 4 <= span.len {
        let mut word = [0; 4];
        words.read_exact(&mut word)?;
        let length = u64::from(u16::from_le_bytes([word[2], word[3]])) * 4;
        match u16::from_le_bytes([word[0], word[1]]) {
            // Padding, which is for the runtime to judge.
            _ if length == 0 => return Ok(true),
            OP_FUNCTION => in_function = true,
            OP_FUNCTION_END => in_function = false,
            _ => {}
        }
        words.seek_relative(length as i64 - 4)?;
        offset += length;
    }
    Ok(offset == span.len && !in_function)
}
