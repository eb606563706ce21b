//! The blobs that were used last, in memory. An edit to one kernel reads all the others of its
//! module, and for thousands of them sled would be most of the call. For a hit, zstd would be half.

use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;

use crate::Key;

const MAX_BLOB_BYTES: usize = 16 << 20;
/// A smaller blob may be a slice of something large, and is copied.
const MIN_SHARED_BYTES: usize = 1 << 20;
/// What each of the two generations may hold, counting this much more for each entry.
const GENERATION_BYTES: usize = 64 << 20;
const ENTRY_BYTES: usize = 128;
/// The store hears of a blob's use no more often than this. Each time costs it a write.
const NOTICE_INTERVAL: Duration = Duration::from_secs(60);

struct Remembered {
    blob: Bytes,
    /// When the store last heard that it was used.
    noticed: Instant,
}

#[derive(Default)]
pub(crate) struct Recent {
    young: HashMap<Key, Remembered>,
    old: HashMap<Key, Remembered>,
    young_bytes: usize,
    /// The store's count of removals when these were read.
    removals: u64,
}

impl Recent {
    /// Forgets everything if the store has had more removals since the last call.
    pub(crate) fn as_of(&mut self, removals: u64) -> &mut Self {
        if self.removals != removals {
            *self = Self { removals, ..Self::default() };
        }
        self
    }

    /// The blob, and whether the store is due to hear that it is in use.
    pub(crate) fn get(&mut self, key: &Key) -> Option<(Bytes, bool)> {
        let Some(found) = self.young.get_mut(key) else {
            let Remembered { blob, .. } = self.old.remove(key)?;
            self.keep(*key, blob.clone());
            return Some((blob, true));
        };
        let is_due = found.noticed.elapsed() >= NOTICE_INTERVAL;
        if is_due {
            found.noticed = Instant::now();
        }
        Some((found.blob.clone(), is_due))
    }

    pub(crate) fn insert(&mut self, key: Key, blob: &Bytes) {
        self.old.remove(&key);
        self.young.remove(&key);
        match blob.len() {
            ..MIN_SHARED_BYTES => self.keep(key, Bytes::copy_from_slice(blob)),
            MIN_SHARED_BYTES..MAX_BLOB_BYTES => self.keep(key, blob.clone()),
            _ => {}
        }
    }

    fn keep(&mut self, key: Key, blob: Bytes) {
        if self.young_bytes > GENERATION_BYTES {
            (self.old, self.young_bytes) = (std::mem::take(&mut self.young), 0);
        }
        self.young_bytes += blob.len() + ENTRY_BYTES;
        self.young.insert(key, Remembered { blob, noticed: Instant::now() });
    }
}
