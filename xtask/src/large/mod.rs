//! Device images past the limits, with real compilers and linkers.
//!
//! Needs 20 GB of disk, GNU time, lld and, to fetch DPC++, micromamba.

mod cuda;
mod pack;
mod sycl;

use std::time::Instant;

use anyhow::{Result, ensure};
use ptxfarm_testkit::Workshop;

use crate::tools::ptxfarm;

/// No process may have a larger heap. Mapped files don't count, so linkers can map their output.
const MEMORY_CAP_GIB: u64 = 12;
const OUR_MEMORY_MIB: u64 = 256;

#[derive(clap::Args)]
pub struct Args {
    /// Which parts to run [default: all]
    parts: Vec<Part>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Part {
    /// Fatbins past 2 and 4 GiB
    Cuda,
    /// With DPC++: several targets, compression and shared libraries, all small
    SyclForms,
    /// With DPC++: the time to wrap 256 MiB, and a relink
    SyclSpeed,
    /// With DPC++: images past 2 GiB, together and in one
    SyclSize,
    /// 20,000 images in 5 GiB
    Pack,
}

pub fn run(args: &Args) -> Result<()> {
    let all = <Part as clap::ValueEnum>::value_variants();
    for part in if args.parts.is_empty() { all } else { &args.parts } {
        let work = Workshop::new(ptxfarm());
        match part {
            Part::Cuda => cuda::run(&work)?,
            Part::SyclForms => sycl::forms(&work)?,
            Part::SyclSpeed => sycl::speed(&work)?,
            Part::SyclSize => sycl::size(&work)?,
            Part::Pack => pack::run(&work)?,
        }
    }
    Ok(())
}

fn capped(script: &str) -> String {
    format!("ulimit -c 0 -d {}; {script}", MEMORY_CAP_GIB << 20)
}

/// What a script that has to succeed prints, and its wall time.
fn timed(work: &Workshop, script: &str) -> (String, f64) {
    let started = Instant::now();
    let said = work.ok(&capped(script));
    (said.trim_end().into(), started.elapsed().as_secs_f64())
}

/// The first line with one of `signs` from a script that has to fail.
fn failure(work: &Workshop, script: &str, signs: &[&str]) -> Result<String> {
    let said = work.fails(&capped(script));
    let sign =
        said.lines().find_map(|line| signs.iter().find_map(|s| Some(&line[line.find(s)?..])));
    ensure!(sign.is_some(), "it failed for another reason:\n{said}");
    Ok(sign.unwrap_or_default().chars().take(100).collect())
}

/// Like [`timed`] for one ptxfarm command, and also its peak memory in MiB, which is checked.
fn metered(work: &Workshop, command: &str) -> Result<(String, f64, u64)> {
    let (said, seconds) = timed(work, &format!("command time -o peak -f %M {command}"));
    Ok((said, seconds, within_our_memory(work.read("peak").trim().parse()?)?))
}

fn within_our_memory(kibibytes: u64) -> Result<u64> {
    let mebibytes = kibibytes.div_ceil(1024);
    ensure!(mebibytes < OUR_MEMORY_MIB, "ptxfarm took {mebibytes} MiB of memory");
    Ok(mebibytes)
}

fn expect(said: &str, expected: &str) -> Result<()> {
    ensure!(said.contains(expected), "expected `{expected}` in:\n{said}");
    Ok(())
}
