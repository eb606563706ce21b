//! The peer.

use std::process::Command;

use anyhow::Result;
use ptxfarm_testkit::{Machine, checked};

use crate::tools;

/// An sccache server of this machine's own, stopped when dropped.
pub struct Sccache<'a>(&'a Machine);

impl<'a> Sccache<'a> {
    pub fn new(machine: &'a Machine) -> Self {
        let sccache = Self(machine);
        checked(sccache.command().arg("--start-server"));
        sccache
    }

    pub fn command(&self) -> Command {
        let mut command = self.0.command(tools::from_pip("sccache"));
        command.env("SCCACHE_DIR", self.0.path("sccache"));
        command.env("SCCACHE_SERVER_UDS", self.0.path("sccache.sock"));
        command
    }

    pub fn hits(&self) -> Result<u64> {
        let stats = checked(self.command().args(["--show-stats", "--stats-format=json"])).stdout;
        let stats: serde_json::Value = serde_json::from_slice(&stats)?;
        let counts = stats["stats"]["cache_hits"]["counts"].as_object().into_iter().flatten();
        Ok(counts.filter_map(|(_, count)| count.as_u64()).sum())
    }
}

impl Drop for Sccache<'_> {
    fn drop(&mut self) {
        let _ = self.command().arg("--stop-server").output();
    }
}
