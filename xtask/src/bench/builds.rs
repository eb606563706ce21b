//! A whole build under nvcc: candle's 11 CUDA files to cubins for sm_90, from clean, on every core.

use anyhow::{Result, ensure};
use ptxfarm_model::Totals;
use ptxfarm_testkit::{Machine, checked, nvcc};

use super::Target::AtMost;
use super::local::{machine, ready};
use super::sccache::Sccache;
use super::{Case, row, time};
use crate::clients::device_code;
use crate::measure::wall;
use crate::workloads::{CANDLE, NVCC_OPTIONS, candle_sources};

pub const CASES: &[Case] = &[("build-candle", candle)];

const CASE: &str = "candle under nvcc, whole build";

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
    let [ours, nvcc, peer] = [cold, plain, build(SCCACHE)?].map(time);
    let measured = format_args!("{ours}, plain {nvcc}, sccache {peer}");
    row(&format!("{CASE}, cold: against plain nvcc"), cold / plain, "x", AtMost(1.05), measured);

    // sccache tells our ptxas from the real one, so together they need a build to learn from.
    build(BOTH)?;
    let source = machine.read("src/quantized.cu");
    for (step, edits) in [("unchanged", [127; 3]), ("one kernel edited", [126, 125, 124])] {
        // Each route gets an edit that no cache has seen. This line is in `quantize_q8_1` alone.
        let rebuild = |route, divisor| {
            let edited = source.replacen("amax / 127;", &format!("amax / {divisor};"), 1);
            machine.write("src/quantized.cu", edited);
            build(route)
        };
        let earlier = machine.reports().len();
        let ours = rebuild(OURS, edits[0])?;
        let compiled = Totals::from_iter(machine.reports().split_off(earlier)).compiled;
        let (peer, both) = (time(rebuild(SCCACHE, edits[1])?), time(rebuild(BOTH, edits[2])?));
        let measured = format!("{} ({compiled} compiled), sccache {peer}, both {both}", time(ours));
        println!("| {CASE}, {step}: against plain nvcc | {:.2}x | | | {measured} |", ours / plain);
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

    let mut build =
        if route.ptxfarm { machine.ptxfarm("run xargs") } else { machine.command("xargs") };
    let cores = std::thread::available_parallelism()?.to_string();
    build.args(["-a", "names", "-P", &cores, "-I", "NAME"]);
    if route.sccache {
        let launcher = sccache.command();
        build.arg(launcher.get_program());
        build.envs(launcher.get_envs().filter_map(|(name, value)| Some((name, value?))));
    }
    build.arg(nvcc()).args(NVCC_OPTIONS);
    Ok(wall(
        build
            .args(["-arch=sm_90", "-o", "out/NAME.cubin", "-cubin"])
            .arg(machine.path("src/NAME.cu")),
    ))
}
