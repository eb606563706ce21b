//! `ptxfarm jit`, which the hook of `run --jit` calls with an image as standard input.
//!
//! The reply is the sizes of the cubin and of ptxas's log, as two little-endian 64-bit numbers, and
//! then those two. With no reply, the image goes to the driver as it is.

use std::io::{self, Read, Write};

use anyhow::Result;
use ptxfarm_client::{Client, Context, Device, Module};
use ptxfarm_image::fatbin;
use ptxfarm_toolchain::CommandLine;

/// The most PTX to unpack from a fatbin.
pub const MAX_PTX_BYTES: u64 = 2 << 30;

#[derive(clap::Args)]
pub struct Args {
    /// The GPU's compute capability, such as 90
    capability: u32,
    /// The driver's CUDA version, such as 13000
    driver: u32,
    /// Compile for the driver's linker
    #[arg(long)]
    relocatable: bool,
    /// Options for ptxas
    #[arg(last = true)]
    options: Vec<String>,
}

pub fn run(Args { capability, driver, relocatable, options }: Args) -> Result<()> {
    let mut image = Vec::new();
    io::stdin().read_to_end(&mut image)?;
    let module = if image.starts_with(&fatbin::MAGIC) {
        module_in(&image, capability)
    } else {
        Some(Module::new(image))
    };
    let Some(module) = module else { return Ok(()) };

    let module = (module.with_name(caller()).with_options(options))
        .with_options(relocatable.then_some("--compile-only"));
    let device = Device { capability, driver };
    // Relocatable PTX that is loaded as a module is linked by the driver, in ways of its own.
    let is_object = |line: CommandLine| line.options.get("compile-only").is_some();
    if !relocatable && module.command_line(&device.into()).is_ok_and(is_object) {
        return Ok(());
    }

    let client = Client::new(Context::load_or_bypass(), std::env::current_exe()?);
    let compiled = match client.compile(module, device) {
        Ok(compiled) => compiled,
        Err(error) => {
            return Ok(writeln!(
                io::stderr(),
                "ptxfarm: warning: the driver gets the PTX: {error}"
            )?);
        }
    };
    let parts = [&compiled.cubin[..], compiled.log.as_bytes()];
    let sizes = parts.map(|part| (part.len() as u64).to_le_bytes());
    Ok(io::stdout().write_all(&[sizes.as_flattened(), parts[0], parts[1]].concat())?)
}

/// What the driver would compile of a fatbin for this GPU, with the options that nvcc recorded.
fn module_in(image: &[u8], capability: u32) -> Option<Module> {
    let container = fatbin::containers(image).next()?.ok()?;
    let entries: Vec<_> = container.entries().collect::<Result<_, _>>().ok()?;
    let headers: Vec<_> = entries.iter().map(|entry| entry.header).collect();
    let entry = entries[fatbin::ptx_for(&headers, capability)?];
    let module = Module::new(entry.contents(MAX_PTX_BYTES).ok()?);
    Some(module.with_options(fatbin::ptxas_options(entry.head).ok()?))
}

/// A name for the module: that of the program which is loading it.
fn caller() -> String {
    let name =
        std::fs::read_to_string(format!("/proc/{}/comm", std::os::unix::process::parent_id()));
    format!("<{}>", name.as_deref().map_or("jit", str::trim_end))
}
