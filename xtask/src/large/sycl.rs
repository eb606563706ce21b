//! SYCL programs, built by the real DPC++ and run on its OpenCL CPU device.
//!
//! Each kernel calls the same functions, so a per-kernel split copies them into every image, as in
//! real programs. Their bulk is in their names, which costs the compiler least.

use anyhow::{Context, Result, ensure};
use ptxfarm_testkit::Workshop;

use super::{MEMORY_CAP_GIB, expect, failure, timed, within_our_memory};

const NAME_BYTES: usize = 250_000;
const LEAST_SPEED_UP: f64 = 3.0;
const LINK: &str = "icpx -fsycl -fsycl-device-code-split=per_kernel kernels.o";

pub fn forms(work: &Workshop) -> Result<()> {
    println!("SYCL, 4 kernels with a shard each");
    let both = "-fsycl-targets=spir64,spir64_x86_64";
    let program = Program { kernels: 4, stride: 1, functions: 1 };
    program.compile(work, &format!("-DEDIT=0 -fPIC {both}"));
    for (flags, plain) in [
        (both, 0),
        ("-fsycl-targets=spir64_x86_64 -fuse-ld=lld -pie", 0),
        ("--offload-compress", 4),
        ("-flink-huge-device-code", 0),
        ("-flink-huge-device-code -fuse-ld=lld", 0),
        ("-shared -o lib.so; gcc ./lib.so", 0),
    ] {
        let (said, _) =
            timed(work, &dpcpp(&format!("ptxfarm link -v --shard-size 1 -- {LINK} {flags}")));
        let split =
            |line: &str| line.contains("in 4 shards") && line.contains(&format!(" {plain} with"));
        ensure!(!said.is_empty() && said.lines().all(split), "{flags}: {said}");
        println!("  {flags}: {}", program.check(work)?);
    }
    program.compile(work, "-DEDIT=0 --offload-new-driver");
    let (said, _) = timed(work, &dpcpp(&format!("ptxfarm link -- {LINK} --offload-new-driver")));
    expect(&said, "uses the new offload driver")?;
    println!("  --offload-new-driver: a warning; {}", program.check(work)?);
    Ok(())
}

pub fn speed(work: &Workshop) -> Result<()> {
    println!("SYCL, 256 MiB of images");
    let program = Program { kernels: 34, stride: 11, functions: 32 };
    program.compile(work, "-DEDIT=0");
    let plain = Steps::of(work, "")?;
    println!("  plain    {plain}");
    let ours = Steps::of_ours(work)?;
    let speed_up = plain.wrapping / ours.wrapping;
    println!("  ptxfarm  {ours}: {speed_up:.1}x as fast\n           {}", ours.summary);
    ensure!(speed_up >= LEAST_SPEED_UP, "that is under {LEAST_SPEED_UP}x");

    program.compile(work, "-DEDIT=1");
    let again = Steps::of_ours(work)?;
    expect(&again.summary, ": 1 built")?;
    println!(
        "  an edit  {again}\n           {}\n           {}",
        again.summary,
        program.check(work)?
    );
    Ok(())
}

pub fn size(work: &Workshop) -> Result<()> {
    println!("SYCL, over 2 GiB of images");
    let program = Program { kernels: 280, stride: 31, functions: 32 };
    program.compile(work, "-DEDIT=0");
    let ours = Steps::of_ours(work)?;
    println!("  ptxfarm  {ours}\n           {}\n           {}", ours.summary, program.check(work)?);
    ensure!(work.json("size --json a.out")["device_bytes"].as_u64() > Some(1 << 31), "too small");
    let signs = ["translation unit is too large", "out of memory", "bad_alloc"];
    let said = failure(work, &dpcpp(&format!("rm a.out; {LINK}")), &signs)?;
    println!("  plain    {said} (memory capped at {MEMORY_CAP_GIB} GiB)");

    // No compiler makes such an image in reasonable time, so a kernel that isn't run gets zeros.
    println!("SYCL, one image of 2.25 GiB among four");
    let program = Program { kernels: 4, stride: 2, functions: 1 };
    program.compile(work, "-DEDIT=0");
    work.write_program(
        "pad/llvm-spirv",
        r#"#!/bin/bash -e
           "$(icpx -print-prog-name=llvm-spirv)" "$@"
           if grep -q 6KernelILi3E "$2"; then truncate -s 2304M "$2"; fi"#,
    );
    let (said, seconds) = timed(work, &dpcpp(&format!("ptxfarm link -v -- {LINK} -B pad")));
    expect(&said, "(2.3 GiB)")?;
    println!("  ptxfarm  linked in {seconds:.1} s; {said}");
    println!("           {}", program.check(work)?);
    Ok(())
}

/// `tests/large/kernels.cpp` at one size.
struct Program {
    kernels: usize,
    /// Every so many kernels are run, since the device takes a while to compile each.
    stride: usize,
    functions: usize,
}

impl Program {
    fn compile(&self, work: &Workshop, flags: &str) {
        let mut ballast = String::new();
        for n in 0..self.functions {
            let name = format!("f{n}_{}", "abcdefghij".repeat(NAME_BYTES / 10));
            ballast += &format!("[[gnu::noinline]] inline int f{n}(int) asm(\"{name}\");\n");
            ballast += &format!("inline int f{n}(int x) {{ return 3 * x + {n}; }}\n");
        }
        let calls: String = (0..self.functions).map(|n| format!(" + f{n}(x)")).collect();
        work.write(
            "ballast.h",
            format!("{ballast}inline int ballast(int x) {{ return{calls}; }}\n"),
        );
        let Self { kernels, stride, .. } = self;
        work.ok(&dpcpp(&format!(
            r#"icpx -fsycl -I. -I"$DPCPP/include" -fbracket-depth=512 -DKERNELS={kernels} \
               -DSTRIDE={stride} {flags} -c "$LARGE/kernels.cpp""#
        )));
    }

    fn check(&self, work: &Workshop) -> Result<String> {
        let (said, _) = timed(work, &dpcpp("./a.out"));
        let run = self.kernels.div_ceil(self.stride);
        expect(&said, &format!("{} kernels registered, {run} of {run} run", self.kernels))?;
        Ok(said)
    }
}

/// What a link cost.
struct Steps {
    /// From the start of the wrapper to the start of the linker, so with clang.
    wrapping: f64,
    whole: f64,
    /// The wrapper's memory, or that of any program that it ran.
    peak_kibibytes: u64,
    summary: String,
}

impl Steps {
    fn of(work: &Workshop, prefix: &str) -> Result<Self> {
        // With -v the driver prints each command as it starts it.
        let script = format!(
            r#"PATH=$LARGE/metered:$PATH; {prefix} {LINK} -v 2>&1 |
               while read -r line; do echo "$EPOCHREALTIME $line"; done"#
        );
        let (log, whole) = timed(work, &dpcpp(&script));
        let start = |sign| -> Result<f64> {
            let line = log.lines().find(|line| line.contains(sign));
            Ok(line.and_then(|line| line.split(' ').next()).context(sign)?.parse()?)
        };
        Ok(Self {
            wrapping: start("--eh-frame-hdr")? - start("clang-offload-wrapper")?,
            whole,
            peak_kibibytes: work.read("peak").trim().parse()?,
            summary: log.lines().filter_map(|line| Some(line.split_once("ptxfarm: ")?.1)).collect(),
        })
    }

    fn of_ours(work: &Workshop) -> Result<Self> {
        let steps = Self::of(work, "ptxfarm link -v --")?;
        expect(&steps.summary, " 0 with images through clang")?;
        within_our_memory(steps.peak_kibibytes)?;
        Ok(steps)
    }
}

impl std::fmt::Display for Steps {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self { wrapping, whole, .. }, peak) = (self, self.peak_kibibytes >> 10);
        write!(f, "whole link {whole:.1} s; wrapper {peak} MiB; wrapper and clang {wrapping:.2} s")
    }
}

/// `script` with DPC++ at hand, which is installed on first use.
fn dpcpp(script: &str) -> String {
    format!(
        r#"export DPCPP='{}'
           export PATH=$PATH:$DPCPP/bin LD_LIBRARY_PATH=$DPCPP/lib OCL_ICD_VENDORS=$DPCPP/etc/OpenCL/vendors
           {script}"#,
        crate::tools::dpcpp().display()
    )
}
