//! DWARF line programs, read and written just as ptxas writes them.
//!
//! Line numbers are stored as differences, and a row's encoding depends on its difference. So
//! moving a function's lines means decoding its rows and encoding them again.

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use crate::elf::u32_at;
use crate::piece::Translation;
use crate::{Error, Result, unfamiliar};

const EXTENDED: u8 = 0;
const COPY: u8 = 1;
const ADVANCE_PC: u8 = 2;
const ADVANCE_LINE: u8 = 3;
const SET_FILE: u8 = 4;
const PROLOGUE_END: u8 = 10;
const END_SEQUENCE: u8 = 1;
const SET_ADDRESS: u8 = 2;
/// NVIDIA's: the row of the call site, and the name of the inlined function.
const INLINED: u8 = 0x90;
/// NVIDIA's: whether the following rows are statements.
const IS_STATEMENT: u8 = 0x92;
const LINE_BASE: i32 = -5;
const LINE_RANGE: u32 = 14;

/// The start of a line table.
pub(crate) struct Header {
    pub size: usize,
    opcode_base: u8,
}

impl Header {
    pub fn read(table: &[u8]) -> Result<Self> {
        let size = 10 + u32_at(table, 6)? as usize;
        match table.get(10..size) {
            Some(&[1, _, base, range, opcode_base @ (10 | 13), ..])
                if i32::from(base as i8) == LINE_BASE && u32::from(range) == LINE_RANGE =>
            {
                Ok(Self { size, opcode_base })
            }
            _ => unfamiliar("line table header"),
        }
    }

    /// Whether a field follows the file names, as it does only if some row is inlined.
    pub fn expects_inlining(header: &[u8]) -> Result<bool> {
        let lengths_end = 14 + usize::from(Self::read(header)?.opcode_base);
        let mut rest = header.get(lengths_end..).ok_or(Error::Malformed)?;
        // Directories, then files, each of which has three numbers after its name.
        for numbers in [0, 3] {
            while rest.try_get_u8()? != 0 {
                while rest.try_get_u8()? != 0 {}
                for _ in 0..numbers {
                    while rest.try_get_u8()? >= 0x80 {}
                }
            }
        }
        Ok(!rest.is_empty())
    }
}

/// One function's rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Sequence {
    /// Whether the lines are those of the PTX text, rather than of source files.
    of_ptx: bool,
    opcode_base: u8,
    steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Step {
    Row {
        line: u32,
        advance: u32,
    },
    File(u32),
    Inlined {
        row: u32,
        name: u32,
    },
    Statement(u8),
    PrologueEnd,
    /// One between the next row's advance of the line and its end.
    PrologueEndInRow,
    /// An advance that no row follows at once.
    Advance(u32),
}

/// Every sequence starts by setting the address, which a relocation fills in.
const START: [u8; 11] = [EXTENDED, 9, SET_ADDRESS, 0, 0, 0, 0, 0, 0, 0, 0];
pub(crate) const ADDRESS_OFFSET: usize = 3;

impl Sequence {
    /// Takes one sequence from the front of `program`.
    pub fn read(program: &mut &[u8], header: &Header, of_ptx: bool) -> Result<Self> {
        let Some(rest) = program.strip_prefix(&START) else { return unfamiliar("line sequence") };
        *program = rest;
        let mut steps = Vec::new();
        let (mut line, mut advance, mut in_row) = (1u32, None, false);
        loop {
            let step = match program.try_get_u8()? {
                special if special >= header.opcode_base => {
                    let special = u32::from(special - header.opcode_base);
                    line = line.wrapping_add(special % LINE_RANGE).wrapping_add_signed(LINE_BASE);
                    Some(Step::Row { line, advance: special / LINE_RANGE })
                }
                COPY => Some(Step::Row { line, advance: advance.take().unwrap_or(0) }),
                ADVANCE_PC => {
                    steps.extend(advance.replace(get_leb(program, false)?).map(Step::Advance));
                    continue;
                }
                ADVANCE_LINE => {
                    steps.extend(advance.take().map(Step::Advance));
                    line = line.wrapping_add(get_leb(program, true)?);
                    in_row = true;
                    continue;
                }
                SET_FILE => Some(Step::File(get_leb(program, false)?)),
                PROLOGUE_END if in_row => Some(Step::PrologueEndInRow),
                PROLOGUE_END => Some(Step::PrologueEnd),
                EXTENDED => match (program.try_get_u8()?, program.try_get_u8()?) {
                    (1, END_SEQUENCE) => None,
                    (2, IS_STATEMENT) => Some(Step::Statement(program.try_get_u8()?)),
                    (_, INLINED) => Some(Step::Inlined {
                        row: get_leb(program, false)?,
                        name: get_leb(program, false)?,
                    }),
                    (_, opcode) => return unfamiliar(format!("extended line opcode {opcode}")),
                },
                opcode => return unfamiliar(format!("line opcode {opcode}")),
            };
            steps.extend(advance.take().map(Step::Advance));
            in_row = false;
            match step {
                Some(step) => steps.push(step),
                None => return Ok(Self { of_ptx, opcode_base: header.opcode_base, steps }),
            }
        }
    }

    pub fn write(&self, to: &mut Vec<u8>) {
        to.extend(START);
        let (mut current, mut ends_prologue) = (1u32, false);
        for &step in &self.steps {
            match step {
                Step::Row { line, advance } => {
                    self.write_row(line.wrapping_sub(current) as i32, advance, to);
                    if std::mem::take(&mut ends_prologue) {
                        to.insert(to.len() - 1, PROLOGUE_END);
                    }
                    current = line;
                }
                Step::File(file) => {
                    to.push(SET_FILE);
                    put_unsigned(file, to);
                }
                Step::Inlined { row, name } => {
                    to.extend([EXTENDED, 0, INLINED]);
                    let size = to.len() - 2;
                    put_unsigned(row, to);
                    put_unsigned(name, to);
                    to[size] = (to.len() - size - 1) as u8;
                }
                Step::Statement(flag) => to.extend([EXTENDED, 2, IS_STATEMENT, flag]),
                Step::PrologueEnd => to.push(PROLOGUE_END),
                Step::PrologueEndInRow => ends_prologue = true,
                Step::Advance(advance) => put_advance(advance, to),
            }
        }
        to.extend([EXTENDED, 1, END_SEQUENCE]);
    }

    fn write_row(&self, lines: i32, advance: u32, to: &mut Vec<u8>) {
        let offset = u64::from(lines.wrapping_sub(LINE_BASE) as u32);
        if lines != 0
            && advance != 0
            && offset < LINE_RANGE.into()
            && let special = u64::from(advance) * u64::from(LINE_RANGE) + offset
            && let Ok(special) = u8::try_from(special + u64::from(self.opcode_base))
        {
            return to.push(special);
        }
        if lines != 0 || advance == 0 {
            to.push(ADVANCE_LINE);
            put_signed(lines, to);
        }
        if advance != 0 {
            put_advance(advance, to);
        }
        to.push(COPY);
    }

    pub fn has_inlining(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Inlined { .. }))
    }

    pub fn translate(&mut self, translation: &impl Translation) -> Option<()> {
        for step in &mut self.steps {
            match step {
                Step::Row { line, .. } if self.of_ptx => *line = translation.ptx_line(*line)?,
                Step::Row { line, .. } => *line = translation.source_line(*line)?,
                Step::File(file) if !self.of_ptx => *file = translation.file(*file)?,
                Step::Inlined { row: 1.., name } => *name = translation.inlined_name(*name)?,
                _ => {}
            }
        }
        Some(())
    }
}

/// A LEB128 number of up to 32 bits; a negative one in two's complement.
fn get_leb(from: &mut &[u8], signed: bool) -> Result<u32> {
    let mut value = 0u64;
    for shift in (0..35).step_by(7) {
        let byte = from.try_get_u8()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            let sign = if signed && byte & 0x40 != 0 { u64::MAX << (shift + 7) } else { 0 };
            return Ok((value | sign) as u32);
        }
    }
    Err(Error::Malformed)
}

/// DWARF says unsigned, and the two differ only by a needless byte.
fn put_advance(advance: u32, to: &mut Vec<u8>) {
    to.push(ADVANCE_PC);
    put_signed(advance as i32, to);
}

fn put_unsigned(mut value: u32, to: &mut Vec<u8>) {
    while value >= 0x80 {
        to.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    to.put_u8(value as u8);
}

fn put_signed(mut value: i32, to: &mut Vec<u8>) {
    while !(-0x40..0x40).contains(&value) {
        to.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    to.put_u8(value as u8 & 0x7f);
}
