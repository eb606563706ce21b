//! GPU architectures, as fatbins record them.

use std::fmt;
use std::str::FromStr;

use super::Error;

/// A GPU architecture, such as `sm_90a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Arch {
    /// 90 for `sm_90a`.
    pub number: u32,
    /// How far the code is tied to that GPU.
    pub suffix: Suffix,
}

/// The letter after an architecture's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Suffix {
    /// No letter: only features that later GPUs keep.
    None,
    /// `f`: features of one family of GPUs.
    Family,
    /// `a`: features of this GPU alone.
    Specific,
}

impl fmt::Display for Suffix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "",
            Self::Family => "f",
            Self::Specific => "a",
        })
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}{}", self.number, self.suffix)
    }
}

impl FromStr for Arch {
    type Err = Error;

    /// Reads `sm_90a` or `compute_90a`.
    fn from_str(name: &str) -> Result<Self, Error> {
        let bad = || Error::BadArch(name.into());
        let rest = name.strip_prefix("sm_").or(name.strip_prefix("compute_")).ok_or_else(bad)?;
        let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
        let suffix = match &rest[digits..] {
            "" => Suffix::None,
            "f" => Suffix::Family,
            "a" => Suffix::Specific,
            _ => return Err(bad()),
        };
        Ok(Self { number: rest[..digits].parse().map_err(|_| bad())?, suffix })
    }
}
