//! A whole build under nvcc: candle's 11 CUDA files for sm_90, from clean, on every core.

use std::process::Command;

use anyhow::{Result, ensure};
use ptxfarm_model::Totals;
use ptxfarm_testkit::{Machine, checked, nvcc};

use super::Target::AtMost;
use super::local::{Sccache, machine, ready};
use super::{Case, row, time};
use crate::clients::device_code;
use crate::measure::wall;
use crate::workloads::{CANDLE, NVCC_OPTIONS, candle_sources};

pub const CASES: &[Case] = &[("build-candle", candle)];

/// A change to the kernel `quantize_q8_1` alone.
const EDIT: (&str, &str) = ("amax / 127;", "amax / 126;");

/// What stands between the build and nvcc.
#[derive(Clone, Copy)]
struct Route {
    ptxfarm: bool,
    sccache: bool,
}

const PLAIN: Route = Route { ptxfarm: false, sccache: false };
const OURS: Route = Route { ptxfarm: true, ..PLAIN };
const SCCACHE: Route = Route { sccache: true, ..PLAIN };
const BOTH: Route = Route { ptxfarm: true, sccache: true };

fn candle() -> Result<()> {
    let machine = ready(machine());
    checked(machine.command("cp").arg("-r").arg(candle_sources()?).arg("src"));
    let sccache = Sccache::new(&machine);
    let build = |route| timed_build(&machine, &sccache, route);

    let (plain, expected) = (build(PLAIN)?, device_code(&machine)?);
    let cold = build(OURS)?;
    ensure!(device_code(&machine)? == expected, "the device code differs");
    let unchanged = build(OURS)?;
    let (peer_cold, peer_unchanged) = (build(SCCACHE)?, build(SCCACHE)?);

    let source = machine.read("src/quantized.cu");
    let edit = |text: &str| machine.write("src/quantized.cu", source.replacen(EDIT.0, text, 1));
    edit(EDIT.1);
    let (peer_edited, expected) = (build(SCCACHE)?, device_code(&machine)?);
    let earlier = machine.reports().len();
    let edited = build(OURS)?;
    ensure!(device_code(&machine)? == expected, "the edited device code differs");
    let compiled = Totals::from_iter(machine.reports().split_off(earlier)).compiled;
    ensure!(compiled == 1, "the edit compiled {compiled} kernels");

    // sccache knows our ptxas from the real one, so it needs a build to learn from.
    build(BOTH)?;
    let both_unchanged = build(BOTH)?;
    edit(&EDIT.1.replace("126", "125"));
    let both_edited = build(BOTH)?;

    let case = "candle under nvcc, whole build";
    let measured =
        format_args!("{}, plain {}, sccache {}", time(cold), time(plain), time(peer_cold));
    row(&format!("{case}, cold: against plain nvcc"), cold / plain, "x", AtMost(1.05), measured);
    for (step, ours, peer, both) in [
        ("unchanged", unchanged, peer_unchanged, both_unchanged),
        ("one kernel edited", edited, peer_edited, both_edited),
    ] {
        let (share, [ours, peer, both]) = (ours / plain, [ours, peer, both].map(time));
        println!(
            "| {case}, {step} | {share:.2}x | | | {ours}, sccache {peer}, both together {both} |"
        );
    }
    Ok(())
}

fn timed_build(machine: &Machine, sccache: &Sccache, route: Route) -> Result<f64> {
    let _ = fs_err::remove_dir_all(machine.path("out"));
    fs_err::create_dir(machine.path("out"))?;
    // The longest first, as a good build tool would have it.
    let mut names = CANDLE;
    names.sort_by_key(|name| *name != "quantized");
    machine.write("names", names.join("\n"));

    let mut build: Command =
        if route.ptxfarm { machine.ptxfarm("run xargs") } else { machine.command("xargs") };
    let cores = std::thread::available_parallelism()?.to_string();
    build.args(["-a", "names", "-P", &cores, "-I", "NAME"]);
    if route.sccache {
        let launcher = sccache.command();
        build.arg(launcher.get_program());
        build.envs(launcher.get_envs().filter_map(|(name, value)| Some((name, value?))));
    }
    build.arg(nvcc()).args(NVCC_OPTIONS);
    Ok(wall(build.args(["-arch=sm_90", "-c", "src/NAME.cu", "-o", "out/NAME.o"])))
}
