//! Which ptxas a client would have run, found from inside the shim that it ran instead.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::{CommandExt, parent_id};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use bstr::ByteSlice;
use ptxfarm_toolchain::find::is_program;

use crate::shims::{is_shim, real_ptxas_in};

/// A Python package's library, and the ptxas that comes with it, both below `site-packages`.
type Bundle = (&'static str, &'static str);

/// Where PyTorch brings a ptxas, `torch.compile` makes Triton use that.
const TRITON: [Bundle; 3] = [
    ("/torch/lib/libtorch", "torch/bin/ptxas"),
    ("/triton/_C/libtriton", "triton/backends/nvidia/bin/ptxas"),
    ("/triton/_C/libtriton", "triton/third_party/cuda/bin/ptxas"),
];
const TRITON_BLACKWELL: [Bundle; 1] =
    [("/triton/_C/libtriton", "triton/backends/nvidia/bin/ptxas-blackwell")];

/// A program that picks its ptxas only when it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    /// nvcc.
    Nvcc,
    /// clang, and DPC++, which shares its driver.
    Clang,
    /// Triton, for older GPUs.
    Triton,
    /// Triton, for the GPUs that it has a second ptxas for.
    TritonBlackwell,
}

impl Client {
    /// The name by which a shim calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Nvcc => "nvcc",
            Self::Clang => "clang",
            Self::Triton => "triton",
            Self::TritonBlackwell => "triton-blackwell",
        }
    }

    /// The client of this name.
    pub fn named(name: &str) -> Option<Self> {
        let all = [Self::Nvcc, Self::Clang, Self::Triton, Self::TritonBlackwell];
        all.into_iter().find(|client| client.name() == name)
    }

    /// The ptxas that this client, having started this process, would have run without the shim.
    pub fn own_ptxas(self) -> Option<PathBuf> {
        match self {
            // nvcc puts its toolkit first on the PATH of its children.
            Self::Nvcc => real_ptxas_in(env::split_paths(&env::var_os("PATH")?)),
            Self::Clang => callers().find_map(asked_of_clang),
            Self::Triton => callers().find_map(|pid| bundled_in_python(pid, &TRITON)),
            Self::TritonBlackwell => {
                callers().find_map(|pid| bundled_in_python(pid, &TRITON_BLACKWELL))
            }
        }
    }

    /// The arguments meant for ptxas. nvcc puts the word `ptxas` before them; sccache, which runs
    /// nvcc's steps itself, may leave that out.
    pub fn ptxas_args(self, args: &[OsString]) -> &[OsString] {
        match args {
            [first, rest @ ..] if self == Self::Nvcc && first == "ptxas" => rest,
            _ => args,
        }
    }
}

/// clang's search for a toolkit depends on its version, options and configuration files, so we
/// have it print its own commands again, this time without the shim.
fn asked_of_clang(pid: u32) -> Option<PathBuf> {
    let program = fs_err::read_link(format!("/proc/{pid}/exe")).ok()?;
    // Anybody may run the shim, and only a compiler takes `-###` to mean a dry run.
    program.file_name().filter(|name| name.as_bytes().contains_str("clang"))?;
    let words = fs_err::read(format!("/proc/{pid}/cmdline")).ok()?;
    let mut words = words.strip_suffix(b"\0")?.split(|&byte| byte == 0).map(OsStr::from_bytes);

    let folders = env::var_os("COMPILER_PATH")?;
    let others = env::split_paths(&folders).filter(|folder| !is_shim(&folder.join("ptxas")));
    let mut clang = Command::new(program);
    clang.arg0(words.next()?).arg("-###").args(words).stdin(Stdio::null());
    let commands = clang.env("COMPILER_PATH", env::join_paths(others).ok()?).output().ok()?.stderr;
    let mut words = (commands.lines().flat_map(shlex::bytes::Shlex::new))
        .map(|word| PathBuf::from(OsString::from_vec(word)));
    words.find(|word| word.ends_with("ptxas") && is_program(word))
}

/// A Python has its packages' libraries mapped, whatever environment they came from.
fn bundled_in_python(pid: u32, places: &[Bundle]) -> Option<PathBuf> {
    let maps = fs_err::read(format!("/proc/{pid}/maps")).ok()?;
    places.iter().find_map(|(library, ptxas)| {
        let (line, _) = maps.lines().find_map(|line| line.rsplit_once_str(library))?;
        let packages = Path::new(OsStr::from_bytes(&line[line.find_byte(b'/')?..]));
        Some(packages.join(ptxas)).filter(|ptxas| is_program(ptxas))
    })
}

/// Our parent and its parent: DPC++ runs ptxas through `llvm-foreach`, and some releases of Triton
/// through a shell.
fn callers() -> impl Iterator<Item = u32> {
    std::iter::successors(Some(parent_id()), |&pid| parent_of(pid)).take(2)
}

fn parent_of(pid: u32) -> Option<u32> {
    let status = fs_err::read(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix(b"PPid:"))?.to_str().ok()?.trim().parse().ok()
}
