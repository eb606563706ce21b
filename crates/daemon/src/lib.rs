//! The local daemon: one engine, shared by all of a user's calls on this host.

mod lifetime;
mod server;
mod service;
mod toolchains;

pub use server::serve;
