//! The records of `.nv.info` and `.nv.compat`: a format, an attribute, and a value or a payload.

use std::ops::Range;

use bytes::Buf;

use crate::{Error, Result, unfamiliar};

const WITH_PAYLOAD: u8 = 4;
pub(crate) const PARAMETER_BANK: u8 = 0x0a;
pub(crate) const EXTERNS: u8 = 0x0f;
const FRAME_SIZE: u8 = 0x11;
pub(crate) const MIN_STACK_SIZE: u8 = 0x12;
const CALL_STACK_SIZE: u8 = 0x1e;
pub(crate) const MAX_STACK_SIZE: u8 = 0x23;
pub(crate) const REGISTER_COUNT: u8 = 0x2f;
pub(crate) const INDIRECT_BRANCHES: u8 = 0x34;
const RESERVED_SHARED_SIZE: u8 = 0x42;
pub(crate) const INSTRUCTION_SET_VERSION: u8 = 0x5f;

/// A function's attributes whose payload is only sizes, flags and offsets into its own code.
const SELF_CONTAINED: &[u8] = &[
    0x05, 0x10, 0x17, 0x1c, 0x1d, 0x1e, 0x25, 0x27, 0x28, 0x29, 0x2d, 0x2e, 0x31, 0x34, 0x36, 0x37,
    0x39, 0x3d, 0x3f, 0x40, 0x44, 0x45, 0x46, 0x47, 0x4f, 0x54, 0x55, 0x59, 0x5a, 0x66,
];

#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub attribute: u8,
    /// The whole record, in its section.
    pub range: Range<usize>,
    /// Its payload, or the two bytes of its value.
    pub value: Range<usize>,
    has_payload: bool,
}

pub(crate) fn records(data: &[u8]) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    let mut start = 0;
    while start < data.len() {
        let mut rest = &data[start..];
        let (format, attribute) = (rest.try_get_u8()?, rest.try_get_u8()?);
        let size = usize::from(rest.try_get_u16_le()?);
        let has_payload = format == WITH_PAYLOAD;
        let value = if has_payload { start + 4..start + 4 + size } else { start + 2..start + 4 };
        if value.end > data.len() {
            return Err(Error::Malformed);
        }
        let range = start..value.end;
        start = value.end;
        records.push(Record { attribute, range, value, has_payload });
    }
    Ok(records)
}

impl Record {
    /// Where this record of a function's own section holds symbol indexes.
    pub fn symbols(&self) -> Result<impl Iterator<Item = usize> + use<>> {
        let Range { start, end } = self.value;
        let end = match self.attribute {
            // It comes with changes to a section that all functions share.
            RESERVED_SHARED_SIZE => return self.unfamiliar(),
            _ if !self.has_payload => start,
            PARAMETER_BANK => start + 4,
            EXTERNS => end,
            attribute if SELF_CONTAINED.contains(&attribute) => start,
            _ => return self.unfamiliar(),
        };
        Ok((start..end).step_by(4))
    }

    /// Where this record of the module's section holds the index of the function that it describes.
    pub fn subject(&self) -> Result<usize> {
        match self.attribute {
            FRAME_SIZE | MIN_STACK_SIZE | CALL_STACK_SIZE | MAX_STACK_SIZE | REGISTER_COUNT
                if self.value.len() == 8 =>
            {
                Ok(self.value.start)
            }
            _ => self.unfamiliar(),
        }
    }

    pub fn unfamiliar<T>(&self) -> Result<T> {
        unfamiliar(format!("attribute {:#04x}", self.attribute))
    }
}
