//! One machine: ptxas 13.0, with the daemon running and the toolchain qualified.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use ptxfarm_model::Route;
use ptxfarm_ptx::{ItemKind, outline};
use ptxfarm_testkit::{Machine, checked, corpus, edit_one_kernel, ptxas, small_kernels};

use super::Target::{AtLeast, AtMost};
use super::sccache::Sccache;
use super::{Case, row, time};
use crate::measure::{cpu_seconds, in_turns, median, peak_mebibytes, wall};
use crate::{tools, workloads};

pub const CASES: &[Case] = &[
    ("local-cold", || cold(PLAIN, "12 modules", &workloads::all()?)),
    ("local-quantized", || quantized(PLAIN)),
    ("local-miss", miss),
    ("mode-blackwell", || in_mode(BLACKWELL)),
    ("mode-lines", || in_mode(LINE_INFO)),
    ("mode-relocatable", || in_mode(RELOCATABLE)),
];

/// A way to build, from CUDA source to cubin.
#[derive(Clone, Copy)]
struct Mode {
    /// Starts the name of each row.
    label: &'static str,
    arch: &'static str,
    nvcc: &'static [&'static str],
    ptxas: &'static str,
}

const PLAIN: Mode = Mode { label: "", arch: "sm_90", nvcc: &[], ptxas: "" };
const BLACKWELL: Mode = Mode { label: "sm_100, ", arch: "sm_100", ..PLAIN };
const LINE_INFO: Mode =
    Mode { label: "line info, ", nvcc: &["-lineinfo"], ptxas: "--generate-line-info", ..PLAIN };
const RELOCATABLE: Mode =
    Mode { label: "`-c`, ", nvcc: &["-rdc=true"], ptxas: "--compile-only", ..PLAIN };

impl Mode {
    fn options(self) -> String {
        format!("-arch={} {}", self.arch, self.ptxas)
    }

    fn ours(self, machine: &Machine, module: &Path) -> Command {
        let mut command = machine.ptxfarm(&format!("ptxas {} -o ours.cubin", self.options()));
        command.arg(module);
        command
    }

    fn real(self, machine: &Machine, module: &Path) -> Command {
        let mut command = machine.real(&format!("{} -o real.cubin", self.options()));
        command.arg(module);
        command
    }

    fn quantized(self) -> Result<PathBuf> {
        workloads::candle_for("quantized", self.arch, self.nvcc)
    }

    /// A machine whose daemon runs and has qualified the toolchain for this mode.
    fn ready(self) -> Result<Machine> {
        let source = corpus().join("features/calls.cu");
        let (machine, module) =
            (machine(), workloads::ptx(&source, "calls", self.arch, self.nvcc)?);
        checked(&mut self.ours(&machine, &module));
        Ok(machine)
    }
}

/// A machine whose daemon runs and has qualified the toolchain.
pub fn ready(machine: Machine) -> Machine {
    machine.agrees_on(small_kernels([1_000_000, 1_000_001]));
    machine
}

pub fn machine() -> Machine {
    Machine::new(tools::ptxfarm())
}

pub fn ours(machine: &Machine, module: &Path) -> Command {
    PLAIN.ours(machine, module)
}

pub fn real(machine: &Machine, module: &Path) -> Command {
    PLAIN.real(machine, module)
}

/// Checks that the last runs of [`ours`] and [`real`] wrote the same bytes.
pub fn ensure_identical(machine: &Machine) -> Result<()> {
    ensure!(machine.bytes("ours.cubin") == machine.bytes("real.cubin"), "the cubins differ");
    Ok(())
}

/// The name of the kernel of median size.
pub fn median_kernel(ptx: &[u8]) -> String {
    let mut kernels: Vec<_> = outline(ptx).filter(|item| item.kind == ItemKind::Kernel).collect();
    kernels.sort_by_key(|kernel| kernel.range.len());
    let name = kernels[kernels.len() / 2].name.clone().unwrap_or_default();
    String::from_utf8_lossy(&ptx[name]).into()
}

fn in_mode(mode: Mode) -> Result<()> {
    cold(mode, "candle_quantized", &[mode.quantized()?])?;
    quantized(mode)
}

fn cold(mode: Mode, what: &str, modules: &[PathBuf]) -> Result<()> {
    let (machine, label) = (mode.ready()?, mode.label);
    let (us, daemon) = (std::process::id(), machine.daemon_pid());
    let cores = std::thread::available_parallelism()?.to_string();
    let [mut our_wall, mut our_cpu, mut threaded_wall, mut plain_cpu] = [0.0; 4];
    our_cpu -= cpu_seconds(daemon)?;
    for module in modules {
        threaded_wall += wall(mode.real(&machine, module).args(["--split-compile", &cores]));
        let start = cpu_seconds(us)?;
        checked(&mut mode.real(&machine, module));
        let middle = cpu_seconds(us)?;
        our_wall += wall(&mut mode.ours(&machine, module));
        plain_cpu += middle - start;
        our_cpu += cpu_seconds(us)? - middle;
        ensure_identical(&machine)?;
    }
    // This waits for the daemon's last writes.
    machine.stdout("cache stats");
    our_cpu += cpu_seconds(daemon)?;
    ensure!(
        machine.reports().iter().all(|report| report.route == Route::Split),
        "not all were split"
    );

    let case = format!("{label}cold, {what}: wall time against `ptxas --split-compile {cores}`");
    row(
        &case,
        our_wall / threaded_wall,
        "x",
        AtMost(1.1),
        format_args!("{}, {}", time(our_wall), time(threaded_wall)),
    );
    let case = &format!("{label}cold, {what}: CPU time against plain ptxas");
    row(
        case,
        our_cpu / plain_cpu,
        "x",
        AtMost(1.15),
        format_args!("{}, {}", time(our_cpu), time(plain_cpu)),
    );
    Ok(())
}

fn quantized(mode: Mode) -> Result<()> {
    let (module, machine, label) = (mode.quantized()?, mode.ready()?, mode.label);
    checked(&mut mode.ours(&machine, &module));
    let peak = peak_mebibytes(machine.daemon_pid())?;
    row(
        &format!("{label}the daemon's peak memory on candle_quantized"),
        peak,
        " MiB",
        AtMost(150.0),
        format_args!(""),
    );

    let sccache = Sccache::new(&machine);
    let mut peer = sccache.command();
    peer.arg(ptxas("13.0")).args(mode.options().split_whitespace()).arg("-m64");
    peer.arg(&module).args(["-o", "peer.cubin"]);
    checked(&mut peer);
    let (hit, peer_hit) =
        in_turns(41, |_| wall(&mut mode.ours(&machine, &module)), |_| wall(&mut peer));
    ensure!(sccache.hits()? == 41, "sccache did not hit");
    let case = &format!("{label}hit on candle_quantized, against sccache's");
    row(case, hit / peer_hit, "x", AtMost(0.5), format_args!("{}, {}", time(hit), time(peer_hit)));

    let ptx = fs_err::read(&module)?;
    let kernel = median_kernel(&ptx);
    let (mut edits, mut own_times) = (Vec::new(), Vec::new());
    for fences in 1..=15 {
        let edited = machine.write("edited.ptx", edit_one_kernel(&ptx, &kernel, fences));
        machine.stdout("cache stats");
        let seconds = wall(&mut mode.ours(&machine, &edited));
        let report = machine.reports().pop().unwrap_or_default();
        ensure!(report.compiled == 1, "{report:?}");
        edits.push(seconds);
        own_times.push(seconds - report.ptxas_seconds);
    }
    let (edit, own) = (median(edits), median(own_times));
    let whole = wall(&mut mode.real(&machine, &machine.path("edited.ptx")));
    ensure_identical(&machine)?;
    let case = &format!("{label}one median kernel edited in candle_quantized: gain over ptxas");
    row(case, whole / edit, "x", AtLeast(40.0), format_args!("{}, {}", time(edit), time(whole)));
    let case = &format!("{label}the same edit: our time outside ptxas, against a hit");
    row(case, own / hit, "x", AtMost(3.0), format_args!("{}, {}", time(own), time(hit)));
    Ok(())
}

/// The hardest case for the ratio: a kernel so small that ptxas does little but start.
fn miss() -> Result<()> {
    let machine = ready(machine());
    let (miss, plain) = in_turns(
        101,
        |round| wall(&mut ours(&machine, &machine.write("one.ptx", small_kernels([round])))),
        |_| wall(&mut real(&machine, &machine.path("one.ptx"))),
    );
    ensure_identical(&machine)?;
    let case = "miss on a module of one tiny kernel, against ptxas";
    row(case, miss / plain, "x", AtMost(1.3), format_args!("{}, {}", time(miss), time(plain)));
    Ok(())
}
