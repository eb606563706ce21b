//! Extended numbering, for cubins with more sections than 16 bits can count.
//!
//! ptxas decides on it in one of several passes, each with its own count of sections and its own
//! place for the table of large indexes. Only the first pass's way is known in full.

use bytes::BufMut;

use super::Merger;
use super::order::as_created;
use crate::catalog::{Class, Stage};
use crate::elf::{SHN_LORESERVE, SHN_XINDEX};
use crate::piece::{Content, Frame, Info, Name, Piece, Section};
use crate::{Layout, Result, unfamiliar};

const SHT_SYMTAB_SHNDX: u32 = 18;
/// More than the sections that ptxas makes and drops for a module, apart from its functions'.
const MARGIN: usize = 32;

/// Adds the table of large indexes to `frame` if ptxas would, and says whether it did.
pub(super) fn extend(layout: Layout, frame: &mut Frame, functions: &[Piece]) -> Result<bool> {
    let sections = || functions.iter().chain([&frame.piece]).flat_map(|piece| &piece.sections);
    let (all, main) = (sections().count(), sections().filter(|it| !it.is_twin).count());
    let limit = SHN_LORESERVE as usize;
    // The first pass has a section for each early name. Where those are not kept, a function has
    // at least three there, lacks its parameters, and drops at most three later.
    let names: usize = functions.iter().map(|piece| piece.strings[0].len()).sum();
    let (fewest, most) = match names {
        0 => (
            main.saturating_sub(functions.len()).max(3 * functions.len()),
            main + 2 * functions.len(),
        ),
        _ => (names, names),
    };
    if all.max(most) + MARGIN < limit {
        return Ok(false);
    }
    let is_known = all == main
        && fewest.min(main) > limit + MARGIN
        && frame.identity.sm() >= 90
        && layout.stack_sizes_last
        && !frame.identity.is_relocatable()
        && !sections().any(|section| matches!(section.content, Content::PtxText));
    if !is_known {
        return unfamiliar("number of sections for its kind");
    }

    let names = &mut frame.piece.names;
    let mut name = |text: &str| {
        names.push(text.to_owned().into());
        Name(names.len() as u32 - 1)
    };
    let table = Section {
        name: name(".symtab_shndx"),
        is_twin: false,
        class: if layout.tidy_strings { Class::Metadata } else { Class::Tables },
        stage: Stage::Preamble,
        kind: SHT_SYMTAB_SHNDX,
        flags: 0,
        align: 4,
        entry_size: 4,
        link: name(".symtab"),
        info: Info::Section(name("")),
        content: Content::LargeIndexes,
    };
    let sections = &mut frame.piece.sections;
    sections.insert(if layout.tidy_strings { 0 } else { sections.len() }, table);
    let moved = u32::from(frame.identity.has_note_index());
    frame.identity.flags = frame.identity.flags.wrapping_add(moved << 24);
    Ok(true)
}

impl Merger<'_> {
    /// What a symbol's entry says of the section with this index.
    pub(super) fn short_index(&self, index: u32) -> u16 {
        let first_large = SHN_LORESERVE + u32::from(!self.has_tidy_strings());
        if index < first_large { index as u16 } else { SHN_XINDEX }
    }

    /// Where no large index is needed, older releases leave the one that the section had at first.
    pub(super) fn write_large_indexes(&self, to: &mut Vec<u8>) -> Result<()> {
        let mut at_first = vec![0; self.names.texts.len()];
        let created = as_created(self.pieces, |piece| &piece.strings[0], |text| text.stage);
        for (index, (piece, text)) in (0..).zip(created) {
            let nameless = u32::from(text.stage != Stage::Preamble);
            at_first[self.names.id(piece, text.name)?] = index + nameless;
        }
        for &(piece, symbol) in &self.index.symbols {
            let index = self.section_index(piece, symbol.entry.section)?;
            to.put_u32_le(match self.short_index(index) {
                SHN_XINDEX => index,
                _ => at_first[self.names.id(piece, symbol.entry.section)?],
            });
        }
        Ok(())
    }
}
