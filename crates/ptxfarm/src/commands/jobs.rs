//! `ptxfarm jobs`.

use std::io::{self, Write};

use anyhow::Result;

use crate::display::{inert, seconds, table};
use crate::farm::Address;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    address: Address,
    /// How many jobs to list
    #[arg(short = 'n', long, default_value_t = 50)]
    limit: u32,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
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
