//! `ptxfarm pack`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use bytesize::ByteSize;
use ptxfarm_image::pack::{Input, Options, pack};

use super::link::Jobs;
use crate::display::count;

#[derive(clap::Args)]
pub struct Args {
    /// A cubin or fatbin, NAME=FILE, a folder of them, or @LIST with one of those on each line
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<OsString>,
    /// The folder for the objects, NAME.h and NAME.rsp
    #[arg(short, long, value_name = "FOLDER")]
    output: PathBuf,
    /// Begins the name of each file and each C symbol
    #[arg(long, default_value = "kernels")]
    name: String,
    /// The most bytes of images in one object
    #[arg(long, value_name = "SIZE", default_value = "256MiB")]
    shard_size: ByteSize,
    #[command(flatten)]
    jobs: Jobs,
}

pub fn run(args: Args) -> Result<()> {
    let mut inputs = Vec::new();
    for argument in &args.inputs {
        inputs.extend(Input::expand(argument)?);
    }
    let options = Options {
        name: args.name,
        folder: args.output,
        shard_bytes: args.shard_size.as_u64(),
        jobs: args.jobs.get(),
    };
    let packed = pack(&inputs, &options)?;
    eprintln!(
        "Packed {} ({} distinct, {}) in {}: {} written, {} unchanged.",
        count(packed.images as u64, "image"),
        packed.distinct,
        ByteSize(packed.bytes),
        count(packed.shards as u64, "shard"),
        packed.written,
        packed.shards - packed.written,
    );
    Ok(())
}
