//! The demo, the benchmarks, and the checks that are too slow for `cargo test`.

mod bench;
mod demo;
mod large;
mod measure;
mod tools;
mod workloads;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Compile an example cold, again and after an edit, beside the real ptxas
    Demo,
    /// Measure ptxfarm beside its peers, and compare with the targets
    Bench(bench::Args),
    /// Link and pack gigabytes of device code, beside the plain builds that fail
    Large(large::Args),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Demo => demo::run(),
        Task::Bench(args) => bench::run(&args),
        Task::Large(args) => large::run(&args),
    }
}
