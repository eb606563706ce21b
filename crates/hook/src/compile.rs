//! Getting a cubin from `ptxfarm jit`, and offering it to the driver.

use std::ffi::{c_char, c_int, c_uint};
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::fd::FromRawFd;
use std::process::Command;
use std::time::Instant;

use crate::driver::{self, SUCCESS, Status};
use crate::image;
use crate::options::Options;

/// With either of these, the user is asking about the driver's own compiler.
const DRIVER_SWITCHES: [&str; 2] = ["CUDA_FORCE_PTX_JIT", "CUDA_DISABLE_PTX_JIT"];
const MFD_CLOEXEC: c_uint = 1;

unsafe extern "C" {
    fn memfd_create(name: *const c_char, flags: c_uint) -> c_int;
}

/// An image that the driver may have to compile.
pub struct Job<'a> {
    pub image: &'a [u8],
    /// The compute capability to compile for, unless the options name one.
    pub gpu: Option<u32>,
    pub options: &'a Options,
    /// Whether the result goes to the linker.
    pub relocatable: bool,
}

impl Job<'_> {
    /// Compiles the image and has `load` give the cubin to the driver. Returns ptxas's log if all
    /// went well. Otherwise nothing of the caller's has been touched.
    pub fn run(self, load: impl FnOnce(&[u8]) -> Status) -> Option<Vec<u8>> {
        let (started, gpu) = (Instant::now(), self.options.target().or(self.gpu)?);
        let is_on = |name| std::env::var_os(name).is_some_and(|value| value == "1");
        if !image::needs_compiling(self.image, gpu) || DRIVER_SWITCHES.into_iter().any(is_on) {
            return None;
        }
        let reply = self.ask_ptxfarm(gpu)?;
        let (cubin, log) = parse(&reply)?;
        let status = load(cubin);
        if status != SUCCESS {
            warn(&format!("the driver refused our cubin with error {status}, and gets the PTX"));
            return None;
        }
        self.options.answer(log, started.elapsed());
        Some(log.into())
    }

    fn ask_ptxfarm(&self, gpu: u32) -> Option<Vec<u8>> {
        let program = std::env::var_os("PTXFARM_PROGRAM").unwrap_or_else(|| "ptxfarm".into());
        let mut command = Command::new(&program);
        command.args(["jit", &gpu.to_string(), &driver::version()?.to_string()]);
        command.args(self.relocatable.then_some("--relocatable"));
        command.arg("--").args(self.options.for_ptxas()?);

        // Not pipes: the program may die of SIGPIPE, or fork and keep one open.
        let (mut request, mut reply) = (memory_file()?, memory_file()?);
        request.write_all(self.image).and_then(|()| request.rewind()).ok()?;
        let child = command.stdin(request).stdout(reply.try_clone().ok()?).spawn();
        // If the program ignores SIGCHLD or reaps the child, this fails, but only once it is over.
        let _ =
            child.map_err(|error| warn(&format!("cannot run {program:?}: {error}"))).ok()?.wait();
        let mut bytes = Vec::new();
        reply.rewind().and_then(|()| reply.read_to_end(&mut bytes)).ok().map(|_| bytes)
    }
}

/// A reply is the sizes of the cubin and of the log, eight bytes each, and then those two.
fn parse(reply: &[u8]) -> Option<(&[u8], &[u8])> {
    let (cubin, log) = reply.get(16..)?.split_at_checked(image::field(reply, 0, 8)?)?;
    (log.len() == image::field(reply, 8, 8)?).then_some((cubin, log))
}

fn memory_file() -> Option<File> {
    // SAFETY: the name is a C string, and the descriptor is new.
    unsafe {
        let descriptor = memfd_create(c"ptxfarm".as_ptr(), MFD_CLOEXEC);
        (descriptor >= 0).then(|| File::from_raw_fd(descriptor))
    }
}

/// `eprintln!` would panic on a closed stderr.
fn warn(message: &str) {
    let _ = writeln!(std::io::stderr(), "ptxfarm: warning: {message}");
}
