//! `ptxfarm run`.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use anyhow::Result;
use futures::{StreamExt, stream};
use ptxfarm_home::Reports;
use ptxfarm_model::Totals;
use rustix::process::{Pid, Signal, getpid, kill_process};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

use super::env::Setup;
use crate::context::{Context, block_on};
use crate::display::{count, totals};

/// What terminals, CI runners and Slurm send to a job.
const PASSED_ON: [Signal; 6] =
    [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];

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

    let status = match block_on(async { wait_for(command.spawn()?).await })? {
        Ok(status) => status,
        Err(error) => {
            eprintln!("ptxfarm: error: cannot run {:?}: {error}", args.command[0]);
            // As in a shell.
            return Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }.into());
        }
    };
    if let Some(reports) = reports.filter(|_| !args.quiet) {
        let _ = writeln!(io::stderr(), "ptxfarm: {}", summary(&reports.read().collect()));
    }
    Ok(end_as(status))
}

/// A shell stops a script after Ctrl-C only if the command died of the signal, so then we do too.
#[expect(unsafe_code)]
fn end_as(status: ExitStatus) -> ExitCode {
    if status.signal() == Some(libc::SIGINT) {
        // SAFETY: the default action needs no handler, and nothing waits for ours any more.
        unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
        let _ = kill_process(getpid(), Signal::INT);
    }
    (status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8).into()
}

fn lead_to_us(command: &mut Command, setup: &Setup, context: &Context) -> Result<Reports> {
    let environment = setup.environment(context)?;
    let reports = Reports::from_now(&context.home, context.config.report.as_deref())?;
    command.envs(environment.variables()).env("PTXFARM_REPORT", reports.path());
    Ok(reports)
}

/// Waits for `child`, and passes on the signals that are sent to us alone.
async fn wait_for(mut child: Child) -> io::Result<ExitStatus> {
    let mut signals = stream::SelectAll::new();
    for kind in PASSED_ON {
        let mut listener = signal(SignalKind::from_raw(kind.as_raw()))?;
        signals.push(stream::poll_fn(move |waker| listener.poll_recv(waker)).map(move |()| kind));
    }
    let pid = child.id().and_then(|pid| Pid::from_raw(pid as i32));
    let on_terminal = io::stdin().is_terminal() || io::stderr().is_terminal();
    loop {
        tokio::select! {
            status = child.wait() => return status,
            Some(kind) = signals.next() => {
                // A terminal has sent its keys to the child already.
                let is_key = on_terminal && [Signal::INT, Signal::QUIT].contains(&kind);
                if let Some(pid) = pid.filter(|_| !is_key) {
                    let _ = kill_process(pid, kind);
                }
            }
        }
    }
}

fn summary(sum: &Totals) -> String {
    if sum.modules == 0 {
        "nothing was compiled through ptxfarm".into()
    } else {
        format!("{}: {}", count(sum.modules, "module"), totals(sum))
    }
}
