//! Real toolchains and shared fixtures for tests and benchmarks. Everything here panics on failure.

mod farm;
mod generated;
mod machine;
mod process;
mod samples;
mod stand_ins;
mod tools;
mod workshop;

pub use farm::{Farm, Node};
pub use generated::{Generated, Recipe};
pub use machine::{Answer, Machine};
pub use process::{Running, checked, eventually, is_alive, signal};
pub use samples::{edit_one_kernel, feature_ptx, small_kernels};
pub use stand_ins::{DriverCall, driver_calls, stand_in_libraries};
pub use tools::{corpus, cuobjdump, downloads, nvcc, ptxas, workspace};
pub use workshop::Workshop;
