//! The README's first command.

use std::time::Instant;

use anyhow::{Result, ensure};
use ptxfarm_testkit::{Machine, checked, nvcc, workspace};

use crate::tools;

const ARGS: &str = "-arch=sm_90 kernels.ptx -o kernels.cubin";

pub fn run() -> Result<()> {
    eprintln!("Fetching CUDA 13.0 and building ptxfarm; this takes a few minutes, once.");
    let machine = Machine::new(tools::ptxfarm());
    let source = fs_err::read_to_string(workspace().join("examples/kernels.cu"))?;
    let edited = source.replace("RESIDUAL_SCALE 1.0f", "RESIDUAL_SCALE 0.5f");

    println!(
        "\n{:18} {:>9} {:>9} {:>8}  {:18} bytes",
        "", "ptxas", "ptxfarm", "gain", "kernels compiled"
    );
    for (step, source) in [("cold", &source), ("again", &source), ("one kernel edited", &edited)] {
        machine.write("kernels.cu", source);
        checked(machine.command(nvcc()).args(["-ptx", "-arch=sm_90", "kernels.cu"]));
        let timed = |mut command| {
            let started = Instant::now();
            (machine.answer(&mut command, "kernels.cubin"), started.elapsed().as_secs_f64() * 1e3)
        };
        let (real, real_ms) = timed(machine.real(ARGS));
        let (ours, our_ms) = timed(machine.ptxfarm(&format!("ptxas {ARGS}")));
        ensure!(real.cubin.is_some() && ours == real, "ptxas gave {real:?}, and ptxfarm {ours:?}");
        let report = machine.reports().pop().unwrap_or_default();
        let compiled = format!("{} of {}", report.compiled, report.kernels);
        let gain = real_ms / our_ms;
        println!("{step:18} {real_ms:6.0} ms {our_ms:6.0} ms {gain:7.1}x  {compiled:18} identical");
    }
    print!("\n$ ptxfarm explain -n 1\n{}", machine.stdout("explain -n 1"));
    Ok(())
}
