//! The checks that need a GPU. They live among the tests, which rehearse them on stand-ins.

use anyhow::{Result, ensure};

use crate::tools::cargo;

pub fn run() -> Result<()> {
    let test = "test --package ptxfarm --test jit gpu_check -- --nocapture";
    let status = cargo().args(test.split(' ')).env("REAL_GPU", "1").status()?;
    ensure!(status.success(), "the GPU check failed");
    Ok(())
}
