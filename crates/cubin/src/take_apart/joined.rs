//! Divides the sections to which every function adds.

use std::borrow::Cow;
use std::collections::HashMap;

use bytes::Bytes;

use super::sections::{Linker, RELOCATION_SYMBOL, relocations};
use super::{Cutter, Owner};
use crate::attributes::{
    INSTRUCTION_SET_VERSION, MAX_STACK_SIZE, MIN_STACK_SIZE, REGISTER_COUNT, records,
};
use crate::catalog::{Class, Format, Role};
use crate::elf::{RawSection, u32_at, u64_at};
use crate::lines::{ADDRESS_OFFSET, Header, Sequence};
use crate::piece::{Content, Hole, Linked, Run, Share, Shared};
use crate::{Error, Result, unfamiliar};

/// Where each function's share of a section starts, in order.
pub(super) type Spans = Vec<(usize, Owner)>;

/// In a 64-bit DWARF call frame entry: the length, the id or pointer, and the first address.
const FRAME_LENGTH: usize = 4;
const FRAME_POINTER: usize = 12;
const FRAME_ADDRESS: usize = 20;
const RELOCATION_ADDEND: usize = 16;

impl<'a> Cutter<'a> {
    pub(super) fn join_attributes(&mut self, raw: &RawSection<'a>) -> Result<Content<'static>> {
        let mut records = records(raw.data)?;
        // Without a kernel to hold it, this record ends up here.
        let version = records.pop_if(|last| last.attribute == INSTRUCTION_SET_VERSION);
        let version = version.map(|it| Run::Fixed(Bytes::copy_from_slice(&raw.data[it.range])));
        let stack_sizes = records.iter().rev().take_while(|it| it.attribute == MIN_STACK_SIZE);
        let (early, late) = records.split_at(records.len() - stack_sizes.count());
        for (run, records) in [early, late].into_iter().enumerate() {
            let mut linkers = self.linkers();
            for record in records {
                // One `txq` anywhere switches the whole module to the older form.
                if record.attribute == MAX_STACK_SIZE
                    && self.layout.stack_sizes_last
                    && !self.elf.identity.is_relocatable()
                {
                    return record.unfamiliar();
                }
                let subject = record.subject()?;
                let owner = self.function_of(u32_at(raw.data, subject)?)?;
                self.pieces[owner].has_stack |=
                    record.attribute != REGISTER_COUNT && u32_at(raw.data, subject + 4)? != 0;
                let start = linkers[owner].append(&raw.data[record.range.clone()]);
                linkers[owner].symbol(start + subject - record.range.start, self, owner)?;
            }
            self.share(raw, run, linkers);
        }
        Ok(Content::Joined([Run::Backward, Run::BySymbol].into_iter().chain(version).collect()))
    }

    /// Rows of caller and callee follow one marker. Two or three more mark lists that must be
    /// empty: they are about function pointers.
    pub(super) fn join_calls(&mut self, raw: &RawSection<'a>) -> Result<Content<'static>> {
        let marker = |number: i32| [[0; 4], (-number).to_le_bytes()].concat();
        let lists = if raw.data.ends_with(&marker(4)) { 4 } else { 3 };
        let (first, last) = (marker(1), (2..=lists).flat_map(marker).collect::<Vec<_>>());
        let rows = raw.data.strip_prefix(&first[..]).and_then(|rest| rest.strip_suffix(&last[..]));
        let Some(rows) = rows else { return unfamiliar("call graph") };
        let mut linkers = self.linkers();
        for row in rows.chunks(8) {
            let owner = self.function_of(u32_at(row, 0)?)?;
            let start = linkers[owner].append(row);
            linkers[owner].symbol(start, self, owner)?;
            linkers[owner].symbol(start + 4, self, owner)?;
        }
        self.share(raw, 1, linkers);
        Ok(Content::Joined(vec![Run::Fixed(first.into()), Run::Forward, Run::Fixed(last.into())]))
    }

    /// A common entry belongs to the function whose description follows it.
    pub(super) fn join_frames(
        &mut self,
        index: u32,
        spans: &mut Spans,
    ) -> Result<Content<'static>> {
        let raw = &self.elf.sections[index as usize];
        let targets = self.relocation_targets(index)?;
        let mut linkers = self.linkers();
        let (mut taken, mut start) = (0, 0);
        while start < raw.data.len() {
            let length = usize::try_from(u64_at(raw.data, start + FRAME_LENGTH)?).ok();
            let end = length.and_then(|length| length.checked_add(start + FRAME_POINTER));
            let end = end.filter(|&end| end <= raw.data.len()).ok_or(Error::Malformed)?;
            if u64_at(raw.data, start + FRAME_POINTER)? != u64::MAX {
                let owner = self.function_at(&targets, start + FRAME_ADDRESS)?;
                let share = match spans.last() {
                    Some(&(share, last)) if last == owner => share,
                    _ => spans.push_mut((taken, owner)).0,
                };
                linkers[owner].append(&raw.data[taken..end]);
                // Relocatable code has the pointer in a relocation.
                if !self.elf.identity.is_relocatable() {
                    let hole = Hole::Offset(self.pieces[owner].name(raw.name));
                    linkers[owner].offset(start - share + FRAME_POINTER, share, hole)?;
                }
                taken = end;
            }
            start = end;
        }
        self.share(raw, 0, linkers);
        Ok(Content::Joined(vec![Run::Forward]))
    }

    pub(super) fn join_lines(&mut self, index: u32, spans: &mut Spans) -> Result<Content<'static>> {
        let raw = &self.elf.sections[index as usize];
        let (role, _) = self.roles[index as usize];
        let of_ptx = role.format == Format::PtxLines;
        let targets = self.relocation_targets(index)?;
        if targets.is_empty() {
            let bytes = raw.data.to_vec().into();
            return Ok(Content::Linked(Linked { bytes, holes: Vec::new() }));
        }
        let header = Header::read(raw.data)?;
        let (start, mut program) = raw.data.split_at(header.size);
        while !program.is_empty() {
            let offset = raw.data.len() - program.len();
            let owner = self.function_at(&targets, offset + ADDRESS_OFFSET)?;
            spans.push((offset, owner));
            let data = Shared::Lines(Sequence::read(&mut program, &header, of_ptx)?);
            let section = self.pieces[owner].name(raw.name);
            self.pieces[owner].piece.shares.push(Share { section, run: 1, data });
        }
        let order = if self.has_lines_by_symbol(role) { Run::BySymbol } else { Run::Forward };
        let mut start = start.to_vec();
        start[..4].fill(0);
        Ok(Content::Joined(vec![Run::Header(Bytes::from(start)), order]))
    }

    pub(super) fn join_relocations(
        &mut self,
        raw: &RawSection<'a>,
        role: Role<'_>,
        spans: &Spans,
    ) -> Result<Content<'static>> {
        let (mut linkers, mut of_header) = (self.linkers(), self.linkers());
        let mut next_early_start = 0;
        for entry in self.with_all_addends(raw)? {
            let entry = &entry[..];
            let offset = u64_at(entry, 0)?;
            let after = spans.partition_point(|&(start, _)| start as u64 <= offset);
            let Some(&(share, owner)) = spans[..after].last() else {
                // A line table's header has the offset of `.debug_str`.
                let frame = self.frame();
                let start = of_header[frame].append(entry);
                of_header[frame].symbol(start + RELOCATION_SYMBOL, self, frame)?;
                continue;
            };
            let hole = Hole::Offset(self.section_name(owner, raw.header.info)?);
            let start = linkers[owner].append(entry);
            linkers[owner].offset(start, share, hole)?;
            if self.points_into_target(raw, entry) {
                let early_start = u64_at(entry, RELOCATION_ADDEND)?;
                linkers[owner].offset(
                    start + RELOCATION_ADDEND,
                    early_start as usize,
                    Hole::EarlyFrameOffset,
                )?;
                // These come last function first.
                let next = std::mem::replace(&mut next_early_start, early_start);
                self.pieces[owner].piece.early_frame_size = next.saturating_sub(early_start);
            }
            linkers[owner].symbol(start + RELOCATION_SYMBOL, self, owner)?;
        }
        self.share(raw, 0, linkers);
        self.share(raw, 1, of_header);
        let by_symbol = role.format != Format::CallFrames && self.has_lines_by_symbol(role);
        Ok(Content::Joined(vec![
            if by_symbol { Run::BySymbol } else { Run::Backward },
            Run::Forward,
        ]))
    }

    /// Whether a relocation holds an offset into the very section that it applies to.
    fn points_into_target(&self, raw: &RawSection<'_>, entry: &[u8]) -> bool {
        let symbol = u32_at(entry, RELOCATION_SYMBOL).and_then(|symbol| self.symbol(symbol));
        symbol.is_ok_and(|(name, owner)| owner == self.frame() && raw.name.ends_with(name))
    }

    /// A section's relocations. One that lacks its addend only because it is the first function's
    /// goes to the end of the section with addends, from where the merge takes it back.
    fn with_all_addends(&self, raw: &RawSection<'a>) -> Result<Vec<Cow<'a, [u8]>>> {
        let without =
            self.elf.section(".rel.debug_frame").filter(|_| self.elf.identity.is_relocatable());
        let mut entries: Vec<_> = relocations(raw)?.map(Cow::Borrowed).collect();
        if let Some(without) = without.filter(|without| without.header.info == raw.header.info) {
            let first = relocations(without)?.next_back().ok_or(Error::Malformed)?;
            match raw.name == without.name {
                true => _ = entries.pop(),
                false => entries.push([first, &[0; 8]].concat().into()),
            }
        }
        Ok(entries)
    }

    /// From sm_90 on, the main line tables are made in a later pass over the symbols.
    fn has_lines_by_symbol(&self, role: Role<'_>) -> bool {
        self.elf.identity.sm() >= 90 && !role.is_twin
    }

    fn linkers(&self) -> Vec<Linker> {
        vec![Linker::default(); self.pieces.len()]
    }

    fn share(&mut self, raw: &RawSection<'a>, run: usize, linkers: Vec<Linker>) {
        for (builder, linker) in self.pieces.iter_mut().zip(linkers) {
            if !linker.is_empty() {
                let (section, data) = (builder.name(raw.name), Shared::Linked(linker.finish()));
                builder.piece.shares.push(Share { section, run: run as u8, data });
            }
        }
    }

    fn function_of(&self, symbol: u32) -> Result<Owner> {
        match self.symbol(symbol)? {
            (name, owner) if owner == self.frame() => unfamiliar(format!("record of {name}")),
            (_, owner) => Ok(owner),
        }
    }

    fn function_at(&self, targets: &HashMap<u64, u32>, offset: usize) -> Result<Owner> {
        match targets.get(&(offset as u64)) {
            Some(&symbol) => self.function_of(symbol),
            None => unfamiliar("debug entry of no function"),
        }
    }

    /// The symbol of each relocation that applies to a section, by offset.
    fn relocation_targets(&self, index: u32) -> Result<HashMap<u64, u32>> {
        let mut targets = HashMap::new();
        for (section, (role, _)) in self.elf.sections.iter().zip(&self.roles) {
            if role.class == Class::Relocations && section.header.info == index {
                for entry in relocations(section)? {
                    targets.insert(u64_at(entry, 0)?, u32_at(entry, RELOCATION_SYMBOL)?);
                }
            }
        }
        Ok(targets)
    }
}
