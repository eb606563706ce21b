//! The private folder through which one link talks to its stand-ins.
//!
//! `-B` makes the driver find the stand-in there. The stand-in finds its plan beside itself, and
//! appends its objects to a list that the linker reads later as an implicit linker script.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::{Settings, WRAPPER};
use crate::{Error, Result};

const PLAN: &str = "plan.json";
const OBJECTS: &str = "objects.ld";
const CALLED: &str = "called";

/// The link's side. Dropping it removes the folder and every shard.
#[derive(Debug)]
pub(crate) struct Hook(TempDir);

impl Hook {
    pub fn install(
        stand_in: &Path,
        wrapper: PathBuf,
        clang: PathBuf,
        settings: Settings,
    ) -> Result<Self> {
        let hook = tempfile::Builder::new().prefix("ptxfarm-link-").tempdir()?;
        let folder = hook.path();
        let plan = Plan { folder: folder.into(), wrapper, clang, settings };
        fs_err::write(folder.join(PLAN), serde_json::to_vec(&plan).map_err(io::Error::from)?)?;
        fs_err::write(folder.join(OBJECTS), "/* Shards of SYCL images. */\n")?;
        fs_err::os::unix::fs::symlink(stand_in, folder.join(WRAPPER))?;
        Ok(Self(hook))
    }

    pub fn flags(&self) -> [OsString; 4] {
        let folder = self.0.path();
        ["-B".into(), folder.into(), "-Xlinker".into(), folder.join(OBJECTS).into()]
    }

    pub fn was_called(&self) -> bool {
        self.0.path().join(CALLED).exists()
    }
}

/// The stand-in's side.
#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    pub folder: PathBuf,
    pub wrapper: PathBuf,
    pub clang: PathBuf,
    pub settings: Settings,
}

impl Plan {
    pub fn beside(program: &Path) -> Result<Self> {
        let plan = std::fs::read(program.with_file_name(PLAN)).ok();
        let plan: Self =
            plan.and_then(|json| serde_json::from_slice(&json).ok()).ok_or(Error::NotInALink)?;
        fs_err::write(plan.folder.join(CALLED), "")?;
        Ok(plan)
    }

    pub fn add_to_link<'a>(&self, objects: impl Iterator<Item = &'a Path>) -> Result<()> {
        let lines: Vec<u8> = objects
            .flat_map(|object| [b"INPUT(\"", object.as_os_str().as_bytes(), b"\")\n"].concat())
            .collect();
        // One appending write, since the wrappers of several targets may run at once.
        let mut list = fs_err::OpenOptions::new().append(true).open(self.folder.join(OBJECTS))?;
        Ok(list.write_all(&lines)?)
    }
}
