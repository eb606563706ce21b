//! Qualification and verification, against a ptxas staged to differ from its own parts.

use ptxfarm_model::Route;
use ptxfarm_testkit::{Machine, eventually, small_kernels};

use crate::machine;

/// Alters the cubin's `e_ident` padding only when `k70` and `k71` are compiled together.
const COUPLE_K70_AND_K71: &str = r#"if grep -q k70 "$IN" && grep -q k71 "$IN"; then
    "$REAL" "$@" && printf X | dd of="$OUT" bs=1 seek=15 conv=notrunc status=none; exit
fi"#;

/// A machine that has `k70` and `k71` cached apart, and the two in `both.ptx`.
fn primed() -> Machine {
    let machine = machine().with_staged_ptxas(COUPLE_K70_AND_K71);
    machine.agrees_on(small_kernels([70, 1]));
    machine.agrees_on(small_kernels([71, 1]));
    machine.write("both.ptx", small_kernels([70, 71]));
    machine
}

/// Whether the answer has the coupling, and what was printed.
fn compile_both(machine: &Machine) -> (bool, String) {
    let answer = machine.answer(&mut machine.ptxfarm("ptxas -arch=sm_90 both.ptx"), "elf.o");
    (answer.cubin.unwrap()[15] == b'X', answer.stderr.to_string())
}

#[test]
fn a_mismatch_is_caught_before_answering_and_ends_splitting() {
    let machine = primed().with("PTXFARM_VERIFY", "1");
    let (is_right, said) = compile_both(&machine);
    assert!(is_right && said.contains("MISMATCH"), "{said}");
    let evidence = std::path::Path::new(said.trim_end().rsplit_once(" in ").unwrap().1);
    for file in ["module.ptx", "merged.cubin", "whole.cubin", "mismatch.txt"] {
        assert!(evidence.join(file).exists(), "{file}");
    }

    machine.stdout("stop");
    let report = machine.agrees_on(small_kernels([70, 1]));
    assert_eq!(report.route, Route::Whole);
    assert!(report.reason.unwrap().contains("mismatch"));

    std::fs::remove_dir_all(machine.path("home/mismatches")).unwrap();
    let report = machine.agrees_on(small_kernels([70, 1, 2]));
    assert_eq!((report.route, report.compiled), (Route::Split, 2), "k70 was dropped");
}

#[test]
fn the_first_modules_are_verified_in_idle_time() {
    let machine = primed().with("PTXFARM_VERIFY", "");
    assert_eq!(compile_both(&machine), (false, String::new()));
    eventually("the mismatch is found", || machine.path("home/mismatches").exists());
    let mut said = String::new();
    eventually("a caller is told", || {
        let (is_right, printed) = compile_both(&machine);
        said += &printed;
        is_right && said.contains("MISMATCH")
    });
}

#[test]
fn a_faithful_merge_passes() {
    let machine = machine().with("PTXFARM_VERIFY", "1");
    machine.write("a.ptx", small_kernels(0..4));
    assert_eq!(machine.agrees("-arch=sm_90 -v a.ptx").route, Route::Split);
    assert!(!machine.path("home/mismatches").exists());
}

#[test]
fn a_toolchain_that_fits_no_layout_is_compiled_whole_and_probed_once() {
    let pad = r#"echo >>"$HERE/runs"; "$REAL" "$@" && head -c 64 /dev/zero >>"$OUT"; exit"#;
    let machine = machine().with_staged_ptxas(pad);
    let runs_for = |ptx: String| {
        machine.write("a.ptx", ptx);
        machine.write("runs", "");
        machine.stdout("ptxas -arch=sm_90 a.ptx");
        let report = machine.reports().pop().unwrap();
        assert!(report.route == Route::Whole && report.reason.unwrap().contains("no known layout"));
        machine.read("runs").len()
    };
    assert!(runs_for(small_kernels(0..3)) > 1);
    assert_eq!(runs_for(small_kernels(0..4)), 1);
}
