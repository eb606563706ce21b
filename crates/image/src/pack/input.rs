//! What to pack: paths, their names, and what each file turns out to hold.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fs_err::File;

use crate::fatbin::{Arch, Frame};
use crate::scan::{self, Layout, Object};
use crate::span::{Hashed, Span};
use crate::{Error, Result};

/// A cubin or a fatbin, and the name that finds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    /// What the C program passes to look it up.
    pub name: String,
    /// The file.
    pub path: PathBuf,
}

impl Input {
    /// The inputs that one argument stands for: a file, `NAME=FILE`, a folder (every `*.cubin` and
    /// `*.fatbin` under it), or `@LIST`, a file with one of the other three on each line.
    pub fn expand(argument: &OsStr) -> Result<Vec<Self>> {
        let mut inputs = Vec::new();
        match argument.as_bytes().strip_prefix(b"@") {
            Some(list) => {
                let list = fs_err::read_to_string(OsStr::from_bytes(list))?;
                for line in list.trim_start_matches('\u{feff}').lines().map(str::trim) {
                    if !line.is_empty() {
                        add(Path::new(line), &mut inputs)?;
                    }
                }
            }
            None => add(Path::new(argument), &mut inputs)?,
        }
        Ok(inputs)
    }

    /// `gemm.cubin`, `gemm.sm_90.cubin` and `gemm.compute_90.sm_90.cubin` are all `gemm`.
    fn named_after(path: &Path) -> Result<Self> {
        let stem = path.file_stem().and_then(OsStr::to_str);
        let mut name = stem.ok_or_else(|| Error::BadImageName(path.into()))?;
        while let Some((rest, last)) = name.rsplit_once('.')
            && last.parse::<Arch>().is_ok()
        {
            name = rest;
        }
        Ok(Self { name: name.into(), path: path.into() })
    }
}

fn add(argument: &Path, inputs: &mut Vec<Input>) -> Result<()> {
    if argument.is_dir() {
        return add_folder(argument, inputs);
    }
    let named = argument.to_str().and_then(|text| text.split_once('='));
    inputs.push(match named.filter(|_| !argument.exists()) {
        Some((name, path)) => Input { name: name.into(), path: path.into() },
        None => Input::named_after(argument)?,
    });
    Ok(())
}

fn add_folder(folder: &Path, inputs: &mut Vec<Input>) -> Result<()> {
    for entry in fs_err::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_type()?.is_dir() {
            add_folder(&path, inputs)?;
        } else if path.extension().is_some_and(|ending| ending == "cubin" || ending == "fatbin") {
            inputs.push(Input::named_after(&path)?);
        }
    }
    Ok(())
}

/// An input that has been checked and hashed.
pub(super) struct Image {
    pub name: String,
    pub file: Hashed,
    /// The architectures that find it.
    pub targets: Vec<String>,
    /// For a cubin, the headers that make it a fatbin.
    pub frame: Vec<u8>,
}

impl Image {
    pub fn read(input: &Input) -> Result<Self> {
        if input.name.is_empty() || input.name.contains('\0') {
            return Err(Error::BadImageName(input.path.clone()));
        }
        let file = File::open(&input.path)?;
        let hashed = Hashed::of(&file)?;
        let (shown, span) = (input.path.display().to_string(), Span::whole(&file)?);
        let (targets, frame) = match Object::recognise(&shown, span)?.map(|object| object.layout) {
            Some(Layout::Cubin) => {
                let frame =
                    Frame::of_cubin(&span.lazy()).map_err(|why| Error::damaged(&shown, why))?;
                (vec![frame.arch.to_string()], frame.headers)
            }
            Some(Layout::Fatbins) => (fatbin_targets(&shown, span)?, Vec::new()),
            _ => return Err(Error::WrongKind { file: shown, expected: "a cubin or a fatbin" }),
        };
        Ok(Self { name: input.name.clone(), file: hashed, targets, frame })
    }
}

fn fatbin_targets(shown: &str, span: Span<'_>) -> Result<Vec<String>> {
    let mut fatbins = scan::fatbins(shown, span);
    let mut targets = BTreeSet::new();
    for entry in fatbins.next().transpose()?.iter().flat_map(scan::Fatbin::entries) {
        targets.insert(entry?.header.target());
    }
    // The driver would load the first container alone.
    if targets.is_empty() || fatbins.next().transpose()?.is_some() {
        let expected = "a single fatbin with an image in it";
        return Err(Error::WrongKind { file: shown.into(), expected });
    }
    Ok(targets.into_iter().collect())
}
