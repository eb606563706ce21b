//! The real ptxas: its command line, and finding, installing, identifying and running it.

pub mod install;
