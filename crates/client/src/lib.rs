//! Compile PTX through ptxfarm.

mod artifacts;
mod daemon;
mod error;
mod input;
mod launch;

pub use artifacts::Artifacts;
pub use daemon::{CacheStats, CacheVerification, Daemon};
pub use error::Error;
pub use input::{read_module, stat_sources};
