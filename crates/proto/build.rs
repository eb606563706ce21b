//! Generates the gRPC code with protox, so that building needs no protoc.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../proto");
    let files = protox::compile(["ptxfarm/daemon/v1/daemon.proto"], ["../../proto"])?;
    Ok(tonic_prost_build::configure().bytes(".").compile_fds(files)?)
}
