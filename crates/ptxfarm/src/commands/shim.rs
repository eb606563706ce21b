//! `ptxfarm shim`, which the scripts of `run` and `env` call.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use ptxfarm_setup::Client;

#[derive(clap::Args)]
pub struct Args {
    /// The calling program
    #[arg(value_parser = |name: &str| Client::named(name).ok_or("no such client"))]
    client: Client,
    /// What it gave the shim
    #[arg(last = true)]
    args: Vec<OsString>,
}

pub fn run(Args { client, args }: &Args) -> Result<ExitCode> {
    let ptxas = client.own_ptxas();
    // When `--version` fails, Triton runs its own ptxas, which is better than our guess at one.
    let falls_back = matches!(client, Client::Triton | Client::TritonBlackwell);
    ensure!(ptxas.is_some() || !falls_back, "cannot tell which ptxas this Triton bundles");
    super::ptxas::run_as(ptxas, client.ptxas_args(args))
}
