//! ptxfarm under the name `clang-offload-wrapper`, as `ptxfarm link` makes a SYCL driver run it.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context as _, Result};
use bytesize::ByteSize;
use ptxfarm_client::{Artifacts, Context};
use ptxfarm_image::sycl::{self, Cache, Outcome, Summary};
use ptxfarm_model::Mode;

use crate::display::{count, inert};

pub fn run(program: &Path, args: &[OsString]) -> Result<ExitCode> {
    match sycl::wrap(program, args, &Store::open())? {
        Outcome::Split(summary) if summary.verbose => eprintln!("ptxfarm: {}", describe(&summary)),
        Outcome::Split(_) => {}
        Outcome::Declined { mut real, unknown } => {
            if let Some(argument) = unknown {
                eprintln!(
                    "ptxfarm: warning: can't split SYCL images, which must stay under 2 GiB: \
                     the wrapper was given `{}`",
                    inert(&argument.to_string_lossy())
                );
            }
            let error = real.exec();
            return Err(error).context(format!("cannot run {}", real.get_program().display()));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn describe(summary: &Summary) -> String {
    let Summary { target, images, bytes, shards, cached, plain, .. } = summary;
    format!(
        "{target}: {} ({}) in {}: {} built, {cached} cached, {plain} with images through clang",
        count(*images as u64, "image"),
        ByteSize(*bytes),
        count(*shards as u64, "shard"),
        shards - cached,
    )
}

/// The daemon's store. Whatever goes wrong with it, the shard is built instead.
struct Store {
    artifacts: Option<Artifacts>,
    takes_hits: bool,
    /// Set by the first failure, so that a hung daemon is not waited for again and again.
    failed: AtomicBool,
}

impl Store {
    fn open() -> Self {
        let context = Context::load().ok().filter(|context| context.config.mode != Mode::Off);
        Self {
            takes_hits: context
                .as_ref()
                .is_some_and(|context| context.config.mode != Mode::Recache),
            artifacts: context.and_then(|context| Artifacts::new(context.daemon()).ok()),
            failed: AtomicBool::new(false),
        }
    }

    fn working(&self) -> Option<&Artifacts> {
        self.artifacts.as_ref().filter(|_| !self.failed.load(Relaxed))
    }
}

impl Cache for Store {
    fn get(&self, key: &blake3::Hash, path: &Path) -> bool {
        self.takes_hits && self.working().is_some_and(|artifacts| artifacts.get(key, path))
    }

    fn put(&self, key: &blake3::Hash, path: &Path) {
        if self.working().is_some_and(|artifacts| artifacts.put(key, path).is_err()) {
            self.failed.store(true, Relaxed);
        }
    }
}
