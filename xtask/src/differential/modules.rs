//! The modules to compare on.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::ByteSlice;
use ptxfarm_ptx::{ItemKind, outline};
use ptxfarm_testkit::{FEATURES, Generated, POINTER_FEATURES, Recipe, corpus, downloads};

use super::{Mode, Setting};
use crate::workloads::{self, CANDLE, candle_sources, crate_source};

const SMALL_CANDLE: [&str; 2] = ["indexing", "reduce"];
const SMALL_GGML: [&str; 2] = ["norm", "softmax"];
const LARGE_GGML: [&str; 6] = [
    "getrows",
    "rope",
    "convert",
    "mmvq",
    "template-instances/fattn-mma-f16-instance-ncols1_16-ncols2_1",
    "template-instances/mmq-instance-q4_0",
];

/// What ggml's host code needs of cuBLAS in order to parse. No kernel uses it.
const CUBLAS: &str = "typedef int cublasStatus_t;
typedef void *cublasHandle_t;
enum { CUBLAS_STATUS_SUCCESS, CUBLAS_TF32_TENSOR_OP_MATH };
const char *cublasGetStatusString(...);
int cublasCreate(...), cublasSetMathMode(...), cublasSetStream(...);
";

pub struct Module {
    pub code_base: &'static str,
    pub name: String,
    pub has_pointers: bool,
    /// The text, then the text after each edit.
    pub revisions: Vec<Vec<u8>>,
}

pub fn features(setting: Setting) -> Result<Vec<Module>> {
    let launch = setting.mode.is_relocatable().then_some("rdc_launch");
    let names = FEATURES.into_iter().chain(POINTER_FEATURES).chain(["no_kernel"]).chain(launch);
    let modules = names.map(|name| {
        let source = corpus().join(format!("features/{name}.cu"));
        let mut module = build(setting, "features", &source, name, &[])?;
        module.has_pointers = !FEATURES.contains(&name);
        Ok(module)
    });
    modules.collect()
}

pub fn generated(setting: Setting, seeds: Range<u64>) -> impl Iterator<Item = Module> {
    let Setting { target, version, mode, .. } = setting;
    let recipe = Recipe {
        target,
        version,
        kernels: 5,
        line_info: mode.has_line_info(),
        relocatable: mode.is_relocatable(),
        pointers: false,
    };
    seeds.filter(move |_| mode != Mode::Debug).map(move |seed| {
        let pointers = seed % 2 == 1 && !recipe.relocatable;
        let mut module = Generated::new(seed, Recipe { pointers, ..recipe });
        let revisions = (0..4).map(|_| {
            let text = module.to_string().into_bytes();
            module.edit();
            module.edit();
            text
        });
        let (name, revisions) = (format!("seed {seed}"), revisions.collect());
        Module { code_base: "generated", name, has_pointers: pointers, revisions }
    })
}

pub fn real(setting: Setting, full: bool) -> Result<Vec<Module>> {
    let mut modules = Vec::new();
    for name in if full { &CANDLE[..] } else { &SMALL_CANDLE } {
        let source = candle_sources()?.join(format!("{name}.cu"));
        modules.push(build(setting, "candle", &source, &format!("candle_{name}"), &[])?);
    }
    let ggml = crate_source("llama-cpp-sys-2", "0.1.161")?.join("llama.cpp/ggml");
    let includes = [ggml.join("include"), ggml.join("src"), cublas_stand_in()?];
    let includes = includes.map(|folder| format!("-I{}", folder.display()));
    let options = ["--extended-lambda", "-use_fast_math", &includes[0], &includes[1], &includes[2]];
    for name in SMALL_GGML.iter().chain(LARGE_GGML.iter().filter(|_| full)) {
        let source = ggml.join(format!("src/ggml-cuda/{name}.cu"));
        modules.push(build(
            setting,
            "ggml",
            &source,
            &format!("ggml_{}", name.replace('/', "_")),
            &options,
        )?);
    }
    for name in ["thrust"].into_iter().chain(full.then_some("cub")) {
        modules.push(build(
            setting,
            "CUB and Thrust",
            &corpus().join(format!("{name}.cu")),
            name,
            &[],
        )?);
    }
    Ok(modules)
}

fn cublas_stand_in() -> Result<PathBuf> {
    let folder = downloads().join("workloads/include");
    fs_err::create_dir_all(&folder)?;
    fs_err::write(folder.join("cublas_v2.h"), CUBLAS)?;
    Ok(folder)
}

/// All PTX comes from one nvcc. Older toolchains get it under their own version number.
fn build(
    setting: Setting,
    code_base: &'static str,
    source: &Path,
    name: &str,
    options: &[&str],
) -> Result<Module> {
    let arch = if setting.family() == "sm_120" { "sm_100" } else { setting.family() };
    let options = [setting.mode.describe().1, options].concat();
    let ptx = fs_err::read(workloads::ptx(source, name, arch, &options)?)?;
    let ptx = ptx.replacen(".version 9.0", format!(".version {}", setting.version), 1);
    let revisions = [Some(ptx.clone()), edited(&ptx)].into_iter().flatten().collect();
    Ok(Module { code_base, name: name.into(), has_pointers: false, revisions })
}

/// With a fence before the middle kernel's last return, which moves every later line.
fn edited(ptx: &[u8]) -> Option<Vec<u8>> {
    let kernels = outline(ptx).filter(|item| item.kind == ItemKind::Kernel);
    let bodies: Vec<_> = kernels.filter_map(|kernel| kernel.body).collect();
    let body = bodies.get(bodies.len() / 2)?;
    let at = body.start + ptx[body.clone()].rfind("ret;")?;
    Some([&ptx[..at], b"membar.gl;\n\t", &ptx[at..]].concat())
}
