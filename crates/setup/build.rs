//! Builds the JIT hook, to be embedded: `cargo install` installs nothing but the program.

use std::env;
use std::path::PathBuf;
use std::process::Command;

/// The name under which the hook depends on the real driver.
const DRIVER: &str = "libptxfarm-driver.so";

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    println!("cargo::rerun-if-changed=../hook/src");
    println!("cargo::rustc-env=DRIVER_ALIAS={DRIVER}");

    // The linker records a dependency only on a library that it can see.
    std::fs::write(out.join("empty.rs"), "").expect("OUT_DIR is writable");
    build(shared_library(DRIVER).arg(out.join("empty.rs")).arg("-o").arg(out.join(DRIVER)));

    let mut hook = shared_library("libcuda.so.1");
    hook.args(["../hook/src/lib.rs", "-o"]).arg(out.join("hook.so"));
    hook.arg("-Clink-arg=-Wl,-Bsymbolic,-z,nodelete,-rpath,$ORIGIN,--no-as-needed");
    build(hook.arg(format!("-Clink-arg={}", out.join(DRIVER).display())));
}

fn shared_library(soname: &str) -> Command {
    let mut rustc = Command::new(env::var_os("RUSTC").expect("cargo sets RUSTC"));
    rustc.args(["--edition=2024", "--crate-type=cdylib", "--crate-name=ptxfarm_hook"]);
    rustc.args(["--target", &env::var("TARGET").expect("cargo sets TARGET")]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(["-Copt-level=s", "-Cpanic=abort", "-Cstrip=symbols"]);
    rustc.arg(format!("-Clink-arg=-Wl,-soname,{soname}"));
    rustc
}

fn build(rustc: &mut Command) {
    assert!(rustc.status().is_ok_and(|status| status.success()), "{rustc:?} failed");
}
