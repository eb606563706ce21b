//! Installing each package away from the checkout, and using it.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use ptxfarm_model::Route;
use ptxfarm_testkit::{Machine, Reach, c_caller, checked, small_kernels, workspace};

use crate::tools::{self, cargo};

pub fn tarball(tarball: &Path) -> Result<()> {
    let prefix = tempfile::tempdir()?;
    checked(
        Command::new("tar")
            .arg("-xf")
            .arg(tarball)
            .arg("--strip-components=1")
            .current_dir(&prefix),
    );
    let machine = machine_with(prefix.path()).with("PREFIX", prefix.path());
    // First, so that the library has to find the program and start the daemon.
    let script = r#"
        export PKG_CONFIG_PATH=$PREFIX/lib/pkgconfig
        cc "$PREFIX/share/doc/ptxfarm/examples/compile.c" -o compile \
            $(pkg-config --cflags --libs ptxfarm) -Wl,-rpath,"$PREFIX/lib"
        ./compile module.ptx sm_90 > library.cubin
        source "$PREFIX/share/bash-completion/completions/ptxfarm"
        complete -p ptxfarm
        grep -q jit "$PREFIX/share/man/man1/ptxfarm-run.1"
    "#;
    checked(machine.command("bash").args(["-ec", script]));
    library_was_served(&machine)?;
    main_job(&machine, "the tarball")
}

pub fn wheel(wheel: &Path) -> Result<()> {
    let prefix = tempfile::tempdir()?;
    let python = prefix.path().join("bin/python");
    checked(Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(prefix.path()));
    let mut pip = Command::new("python3");
    checked(
        pip.args(["-m", "pip", "--python"]).arg(&python).args(["install", "--no-index"]).arg(wheel),
    );
    let machine = machine_with(prefix.path());
    let script = "import ptxfarm\n\
                  cubin = ptxfarm.compile(open('module.ptx').read(), 'sm_90').cubin\n\
                  open('library.cubin', 'wb').write(cubin)";
    checked(machine.command(python).args(["-c", script]));
    library_was_served(&machine)?;
    main_job(&machine, "the wheel")
}

/// What is in question is whether a bare clone builds, so this takes the quick profile.
pub fn cargo_install() -> Result<()> {
    let prefix = tempfile::tempdir()?;
    let mut git = Command::new("git");
    let commit = checked(git.current_dir(workspace()).args(["rev-parse", "HEAD"])).stdout;
    let mut install = cargo();
    install.args(["install", "--locked", "--debug", "ptxfarm", "--git"]);
    install.arg(format!("file://{}", workspace().display()));
    install.args(["--rev", str::from_utf8(&commit)?.trim(), "--root"]).arg(prefix.path());
    checked(install.arg("--target-dir").arg(tools::target_folder()));
    main_job(&machine_with(prefix.path()), "cargo install")
}

fn machine_with(prefix: &Path) -> Machine {
    let machine = Machine::new(prefix.join("bin/ptxfarm")).with_gpus("NVIDIA H100:90");
    machine.write("module.ptx", small_kernels([1, 2]));
    machine
}

fn library_was_served(machine: &Machine) -> Result<()> {
    let report = machine.reports().pop().unwrap_or_default();
    ensure!(report.route == Route::Split, "the library's call was {report:?}");
    ensure!(
        machine.bytes("library.cubin") == machine.real_cubin("-arch=sm_90 module.ptx"),
        "the cubins differ"
    );
    Ok(())
}

/// The drop-in, cold and after an edit, and then `run --jit`.
fn main_job(machine: &Machine, package: &str) -> Result<()> {
    for (kernels, compiled) in [(3..5, 2), (3..6, 1)] {
        let report = machine.agrees_on(small_kernels(kernels));
        ensure!((report.route, report.compiled) == (Route::Split, compiled), "{report:?}");
    }
    let mut run = machine.ptxfarm("run --jit --");
    checked(run.arg(c_caller(Reach::Opened)).args(["cuModuleLoadData", "module.ptx"]));
    let images: Vec<_> = machine.take_driver_calls().into_iter().map(|call| call.image).collect();
    ensure!(
        images == [machine.real_cubin("-arch=sm_90 module.ptx")],
        "under `run --jit` the driver did not get the cubin"
    );
    println!("ok  {package}");
    Ok(())
}
