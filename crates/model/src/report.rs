//! The summary of a call, as `PTXFARM_REPORT` receives it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Which way a call went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Route {
    /// The whole module was cached.
    Hit,
    /// The module was merged from its kernels.
    Split,
    /// The module was compiled in one piece.
    Whole,
    /// The call was handed to the real ptxas.
    #[default]
    Passthrough,
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a call did. Scripts read these fields by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// The input, as the caller named it.
    pub input: String,
    /// The GPU named by `-arch`.
    pub target: Option<String>,
    /// Which way the call went.
    pub route: Route,
    /// Why the module was not split.
    pub reason: Option<String>,
    /// The kernels in the module.
    pub kernels: u64,
    /// Those that ptxas compiled for this call.
    pub compiled: u64,
    /// Those of them compiled on workers.
    pub remote: u64,
    /// The repair rules that were applied.
    pub repairs: Vec<String>,
    /// The CPU time that ptxas spent on this call.
    pub ptxas_seconds: f64,
    /// The CPU time that ptxas once spent on what this call reused.
    pub saved_seconds: f64,
}
