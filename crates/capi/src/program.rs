//! Finding the `ptxfarm` that came with this library.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// `PREFIX/bin/ptxfarm` for a library anywhere under `PREFIX/lib`, as both the tarball and pip
/// place it. Failing that, the one on PATH.
pub(crate) fn installed() -> PathBuf {
    let beside = |library: PathBuf| {
        let lib =
            library.ancestors().find(|path| path.ends_with("lib") || path.ends_with("lib64"))?;
        Some(lib.with_file_name("bin/ptxfarm")).filter(|program| program.is_file())
    };
    library().and_then(beside).unwrap_or_else(|| "ptxfarm".into())
}

fn library() -> Option<PathBuf> {
    // SAFETY: the structure is plain data, and on success names the file with a C string.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(library as *const _, &mut info) != 0)
            .then(|| Path::new(OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes())).into())
    }
}
