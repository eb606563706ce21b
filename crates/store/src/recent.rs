//! The small blobs that were used last, in memory. An edit to one kernel reads all the others of
//! its module, and for thousands of them sled would be most of the call.

use std::collections::HashMap;

use bytes::Bytes;

use crate::Key;

const MAX_BLOB_BYTES: usize = 64 << 10;
/// What each of the two generations may hold, counting this much more for each entry.
const GENERATION_BYTES: usize = 32 << 20;
const ENTRY_BYTES: usize = 128;

#[derive(Default)]
pub(crate) struct Recent {
    young: HashMap<Key, Bytes>,
    old: HashMap<Key, Bytes>,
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

    pub(crate) fn get(&mut self, key: &Key) -> Option<Bytes> {
        if let Some(blob) = self.young.get(key) {
            return Some(blob.clone());
        }
        self.old.remove(key).inspect(|blob| self.insert(*key, blob))
    }

    pub(crate) fn insert(&mut self, key: Key, blob: &[u8]) {
        self.old.remove(&key);
        self.young.remove(&key);
        if blob.len() > MAX_BLOB_BYTES {
            return;
        }
        if self.young_bytes > GENERATION_BYTES {
            (self.old, self.young_bytes) = (std::mem::take(&mut self.young), 0);
        }
        self.young_bytes += blob.len() + ENTRY_BYTES;
        // A copy, since the blob may be a slice of something large.
        self.young.insert(key, Bytes::copy_from_slice(blob));
    }
}
