//! The real ptxas: its command line, and finding, installing, identifying and running it.

mod command_line;
pub mod find;
mod identity;
pub mod install;
mod options;
mod process;
mod run;

pub use command_line::{CommandLine, Input, Unmodelled};
pub use identity::{Fingerprint, IdentifyError, Toolchain, Version};
pub use options::Options;
pub use run::{Confinement, FileNames, INPUT_MARK, Output, Run, RunError, Site, TUNING_VARIABLES};
