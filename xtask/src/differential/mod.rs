//! Holds `ptxfarm ptxas` against the real one for every toolchain, target family and mode.

mod modules;
mod reference;
mod reuse;
mod tally;

use anyhow::{Result, ensure};
use ptxfarm_model::Route;
use ptxfarm_testkit::Machine;

use crate::tools::ptxfarm;
use modules::Module;
use tally::{Outcome, Tally};

#[derive(clap::Args)]
pub struct Args {
    /// Run only the settings whose names hold all of these, such as `13.5 sm_100 line`; or `reuse`
    only: Vec<String>,
    /// Add the large CUDA sources: all of candle, CUB, and more of ggml (minutes for each setting)
    #[arg(long)]
    full: bool,
    /// Leave out the CUDA sources
    #[arg(long, conflicts_with = "full")]
    generated: bool,
    /// How many generated modules each setting gets
    #[arg(long, default_value_t = 2)]
    seeds: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Plain,
    LineInfo,
    Relocatable,
    RelocatableLineInfo,
    Debug,
}

impl Mode {
    const SPLIT: [Self; 4] =
        [Self::Plain, Self::LineInfo, Self::Relocatable, Self::RelocatableLineInfo];

    fn is_relocatable(self) -> bool {
        matches!(self, Self::Relocatable | Self::RelocatableLineInfo)
    }

    fn has_line_info(self) -> bool {
        matches!(self, Self::LineInfo | Self::RelocatableLineInfo)
    }

    /// Its name, nvcc's options, and those that nvcc then gives ptxas.
    fn describe(self) -> (&'static str, &'static [&'static str], &'static str) {
        match self {
            Self::Plain => ("plain", &[], ""),
            Self::LineInfo => ("line info", &["-lineinfo"], "--generate-line-info"),
            Self::Relocatable => ("relocatable", &["-rdc=true"], "--compile-only"),
            Self::RelocatableLineInfo => (
                "relocatable, line info",
                &["-rdc=true", "-lineinfo"],
                "--compile-only --generate-line-info",
            ),
            Self::Debug => ("debug", &["-G"], "-g --dont-merge-basicblocks --return-at-end"),
        }
    }
}

/// Each toolchain with the newest PTX that it reads, and a target from each family that it knows.
const TOOLCHAINS: [(&str, &str, &[&str]); 4] = [
    ("11.8", "7.8", &["sm_80", "sm_90"]),
    ("12.9", "8.8", &["sm_89", "sm_90a", "sm_100a", "sm_120"]),
    ("13.0", "9.0", &["sm_80", "sm_90", "sm_100f", "sm_120a"]),
    ("13.5", "9.0", &["sm_86", "sm_90a", "sm_100a", "sm_110", "sm_120f"]),
];

#[derive(Clone, Copy)]
struct Setting {
    toolchain: &'static str,
    version: &'static str,
    target: &'static str,
    mode: Mode,
}

impl Setting {
    fn all() -> impl Iterator<Item = Self> {
        let matrix = TOOLCHAINS.into_iter().flat_map(|(toolchain, version, targets)| {
            targets.iter().flat_map(move |target| {
                Mode::SPLIT.map(|mode| Self { toolchain, version, target, mode })
            })
        });
        matrix.chain([Self {
            toolchain: "13.0",
            version: "9.0",
            target: "sm_90",
            mode: Mode::Debug,
        }])
    }

    fn name(self) -> String {
        format!("{} {} {}", self.toolchain, self.target, self.mode.describe().0)
    }

    fn family(self) -> &'static str {
        match &self.target[..5] {
            "sm_90" => "sm_90",
            "sm_10" | "sm_11" => "sm_100",
            "sm_12" => "sm_120",
            _ => "sm_80",
        }
    }
}

pub fn run(args: &Args) -> Result<()> {
    let is_wanted = |name: &str| args.only.iter().all(|word| name.contains(word));
    let mut tally = Tally::default();
    for (index, setting) in (0..).zip(Setting::all()).filter(|(_, it)| is_wanted(&it.name())) {
        eprintln!("{}", setting.name());
        let seeds = index * args.seeds..(index + 1) * args.seeds;
        let mut modules: Vec<_> = modules::generated(setting, seeds).collect();
        if !args.generated {
            modules.extend(modules::features(setting)?);
        }
        if !args.generated && setting.mode != Mode::Debug {
            modules.extend(modules::real(setting, args.full)?);
        }
        let machine =
            Machine::new(ptxfarm()).with_ptxas(setting.toolchain).with("PTXFARM_REPAIR", "off");
        for module in &modules {
            for ptx in &module.revisions {
                tally.add(setting, module, compare(&machine, setting, module, ptx)?);
            }
        }
    }
    tally.print();
    if is_wanted("reuse") && !args.generated {
        reuse::run()?;
    }
    ensure!(tally.differences() == 0, "{} results differ from ptxas's", tally.differences());
    Ok(())
}

fn compare(machine: &Machine, setting: Setting, module: &Module, ptx: &[u8]) -> Result<Outcome> {
    let options = setting.mode.describe().2;
    let args = format!("-arch={} -m64 -v {options} module.ptx -o out.cubin", setting.target);
    machine.write("module.ptx", ptx);
    let (real, seconds) = reference::answer(machine, setting.toolchain, &args, ptx)?;
    let ours = machine.answer(&mut machine.ptxfarm(&format!("ptxas {args}")), "out.cubin");
    let report = machine.reports().pop().unwrap_or_default();
    let outcome = Outcome {
        is_identical: ours == real,
        is_valid: real.status == Some(0),
        // A generated edit can leave the text as it was.
        is_split: report.route != Route::Passthrough && report.reason.is_none(),
        seconds,
    };
    if !outcome.is_identical {
        eprintln!("  {} DIFFERS; kept as {}", module.name, reference::keep(ptx)?.display());
    } else if outcome.is_valid && !outcome.is_split {
        eprintln!("  {} was compiled whole: {}", module.name, report.reason.unwrap_or_default());
    }
    Ok(outcome)
}
