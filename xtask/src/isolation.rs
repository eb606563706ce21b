//! Running a task where it has no network but a loopback of its own.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ptxfarm_testkit::checked;

const INSIDE: &str = "XTASK_ISOLATED";

/// Outside, runs this program again in new namespaces, and returns false once that has succeeded.
/// Inside, returns true. Every process that the task starts ends with it.
pub fn enter(ptxfarm: &Path) -> Result<bool> {
    if std::env::var_os(INSIDE).is_some() {
        checked(Command::new("ip").args(["link", "set", "lo", "up"]));
        // With only 127.0.0.1, getaddrinfo takes the machine to have no IPv4.
        checked(Command::new("ip").args(["address", "add", "127.0.0.2/8", "dev", "lo"]));
        return Ok(true);
    }
    let status = Command::new("unshare")
        .args(["--net", "--pid", "--mount-proc", "--kill-child"])
        // The first process has to reap orphans, which a shell does.
        .args(["bash", "-c", "\"$@\"; exit", "bash"])
        .arg(std::env::current_exe()?)
        .args(std::env::args_os().skip(1))
        .envs([(INSIDE, Path::new("1")), ("XTASK_PTXFARM", ptxfarm)])
        .status()
        .context("cannot run unshare")?;
    ensure!(status.success(), "the task failed; note that it needs root");
    Ok(false)
}
