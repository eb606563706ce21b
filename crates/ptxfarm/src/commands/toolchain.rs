//! `ptxfarm toolchain`.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use ptxfarm_client::Context;
use ptxfarm_toolchain::Toolchain;
use ptxfarm_toolchain::install::{LICENCE_URL, Parts, TESTED};

use crate::display::table;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Fetch a ptxas from NVIDIA's wheels with pip, and print its path
    Install {
        /// A CUDA version, such as 13.0 or 12.9.86
        version: String,
        /// Also fetch nvcc, its headers and the CUDA runtime (13.0 and later)
        #[arg(long)]
        nvcc: bool,
    },
    /// Show the installed and the discovered versions of ptxas, and which one is in use
    List,
}

pub fn run(command: Command) -> Result<()> {
    let context = Context::load()?;
    match command {
        Command::Install { version, nvcc } => install(&context, &version, nvcc),
        Command::List => list(context),
    }
}

fn install(context: &Context, version: &str, nvcc: bool) -> Result<()> {
    let major = version.split('.').next().and_then(|major| major.parse::<u32>().ok());
    ensure!(!nvcc || major.is_none_or(|major| major >= 13), "wheels have nvcc only from 13.0 on");
    eprintln!("CUDA {version} is NVIDIA's software, under NVIDIA's licence: {LICENCE_URL}");
    let parts = if nvcc { Parts::Nvcc } else { Parts::Ptxas };
    let program = context.home.shelf().install(version, parts)?;
    Ok(writeln!(io::stdout(), "{}", program.display())?)
}

fn list(mut context: Context) -> Result<()> {
    let candidates = context.ptxas_candidates().or_else(|error| {
        eprintln!("ptxfarm: warning: {error}");
        context.config.ptxas = None;
        context.ptxas_candidates()
    })?;
    let mut found: Vec<Toolchain> = Vec::new();
    for toolchain in candidates.filter_map(|path| Toolchain::identify(&path).ok()) {
        if found.iter().all(|known| known.path != toolchain.path) {
            found.push(toolchain);
        }
    }
    if found.is_empty() {
        let tested = TESTED.map(|(name, _)| name).join(", ");
        eprintln!(
            "No ptxas was found. Run `ptxfarm toolchain install VERSION` (tested: {tested})."
        );
        return Ok(());
    }
    let mut table = table(["", "VERSION", "ID", "PATH"]);
    for (rank, toolchain) in found.iter().enumerate() {
        table.add_row([
            if rank == 0 { "in use" } else { "" },
            &toolchain.version.to_string(),
            &toolchain.id.to_hex()[..12],
            &toolchain.path.display().to_string(),
        ]);
    }
    Ok(writeln!(io::stdout(), "{}", table.trim_fmt())?)
}
