//! Synthetic load for `cargo xtask bench`, apart from xtask so that it is built optimised.

mod farm;
mod store;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
enum Load {
    /// Play workers and clients to a real coordinator, and print the seconds that it all took
    Farm(farm::Args),
    /// Overfill a store, and print the most disk that it ever took
    Store { folder: PathBuf, limit: u64, total: u64 },
}

fn main() -> Result<()> {
    match Load::parse() {
        Load::Farm(args) => {
            println!("{}", tokio::runtime::Runtime::new()?.block_on(farm::run(args))?)
        }
        Load::Store { folder, limit, total } => {
            println!("{}", store::overfill(&folder, limit, total)?)
        }
    }
    Ok(())
}

/// Bytes that do not compress.
fn noise(seed: &[u8], size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    blake3::Hasher::new().update(seed).finalize_xof().fill(&mut bytes);
    bytes
}
