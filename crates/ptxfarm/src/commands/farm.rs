//! Reaching the farm from a command, and the short commands that do: `jobs`, `drain`, `resume`.

use std::io::{self, Write};

use anyhow::{Context as _, Result};
use ptxfarm_home::Config;
use ptxfarm_model::FarmAddress;
use ptxfarm_uplink::{FarmError, Operator};

use crate::context::{Context, block_on};
use crate::display::{inert, seconds, table};

#[derive(clap::Args, Default)]
pub struct Address {
    /// The farm's URL [default: PTXFARM_COORDINATOR, or the home's config.toml]
    #[arg(long, value_name = "URL")]
    coordinator: Option<String>,
}

impl Address {
    /// The farm, if there is one.
    pub fn resolve(&self, config: &Config) -> Option<FarmAddress> {
        let mut config = config.clone();
        config.coordinator = self.coordinator.clone().or(config.coordinator);
        config.farm()
    }

    /// Puts a question to the farm.
    pub fn ask<T>(
        &self,
        question: impl AsyncFnOnce(Operator) -> Result<T, FarmError>,
    ) -> Result<T> {
        let address = self.resolve(&Context::load()?.config);
        let address = address
            .context("no farm is named; pass --coordinator URL or set PTXFARM_COORDINATOR")?;
        Ok(block_on(async { question(Operator::new(&address)?).await })??)
    }
}

#[derive(clap::Args)]
pub struct JobsArgs {
    #[command(flatten)]
    address: Address,
    /// How many jobs to list
    #[arg(short = 'n', long, default_value_t = 50)]
    limit: u32,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct NodeArgs {
    #[command(flatten)]
    address: Address,
    /// The node's name, as `status` shows it
    node: String,
}

pub fn jobs(args: &JobsArgs) -> Result<()> {
    let listed = args.address.ask(async |farm| farm.jobs(args.limit).await)?;
    if args.json {
        return Ok(writeln!(io::stdout(), "{}", serde_json::to_string(&listed)?)?);
    }
    let mut table = table(["JOB", "WHERE", "FOR", "TRY", "KIND", "RESULTS", "CLIENT", "MODULE"]);
    for job in &listed.jobs {
        table.add_row([
            job.number.to_string(),
            inert(job.worker.as_deref().unwrap_or("queued")),
            seconds(job.seconds),
            job.attempts.to_string(),
            if job.jit { "JIT" } else { "build" }.into(),
            job.results.to_string(),
            inert(&job.client),
            inert(&job.label),
        ]);
    }
    Ok(writeln!(
        io::stdout(),
        "{}\n {} of {} jobs",
        table.trim_fmt(),
        listed.jobs.len(),
        listed.total
    )?)
}

pub fn set_draining(args: &NodeArgs, draining: bool) -> Result<()> {
    args.address.ask(async |farm| farm.set_draining(&args.node, draining).await)?;
    let state = if draining { "finishes its jobs and gets no more" } else { "takes jobs again" };
    eprintln!("{} {state}.", args.node);
    Ok(())
}
