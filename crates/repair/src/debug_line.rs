//! Renames folders and files in a cubin's DWARF line tables, in place.

use std::collections::HashMap;
use std::ops::Range;

use memchr::memchr;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};

use crate::rules::is_separator;

/// The NUL that ends a header's files, and the offset that follows it if any code is inlined. A
/// file and that NUL take more.
const TRAILER: usize = 5;

/// The cubin's line table is not one that ptxfarm can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot put the original source paths back into this ptxas's line table; use ASCII paths")]
pub struct BadLineTable;

/// Replaces each path component that is a key of `originals` with its value, which is as long.
pub(crate) fn rename(
    cubin: &mut [u8],
    originals: &HashMap<&[u8], &[u8]>,
) -> Result<(), BadLineTable> {
    for path in paths(cubin).ok_or(BadLineTable)? {
        for component in cubin[path].split_mut(is_separator) {
            if let Some(original) = originals.get(&*component) {
                component.copy_from_slice(original);
            }
        }
    }
    Ok(())
}

/// Where the names are. From sm_100 on there is a second table, `.nv.merc.debug_line`.
fn paths(cubin: &[u8]) -> Option<Vec<Range<usize>>> {
    let mut paths = Vec::new();
    for section in ElfFile64::<LittleEndian>::parse(cubin).ok()?.sections() {
        if matches!(section.name_bytes().ok()?, b".debug_line" | b".nv.merc.debug_line") {
            let (start, size) = section.file_range()?;
            let end = usize::try_from(start.checked_add(size)?).ok()?;
            let mut table = Reader { bytes: cubin.get(..end)?, at: usize::try_from(start).ok()? };
            while table.at < end {
                table.unit(&mut paths)?;
            }
        }
    }
    Some(paths)
}

struct Reader<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Reader<'_> {
    /// One line program of 32-bit DWARF 2 or 3, of which only the header matters.
    fn unit(&mut self, paths: &mut Vec<Range<usize>>) -> Option<()> {
        let mut unit = self.sized()?;
        let version = u16::from_le_bytes(unit.take()?);
        let mut header = unit.sized().filter(|_| matches!(version, 2 | 3))?;
        let [.., opcode_base] = header.take::<5>()?;
        header.at += usize::from(opcode_base.checked_sub(1)?);
        while let Some(folder) = Some(header.string()?).filter(|folder| !folder.is_empty()) {
            paths.push(folder);
        }
        // An empty name should end the files, but ptxas also writes one for a path like `src/`.
        while header.at + TRAILER < header.bytes.len() {
            paths.push(header.string()?);
            // The index of its folder, its time and its size.
            (0..3).try_for_each(|_| header.skip_leb128())?;
        }
        Some(())
    }

    /// Steps over a length and that many bytes, and returns a reader of those.
    fn sized(&mut self) -> Option<Self> {
        let length = usize::try_from(u32::from_le_bytes(self.take()?)).ok()?;
        let inner = Self { bytes: self.bytes.get(..self.at.checked_add(length)?)?, at: self.at };
        self.at = inner.bytes.len();
        Some(inner)
    }

    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let taken = *self.bytes.get(self.at..)?.first_chunk()?;
        self.at += N;
        Some(taken)
    }

    fn string(&mut self) -> Option<Range<usize>> {
        let start = self.at;
        self.at += memchr(0, self.bytes.get(start..)?)? + 1;
        Some(start..self.at - 1)
    }

    fn skip_leb128(&mut self) -> Option<()> {
        self.at += self.bytes.get(self.at..)?.iter().position(|&byte| byte < 0x80)? + 1;
        Some(())
    }
}
