//! Compile PTX through ptxfarm: once per kernel, across processes and machines.
//!
//! ```no_run
//! use ptxfarm_client::{Client, Module};
//!
//! let module = Module::new(std::fs::read("kernels.ptx")?).with_options(["-lineinfo"]);
//! let compiled = Client::from_env().compile(module, "sm_90")?;
//! std::fs::write("kernels.cubin", &compiled.cubin)?;
//! # Ok::<_, Box<dyn std::error::Error>>(())
//! ```
//!
//! Programs need only [`Client`] and the types that its methods name. With the `cudarc` feature it
//! also loads modules into a CUDA context. The rest is what the `ptxfarm` command is built from.

mod artifacts;
mod assembler;
mod context;
mod daemon;
mod error;
mod input;
mod jit;
mod launch;

pub use artifacts::Artifacts;
pub use assembler::Assembler;
pub use context::{Context, daemon_of};
pub use daemon::{CacheStats, CacheVerification, Daemon};
pub use error::Error;
pub use input::{read_module, stat_sources};
#[cfg(feature = "cudarc")]
pub use jit::cuda::{self, Loaded};
pub use jit::{Client, CompileError, Compiled, Device, Module, Target};
pub use ptxfarm_model::{Report, Route};
