//! `compile --fatbin`, `warm`, and the GPUs of this machine and of the fleet as targets.

use std::process::Command;

use ptxfarm_model::{Report, Route};
use ptxfarm_testkit::{Machine, Workshop, checked, cuobjdump, small_kernels, workspace};

use crate::commands::error_of;
use crate::farm::farm;
use crate::{PTXFARM, machine};

fn targets(reports: &[Report]) -> Vec<&str> {
    let mut targets: Vec<_> =
        reports.iter().filter_map(|report| report.target.as_deref()).collect();
    targets.sort();
    targets
}

/// Has the hook of `run --jit` ask for `image`, and returns what that took.
fn jit(machine: &Machine, image: &str, capability: u32) -> Report {
    let image = std::fs::File::open(machine.path(image)).unwrap();
    assert!(
        !checked(machine.ptxfarm(&format!("jit {capability} 13000")).stdin(image))
            .stdout
            .is_empty()
    );
    machine.reports().pop().unwrap()
}

#[test]
fn a_fatbin_holds_ptxas_own_cubins_and_cuobjdump_reads_it() {
    for mode in ["split", "off"] {
        let machine = machine().with("PTXFARM_MODE", mode);
        machine.write("a.ptx", small_kernels(0..3));
        machine
            .stdout("compile a.ptx --arch sm_80,sm_90a,sm_100f,compute_80,sm_80 --fatbin -- -O2");
        let mut extract = Command::new(cuobjdump());
        checked(
            extract
                .args(["-xelf", "all", "-xptx", "all", "a.fatbin"])
                .current_dir(machine.path("")),
        );
        for (name, arch) in [("1.sm_80", "sm_80"), ("2.sm_90a", "sm_90a"), ("3.sm_100", "sm_100f")]
        {
            let real = machine.real_cubin(&format!("-arch={arch} -O2 a.ptx"));
            assert!(machine.bytes(&format!("a.{name}.cubin")).starts_with(&real), "{arch}");
        }
        assert!(machine.read("a.1.sm_80.ptx").contains(&small_kernels(0..3)));
        assert!(!machine.path("a.4.sm_80.cubin").exists());
    }
}

#[test]
fn a_fatbin_is_written_whole_or_not_at_all() {
    let machine = machine().with("PTXFARM_REPAIR", "off");
    machine.write("new.ptx", small_kernels([0]).replace("sm_80", "sm_90"));
    machine.write("old.ptx", small_kernels([0]));
    machine.write("out/new.fatbin", "earlier");
    let said =
        error_of(&machine, "compile new.ptx old.ptx --arch sm_80,sm_90 --fatbin --out-dir out");
    assert!(said.ends_with("; 1 failed\n"), "{said}");
    assert_eq!(machine.read("out/new.fatbin"), "earlier");
    assert!(machine.path("out/old.fatbin").exists());

    for (args, expected) in [
        ("old.ptx --arch sm_80,sm_90 -o x", "add --fatbin"),
        ("old.ptx --arch compute_80", "add --fatbin"),
        ("old.ptx new.ptx --arch sm_90 --fatbin -o x", "would both be written"),
        ("old.ptx --arch fleet", "no farm is named"),
    ] {
        let said = error_of(&machine, &format!("compile {args}"));
        assert!(said.contains(expected), "{said}");
    }
}

#[test]
fn native_means_each_gpu_here_and_the_load_check_uses_them() {
    let mut machine = machine().with_gpus("H100:90;A10:86;H100:90");
    machine.write("a.ptx", small_kernels(0..2));
    let said = machine.stdout("compile a.ptx --arch native --load-check");
    assert!(
        said.contains("a.sm_86.cubin  loads on A10") && said.contains("loads on H100"),
        "{said}"
    );
    assert_eq!(targets(&machine.reports()), ["sm_86", "sm_90"]);
    let loaded = machine.take_driver_calls();
    assert!(loaded.iter().any(|call| call.image == machine.real_cubin("-arch=sm_90 a.ptx")));

    let said = error_of(&machine, "compile a.ptx --arch sm_100 --load-check");
    assert!(said.contains("no GPU that runs sm_100, and no farm is named"), "{said}");

    machine = machine.with_gpus("H100:90");
    machine.write("b.ptx", small_kernels([0]).replace("7.8", "8.0").replace("sm_80", "sm_90a"));
    machine.stdout("compile b.ptx --arch native");
    assert!(machine.bytes("b.sm_90a.cubin") == machine.real_cubin("-arch=sm_90a b.ptx"));

    machine.set("STAND_IN_REFUSE", "cubin");
    let said = error_of(&machine, "compile a.ptx --arch native --fatbin --load-check");
    assert!(said.contains("the driver refused the cubin on H100"), "{said}");
    assert!(!machine.path("a.fatbin").exists());

    let said = error_of(&machine.with_gpus(""), "compile a.ptx --arch native");
    assert!(said.contains("this machine has no GPU"), "{said}");
}

#[test]
fn fleet_means_each_gpu_of_the_workers_and_they_do_the_load_check() {
    let farm = farm();
    let machine = farm.machine().with_gpus("");
    machine.write("a.ptx", small_kernels(0..2));
    assert!(error_of(&machine, "compile a.ptx --arch fleet").contains("no worker of the farm"));

    let refusing = farm.machine().with_gpus("A100:80").with("STAND_IN_REFUSE", "cubin");
    let _workers = [
        farm.worker_on(farm.machine().with_gpus("H100:90"), "good", ""),
        farm.worker_on(refusing, "bad", ""),
    ];
    machine.stdout("compile a.ptx --arch fleet");
    assert_eq!(targets(&machine.reports()), ["sm_80", "sm_90"]);

    let said = machine.stdout("compile a.ptx --arch sm_90 --load-check");
    assert!(said.contains("loads on H100 of good"), "{said}");
    for (arch, expected) in [("sm_80", "bad: the driver refused"), ("sm_100", "sm_100")] {
        let said = error_of(&machine, &format!("compile a.ptx --arch {arch} --load-check"));
        assert!(said.contains("did not pass the load check") && said.contains(expected), "{said}");
    }
}

#[test]
fn warm_compiles_what_the_jit_will_ask_for() {
    let work = Workshop::new(PTXFARM);
    std::fs::copy(workspace().join("tests/clients/kernels.cu"), work.path("a.cu")).unwrap();
    work.ok("nvcc -c a.cu -arch=sm_80 -Xcompiler -fPIC --fmad false -maxrregcount 40 -Xfatbin -compress-all
             objcopy -O binary --only-section=.nv_fatbin a.o a.fatbin; ar r a.a a.o
             for kind in '-shared -o a.so' '-o a.out'; do
               g++ a.o $kind -L$CUDA/lib -lcudart_static -ldl -lrt -lpthread
             done");

    assert!(
        work.ok("ptxfarm warm a.so --arch sm_80,sm_86").contains("has machine code for these GPUs")
    );
    assert!(work.reports().is_empty());
    work.ok("ptxfarm warm a.so --arch sm_80,sm_90");
    assert_eq!((targets(&work.reports()), work.reports()[0].compiled), (vec!["sm_90"], 4));
    assert_eq!(jit(&work, "a.fatbin", 90).route, Route::Hit);
    let said = work.ok("ptxfarm warm a.o a.a a.out a.fatbin --arch sm_90");
    assert!(
        said.contains("16 kernels reused, 0 compiled") && said.contains("a.a(a.o)#1 (sm_90)"),
        "{said}"
    );
}

#[test]
fn warm_goes_on_past_a_bad_file_and_fails() {
    let machine = machine().with_gpus("H100:90");
    machine.write("good.ptx", small_kernels(0..2));
    machine.write("bad.ptx", small_kernels([0]).replace("ret;", "nonsense;"));
    machine.write("notes.txt", "words");
    machine.write("cut.fatbin", [0x50, 0xed, 0x55, 0xba, 1, 0]);
    let said = error_of(&machine, "warm missing bad.ptx notes.txt cut.fatbin /bin/sh good.ptx");
    for expected in [
        "missing",
        "ptxas rejects bad.ptx (sm_90)",
        "it is not PTX",
        "cut short",
        "/bin/sh holds no PTX",
        "; 4 failed",
    ] {
        assert!(said.contains(expected), "{expected}: {said}");
    }
    assert_eq!(jit(&machine, "good.ptx", 90).route, Route::Hit);
    assert!(
        error_of(&machine.with("PTXFARM_MODE", "off"), "warm good.ptx").contains("was not cached")
    );
}

#[test]
fn warm_fills_the_farm_even_from_a_machine_that_has_the_kernels() {
    let farm = farm();
    let ptx = small_kernels(0..3);
    let mut machine = farm.machine().with("PTXFARM_JOBS", "2").with("PTXFARM_COORDINATOR", "");
    machine.write("a.ptx", &ptx);
    machine.stdout("warm a.ptx --arch sm_90");

    let _worker = farm.worker_on(farm.machine().with_gpus("H100:90"), "gpu", "");
    machine.set("PTXFARM_COORDINATOR", &farm.url);
    machine.stdout("warm a.ptx");
    assert_eq!(machine.reports()[1].remote, 3);
    let node = farm.machine();
    node.write("a.ptx", &ptx);
    assert_eq!((jit(&node, "a.ptx", 90).kernels, node.reports()[0].compiled), (3, 0));

    drop(farm);
    assert!(error_of(&machine, "warm a.ptx --arch sm_80").contains("on this machine alone"));
}
