//! Telling one ptxas from another.

use std::fmt;
use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::find::LEADS_BACK_STATUS;

/// A cheap stand-in for a file's content: it changes whenever the file is written or replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint(pub blake3::Hash);

impl Fingerprint {
    /// The fingerprint of the file that `path` leads to.
    pub fn of(path: &Path) -> io::Result<Self> {
        let file = fs_err::metadata(path)?;
        let mut hasher = blake3::Hasher::new();
        let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
        for number in
            [file.dev(), file.ino(), file.len()].into_iter().chain(times.map(|t| t as u64))
        {
            hasher.update(&number.to_le_bytes());
        }
        Ok(Self(hasher.finalize()))
    }
}

/// A CUDA release, such as 13.0.88.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    /// The 13 of 13.0.88.
    pub major: u32,
    /// The 0.
    pub minor: u32,
    /// The 88.
    pub patch: u32,
}

impl Version {
    /// What the program at `path` says when asked for its version.
    pub fn of(path: &Path) -> Result<Self, IdentifyError> {
        // Not a pipe: a fork elsewhere in this process would keep one open.
        let mut said =
            File::from(memfd_create("ptxas", MemfdFlags::CLOEXEC).map_err(io::Error::from)?);
        let mut command = crate::run::command(path);
        command.arg("--version").stdout(said.try_clone()?).stderr(Stdio::null());
        // Where SIGCHLD is ignored there is no status.
        if command.spawn()?.wait().is_ok_and(|exit| exit.code() == Some(LEADS_BACK_STATUS.into())) {
            return Err(IdentifyError::LeadsBack(path.into()));
        }
        said.rewind()?;
        let banner = io::read_to_string(said).unwrap_or_default();
        Self::in_banner(&banner).ok_or_else(|| IdentifyError::NotPtxas(path.into()))
    }

    fn in_banner(banner: &str) -> Option<Self> {
        Self::parse(banner.split_once(", V")?.1.lines().next()?.trim())
    }

    /// Reads three numbers with dots between them.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.splitn(3, '.');
        let mut next = || numbers.next()?.parse().ok();
        Some(Self { major: next()?, minor: next()?, patch: next()? })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

/// Why a program cannot serve as a toolchain.
#[derive(Debug, thiserror::Error)]
pub enum IdentifyError {
    /// It is ptxfarm, or a script that calls it.
    #[error("{0} leads back to ptxfarm")]
    LeadsBack(PathBuf),
    /// Its `--version` is not ptxas's.
    #[error("{0} --version does not answer as ptxas does")]
    NotPtxas(PathBuf),
    /// It cannot be read or run.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// One ptxas binary on this machine.
#[derive(Clone, Debug)]
pub struct Toolchain {
    /// The blake3 of the binary.
    pub id: blake3::Hash,
    /// What `--version` says. A wrapper script keeps its id when the ptxas behind it is upgraded.
    pub version: Version,
    /// Where it is.
    pub path: PathBuf,
    /// The state of the file when it was hashed.
    pub fingerprint: Fingerprint,
}

impl Toolchain {
    /// Hashes the program at `path` and asks for its version.
    pub fn identify(path: &Path) -> Result<Self, IdentifyError> {
        let fingerprint = Fingerprint::of(path)?;
        let version = Version::of(path)?;
        let id = blake3::Hasher::new().update_reader(fs_err::File::open(path)?)?.finalize();
        Ok(Self { id, version, path: path.into(), fingerprint })
    }

    /// A ptxas that only other machines have. It cannot be run here.
    pub fn elsewhere(id: blake3::Hash, version: Version) -> Self {
        Self { id, version, path: PathBuf::new(), fingerprint: Fingerprint(id) }
    }

    /// Whether the file is still the one that was identified.
    pub fn is_unchanged(&self) -> bool {
        Fingerprint::of(&self.path).is_ok_and(|now| now == self.fingerprint)
    }
}
