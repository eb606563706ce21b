//! `ptxfarm link`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::num::{NonZeroU16, NonZeroUsize};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context as _, Result};
use bytesize::ByteSize;
use ptxfarm_home::Home;
use ptxfarm_image::link::{Driver, Link, Script};
use ptxfarm_image::sycl::Settings;
use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};

use crate::context::block_on;

#[derive(clap::Args)]
pub struct Args {
    /// Print the flags that place device code, one on each line, instead of linking
    #[arg(long, value_name = "DRIVER", num_args = 0..=1, default_missing_value = "cc")]
    #[arg(conflicts_with = "command")]
    print_flags: Option<FlagsFor>,
    /// The most bytes of SYCL images in one shard
    #[arg(long, value_name = "SIZE", default_value = "128MiB")]
    shard_size: ByteSize,
    /// The most SYCL images in one shard, up to 65535
    #[arg(long, value_name = "N", default_value = "1000")]
    shard_images: NonZeroU16,
    #[command(flatten)]
    jobs: Jobs,
    /// Say how the SYCL images were split, and how many shards were cached
    #[arg(short, long)]
    verbose: bool,
    /// The link command: gcc, clang, nvcc, icpx or the like, and its arguments
    #[arg(last = true, required_unless_present = "print_flags")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FlagsFor {
    /// gcc, clang or icpx
    Cc,
    /// nvcc
    Nvcc,
    /// The linker itself
    Ld,
}

#[derive(clap::Args)]
pub struct Jobs {
    /// Shards written at once [default: the cores, up to 8]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

impl Jobs {
    pub fn get(&self) -> NonZeroUsize {
        // The disk gains nothing from more, and each may be a clang with a shard in memory.
        const MOST: NonZeroUsize = NonZeroUsize::new(8).unwrap();
        let cores = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        self.jobs.unwrap_or(cores.min(MOST))
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    // The script should outlive the link: CMake relinks whenever a file that ld read is gone.
    let lasting = || anyhow::Ok(Script::install(&Home::from_env()?.path().join("link"))?);
    if let Some(driver) = args.print_flags {
        print_flags(&lasting()?, driver)?;
        return Ok(ExitCode::SUCCESS);
    }
    let scratch;
    let script = match lasting() {
        Ok(script) => script,
        Err(_) => {
            scratch = tempfile::tempdir()?;
            Script::install(scratch.path())?
        }
    };
    let settings = Settings {
        shard_bytes: args.shard_size.as_u64(),
        shard_images: args.shard_images,
        jobs: args.jobs.get(),
        verbose: args.verbose,
    };
    let link = Link::prepare(&args.command, &script, &std::env::current_exe()?, settings)?;
    let status = block_on(run_to_the_end(link.command()))?
        .with_context(|| format!("cannot run {}", args.command[0].display()))?;
    if let Some(unsplit) = link.unsplit(status.success()) {
        eprintln!("ptxfarm: warning: {unsplit}");
    }
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(ExitCode::from(code.unwrap_or(1) as u8))
}

fn print_flags(script: &Script, driver: FlagsFor) -> Result<()> {
    let flags = script.flags(match driver {
        FlagsFor::Cc => Driver::Cc,
        FlagsFor::Nvcc => Driver::Nvcc,
        FlagsFor::Ld => Driver::Ld,
    })?;
    let lines: Vec<_> = flags.iter().flat_map(|flag| [flag.as_bytes(), b"\n"]).collect();
    Ok(io::stdout().write_all(&lines.concat())?)
}

/// Hands signals on instead of dying of them, so that gigabytes of shards are always removed.
async fn run_to_the_end(command: Command) -> io::Result<ExitStatus> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut child = tokio::process::Command::from(command).spawn()?;
    loop {
        let received = tokio::select! {
            status = child.wait() => return status,
            _ = interrupt.recv() => Signal::INT,
            _ = terminate.recv() => Signal::TERM,
        };
        if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
            kill_process(pid, received).ok();
        }
    }
}
