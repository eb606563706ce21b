//! The farm's shared store and queue. It sees keys and blobs, and never runs ptxas.

mod board;
mod config;
mod coordinator;
mod listener;
mod monitor;
mod routes;
mod server;
mod vault;

pub use config::Config;
pub use server::{Server, StartError};
