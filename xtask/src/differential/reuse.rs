//! How narrow the keys are: the kernels compiled again after edits to real CUDA source.

use anyhow::Result;
use ptxfarm_testkit::{Machine, checked, corpus, nvcc};

use crate::tools::ptxfarm;
use crate::workloads::{NVCC_OPTIONS, candle_sources};

const KERNEL: &str = "extern \"C\" __global__ void added(int *out) {\n    *out = 1;\n}\n";
const GLOBAL: &str =
    "__device__ int added_total;\nextern \"C\" __global__ void added() { added_total++; }\n";
const PRINTF: &str =
    "#include <cstdio>\nextern \"C\" __global__ void added() { printf(\"hello\"); }\n";
const ASSERT: &str =
    "#include <cassert>\nextern \"C\" __global__ void added(int n) { assert(n); }\n";

pub fn run() -> Result<()> {
    let read = |name: &str| match name {
        "thrust.cu" => anyhow::Ok(fs_err::read_to_string(corpus().join(name))?),
        _ => Ok(fs_err::read_to_string(candle_sources()?.join(name))?),
    };
    let reduce = read("reduce.cu")?.replace("#include \"cuda_utils.cuh\"", "");
    // Each change is some text before the source and some after it, in one of two checkouts.
    let changes = [
        ("reduce.cu", "a kernel added at the top", KERNEL, "", "first"),
        ("reduce.cu", "a kernel and its global added at the top", GLOBAL, "", "first"),
        ("reduce.cu", "a kernel with `printf` added at the top", PRINTF, "", "first"),
        ("reduce.cu", "a kernel with `assert` added at the end", "", ASSERT, "first"),
        ("affine.cu", "put in one file with `reduce.cu`", "", &reduce, "first"),
        ("indexing.cu", "a kernel with `assert` added at the end", "", ASSERT, "first"),
        ("indexing.cu", "a kernel and its global added at the top", GLOBAL, "", "first"),
        ("thrust.cu", "a second checkout, so another path hash", "", "", "second"),
    ];
    let sessions = [Session::new("")?, Session::new("-lineinfo")?];
    println!("\n| Source | Change | Kernels | Compiled | With line info |\n|---|---|--:|--:|--:|");
    let mut previous = "";
    for (name, change, before, after, checkout) in changes {
        let source = read(name)?;
        let [(kernels, plain), (_, with_lines)] = sessions.each_ref().map(|session| {
            if name != previous {
                session.compile(&format!("first/{name}"), &source);
            }
            session.compile(&format!("{checkout}/{name}"), &[before, &source, after].concat())
        });
        println!("| `{name}` | {change} | {kernels} | {plain} | {with_lines} |");
        previous = name;
    }
    Ok(())
}

struct Session {
    machine: Machine,
    options: Vec<String>,
}

impl Session {
    fn new(mode: &str) -> Result<Self> {
        let include = format!("-I{}", candle_sources()?.display());
        let common =
            NVCC_OPTIONS.into_iter().chain(["-ptx", "-arch=sm_90", "-o=module.ptx", &include]);
        let options = common.chain(mode.split_whitespace()).map(String::from).collect();
        Ok(Self { machine: Machine::new(ptxfarm()), options })
    }

    /// Checks the result against ptxas's, and gives the module's kernels and those compiled.
    fn compile(&self, path: &str, source: &str) -> (u64, u64) {
        let path = self.machine.write(path, source);
        checked(self.machine.command(nvcc()).args(&self.options).arg(path));
        let report = self.machine.agrees("-arch=sm_90 module.ptx -o out.cubin");
        (report.kernels, report.compiled)
    }
}
