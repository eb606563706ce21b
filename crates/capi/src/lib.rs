//! ptxfarm's C library. `include/ptxfarm.h` documents it, and gives each function's contract.

#![expect(unsafe_code)]

mod program;
mod result;

use std::ffi::{CStr, c_char};
use std::panic::{UnwindSafe, catch_unwind};

use ptxfarm_client::{Client, Module, Target, cuda};

use crate::result::{Answer, Status};

/// Compiles PTX.
///
/// # Safety
/// See the header.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptxfarm_compile(
    ptx: *const c_char,
    size: usize,
    arch: *const c_char,
    options: *const *const c_char,
) -> *mut Answer {
    // SAFETY: the caller's promise.
    let (module, arch) = unsafe { (read_module(ptx, size, options), read_text(arch)) };
    answer(module, move |module| {
        let compile = || {
            let target = match arch {
                Some(arch) => Target::Arch(arch),
                None => cuda::current_device()?.into(),
            };
            Client::from_env_or(program::installed()).compile(module, target)
        };
        Answer::from(compile())
    })
}

/// Compiles PTX and loads it into the current context.
///
/// # Safety
/// See the header.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptxfarm_load(
    ptx: *const c_char,
    size: usize,
    options: *const *const c_char,
) -> *mut Answer {
    // SAFETY: the caller's promise.
    answer(unsafe { read_module(ptx, size, options) }, |module| {
        match Client::from_env_or(program::installed()).load_raw(module) {
            Ok(loaded) => Answer::from(loaded.compiled).loaded_as(loaded.module.cast()),
            Err(error) => Answer::from(Err(error.into())),
        }
    })
}

/// Frees a result.
///
/// # Safety
/// See the header.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptxfarm_free(result: *mut Answer) {
    if !result.is_null() {
        // SAFETY: `answer` made it from a box.
        drop(unsafe { Box::from_raw(result) });
    }
}

/// The library's version.
#[unsafe(no_mangle)]
pub extern "C" fn ptxfarm_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

fn answer(module: Option<Module>, work: impl FnOnce(Module) -> Answer + UnwindSafe) -> *mut Answer {
    let answer = match module {
        None => Answer::failure(Status::BadArgument, "the PTX is a null pointer"),
        Some(module) => catch_unwind(|| work(module))
            .unwrap_or_else(|_| Answer::failure(Status::Unavailable, "ptxfarm panicked")),
    };
    Box::into_raw(Box::new(answer))
}

unsafe fn read_module(
    ptx: *const c_char,
    size: usize,
    options: *const *const c_char,
) -> Option<Module> {
    // SAFETY: `ptx` has `size` bytes, and `options` are C strings up to a null pointer.
    unsafe {
        let ptx = (!ptx.is_null()).then(|| std::slice::from_raw_parts(ptx.cast::<u8>(), size))?;
        let word = |index| options.as_ref().and_then(|_| read_text(*options.add(index)));
        Some(Module::new(ptx).with_options((0..).map_while(word)))
    }
}

unsafe fn read_text(text: *const c_char) -> Option<String> {
    // SAFETY: what is not null is a C string.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into())
}
