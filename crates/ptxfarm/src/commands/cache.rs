//! `ptxfarm cache`.

use std::io::{self, Write};

use anyhow::Result;
use bytesize::ByteSize;

use crate::context::{Context, block_on};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show what the store holds and the disk that it takes
    Stats {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Read every entry, and drop those that are damaged
    Verify,
    /// Drop every entry
    Clear,
}

pub fn run(args: &Args) -> Result<()> {
    let daemon = Context::load()?.daemon();
    let text = match args.action {
        Action::Stats { json } => {
            let stats = block_on(daemon.cache_stats())??;
            if json { as_json(&stats) } else { as_text(&stats) }
        }
        Action::Verify => {
            let found = block_on(daemon.verify_cache())??;
            format!("Entries checked: {}. Damaged and dropped: {}.", found.checked, found.dropped)
        }
        Action::Clear => block_on(daemon.clear_cache())?.map(|()| "The store is empty.".into())?,
    };
    Ok(writeln!(io::stdout(), "{text}")?)
}

fn as_json(stats: &ptxfarm_client::CacheStats) -> String {
    let object = serde_json::json!({
        "folder": stats.folder,
        "format_version": stats.format_version,
        "entries": stats.entries,
        "stored_bytes": stats.stored_bytes,
        "disk_bytes": stats.disk_bytes,
        "limit_bytes": stats.limit_bytes,
        "pid": stats.pid,
    });
    object.to_string()
}

fn as_text(stats: &ptxfarm_client::CacheStats) -> String {
    format!(
        "Store    {} (format {})\nEntries  {}, {} compressed\nOn disk  {} of {}",
        stats.folder,
        stats.format_version,
        stats.entries,
        ByteSize(stats.stored_bytes),
        ByteSize(stats.disk_bytes),
        ByteSize(stats.limit_bytes),
    )
}
