//! Filling a store far past its limit.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, anyhow};
use ptxfarm_store::{Packed, Store};

/// Compressed sizes as real kernels have them; now and then a whole module comes too.
const KERNEL_BYTES: [usize; 8] = [60, 900, 1_500, 2_500, 4_000, 7_000, 12_000, 30_000];
const MODULE_BYTES: usize = 400_000;
const KERNELS_PER_MODULE: u64 = 100;

/// Puts `total` bytes, and returns the peak that `du` saw meanwhile.
pub fn overfill(folder: &Path, limit: u64, total: u64) -> Result<u64> {
    let store = Store::open(folder, limit)?;
    let fill = || {
        let (mut number, mut put) = (0_u64, 0);
        while put < total {
            number += 1;
            let is_module = number.is_multiple_of(KERNELS_PER_MODULE);
            let size = if is_module {
                MODULE_BYTES
            } else {
                KERNEL_BYTES[number as usize % KERNEL_BYTES.len()]
            };
            let seed = number.to_le_bytes();
            store.put(&blake3::hash(&seed), &Packed::new(&crate::noise(&seed, size)))?;
            put += size as u64;
        }
        store.flush()
    };
    std::thread::scope(|scope| {
        let (filler, mut peak) = (scope.spawn(fill), 0);
        while !filler.is_finished() {
            let du =
                Command::new("du").args(["--summarize", "--block-size=1"]).arg(folder).output()?;
            peak = peak
                .max(String::from_utf8_lossy(&du.stdout).split('\t').next().unwrap_or("").parse()?);
        }
        filler.join().map_err(|_| anyhow!("the filler panicked"))??;
        Ok(peak)
    })
}
