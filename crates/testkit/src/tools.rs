//! Where the fixtures are, and NVIDIA's tools, installed on first use.

use std::path::{Path, PathBuf};

use ptxfarm_toolchain::install::{Parts, Shelf};

/// The root of the checkout.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("crates/testkit has a root")
}

/// The folder of CUDA sources, repair cases and cache-key traps.
pub fn corpus() -> PathBuf {
    workspace().join("tests/corpus")
}

/// Where fetched tools and built workloads are kept: `PTXFARM_DOWNLOADS`, or `target/downloads`.
pub fn downloads() -> PathBuf {
    std::env::var_os("PTXFARM_DOWNLOADS")
        .map_or_else(|| workspace().join("target/downloads"), PathBuf::from)
}

/// The real ptxas of `version`, such as "13.0".
pub fn ptxas(version: &str) -> PathBuf {
    install(version, Parts::Ptxas)
}

/// nvcc 13.0, in a toolkit with its headers and runtime.
pub fn nvcc() -> PathBuf {
    install("13.0", Parts::Nvcc)
}

/// cuobjdump 13.5.
pub fn cuobjdump() -> PathBuf {
    install("13.5", Parts::Cuobjdump)
}

fn install(version: &str, parts: Parts) -> PathBuf {
    Shelf::new(downloads().join("toolchains"))
        .install(version, parts)
        .unwrap_or_else(|error| panic!("installing CUDA {version}: {error}"))
}
