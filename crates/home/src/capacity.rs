//! Amounts of disk or memory in settings.

use std::str::FromStr;

use bytesize::ByteSize;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// Anything less is a number that has lost its unit.
const LEAST: ByteSize = ByteSize::mib(8);
const EXPECTED: &str = "expected a size of at least 8 MiB; write it like 10 GiB";

/// An amount of disk or memory that ptxfarm may use.
#[derive(Clone, Copy, Debug)]
pub struct Capacity(ByteSize);

impl Capacity {
    /// So many gibibytes.
    pub const fn gib(gibibytes: u64) -> Self {
        Self(ByteSize::gib(gibibytes))
    }

    /// The amount in bytes.
    pub fn bytes(self) -> u64 {
        self.0.as_u64()
    }

    fn checked(size: Option<ByteSize>) -> Result<Self, &'static str> {
        size.filter(|&size| size >= LEAST).map(Self).ok_or(EXPECTED)
    }
}

impl FromStr for Capacity {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::checked(text.parse().ok())
    }
}

impl<'de> Deserialize<'de> for Capacity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::checked(ByteSize::deserialize(deserializer).ok()).map_err(D::Error::custom)
    }
}
