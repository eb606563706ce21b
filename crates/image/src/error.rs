//! What can go wrong, each with what to do about it.

use std::fmt::Display;
use std::io;
use std::path::PathBuf;

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a file could not be read, packed or linked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what each field is")]
pub enum Error {
    /// Reading or writing failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// An image could not be added to an object, most often for want of space.
    #[error("cannot copy {} into {}; is the disk full?", image.display(), object.display())]
    Copy { image: PathBuf, object: PathBuf, source: io::Error },
    /// An input was written to while we read it.
    #[error("{} changed while it was being read; run the command again", .0.display())]
    Changed(PathBuf),
    /// An input is truncated or corrupt.
    #[error("{file} is damaged: {why}; build it again")]
    Damaged { file: String, why: String },
    /// An input is of the wrong kind.
    #[error("{file} is not {expected}")]
    WrongKind { file: String, expected: &'static str },
    /// There are no inputs.
    #[error("found no image to pack; name cubins or fatbins, or a folder of *.cubin or *.fatbin")]
    NothingToPack,
    /// A pack's name can't be used in C.
    #[error("`{0}` can't name a pack; use a C identifier, such as my_kernels")]
    BadPackName(String),
    /// An image's name can't be a C string.
    #[error("{} has no name that C can look up; give it one as NAME=PATH", .0.display())]
    BadImageName(PathBuf),
    /// Two different images would answer one look-up.
    #[error(
        "{} and {} differ, but both are `{name}` for {arch}; rename one as NAME=PATH",
        first.display(), second.display()
    )]
    Ambiguous { name: String, arch: String, first: PathBuf, second: PathBuf },
    /// We write no objects for this processor.
    #[error("objects can be packed only on x86-64 and AArch64")]
    UnsupportedHost,
    /// There is no command to run.
    #[error("the link command is empty; put it after `--`")]
    NoCommand,
    /// The linker can't take the script that moves device code.
    #[error(
        "{0} can't move device code out of the host code's way, as it lacks INSERT in linker \
         scripts; link with lld (-fuse-ld=lld) or GNU ld (-fuse-ld=bfd)"
    )]
    UnfitLinker(&'static str),
    /// The linker script's path would not survive nvcc's shell.
    #[error("nvcc can't pass {} to the linker; set PTXFARM_HOME to a plainer path", .0.display())]
    PathTooOddForNvcc(PathBuf),
    /// The stand-in for the SYCL wrapper was run by hand.
    #[error("ptxfarm stands in for this tool only within `ptxfarm link -- COMMAND`")]
    NotInALink,
    /// The table of SYCL images is not as the driver writes it.
    #[error("{}:{line}: malformed table of device images: {why}", table.display())]
    BadTable { table: PathBuf, line: usize, why: String },
    /// One of the compiler's own tools failed.
    #[error("{} failed ({status})\n{said}", tool.display())]
    Tool { tool: PathBuf, status: String, said: String },
    /// An image must go through clang, and can't.
    #[error(
        "{} is too large for clang and can't bypass it, because {why}; \
         try -fsycl-device-code-split=per_kernel or --offload-compress", image.display()
    )]
    ImageTooLarge { image: PathBuf, why: &'static str },
}

impl Error {
    pub(crate) fn damaged(file: impl Display, why: impl Display) -> Self {
        Self::Damaged { file: file.to_string(), why: why.to_string() }
    }
}
