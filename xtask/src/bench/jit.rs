//! Hits from inside a program. The C library stands for the Rust client, which is all that it is.

use std::path::Path;

use anyhow::Result;
use ptxfarm_ptx::{ItemKind, outline};
use ptxfarm_testkit::{checked, small_kernels, workspace};

use super::Target::AtLeast;
use super::local::{machine, median_kernel, ready, real};
use super::{Case, row, time};
use crate::measure::{in_turns, median, wall};
use crate::{tools, workloads};

pub const CASES: &[Case] = &[("jit-hit", hit)];

fn hit() -> Result<()> {
    let library = tools::c_library();
    let machine = ready(machine()).with("LD_LIBRARY_PATH", library.with_file_name(""));
    machine.write("hit.c", include_str!("jit_hit.c"));
    let include = workspace().join("crates/capi/include");
    checked(machine.command("cc").args(["hit.c", "-o", "hit", "-I"]).args([include, library]));

    let quantized = fs_err::read(workloads::candle("quantized")?)?;
    for (kernel, ptx) in [
        ("candle_quantized's median kernel", alone(&quantized, &median_kernel(&quantized))),
        ("a kernel of five instructions", small_kernels([1]).into()),
    ] {
        machine.write("module.ptx", &ptx);
        let hits = |_| {
            let times = checked(machine.command(machine.path("hit")).arg("module.ptx")).stdout;
            median(String::from_utf8_lossy(&times).lines().flat_map(str::parse))
        };
        let (ours, theirs) =
            in_turns(9, hits, |_| wall(&mut real(&machine, Path::new("module.ptx"))));
        let measured = format_args!(
            "{:.2} ms; ptxas {}; {} bytes of PTX",
            ours * 1e3,
            time(theirs),
            ptx.len()
        );
        row(&format!("JIT hit in process, {kernel}"), theirs / ours, "x", AtLeast(20.0), measured);
    }
    Ok(())
}

/// `ptx` without its other kernels.
fn alone(ptx: &[u8], kernel: &str) -> Vec<u8> {
    let is_named = |name| &ptx[name] as &[u8] == kernel.as_bytes();
    outline(ptx)
        .filter(|item| item.kind != ItemKind::Kernel || item.name.clone().is_some_and(is_named))
        .flat_map(|item| [&ptx[item.range], b"\n"].concat())
        .collect()
}
