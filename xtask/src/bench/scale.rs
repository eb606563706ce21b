//! Very large modules, and a store far past its limit.

use std::fmt::Write;

use anyhow::{Result, ensure};
use ptxfarm_model::Route;
use ptxfarm_testkit::{Machine, checked, edit_one_kernel, small_kernels};

use super::Target::{AtLeast, AtMost};
use super::local::{ensure_identical, machine, ours, ready, real};
use super::{Case, row, time};
use crate::measure::{cpu_seconds, in_turns, median, own_cpu_seconds, peak_mebibytes, wall};
use crate::{tools, workloads};

pub const CASES: &[Case] = &[
    ("scale-kernels", many_kernels),
    ("scale-text", much_text),
    ("scale-globals", many_globals),
    ("scale-store", full_store),
];

fn ensure_split(machine: &Machine) -> Result<()> {
    let report = machine.reports().pop().unwrap_or_default();
    ensure!(report.route == Route::Split, "{report:?}");
    Ok(())
}

fn many_kernels() -> Result<()> {
    let (machine, ptx) = (ready(machine()), small_kernels(0..24_000));
    let module = machine.write("many.ptx", &ptx);
    let cold = wall(&mut ours(&machine, &module));
    ensure_split(&machine)?;
    let edit = median((1..=5).map(|fences| {
        machine.write("many.ptx", edit_one_kernel(ptx.as_bytes(), "k12000", fences));
        machine.stdout("cache stats");
        wall(&mut ours(&machine, &module))
    }));
    let plain = wall(&mut real(&machine, &module));
    ensure_identical(&machine)?;
    row(
        "24,000 small kernels, cold: gain over ptxas",
        plain / cold,
        "x",
        AtLeast(4.0),
        format_args!("{}, {}", time(cold), time(plain)),
    );
    row(
        "24,000 small kernels, one edited: gain over ptxas",
        plain / edit,
        "x",
        AtLeast(100.0),
        format_args!("{}", time(edit)),
    );
    Ok(())
}

/// Kernels of 125 kB. Their bulk is dead code, which costs us as much as any and ptxas little.
fn bulky(megabytes: usize) -> String {
    let dead = "\tmad.lo.u32 %a_register_that_nothing_reads, %r1, 2654435761, 40503;  // a comment, as nvcc leaves them\n";
    let bulk = format!(
        "\t.reg .b32 %a_register_that_nothing_reads;\n{}\tret;",
        dead.repeat(125_000 / dead.len())
    );
    small_kernels(0..megabytes * 8).replace("\tret;", &bulk)
}

fn much_text() -> Result<()> {
    let measure = |megabytes| {
        let machine = ready(machine());
        let (module, daemon, us) =
            (machine.write("big.ptx", bulky(megabytes)), machine.daemon_pid(), std::process::id());
        let before = own_cpu_seconds(daemon)? + cpu_seconds(us)?;
        checked(&mut ours(&machine, &module));
        let own = own_cpu_seconds(daemon)? + cpu_seconds(us)? - before;
        ensure_split(&machine)?;
        let memory =
            peak_mebibytes(daemon)? * f64::from(1 << 20) / fs_err::metadata(&module)?.len() as f64;
        anyhow::Ok((machine, own, memory))
    };
    let ((small_machine, small, _), (_, large, memory)) = (measure(40)?, measure(400)?);
    checked(&mut real(&small_machine, &small_machine.path("big.ptx")));
    ensure_identical(&small_machine)?;
    let case = "400 MB of PTX: our CPU time outside ptxas, against 40 MB";
    row(case, large / small, "x", AtMost(12.0), format_args!("{}, {}", time(large), time(small)));
    row(
        "400 MB of PTX: the daemon's peak memory, against the input",
        memory,
        "x",
        AtMost(2.0),
        format_args!(""),
    );
    Ok(())
}

/// `count` kernels, each with a global and a function of its own.
fn with_globals(count: usize) -> Result<String> {
    let (mut declarations, mut kernels) = (small_kernels([]), String::new());
    let header = declarations.len();
    for n in 0..count {
        writeln!(
            declarations,
            ".global .u32 g{n};\n.func f{n}()\n{{\n\tred.global.add.u32 [g{n}], 1;\n\tret;\n}}"
        )?;
        kernels +=
            &small_kernels([n])[header..].replace("\tret;", &format!("\tcall f{n};\n\tret;"));
    }
    Ok(declarations + &kernels)
}

fn many_globals() -> Result<()> {
    let measure = |count| {
        let machine = ready(machine().with_staged_ptxas(r#"stat -c %s "$IN" >>"$HERE/sizes""#));
        let module = machine.write("globals.ptx", with_globals(count)?);
        machine.write("sizes", "");
        let seconds = wall(&mut ours(&machine, &module));
        ensure_split(&machine)?;
        let handed: u64 =
            machine.read("sizes").lines().map(str::parse::<u64>).sum::<Result<_, _>>()?;
        anyhow::Ok((machine, seconds, handed as f64 / fs_err::metadata(&module)?.len() as f64))
    };
    let ((_, _, small), (machine, cold, large)) = (measure(1_000)?, measure(5_000)?);
    let plain = wall(&mut real(&machine, &machine.path("globals.ptx")));
    ensure_identical(&machine)?;
    let case = "5,000 kernels, globals and functions: cold, against ptxas";
    row(case, cold / plain, "x", AtMost(1.0), format_args!("{}, {}", time(cold), time(plain)));
    let case = "the same: bytes handed to ptxas per byte of input";
    row(case, large, "", AtMost(2.5), format_args!("{small:.2} with 1,000 of each"));
    Ok(())
}

fn full_store() -> Result<()> {
    const LIMIT: u64 = 128 << 20;
    let (full, small) = (machine().with("PTXFARM_CACHE_SIZE", LIMIT.to_string()), machine());
    let mut loadgen = full.command(tools::loadgen());
    loadgen.args(["store", "home/stores/local", &LIMIT.to_string(), &(5 * LIMIT).to_string()]);
    let peak: f64 = String::from_utf8(checked(&mut loadgen).stdout)?.trim().parse()?;
    let case = "a store of 128 MiB given five times that: peak disk use, against the limit";
    row(case, peak / LIMIT as f64, "x", AtMost(1.25), format_args!(""));

    let module = workloads::candle("affine")?;
    let hit = |machine| wall(&mut ours(machine, &module));
    let (when_full, when_small) = in_turns(101, |_| hit(&full), |_| hit(&small));
    let case = "a hit on that store, against one on a small store";
    row(
        case,
        when_full / when_small,
        "x",
        AtMost(1.5),
        format_args!("{}, {}", time(when_full), time(when_small)),
    );
    Ok(())
}
