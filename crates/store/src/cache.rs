//! A store as the pipeline wants it: plain blobs, writes off the caller's path, and no failures.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};

use crate::recent::Recent;
use crate::{Key, Packed, Store};

/// Writers wait while this much is still to be written.
const MAX_BACKLOG_BYTES: usize = 32 << 20;

#[derive(Default)]
struct Backlog {
    order: VecDeque<(Key, Bytes)>,
    latest: HashMap<Key, Bytes>,
    bytes: usize,
    closed: bool,
}

struct Shared {
    store: Store,
    backlog: Mutex<Backlog>,
    changed: Condvar,
    recent: Mutex<Recent>,
}

/// A [`Store`] behind a write queue. A blob can be read as soon as it is put, and a failed disk
/// costs only misses. The default has no store and remembers nothing.
#[derive(Default)]
pub struct Cache(Option<Arc<Shared>>);

impl Cache {
    /// Starts the thread that writes to `store`.
    pub fn new(store: Store) -> Self {
        let shared = Arc::new(Shared {
            store,
            backlog: Mutex::default(),
            changed: Condvar::new(),
            recent: Mutex::default(),
        });
        let writer = shared.clone();
        std::thread::spawn(move || writer.write_until_closed());
        Self(Some(shared))
    }

    /// The blob under `key`.
    pub fn get(&self, key: &Key) -> Option<Bytes> {
        let shared = self.0.as_ref()?;
        let queued = shared.backlog.lock().latest.get(key).cloned();
        queued.or_else(|| {
            let remembered = shared.recent.lock().as_of(shared.store.removals()).get(key);
            let Some((blob, is_due)) = remembered else { return shared.read(key) };
            if is_due {
                shared.store.note_hit(key);
            }
            Some(blob)
        })
    }

    /// Queues `blob`, first waiting for the disk if the queue is long.
    pub fn put(&self, key: Key, blob: Bytes) {
        let Some(shared) = &self.0 else { return };
        let mut backlog = shared.backlog.lock();
        shared.changed.wait_while(&mut backlog, |backlog| backlog.bytes > MAX_BACKLOG_BYTES);
        backlog.bytes += blob.len();
        backlog.latest.insert(key, blob.clone());
        backlog.order.push_back((key, blob));
        shared.changed.notify_all();
    }

    /// The store, once everything put so far has reached it.
    pub fn settled(&self) -> Option<&Store> {
        let shared = self.0.as_ref()?;
        shared.changed.wait_while(&mut shared.backlog.lock(), |backlog| !backlog.latest.is_empty());
        Some(&shared.store)
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        if let Some(shared) = &self.0 {
            shared.backlog.lock().closed = true;
            shared.changed.notify_all();
        }
    }
}

impl Shared {
    fn read(&self, key: &Key) -> Option<Bytes> {
        let removals = self.store.removals();
        let blob = self.store.get(key)?.unpack(u64::MAX).ok()?;
        let mut recent = self.recent.lock();
        // It may have been removed or replaced while we were reading it.
        if self.store.removals() == removals && recent.as_of(removals).get(key).is_none() {
            recent.insert(*key, &blob);
        }
        Some(blob)
    }

    fn write_until_closed(&self) {
        let mut failing = false;
        while let Some((key, blob)) = self.next() {
            let put = std::panic::AssertUnwindSafe(|| self.store.put(&key, &Packed::new(&blob)));
            // sled can panic on a damaged file, and callers wait for this thread.
            let result = std::panic::catch_unwind(put).unwrap_or(Ok(()));
            if let (Err(error), false) = (&result, failing) {
                tracing::warn!(%error, "results are not being stored");
            }
            failing = result.is_err();
            self.recent.lock().as_of(self.store.removals()).insert(key, &blob);

            let mut backlog = self.backlog.lock();
            backlog.bytes -= blob.len();
            if backlog.latest.get(&key).is_some_and(|latest| latest.as_ptr() == blob.as_ptr()) {
                backlog.latest.remove(&key);
            }
            self.changed.notify_all();
        }
    }

    fn next(&self) -> Option<(Key, Bytes)> {
        let mut backlog = self.backlog.lock();
        self.changed
            .wait_while(&mut backlog, |backlog| backlog.order.is_empty() && !backlog.closed);
        backlog.order.pop_front()
    }
}
