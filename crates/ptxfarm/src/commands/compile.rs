//! `ptxfarm compile`.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context as _, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use ptxfarm_client::read_module;
use ptxfarm_model::{Progress, Report};
use ptxfarm_toolchain::{CommandLine, Input, Options};

use super::explain::summary;
use crate::assemble::Assembler;
use crate::context::{Context, block_on};
use crate::display::{count, seconds};

/// Enough modules at once to keep a machine or a farm busy.
const AT_ONCE: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// PTX files; each gives NAME.ARCH.cubin for every architecture
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// GPU architectures, such as sm_80,sm_90
    #[arg(long, required = true, value_delimiter = ',')]
    arch: Vec<String>,
    /// The folder to write to
    #[arg(long, default_value = ".")]
    out_dir: PathBuf,
    /// The file to write, if there is only one
    #[arg(short, long, conflicts_with = "out_dir")]
    output: Option<PathBuf>,
    /// Options for ptxas, after `--`
    #[arg(last = true)]
    ptxas_options: Vec<String>,
}

/// One file for one architecture.
struct Task<'a> {
    file: &'a Path,
    line: CommandLine,
    /// The file's size, which is its share of the progress bar.
    weight: u64,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let (context, started) = (Context::load()?, Instant::now());
    let tasks = tasks(args)?;
    fs_err::create_dir_all(&args.out_dir)?;
    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}% {elapsed}")?;
    let bar = ProgressBar::new(tasks.iter().map(|task| task.weight).sum()).with_style(style);
    bar.enable_steady_tick(std::time::Duration::from_millis(200));

    let results =
        stream::iter(&tasks).map(|task| compile(&context, task, &bar)).buffer_unordered(AT_ONCE);
    let results = block_on(results.try_collect::<Vec<_>>());
    bar.finish_and_clear();
    let reports: Vec<Report> = results??.into_iter().flatten().collect();

    let total = |field: fn(&Report) -> u64| reports.iter().map(field).sum::<u64>();
    let (kernels, compiled) = (total(|report| report.kernels), total(|report| report.compiled));
    let failed = tasks.len() - reports.len();
    eprintln!(
        "{} in {}: {} compiled, {} reused, {} of ptxas saved{}",
        count(reports.len() as u64, "cubin"),
        seconds(started.elapsed().as_secs_f64()),
        count(compiled, "kernel"),
        kernels - compiled,
        seconds(reports.iter().fold(0.0, |sum, report| sum + report.saved_seconds)),
        if failed > 0 { format!("; {failed} failed") } else { String::new() },
    );
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn tasks(args: &Args) -> Result<Vec<Task<'_>>> {
    let (mut tasks, mut outputs) = (Vec::new(), HashMap::new());
    for file in &args.files {
        for arch in &args.arch {
            ensure!(
                arch.starts_with("sm_"),
                "{arch:?} is not a GPU architecture; write it like sm_90"
            );
            let words = [format!("-arch={arch}")].into_iter().chain(args.ptxas_options.clone());
            let options = Options::parse(words).context("use `ptxfarm ptxas` for such a call")?;
            let name = file.with_extension(format!("{arch}.cubin"));
            let default = || args.out_dir.join(name.file_name().unwrap_or_default());
            let output = args.output.clone().unwrap_or_else(default);
            if let Some(other) = outputs.insert(output.clone(), file) {
                bail!(
                    "{other:?} and {file:?} would both be written to {output:?}; compile them apart"
                );
            }
            let line =
                CommandLine { options, input: Input::File(file.clone()), output: Some(output) };
            tasks.push(Task { file, line, weight: fs_err::metadata(file)?.len() });
        }
    }
    Ok(tasks)
}

/// The report, or nothing if ptxas rejects the module.
async fn compile(context: &Context, task: &Task<'_>, bar: &ProgressBar) -> Result<Option<Report>> {
    let mut assembler = Assembler::new(context)?;
    let shown = std::cell::Cell::new(0);
    let show = |Progress { done, total }| {
        let share = (task.weight as f64 * done as f64 / total.max(1) as f64) as u64;
        bar.inc(share.saturating_sub(shown.replace(share.max(shown.get()))));
    };
    let answer = match assembler.why_bypassed() {
        Some(reason) => Err(reason),
        None => assembler.ask_daemon(&task.line, task.file, &read_module(task.file)?, show).await,
    };
    show(Progress { done: 1, total: 1 });
    bar.suspend(|| {
        let (succeeded, report) = match answer {
            Ok(outcome) => {
                assembler.deliver(&outcome, &task.line, task.file)?;
                (outcome.output.succeeded(), outcome.report)
            }
            Err(reason) => pass_through(&assembler, task, reason)?,
        };
        if succeeded {
            writeln!(io::stdout(), "{}  {}", task.line.output_path().display(), summary(&report))?;
        }
        Ok(succeeded.then_some(report))
    })
}

fn pass_through(assembler: &Assembler, task: &Task, reason: String) -> Result<(bool, Report)> {
    let report = Report {
        input: task.file.display().to_string(),
        target: task.line.options.target().map(String::from),
        reason: Some(reason),
        ..Report::default()
    };
    assembler.report_passthrough(&report);
    let mut ptxas = assembler.real_ptxas();
    ptxas.args(task.line.options.words()).arg(task.file).arg("-o").arg(task.line.output_path());
    Ok((ptxas.status()?.success(), report))
}
