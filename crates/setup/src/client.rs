//! Which ptxas a client would have run, found from inside the shim that it ran instead.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::{CommandExt, parent_id};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use bstr::ByteSlice;

use crate::shims::{is_shim, real_ptxas_in};

/// Where Triton 3 and Triton 2 keep NVIDIA's tools, below the package's folder.
const TRITON_TOOLS: [&str; 2] = ["backends/nvidia/bin", "third_party/cuda/bin"];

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
            Self::Clang => asked_of_clang(parent_id()),
            Self::Triton => bundled_with_triton("ptxas"),
            Self::TritonBlackwell => bundled_with_triton("ptxas-blackwell"),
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
    let words = fs_err::read(format!("/proc/{pid}/cmdline")).ok()?;
    let mut words = words.strip_suffix(b"\0")?.split(|&byte| byte == 0).map(OsStr::from_bytes);
    let program = fs_err::read_link(format!("/proc/{pid}/exe")).ok()?;
    // Anybody may run the shim, and only a compiler takes `-###` to mean a dry run.
    let name = program.file_name()?.as_bytes();
    ["clang", "dpcpp", "icpx", "icx"].iter().find(|driver| name.contains_str(driver))?;

    let folders = env::split_paths(&env::var_os("COMPILER_PATH")?).collect::<Vec<_>>();
    let others = folders.iter().filter(|folder| !is_shim(&folder.join("ptxas")));
    let mut clang = Command::new(program);
    clang.arg0(words.next()?).arg("-###").args(words).stdin(Stdio::null());
    let commands = clang.env("COMPILER_PATH", env::join_paths(others).ok()?).output().ok()?.stderr;
    let mut programs = (commands.lines())
        .filter_map(|line| shlex::bytes::Shlex::new(line).next())
        .map(|program| PathBuf::from(OsString::from_vec(program)));
    programs.find(|program| program.ends_with("ptxas") && program.is_file())
}

/// The Python that runs us has its Triton's library mapped, whatever environment it came from.
/// Some releases go through a shell, so the grandparent counts too.
fn bundled_with_triton(name: &str) -> Option<PathBuf> {
    let callers = std::iter::successors(Some(parent_id()), |&pid| parent_of(pid));
    let library = callers.take(2).find_map(|pid| mapped_file(pid, "/triton/_C/libtriton"))?;
    let package = library.ancestors().nth(2)?;
    TRITON_TOOLS.iter().map(|tools| package.join(tools).join(name)).find(|path| path.is_file())
}

fn parent_of(pid: u32) -> Option<u32> {
    let status = fs_err::read(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix(b"PPid:"))?.to_str().ok()?.trim().parse().ok()
}

fn mapped_file(pid: u32, part_of_path: &str) -> Option<PathBuf> {
    let maps = fs_err::read(format!("/proc/{pid}/maps")).ok()?;
    let line = maps.lines().find(|line| line.contains_str(part_of_path))?;
    Some(Path::new(OsStr::from_bytes(&line[line.find_byte(b'/')?..])).into())
}
