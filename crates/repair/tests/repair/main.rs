//! The rules against the real ptxas.

mod corpus;
mod faults;
mod harness;
mod injected;
mod reporting;
mod tables;
