//! Putting the JIT hook in front of this machine's CUDA driver.

use std::ffi::{CStr, CString, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use ptxfarm_home::Home;

use crate::Environment;

const HOOK: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/hook.so"));
const DRIVER: &str = "libcuda.so.1";
/// The link through which the hook finds the real driver.
const DRIVER_ALIAS: &str = env!("DRIVER_ALIAS");

/// Why programs cannot be given the hook.
#[derive(Debug, thiserror::Error)]
pub enum HookError {
    /// There is nothing to put it in front of.
    #[error("this machine has no CUDA driver ({0})")]
    NoDriver(String),
    /// The dynamic linker would not take it, as from a file system mounted `noexec`.
    #[error("the hook cannot be loaded ({0}); set PTXFARM_HOME to another folder")]
    Unloadable(String),
    /// It could not be written.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Environment {
    /// Leads the PTX that programs give the CUDA driver to `program`, and writes the hook for that.
    /// On failure nothing is changed.
    pub fn hook_driver(&mut self, home: &Home, program: &Path) -> Result<(), HookError> {
        let driver = driver_behind(Path::new(DRIVER)).map_err(HookError::NoDriver)?;
        let folder = install(home, &driver)?;
        // A hook that does not load would stop every CUDA program from starting.
        if folder.as_os_str().as_bytes().iter().any(|byte| b":;$".contains(byte)) {
            return Err(HookError::Unloadable("LD_LIBRARY_PATH cannot hold its path".into()));
        }
        driver_behind(&folder.join(DRIVER)).map_err(HookError::Unloadable)?;
        self.prepend("LD_LIBRARY_PATH", &folder)?;
        self.set("PTXFARM_PROGRAM", program);
        Ok(())
    }
}

/// The folder with the hook for `driver`. Hosts and releases that share a home each have their own.
fn install(home: &Home, driver: &Path) -> io::Result<PathBuf> {
    let digest =
        blake3::Hasher::new().update(HOOK).update(driver.as_os_str().as_bytes()).finalize();
    let hooks = home.path().join("hooks");
    let folder = hooks.join(&digest.to_hex()[..16]);
    let is_there = || folder.join(DRIVER).exists();
    if !is_there() {
        fs_err::create_dir_all(&hooks)?;
        let fresh = tempfile::tempdir_in(&hooks)?;
        fs_err::write(fresh.path().join(DRIVER), HOOK)?;
        symlink(DRIVER, fresh.path().join("libcuda.so"))?;
        symlink(driver, fresh.path().join(DRIVER_ALIAS))?;
        fs_err::rename(&fresh, &folder).or_else(|error| is_there().then_some(()).ok_or(error))?;
    }
    Ok(folder)
}

/// The real driver that a program gets by opening `library`, which may be a hook already. Its
/// links are left unresolved, so that the path outlives a driver upgrade.
#[expect(unsafe_code)]
fn driver_behind(library: &Path) -> Result<PathBuf, String> {
    let name = CString::new(library.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
    // SAFETY: the driver is made to be opened at run time, and is never closed or called here. The
    // strings are the dynamic linker's, and are copied before it is called again.
    let found = unsafe {
        let text = |text: *const _| OsStr::from_bytes(CStr::from_ptr(text).to_bytes()).to_owned();
        let (handle, mut info) = (libc::dlopen(name.as_ptr(), libc::RTLD_LAZY), std::mem::zeroed());
        if handle.is_null() {
            return Err(text(libc::dlerror()).display().to_string());
        }
        if libc::dladdr(libc::dlsym(handle, c"cuInit".as_ptr()), &mut info) == 0 {
            return Err(format!("{} lacks cuInit", library.display()));
        }
        PathBuf::from(text(info.dli_fname))
    };
    let real = if found.ends_with(DRIVER_ALIAS) { found.read_link() } else { Ok(found) };
    real.and_then(std::path::absolute).map_err(|error| error.to_string())
}
