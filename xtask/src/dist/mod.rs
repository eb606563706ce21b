//! The release tarball and the Python wheel.

mod check;
mod licences;
mod tarball;
mod wheel;

use std::path::Path;

use anyhow::Result;

use crate::tools;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Args {
    /// Also install both, and the last commit with `cargo install`, and use each
    #[arg(long)]
    check: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let folder = tools::target_folder().join("dist");
    if folder.exists() {
        fs_err::remove_dir_all(&folder)?;
    }
    let (staging, licences) = (folder.join("staging"), licences::of_dependencies()?);
    let tarball = tarball::build(&staging, &folder, &licences)?;
    let wheel = wheel::build(&staging, &folder, &licences)?;
    fs_err::remove_dir_all(staging)?;
    println!("{}\n{}", tarball.display(), wheel.display());
    if args.check {
        check::tarball(&tarball)?;
        check::wheel(&wheel)?;
        check::cargo_install()?;
    }
    Ok(())
}

fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    fs_err::create_dir_all(path.with_file_name(""))?;
    Ok(fs_err::write(path, content)?)
}

/// Copies a file with its mode, or a folder with what git tracks in it, to the same name in `to`.
fn copy_into(to: &Path, from: &Path) -> Result<()> {
    let copy = to.join(from.file_name().unwrap_or_default());
    fs_err::create_dir_all(to)?;
    if from.is_file() {
        fs_err::copy(from, copy)?;
    } else {
        let mut git = std::process::Command::new("git");
        let files = ptxfarm_testkit::checked(git.current_dir(from).args(["ls-files", "-z"])).stdout;
        for file in str::from_utf8(&files)?.split_terminator('\0') {
            copy_into(&copy.join(file).with_file_name(""), &from.join(file))?;
        }
    }
    Ok(())
}
