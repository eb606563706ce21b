//! Device images of any size.
//!
//! Two limits of 2 GiB meet large GPU programs: host code can't reach across more device code
//! than that, and clang can't compile a larger SYCL wrapper. [`link`] and [`sycl`] lift them,
//! [`pack`] embeds images without a compiler, and [`size`] says how near a program is. Everything
//! streams, so memory does not grow with the bytes of device code.

mod error;
pub mod link;
pub mod pack;
pub mod scan;
mod shard;
pub mod size;
mod span;
pub mod sycl;

pub use error::{Error, Result};
pub use ptxfarm_cubin::fatbin;
