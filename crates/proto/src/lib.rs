//! ptxfarm's gRPC types, and conversions to and from its own.

mod convert;
mod pieces;

pub use convert::digest;
pub use pieces::{FRAME_BYTES, Reassembly, WINDOW_BYTES, pieces};

/// The local daemon's API.
#[allow(missing_docs, clippy::all)]
pub mod daemon {
    tonic::include_proto!("ptxfarm.daemon.v1");
}

/// This release, as calls state it.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");
