//! Where results are kept: this machine's disk, and behind it a bucket if there is one.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ptxfarm_bucket::Bucket;
use ptxfarm_store::{Key, Packed, Store};
use tokio::task::block_in_place;

pub(crate) struct Vault {
    pub(crate) store: Store,
    pub(crate) folder: PathBuf,
    bucket: Option<Arc<Bucket>>,
}

impl Vault {
    pub(crate) fn open(
        folder: &Path,
        limit: u64,
        bucket: Option<Arc<Bucket>>,
    ) -> Result<Self, ptxfarm_store::Error> {
        if let Some(bucket) = bucket.clone() {
            // This also fetches the index before the first build needs it.
            tokio::spawn(async move {
                match bucket.check().await {
                    Ok(()) => tracing::info!("the bucket works"),
                    Err(error) => {
                        tracing::warn!(%error, "the bucket does not work; serving without it for now")
                    }
                }
            });
        }
        Ok(Self { store: Store::open(folder, limit)?, folder: folder.into(), bucket })
    }

    /// Those of `keys` that are stored and intact.
    pub(crate) async fn find(&self, keys: &[Key]) -> Vec<(Key, Packed)> {
        let (mut found, mut lacking) = (Vec::new(), Vec::new());
        block_in_place(|| {
            for key in keys {
                match self.store.get(key) {
                    Some(packed) => found.push((*key, packed)),
                    None => lacking.push(*key),
                }
            }
        });
        if let Some(bucket) = &self.bucket {
            let fetched = bucket.find(&lacking).await.blobs;
            // If the disk refuses them, they are fetched again next time.
            let _ = block_in_place(|| {
                fetched.iter().try_for_each(|(key, packed)| self.store.put(key, packed))
            });
            found.extend(fetched);
        }
        found
    }

    /// Stores `results` so that they survive a crash, and soon the loss of the disk too. A failure
    /// costs only later misses.
    pub(crate) async fn keep(&self, results: &[&(Key, Packed)]) {
        if let Some(bucket) = &self.bucket {
            results.iter().for_each(|(key, packed)| bucket.keep(*key, packed.clone()));
        }
        let kept = block_in_place(|| {
            results.iter().try_for_each(|(key, packed)| self.store.put(key, packed))?;
            self.store.flush()
        });
        if let Err(error) = kept {
            tracing::warn!(%error, "results were not stored");
        }
    }

    /// Gives the last results time to reach the bucket.
    pub(crate) async fn flush(&self) {
        if let Some(bucket) = &self.bucket {
            bucket.flush().await;
        }
    }
}
