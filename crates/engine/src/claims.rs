//! Which call is compiling which key, so that modules with kernels in common compile them once.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use bytes::Bytes;
use parking_lot::Mutex;
use ptxfarm_store::Key;
use tokio::sync::watch;

#[derive(Default)]
pub(crate) struct Claims(Mutex<HashMap<Key, watch::Receiver<Option<Bytes>>>>);

/// The duty to produce one key. Dropping it unfulfilled passes the duty to whoever waits.
pub(crate) struct Claim<'a> {
    claims: &'a Claims,
    key: Key,
    result: watch::Sender<Option<Bytes>>,
}

/// Another call's [`Claim`].
pub(crate) struct Promise(watch::Receiver<Option<Bytes>>);

impl Claims {
    pub(crate) fn claim(&self, key: Key) -> Result<Claim<'_>, Promise> {
        match self.0.lock().entry(key) {
            Entry::Occupied(taken) => Err(Promise(taken.get().clone())),
            Entry::Vacant(free) => {
                let result = watch::Sender::new(None);
                free.insert(result.subscribe());
                Ok(Claim { claims: self, key, result })
            }
        }
    }
}

impl Claim<'_> {
    pub(crate) fn fulfil(self, entry: Bytes) {
        self.result.send_replace(Some(entry));
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.claims.0.lock().remove(&self.key);
    }
}

impl Promise {
    /// The entry, or nothing if its claimant failed or was cancelled.
    pub(crate) async fn kept(mut self) -> Option<Bytes> {
        self.0.wait_for(Option::is_some).await.ok()?.clone()
    }
}
