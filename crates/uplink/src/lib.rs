//! A farm as the engine sees it: one more store, and one more place to run jobs.

mod build;
mod operator;
mod uplink;

pub use build::{Interruption, Terms, build};
pub use operator::{FarmError, Operator};
pub use uplink::{Uplinks, call_record};
