//! Real toolchains and shared fixtures for tests and benchmarks. Everything here panics on failure.

mod tools;

pub use tools::{corpus, cuobjdump, downloads, nvcc, ptxas, workspace};
