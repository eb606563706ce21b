//! PTX versions, GPUs, and the CUDA releases that know them.

use std::fmt;

/// A PTX ISA version: major, minor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(pub u16, pub u16);

impl Version {
    /// The version at the start of `text`.
    pub fn parse(text: &str) -> Option<Self> {
        let (major, rest) = text.split_once('.')?;
        let minor = rest.split(|character: char| !character.is_ascii_digit()).next()?;
        Some(Self(major.parse().ok()?, minor.parse().ok()?))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}", self.0, self.1)
    }
}

/// `sm_90a`, be it a `.target` or the GPU on the command line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Gpu {
    pub number: u16,
    pub suffix: Suffix,
}

/// In the order of how many instructions each allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Suffix {
    None,
    /// `f`
    Family,
    /// `a`
    Exact,
}

impl Gpu {
    /// The name at the start of `text`.
    pub fn parse(text: &str) -> Option<Self> {
        let name = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_').next()?;
        let name = name.strip_prefix("sm_").or_else(|| name.strip_prefix("compute_"))?;
        let (number, suffix) = match (name.strip_suffix('a'), name.strip_suffix('f')) {
            (Some(number), _) => (number, Suffix::Exact),
            (_, Some(number)) => (number, Suffix::Family),
            _ => (name, Suffix::None),
        };
        Some(Self { number: number.parse().ok()?, suffix })
    }

    pub fn with(self, suffix: Suffix) -> Self {
        Self { suffix, ..self }
    }

    pub fn family(self) -> u16 {
        self.number / 10
    }

    /// The lowest `.version` that may name it. For a GPU newer than this table, a lower bound.
    pub fn first_version(self) -> Version {
        let plain = match self.number {
            ..=20 => Version(2, 0),
            21..=30 => Version(3, 0),
            35 => Version(3, 1),
            32 | 50 => Version(4, 0),
            37 | 52 => Version(4, 1),
            53 => Version(4, 2),
            60..=62 => Version(5, 0),
            70 => Version(6, 0),
            72 => Version(6, 1),
            75 => Version(6, 3),
            80 => Version(7, 0),
            86 => Version(7, 1),
            87 => Version(7, 4),
            89 | 90 => Version(7, 8),
            100 | 101 => Version(8, 6),
            120 => Version(8, 7),
            103 | 121 => Version(8, 8),
            107 => Version(9, 4),
            _ => Version(9, 0),
        };
        plain.max(match self.suffix {
            Suffix::None => plain,
            Suffix::Exact => Version(8, 0),
            Suffix::Family => Version(8, 8),
        })
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = match self.suffix {
            Suffix::None => "",
            Suffix::Family => "f",
            Suffix::Exact => "a",
        };
        write!(out, "sm_{}{suffix}", self.number)
    }
}

/// A CUDA release that ptxfarm can install.
pub(crate) struct Release {
    pub cuda: &'static str,
    pub highest: Version,
    gpus: &'static [u16],
}

/// Newest first.
pub(crate) const RELEASES: [Release; 4] = [
    Release {
        cuda: "13.5",
        highest: Version(9, 5),
        gpus: &[75, 80, 86, 87, 88, 89, 90, 100, 103, 107, 110, 120, 121],
    },
    Release {
        cuda: "13.0",
        highest: Version(9, 0),
        gpus: &[75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121],
    },
    Release {
        cuda: "12.9",
        highest: Version(8, 8),
        gpus: &[50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 103, 120, 121],
    },
    Release {
        cuda: "11.8",
        highest: Version(7, 8),
        gpus: &[35, 37, 50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90],
    },
];

impl Release {
    pub fn knows(&self, gpu: Gpu) -> bool {
        let first_with_suffix = match gpu.suffix {
            Suffix::None => 0,
            Suffix::Exact => 90,
            Suffix::Family => 100,
        };
        self.gpus.contains(&gpu.number)
            && gpu.number >= first_with_suffix
            && gpu.first_version() <= self.highest
    }
}
