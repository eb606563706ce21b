//! Time and memory, as the kernel accounts for them.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use ptxfarm_testkit::checked;

/// The wall time of a command that has to succeed.
pub fn wall(command: &mut Command) -> f64 {
    let started = Instant::now();
    checked(command);
    started.elapsed().as_secs_f64()
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples: Vec<_> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The median times of two things, taken in turns so that both meet the same noise.
pub fn in_turns(
    rounds: usize,
    mut first: impl FnMut(usize) -> f64,
    mut second: impl FnMut(usize) -> f64,
) -> (f64, f64) {
    let (firsts, seconds): (Vec<_>, Vec<_>) = (0..rounds).map(|n| (first(n), second(n))).unzip();
    (median(firsts), median(seconds))
}

/// The CPU seconds of a process, with those of the children that it has waited for.
pub fn cpu_seconds(pid: u32) -> Result<f64> {
    sum_of_times(pid, 4)
}

/// The CPU seconds of a process alone.
pub fn own_cpu_seconds(pid: u32) -> Result<f64> {
    sum_of_times(pid, 2)
}

/// Adds the first few of a process's user and system time, and its children's.
fn sum_of_times(pid: u32, count: usize) -> Result<f64> {
    let stat = fs_err::read_to_string(format!("/proc/{pid}/stat"))?;
    let fields = stat.rsplit_once(") ").context("a process's status")?.1.split(' ');
    let ticks: Result<u64, _> = fields.skip(11).take(count).map(str::parse::<u64>).sum();
    // The kernel reports these in hundredths of a second on every architecture that CUDA runs on.
    Ok(ticks? as f64 / 100.0)
}

/// The most memory that a process has had resident, in MiB.
pub fn peak_mebibytes(pid: u32) -> Result<f64> {
    let status = fs_err::read_to_string(format!("/proc/{pid}/status"))?;
    let line =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("a live process")?;
    Ok(line.trim().trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}
