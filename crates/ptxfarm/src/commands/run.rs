//! `ptxfarm run`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::{Command, ExitCode};

use anyhow::Result;
use ptxfarm_client::Context;
use ptxfarm_home::Reports;
use ptxfarm_model::Totals;

use super::env::Setup;
use crate::child;
use crate::display::{count, totals, warnings};

#[derive(clap::Args)]
pub struct Args {
    /// Print no summary
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    setup: Setup,
    /// The build or program, with its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let context = Context::load()?;
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]);
    let reports = match lead_to_us(&mut command, &args.setup, &context) {
        // A full disk must not stop a build that writes elsewhere.
        Err(error) if error.is::<io::Error>() => {
            eprintln!("ptxfarm: warning: running the command without ptxfarm: {error:#}");
            None
        }
        result => Some(result?),
    };

    let status = match child::run(command) {
        Ok(status) => status,
        Err(error) => {
            eprintln!("ptxfarm: error: cannot run {:?}: {error}", args.command[0]);
            // As in a shell.
            return Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }.into());
        }
    };
    if let Some(reports) = reports.filter(|_| !args.quiet) {
        let sum = reports.read().collect();
        let _ = writeln!(io::stderr(), "{}ptxfarm: {}", warnings(&sum), summary(&sum));
    }
    Ok(child::end_as(status))
}

fn lead_to_us(command: &mut Command, setup: &Setup, context: &Context) -> Result<Reports> {
    let environment = setup.environment(context)?;
    let reports = Reports::from_now(&context.home, context.config.report.as_deref())?;
    command.envs(environment.variables()).env("PTXFARM_REPORT", reports.path());
    Ok(reports)
}

fn summary(sum: &Totals) -> String {
    if sum.modules == 0 {
        "nothing was compiled through ptxfarm".into()
    } else {
        format!("{}: {}", count(sum.modules, "module"), totals(sum))
    }
}
