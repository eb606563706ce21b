//! Programs that load modules as real ones do. `callers/` says how each is used.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::stand_ins::built_once;
use crate::{checked, nvcc, stand_in_libraries, workspace};

/// How a program gets at the driver's functions.
#[derive(Clone, Copy, Debug, Hash)]
pub enum Reach {
    /// `-lcuda`
    Linked,
    /// `dlopen` and `dlsym`
    Opened,
    /// `cuGetProcAddress`
    LookedUp,
}

impl Reach {
    /// Every way.
    pub const ALL: [Self; 3] = [Self::Linked, Self::Opened, Self::LookedUp];
}

/// `caller.c`, built against the real cuda.h. It runs on any driver.
pub fn c_caller(reach: Reach) -> PathBuf {
    let source = include_str!("../callers/caller.c");
    let folder = built_once("caller", (source, reach), |folder| {
        std::fs::write(folder.join("caller.c"), source).expect("a file");
        let mut cc = Command::new("cc");
        cc.current_dir(folder).args(["caller.c", "-o", "caller", "-Wall", "-ldl"]);
        cc.arg(format!("-D{reach:?}")).arg("-I").arg(nvcc().with_file_name("../include"));
        if let Reach::Linked = reach {
            cc.arg("-L").arg(stand_in_libraries()).arg("-lcuda");
        }
        checked(&mut cc);
    });
    folder.join("caller")
}

/// The words that start `caller.py`, with NVIDIA's cuda-bindings and our module on its path.
pub fn python_caller() -> [OsString; 4] {
    let wheels = ["cuda-bindings==13.5.1", "cuda-pathfinder==1.10.2"];
    let version = checked(Command::new("python3").arg("--version")).stdout;
    let bindings = built_once("cuda-bindings", (wheels, version), |folder| {
        let install = ["-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--target"];
        checked(Command::new("python3").args(install).arg(folder).args(wheels));
    });
    let mut path = OsString::from("PYTHONPATH=");
    path.push(std::env::join_paths([bindings, workspace().join("python")]).expect("plain paths"));
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("callers/caller.py");
    ["env".into(), path, "python3".into(), script.into()]
}
