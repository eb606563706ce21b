//! libptxfarm.so, from C and from Python.

use std::path::{Path, PathBuf};
use std::process::Command;

use ptxfarm_testkit::{Machine, checked, python_caller, stand_in_libraries, workspace};

use crate::{PTXFARM, assert_driver_got, cubin, faulty_module, library_folder, machine};

fn machine_with_library() -> Machine {
    let path = std::env::join_paths([library_folder(), stand_in_libraries()]).unwrap();
    machine().with("LD_LIBRARY_PATH", path).with("PTXFARM_PROGRAM", PTXFARM)
}

fn build(machine: &Machine, compiler: &str, source: &Path) -> Command {
    let mut cc = machine.command(compiler);
    cc.args(["-Wall", "-Wextra", "-Werror", "-pthread", "-o", "program"]).arg(source);
    cc.arg("-I").arg(workspace().join("crates/capi/include"));
    checked(cc.arg("-L").arg(library_folder()).arg("-lptxfarm"));
    machine.command(machine.path("program"))
}

fn beside_this_test(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/jit").join(name)
}

#[test]
fn the_example_compiles_a_module_as_c_and_as_c_plus_plus() {
    let machine = machine_with_library();
    let expected = cubin(&machine, "-arch=sm_86 -O2 module.ptx");
    for (compiler, route) in [("cc", "split"), ("c++", "hit")] {
        let mut example = build(&machine, compiler, &workspace().join("examples/compile.c"));
        let output = checked(example.args(["module.ptx", "sm_86", "-O2"]));
        assert!(output.stdout == expected);
        let report: serde_json::Value = serde_json::from_slice(&output.stderr).unwrap();
        assert_eq!(report["route"], route);
    }
}

#[test]
fn threads_forks_and_a_dying_daemon_do_no_harm() {
    let machine = machine_with_library();
    cubin(&machine, "-arch=sm_90 module.ptx");
    checked(&mut build(&machine, "cc", &beside_this_test("threads_and_forks.c")));
    let reports = machine.reports();
    let strays: Vec<_> = reports.iter().filter(|report| report.kernels != 2).collect();
    assert!(reports.len() > 100 && strays.is_empty(), "{strays:?}");
}

#[test]
fn the_python_module_compiles_and_raises() {
    let machine = machine_with_library().with("PYTHONPATH", workspace().join("python"));
    cubin(&machine, "-arch=sm_90 -v module.ptx");
    let script = beside_this_test("python_module.py");
    checked(machine.command("python3").arg(script).env("VERSION", env!("CARGO_PKG_VERSION")));
}

#[test]
fn the_python_module_loads_into_the_current_context() {
    let machine = machine_with_library();
    let (repaired, [env, caller @ ..]) = (faulty_module(&machine), python_caller());
    let load = |machine: &Machine| {
        let mut python = machine.command(&env);
        let output = checked(python.args(&caller).args(["module", "faulty.ptx", "complement"]));
        String::from_utf8(output.stdout).unwrap()
    };
    assert!(load(&machine).starts_with("reason: None\n"));
    assert_driver_got(&machine, &repaired, "ptxfarm.load");
    let said = load(&machine.with("STAND_IN_REFUSE", "cubin"));
    assert!(said.starts_with("reason: the CUDA driver failed with CUDA_ERROR_INVALID_IMAGE"));
}
