//! This machine's cores and memory, shared among all calls.

use std::path::Path;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use ptxfarm_store::Key;
use ptxfarm_toolchain::Site;
use tokio::sync::Semaphore;
use tokio::task::{block_in_place, spawn_blocking};

use crate::demand::{Demand, Origin};
use crate::job::{Failure, Job};

/// The share of the machine's memory that ptxas may use unless the user says otherwise.
const DEFAULT_MEMORY_SHARE: f64 = 0.75;

/// Runs jobs, no more at once than fit the cores and the memory.
pub struct Cores {
    slots: usize,
    mebibytes: u32,
    free_slots: Semaphore,
    free_mebibytes: Semaphore,
    site: Site,
}

impl Cores {
    /// Up to `slots` processes in `memory` bytes, working at `site`. The defaults are all the
    /// cores and most of the memory.
    pub fn new(slots: Option<usize>, memory: Option<u64>, site: Site) -> Self {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let slots = slots.filter(|&slots| slots > 0).unwrap_or_else(cores);
        let memory = memory.unwrap_or_else(Self::default_memory);
        let mebibytes = (memory >> 20).clamp(1, u32::MAX.into()) as u32;
        let (free_slots, free_mebibytes) =
            (Semaphore::new(slots), Semaphore::new(mebibytes as usize));
        Self { slots, mebibytes, free_slots, free_mebibytes, site }
    }

    /// How many jobs run at once.
    pub fn slots(&self) -> usize {
        self.slots
    }

    /// Most of this machine's memory, in bytes.
    pub fn default_memory() -> u64 {
        (machine_memory() as f64 * DEFAULT_MEMORY_SHARE) as u64
    }

    /// The memory that they share, in bytes.
    pub fn memory(&self) -> u64 {
        u64::from(self.mebibytes) << 20
    }

    pub(crate) fn scratch(&self) -> &Path {
        &self.site.scratch
    }

    /// Compiles all that is open in `demand`.
    pub(crate) async fn meet(&self, demand: &Demand<'_>) -> Result<(), Failure> {
        stream::iter(demand.batches(&demand.open_keys(), self.slots))
            .map(|batch| self.run(move || demand.job(&batch)))
            // Each call queues only a few jobs at a time, so calls take turns.
            .buffer_unordered(self.slots + 1)
            .try_for_each(async |entries| {
                let deliver = |(key, entry)| demand.deliver(key, entry, Origin::Local);
                block_in_place(|| entries.into_iter().for_each(deliver));
                Ok(())
            })
            .await
    }

    /// Waits for a slot, then makes the job and runs it. A job larger than all the memory runs alone.
    pub async fn run(&self, job: impl FnOnce() -> Job) -> Result<Vec<(Key, Bytes)>, Failure> {
        let slot = self.free_slots.acquire().await;
        let (memory, job) = block_in_place(|| {
            let job = job();
            (job.memory() >> 20, job)
        });
        let memory =
            self.free_mebibytes.acquire_many(memory.min(self.mebibytes.into()) as u32).await;
        let ran = job.run.clone().execute(&self.site).await;
        drop((slot, memory));
        let (output, cpu) = ran.map_err(|error| Failure::Machine(error.to_string()))?;
        let entries = spawn_blocking(move || job.entries(output, cpu)).await;
        entries.map_err(|panic| Failure::Unsplittable(panic.to_string()))?
    }
}

/// The machine's memory, or its container's if that is less.
fn machine_memory() -> u64 {
    let system = rustix::system::sysinfo();
    let limit = fs_err::read_to_string("/sys/fs/cgroup/memory.max").unwrap_or_default();
    (system.totalram as u64 * u64::from(system.mem_unit))
        .min(limit.trim().parse().unwrap_or(u64::MAX))
}
