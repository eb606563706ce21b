//! Gives each section to its owner, with names in place of indexes.

use std::collections::HashMap;

use super::joined::Spans;
use super::{Cutter, Owner};
use crate::attributes::{EXTERNS, PARAMETER_BANK, records};
use crate::catalog::{COMPATIBILITY, Class, Format, Role, Stage};
use crate::elf::{RawSection, SECTION_HEADER_SIZE, SHT_RESERVED, SYMBOL_SIZE, u32_at};
use crate::piece::{Content, Hole, Info, Linked, Section};
use crate::{Error, Result, unfamiliar};

/// Where a relocation holds its symbol's index.
pub(super) const RELOCATION_SYMBOL: usize = 12;

impl<'a> Cutter<'a> {
    pub(super) fn cut_sections(&mut self) -> Result<()> {
        let mut at_offset = HashMap::new();
        let mut spans = HashMap::<u32, Spans>::new();
        let mut functions_begun = false;
        for (index, raw) in self.elf.sections.iter().enumerate() {
            let (role, owner) = self.roles[index];
            let (header, index) = (raw.header, index as u32);
            functions_begun |= role.function.is_some();
            let has_bytes = header.has_bytes()
                && (header.kind != SHT_RESERVED || self.layout.stores_reserved_memory);
            let original = (has_bytes && !raw.data.is_empty())
                .then(|| *at_offset.entry(header.offset).or_insert(index));
            let content = match original {
                Some(original) if original != index => {
                    Content::Alias(self.section_name(owner, original)?)
                }
                _ if !has_bytes => Content::Zeroed(header.size),
                // These bytes are whatever came next in an earlier form of the file, which is
                // sure to be zeros only as far as the first section header.
                _ if header.kind == SHT_RESERVED && raw.data.len() > SECTION_HEADER_SIZE => {
                    return unfamiliar("amount of reserved shared memory");
                }
                _ => self.content(index, &mut spans)?,
            };
            let section = Section {
                name: self.pieces[owner].name(raw.name),
                is_twin: role.is_twin,
                class: self.class(role),
                stage: match raw.name == COMPATIBILITY && functions_begun {
                    true => Stage::Compatibility,
                    false => role.stage,
                },
                kind: header.kind,
                flags: header.flags,
                align: header.align.try_into().or_else(|_| unfamiliar("alignment"))?,
                entry_size: header.entry_size.try_into().map_err(|_| Error::Malformed)?,
                link: self.section_name(owner, header.link)?,
                info: self.info(raw, role, owner)?,
                content,
            };
            self.pieces[owner].piece.sections.push(section);
        }
        Ok(())
    }

    fn class(&self, role: Role<'_>) -> Class {
        let untidy_twin = role.is_twin && !self.has_tidy_strings();
        match role.class {
            Class::Code if untidy_twin => Class::Leading,
            Class::Tables if untidy_twin => Class::Trailing,
            Class::Parameters if self.elf.identity.sm() < 90 => Class::Constants,
            class => class,
        }
    }

    fn info(&mut self, raw: &RawSection<'_>, role: Role<'_>, owner: Owner) -> Result<Info> {
        let info = raw.header.info;
        let has_late_symbols = !role.is_twin && self.elf.identity.sm() >= 90;
        Ok(match (role.class, role.format) {
            (Class::Code, _) => {
                Info::Symbol(self.symbol_name(owner, info & 0xff_ffff)?, (info >> 24) as u8)
            }
            (_, Format::Symbols)
                if has_late_symbols && info as usize * SYMBOL_SIZE == raw.data.len() =>
            {
                Info::AllSymbols
            }
            (_, Format::Symbols) => Info::LocalSymbols,
            _ => Info::Section(self.section_name(owner, info)?),
        })
    }

    fn content(&mut self, index: u32, spans: &mut HashMap<u32, Spans>) -> Result<Content<'static>> {
        let raw = &self.elf.sections[index as usize];
        let (role, owner) = self.roles[index as usize];
        let mut linker = Linker::default();
        linker.append(raw.data);
        match (role.class, role.format) {
            (Class::Relocations, _) if let Some(spans) = spans.get(&raw.header.info) => {
                return self.join_relocations(raw, role, spans);
            }
            (Class::Relocations, _) => {
                for (number, entry) in relocations(raw)?.enumerate() {
                    let at = number * entry.len() + RELOCATION_SYMBOL;
                    linker.symbol(at, self, owner)?;
                }
            }
            (_, Format::SectionNames) => return Ok(Content::SectionNames),
            (_, Format::SymbolNames) => return Ok(Content::SymbolNames),
            (_, Format::Symbols) => return Ok(Content::Symbols),
            (_, Format::PtxText) => return Ok(Content::PtxText),
            (_, Format::Prototypes) => return self.attach_prototypes(raw),
            (_, Format::CallGraph) => return self.join_calls(raw),
            (_, Format::CallFrames) => {
                return self.join_frames(index, spans.entry(index).or_default());
            }
            (_, Format::SourceLines | Format::PtxLines) => {
                return self.join_lines(index, spans.entry(index).or_default());
            }
            (_, Format::Attributes) if role.function.is_none() => return self.join_attributes(raw),
            (_, Format::Attributes) => self.link_attributes(raw.data, owner, &mut linker)?,
            // The second instruction set's code starts with the index of the first's.
            (_, Format::Code) if role.is_twin => {
                let code = self.section_name(owner, u32_at(raw.data, 0)?)?;
                linker.punch(0, Hole::Section(code));
            }
            (_, Format::Code | Format::Opaque) => {}
        }
        Ok(Content::Linked(linker.finish()))
    }

    fn link_attributes(&mut self, data: &[u8], owner: Owner, linker: &mut Linker) -> Result<()> {
        for record in records(data)? {
            self.pieces[owner].has_parameters |= record.attribute == PARAMETER_BANK;
            for at in record.symbols()? {
                let (name, _) = self.symbol(u32_at(data, at)?)?;
                // A call that the PTX does not show would take a slot that no key accounts for.
                if record.attribute == EXTERNS && !self.functions[owner].externs.contains(&name) {
                    return unfamiliar(format!("call of {name}"));
                }
                linker.symbol(at, self, owner)?;
            }
        }
        Ok(())
    }
}

/// The entries of a relocation section, with or without addends.
pub(super) fn relocations<'a>(section: &RawSection<'a>) -> Result<std::slice::Chunks<'a, u8>> {
    match section.header.entry_size {
        size @ (16 | 24) if section.data.len().is_multiple_of(size as usize) => {
            Ok(section.data.chunks(size as usize))
        }
        _ => Err(Error::Malformed),
    }
}

/// Builds a [`Linked`], blanking its holes so that equal code makes equal pieces.
#[derive(Clone, Default)]
pub(super) struct Linker {
    bytes: Vec<u8>,
    holes: Vec<(u32, Hole)>,
}

impl Linker {
    /// Returns where `data` starts.
    pub fn append(&mut self, data: &[u8]) -> usize {
        self.bytes.extend_from_slice(data);
        self.bytes.len() - data.len()
    }

    /// Makes a hole of the symbol index at `at`.
    pub fn symbol(&mut self, at: usize, cutter: &mut Cutter<'_>, owner: Owner) -> Result<()> {
        let name = cutter.symbol_name(owner, u32_at(&self.bytes, at)?)?;
        self.punch(at, Hole::Symbol(name));
        Ok(())
    }

    /// Makes a hole of the offset at `at`, which is into a share that starts at `start`.
    pub fn offset(&mut self, at: usize, start: usize, hole: Hole) -> Result<()> {
        let field = self.bytes.get_mut(at..).and_then(<[u8]>::first_chunk_mut);
        let field = field.ok_or(Error::Malformed)?;
        let Some(offset) = u64::from_le_bytes(*field).checked_sub(start as u64) else {
            return unfamiliar("reference to another function's debug information");
        };
        *field = offset.to_le_bytes();
        self.holes.push((at as u32, hole));
        Ok(())
    }

    fn punch(&mut self, at: usize, hole: Hole) {
        self.bytes[at..at + 4].fill(0);
        self.holes.push((at as u32, hole));
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn finish(self) -> Linked<'static> {
        Linked { bytes: self.bytes.into(), holes: self.holes }
    }
}
