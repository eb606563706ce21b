//! Where results are kept.

use std::path::{Path, PathBuf};

use ptxfarm_store::{Key, Packed, Store};
use tokio::task::block_in_place;

pub(crate) struct Vault {
    pub(crate) store: Store,
    pub(crate) folder: PathBuf,
}

impl Vault {
    pub(crate) fn open(folder: &Path, limit: u64) -> Result<Self, ptxfarm_store::Error> {
        Ok(Self { store: Store::open(folder, limit)?, folder: folder.into() })
    }

    /// Those of `keys` that are stored and intact.
    pub(crate) async fn find(&self, keys: &[Key]) -> Vec<(Key, Packed)> {
        block_in_place(|| {
            keys.iter().filter_map(|key| Some((*key, self.store.get(key)?))).collect()
        })
    }

    /// Stores `results` so that they survive a crash. A failure costs only later misses.
    pub(crate) async fn keep(&self, results: &[&(Key, Packed)]) {
        let kept = block_in_place(|| {
            results.iter().try_for_each(|(key, packed)| self.store.put(key, packed))?;
            self.store.flush()
        });
        if let Err(error) = kept {
            tracing::warn!(%error, "results were not stored");
        }
    }
}
