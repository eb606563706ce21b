//! `ptxfarm completions` and `ptxfarm man`.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::Cli;

pub fn completions(shell: Shell) -> Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "ptxfarm", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub fn man(folder: &Path) -> Result<()> {
    fs_err::create_dir_all(folder)?;
    Ok(clap_mangen::generate_to(Cli::command(), folder)?)
}
