//! One run of ptxas in a scratch folder, with a result that does not depend on that folder.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use bstr::ByteSlice;
use bytes::Bytes;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::find::UNDER_DAEMON;
use crate::process::{Collar, Leash};
use crate::{Options, Toolchain};

/// Stands for the input's path in a log, until the caller's own spelling is put in.
pub const INPUT_MARK: u8 = 0;

/// Variables that ptxas reads, with effects that no key covers.
pub const TUNING_VARIABLES: [&str; 4] = [
    "CAN_FINALIZE_DEBUG",
    "DUMP_KNOBS_TO_FILE",
    "FINALIZER_CUBIE",
    "FINALIZER_USE_LEGACY_ELF_BUILDER",
];

/// ptxas's exit status for every error.
const REJECTED: i32 = 255;

/// Failures of the machine, which ptxas reports as it does faults in the module.
const MACHINE_FAULTS: [&str; 6] = [
    "Memory allocation failure",
    "An allocation failure occurred",
    "could not be opened",
    "Could not open",
    "Could not read",
    "Failed to open",
];

/// The base names that ptxas stores in the cubin under `-g`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileNames {
    input: OsString,
    output: Option<OsString>,
}

impl FileNames {
    /// The last components of these paths. No `output` means that `-o` was not given.
    pub fn of(input: &Path, output: Option<&Path>) -> Self {
        let base = |path: &Path| path.file_name().unwrap_or_default().to_owned();
        Self { input: base(input), output: output.map(base) }
    }

    /// The input's name.
    pub fn input(&self) -> &[u8] {
        self.input.as_bytes()
    }

    /// The output's name.
    pub fn output(&self) -> Option<&[u8]> {
        self.output.as_deref().map(OsStrExt::as_bytes)
    }
}

/// ptxas's verdict on a module.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Output {
    /// The exit status.
    pub status: u8,
    /// Standard error, with [`INPUT_MARK`] for the input's path.
    pub log: Bytes,
    /// The file that ptxas wrote, if it wrote one.
    pub cubin: Option<Bytes>,
}

impl Output {
    /// Whether ptxas accepted the module.
    pub fn succeeded(&self) -> bool {
        self.status == 0
    }

    /// The log as ptxas prints it for an input called `name`.
    pub fn log_naming(&self, name: &[u8]) -> Vec<u8> {
        self.log.replace([INPUT_MARK], name)
    }
}

/// A run that says nothing about the module.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// ptxas crashed or was killed.
    #[error("ptxas ended with {0}")]
    Died(ExitStatus),
    /// ptxas ran out of memory or disk, or did something that an [`Output`] cannot hold.
    #[error("ptxas could not do its work: {0}")]
    Hindered(String),
    /// The scratch folder failed, or ptxas did not start.
    #[error("cannot run ptxas: {0}")]
    Io(#[from] io::Error),
}

/// Limits on what a run of ptxas can do.
pub trait Confinement: Send + Sync {
    /// Prepares `command`, which is about to carry out `run` in `folder`.
    fn apply(&self, command: &mut Command, run: &Run, folder: &Path) -> io::Result<()>;
}

/// Where and how ptxas is run.
#[derive(Clone)]
pub struct Site {
    /// Each run gets a fresh folder under this one.
    pub scratch: PathBuf,
    /// Limits for each run.
    pub confinement: Option<Arc<dyn Confinement>>,
}

/// Everything that decides an [`Output`].
#[derive(Clone, Debug)]
pub struct Run {
    /// The ptxas to use.
    pub toolchain: Arc<Toolchain>,
    /// Its options.
    pub options: Options,
    /// The names to use under `-g`.
    pub file_names: Option<FileNames>,
    /// The module.
    pub ptx: Bytes,
}

impl Run {
    /// Runs ptxas and returns its verdict and CPU time.
    /// Dropping the future kills ptxas.
    pub async fn execute(self, site: &Site) -> Result<(Output, Duration), RunError> {
        let leash = Leash::default();
        let (collar, site) = (leash.collar(), site.clone());
        let (sender, result) = tokio::sync::oneshot::channel();
        // A cleaner of temporary files may have been here.
        fs_err::create_dir_all(&site.scratch)?;
        let folder = tempfile::tempdir_in(&site.scratch)?;
        // The result is sent before the folder is removed, so that nobody waits for that.
        tokio::task::spawn_blocking(move || {
            sender.send(self.execute_in(folder.path(), &site, collar)).is_ok()
        });
        result.await.map_err(io::Error::other)?
    }

    fn execute_in(
        self,
        folder: &Path,
        site: &Site,
        collar: Collar,
    ) -> Result<(Output, Duration), RunError> {
        let mut command = command(&self.toolchain.path);
        command.arg0(self.options.program_name()).args(self.options.arguments());
        command.current_dir(folder).env("TMPDIR", folder);
        let (input, output) = self.place_files(folder, &mut command)?;
        fs_err::write(&input, &self.ptx)?;
        if let Some(confinement) = &site.confinement {
            confinement.apply(&mut command, &self, folder)?;
        }

        // In memory, so that a full disk cannot cut the messages short.
        let capture = || memfd_create("ptxas", MemfdFlags::CLOEXEC).map(File::from);
        let [stdout, stderr] = [capture(), capture()].map(|file| file.map_err(io::Error::from));
        let (stdout, mut stderr) = (stdout?, stderr?);
        command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        let (exit, cpu) = collar.run(command)?;

        let mut log = Vec::new();
        stderr.rewind()?;
        stderr.read_to_end(&mut log)?;
        let log = Bytes::from(log.replace(input.as_os_str().as_bytes(), [INPUT_MARK]));
        let output = match exit.code() {
            Some(0) if self.options.check_only() => Output { status: 0, log, cubin: None },
            Some(0) => Output { status: 0, log, cubin: Some(fs_err::read(output)?.into()) },
            Some(REJECTED) => Output { status: REJECTED as u8, log, cubin: None },
            _ => return Err(RunError::Died(exit)),
        };
        let hindrance = if !self.toolchain.is_unchanged() {
            Some("it was replaced while in use")
        } else if stdout.metadata()?.len() > 0 {
            Some("it wrote to standard output")
        } else if output.cubin.as_deref().is_some_and(is_cut_short) {
            Some("its output is cut short")
        } else if output.succeeded() {
            None
        } else {
            MACHINE_FAULTS.into_iter().find(|words| output.log.contains_str(words))
        };
        hindrance.map_or(Ok((output, cpu)), |what| Err(RunError::Hindered(what.into())))
    }

    /// Adds the input and the output to `command`, and returns their paths.
    fn place_files(&self, folder: &Path, command: &mut Command) -> io::Result<(PathBuf, PathBuf)> {
        let (input, output) = match &self.file_names {
            None => {
                // A name that no `.file` can guess, or ptxas would take its own input for a source.
                let stem = folder.join(folder.file_name().unwrap_or_default());
                (stem.with_added_extension("ptx"), Some(stem.with_added_extension("cubin")))
            }
            Some(FileNames { input, output }) => {
                // The two names may be equal.
                let inputs = tempfile::tempdir_in(folder)?.keep();
                (inputs.join(input), output.as_ref().map(|name| folder.join(name)))
            }
        };
        command.arg(&input);
        if let Some(output) = &output {
            command.arg("-o").arg(output);
        }
        Ok((input, output.unwrap_or_else(|| folder.join("elf.o"))))
    }
}

/// ptxas, as the daemon and workers start it.
pub(crate) fn command(path: &Path) -> Command {
    let mut command = Command::new(path);
    // The name is stored in the cubin and starts every message.
    command.arg0("ptxas").stdin(Stdio::null()).env(UNDER_DAEMON, "1");
    for variable in TUNING_VARIABLES {
        command.env_remove(variable);
    }
    command
}

/// Whether a header table, which ptxas writes last, runs past the end of the file.
fn is_cut_short(elf: &[u8]) -> bool {
    let field = |at: usize, size: usize| {
        elf.get(at..at + size)
            .map(|bytes| bytes.iter().rfold(0, |n, &byte| n << 8 | u64::from(byte)))
    };
    let end =
        |offset, size, count| field(offset, 8)?.checked_add(field(size, 2)? * field(count, 2)?);
    let tables = [end(0x20, 0x36, 0x38), end(0x28, 0x3a, 0x3c)];
    tables.into_iter().any(|end| end.is_none_or(|end| end > elf.len() as u64))
}
