//! What NVML says of this machine.

use nvml_wrapper::{Device, Nvml};

/// Tegra parts, which share no machine code with other GPUs.
const TEGRA: [u32; 5] = [53, 62, 72, 87, 101];

/// A machine's driver and GPUs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
    /// Such as `580.65.06`.
    pub driver_version: Option<String>,
    /// In NVML's order.
    pub gpus: Vec<Gpu>,
}

/// One GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpu {
    /// Such as `NVIDIA H100 80GB HBM3`.
    pub name: String,
    /// Such as `sm_90`.
    pub arch: String,
    /// Zero for a GPU with no memory of its own.
    pub memory_bytes: u64,
}

/// This machine's GPUs: none if it has no driver. A GPU that does not answer is left out.
pub fn detect() -> Inventory {
    let Ok(nvml) = Nvml::init() else { return Inventory::default() };
    let indices = 0..nvml.device_count().unwrap_or(0);
    Inventory {
        driver_version: nvml.sys_driver_version().ok(),
        gpus: indices.filter_map(|index| describe(&nvml.device_by_index(index).ok()?)).collect(),
    }
}

fn describe(device: &Device) -> Option<Gpu> {
    let capability = device.cuda_compute_capability().ok()?;
    Some(Gpu {
        name: device.name().ok()?,
        arch: format!("sm_{}{}", capability.major, capability.minor),
        memory_bytes: device.memory_info().map_or(0, |memory| memory.total),
    })
}

/// Whether a cubin for `target` runs on a GPU of the architecture `gpu`. Machine code runs on later
/// minor versions of its GPU, unless its target ends in `a`.
pub fn runs(gpu: &str, target: &str) -> bool {
    let number = |name: &str| name.strip_prefix("sm_")?.parse::<u32>().ok();
    let plain = target.strip_suffix(['a', 'f']).unwrap_or(target);
    let (Some(gpu), Some(code)) = (number(gpu), number(plain)) else { return false };
    if target.ends_with('a') || TEGRA.contains(&gpu) || TEGRA.contains(&code) {
        gpu == code
    } else {
        gpu / 10 == code / 10 && gpu >= code
    }
}
