//! Recording what this release promises, for later builds to be tested against.

use anyhow::{Result, ensure};

use crate::tools::cargo;

/// The recorder is a test, so that it is known to work on the day of a release.
const RECORDER: &str = "upgrades::this_build_can_be_recorded";

pub fn run() -> Result<()> {
    let test = ["test", "--package", "ptxfarm", "--test", "cli", "--", "--exact", RECORDER];
    ensure!(cargo().args(test).env("RECORD_RELEASE", "1").status()?.success(), "recording failed");
    println!("Recorded tests/releases/{}; commit it.", env!("CARGO_PKG_VERSION"));
    Ok(())
}
